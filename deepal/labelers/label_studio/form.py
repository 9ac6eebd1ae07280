"""The labelling config: one image, and a choice among the classes."""

import re
from typing import Any
from xml.etree import ElementTree as xml

from deepal.errors import UserError
from deepal.records import NO_CLASS
from deepal.store.classes import Classes

# Label Studio preselects the predictions of one version only, so every round's have the same.
MODEL_VERSION = "deepal"

_BLANK = """<View>
<Image name="image" value="$image" zoom="true" zoomControl="true"/>
<Choices name="label" toName="image" choice="single" required="true" showInline="true"/>
</View>"""


class Form:
    """A project's `config`, or ours if that is empty, with any missing `classes` added.

    field: the key of a task's data that holds its image. changed: whether it differs from `config`.
    """

    def __init__(self, classes: Classes, config: str = "") -> None:
        view = _parse(config or _BLANK)
        self.view = view if len(view) else _parse(_BLANK)
        images, choices = self.view.findall(".//Image"), self.view.findall(".//Choices")
        if len(images) != 1 or len(choices) != 1:
            raise UserError(
                "The project's labelling config must have one <Image> and one <Choices>.\n"
                "Change it in the project's settings, or drop labeler.project to get a new project."
            )
        self.field, self.choices = images[0].get("value", "").removeprefix("$"), choices[0]
        known = {tag.get("alias") or tag.get("value") for tag in self.choices.iter("Choice")}
        offered = [*classes.names, NO_CLASS] if classes.multilabel else classes.names
        missing = [name for name in offered if name not in known]
        self.choices.extend([_choice(name) for name in missing])
        self.classes, self.changed = classes, bool(missing)
        if classes.multilabel and self.choices.get("choice") != "multiple":
            self.choices.set("choice", "multiple")
            self.changed = True

    @property
    def config(self) -> str:
        xml.indent(self.view)
        return xml.tostring(self.view, encoding="unicode") + "\n"

    def prediction(self, label: str, probability: float) -> dict[str, Any]:
        result = {
            "from_name": self.choices.get("name"),
            "to_name": self.choices.get("toName"),
            "type": "choices",
            "value": {"choices": self.classes.of(label) or [NO_CLASS]},
        }
        return {"model_version": MODEL_VERSION, "score": probability, "result": [result]}


def _choice(name: str) -> xml.Element:
    """In a value, $ starts a variable. So a look-alike is shown, and the alias is the answer."""
    if re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", name):
        raise UserError(f"The class {name!r} has a character that XML forbids. Rename it.")
    if "$" in name:
        return xml.Element("Choice", value=name.replace("$", "＄"), alias=name)
    return xml.Element("Choice", value=name)


def _parse(config: str) -> xml.Element:
    try:
        return xml.fromstring(config, xml.XMLParser(target=xml.TreeBuilder(insert_comments=True)))
    except xml.ParseError as error:
        raise UserError(
            f"The project's labelling config is not XML ({error}). Mend it in its settings."
        ) from error
