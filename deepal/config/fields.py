"""The base classes of the settings, which turn pydantic's errors into messages for users."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from deepal.config import presets
from deepal.errors import UserError


class Section(BaseModel):
    """A frozen group of settings. Its defaults are in conf/, and not on its fields."""

    model_config = ConfigDict(frozen=True, strict=True, extra="forbid")

    @classmethod
    def checked(cls, settings: object) -> Self:
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            raise UserError(_explain(error.errors()[0])) from None

    def plain(self) -> dict[str, Any]:
        """Return the settings as plain values, as config.yaml holds them."""
        return self.model_dump(by_alias=True, exclude_unset=True)


class Component(Section):
    """A class or function to call, and its arguments. An object from Python has no path."""

    model_config = ConfigDict(extra="allow")
    import_path: str | None = Field(None, alias="_target_")

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}

    def option(self, name: str) -> Any:
        return self.options.get(name)

    def create(self, group: str, kind: type | tuple[type, ...] = object, /, **offers: Any) -> Any:
        """Call it with its own options, and with any `offers` in its signature."""
        own = {"_target_": self.import_path} | self.options
        return presets.create(group, own, kind, **offers)


def _explain(problem: Any) -> str:
    key, cause = ".".join(map(str, problem["loc"])), problem.get("ctx", {}).get("error")
    if isinstance(cause, UserError):
        return str(cause)
    if problem["type"] == "extra_forbidden":
        return f'"{key}" is not a setting. Leave it out.'
    return f"{key} {cause}" if cause else f"{key or 'The settings'}: {problem['msg']}."
