"""What a task shows: the labelling config with its classes, and the item's image."""

import os
import re
from base64 import b64encode
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree as xml

from deepal.data.viewer import has_pictures
from deepal.errors import UserError
from deepal.labelers.base import encode_picture
from deepal.labelers.label_studio.answers import TaskMatcher
from deepal.records import NO_CLASS
from deepal.store.classes import Classes

# Label Studio preselects the predictions of one version only, so all rounds use the same.
MODEL_VERSION = "deepal"

_DEFAULT_CONFIG = """<View>
<Image name="image" value="$image" zoom="true" zoomControl="true"/>
<Choices name="label" toName="image" choice="single" required="true" showInline="true"/>
</View>"""
COPY_SIDE = 1280
BROWSER_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif")


class Form:
    """A project's `config`, or ours if that is empty, with any missing `classes` added.

    field: the key of a task's data that holds its image. changed: whether it differs from `config`.
    """

    def __init__(self, classes: Classes, config: str = "") -> None:
        view = _parse(config or _DEFAULT_CONFIG)
        self.view = view if len(view) else _parse(_DEFAULT_CONFIG)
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
    """Label Studio reads $ in a value as a variable. Show a look-alike, and alias the name."""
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


class TaskImages:
    """root: the server's document root. folder: the pool's, if it is served from there."""

    def __init__(self, matcher: TaskMatcher, root: Path | None) -> None:
        self.matcher, self.desk = matcher, matcher.desk
        if not has_pictures(self.desk.source):
            raise UserError(
                "Label Studio shows images, and these items are not. Use labeler=files."
            )
        self.root = root and _normalised(root)
        self.folder = self.root and self._folder_below(self.root)

    def link(self, id: int) -> str | None:
        """Return the URL at which the server serves the file, or None if it needs a copy."""
        path = self.desk.source.path(id)
        if not (self.root and path and path.suffix.lower() in BROWSER_SUFFIXES):
            return None
        if self.folder not in _normalised(path).parents:
            return None  # A table may name files anywhere.
        decoder = self.desk.source.decoder
        if (decoder.range and path.suffix.lower() == ".png") or decoder.alpha is False:
            return None  # A browser would take another value for white, or a band for alpha.
        relative = _normalised(path).relative_to(self.root).as_posix()
        return f"/data/local-files/?d={quote(os.fsencode(relative))}"

    def copy(self, id: int) -> tuple[str, bytes, str]:
        """The name, bytes and media type of an upright copy that any browser shows."""
        picture = self.desk.picture(id, COPY_SIDE)
        if picture is None:
            raise UserError(f"Item {self.desk.source.key(id)} is damaged. Mend or remove it.")
        content, kind = encode_picture(picture)
        return f"{self.matcher.mark(id)}.{kind}", content, f"image/{kind}"

    def data(self, id: int, field: str) -> dict[str, str]:
        """A task's data, with a link to the image under `field`, or else the image itself."""
        image = self.link(id)
        if image is None:
            _, content, media_type = self.copy(id)
            image = f"data:{media_type};base64,{b64encode(content).decode()}"
        key, mark = self.desk.source.key(id), self.matcher.mark(id)
        return {field: image, "deepal_id": key, "deepal_mark": mark}

    def _folder_below(self, root: Path) -> Path:
        source = self.desk.source
        id = next(id for id in range(len(source)) if id not in self.desk.run.left_out)
        if (path := source.path(id)) is None:
            raise UserError("This data has no image files to serve. Drop labeler.document_root.")
        key = source.key(id)
        depth = 0 if Path(key).is_absolute() or ".." in key else key.count("/")
        folder = _normalised(path).parents[depth]
        if root not in folder.parents:  # Label Studio refuses a storage at the root itself.
            raise UserError(
                f"labeler.document_root is {root}, which is not above {folder}.\n"
                "Give Label Studio a document root that is, or drop the setting to send copies."
            )
        return folder


def _normalised(path: Path) -> Path:
    """Make the path absolute, without "..". Keep links, as the server does not resolve them."""
    return Path(os.path.normpath(path.absolute()))
