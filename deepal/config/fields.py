"""The kinds of value that settings take, each with the cure for a wrong one."""

from collections.abc import Collection
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WrapValidator,
)

from deepal.config import presets
from deepal.errors import UserError, suggest


def expects(cure: str) -> WrapValidator:
    def check(value: object, validate: Any) -> object:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f"is {value!r}. Set it to {cure}.") from None

    return WrapValidator(check)


def one_of(choices: Collection[str]) -> BeforeValidator:
    def check(value: object) -> object:
        if str(value) not in choices:
            raise ValueError(f'cannot be "{value}". {suggest(str(value), choices)}')
        return value

    return BeforeValidator(check)


def _as_span(value: Any) -> list[Any]:
    """A single number is white, and black is then 0."""
    ends = list(value) if isinstance(value, list | tuple) else [0, value]
    if len(ends) != 2 or not all(type(end) in (int, float) for end in ends) or ends[0] >= ends[1]:
        raise ValueError
    return ends


Whole = Annotated[int, Field(ge=0), expects("a whole number of 0 or more")]
Count = Annotated[int, Field(ge=1), expects("a whole number of 1 or more")]
Several = Annotated[int, Field(ge=2), expects("a whole number of 2 or more")]
Number = Annotated[float, Field(ge=0, allow_inf_nan=False), expects("a number from 0 up")]
Share = Annotated[float, Field(ge=0, le=1), expects("a number from 0 to 1")]
Span = Annotated[
    list[Annotated[float, Field(allow_inf_nan=False)]],
    BeforeValidator(_as_span),
    expects("the values of black and of white, as in [0,4095]"),
]
Flag = Annotated[bool, expects("true or false")]
Text = Annotated[str, BeforeValidator(str)]  # A folder named 2024 comes as a number.


class Section(BaseModel):
    """No field has a default here: those stand in conf/."""

    model_config = ConfigDict(frozen=True, strict=True, extra="forbid")

    @classmethod
    def checked(cls, settings: object) -> Self:
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            raise UserError(_explain(error.errors()[0])) from None

    def plain(self) -> dict[str, Any]:
        """As YAML holds it."""
        return self.model_dump(by_alias=True, exclude_unset=True)


class Component(Section):
    """A class or function to call, and its arguments. It has no path if Python passed an object."""

    model_config = ConfigDict(extra="allow")
    import_path: str | None = Field(None, alias="_target_")

    def option(self, name: str) -> Any:
        return (self.model_extra or {}).get(name)

    def create(self, group: str, kind: type | tuple[type, ...] = object, /, **offers: Any) -> Any:
        """It gets its own options, and those `offers` that it asks for."""
        own = {"_target_": self.import_path} | (self.model_extra or {})
        return presets.create(group, own, kind, **offers)


def _as_call(value: Any) -> object:
    path = f"{value.__module__}.{value.__qualname__}" if isinstance(value, type) else value
    return {"_target_": path} if isinstance(path, str) else value


Call = Annotated[Component, BeforeValidator(_as_call)]


def _explain(mistake: Any) -> str:
    key, cause = ".".join(map(str, mistake["loc"])), mistake.get("ctx", {}).get("error")
    if isinstance(cause, UserError):
        return str(cause)
    if mistake["type"] == "extra_forbidden":
        return f'"{key}" is not a setting. Leave it out.'
    return f"{key} {cause}" if cause else f"{key or 'The settings'}: {mistake['msg']}."
