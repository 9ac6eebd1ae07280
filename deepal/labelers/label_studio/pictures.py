"""How an item's image reaches the browser: served where it lies, or as a copy."""

import io
import os
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote

from deepal.data.viewer import has_pictures
from deepal.errors import UserError
from deepal.labelers.label_studio.items import TaskMatcher

SIDE = 1280
LOSSLESS_SIDE = 256
BROWSERS_SHOW = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif")


class TaskImages:
    """root: the server's document root. folder: the pool's, if it is served from there."""

    def __init__(self, items: TaskMatcher, root: Path | None) -> None:
        self.items, self.desk = items, items.desk
        if not has_pictures(self.desk.source):
            raise UserError(
                "Label Studio shows images, and these items are not. Use labeler=files."
            )
        self.root = root and _tidy(root)
        self.folder = self.root and self._folder_below(self.root)

    def link(self, id: int) -> str | None:
        """Where the server shows the file itself. None if it takes a copy."""
        path = self.desk.source.path(id)
        if not (self.root and path and path.suffix.lower() in BROWSERS_SHOW):
            return None
        if self.folder not in _tidy(path).parents:
            return None  # A table may name files anywhere.
        if self.desk.source.decoder.range and path.suffix.lower() == ".png":
            return None  # A browser would take another value for white.
        relative = _tidy(path).relative_to(self.root).as_posix()
        return f"/data/local-files/?d={quote(os.fsencode(relative))}"

    def copy(self, id: int) -> tuple[str, bytes, str]:
        """The name, bytes and media type of an upright copy that any browser shows."""
        picture = self.desk.picture(id, SIDE)
        if picture is None:
            raise UserError(f"Item {self.desk.source.key(id)} is damaged. Mend or remove it.")
        kind, file = "png" if max(picture.size) <= LOSSLESS_SIDE else "jpeg", io.BytesIO()
        picture.save(file, kind, quality=90)
        return f"{self.items.mark(id)}.{kind}", file.getvalue(), f"image/{kind}"

    def data(self, id: int, field: str) -> dict[str, str]:
        """A task's data, with a link to the image under `field`, or else the image itself."""
        image = self.link(id)
        if image is None:
            _, content, media_type = self.copy(id)
            image = f"data:{media_type};base64,{b64encode(content).decode()}"
        key, mark = self.desk.source.key(id), self.items.mark(id)
        return {field: image, "deepal_id": key, "deepal_mark": mark}

    def _folder_below(self, root: Path) -> Path:
        source = self.desk.source
        id = next(id for id in range(len(source)) if id not in self.desk.run.left_out)
        if (path := source.path(id)) is None:
            raise UserError("This data has no image files to serve. Drop labeler.document_root.")
        key = source.key(id)
        folder = _tidy(path).parents[
            0 if Path(key).is_absolute() or ".." in key else key.count("/")
        ]
        if root not in folder.parents:  # Label Studio refuses a storage at the root itself.
            raise UserError(
                f"labeler.document_root is {root}, which is not above {folder}.\n"
                "Give Label Studio a document root that is, or drop the setting to send copies."
            )
        return folder


def _tidy(path: Path) -> Path:
    """Absolute and without "..". Links stay, since the server is given them unresolved too."""
    return Path(os.path.normpath(path.absolute()))
