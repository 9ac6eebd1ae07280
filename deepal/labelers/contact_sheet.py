"""One self-contained page that shows a query's images, in the order of its CSV."""

import base64
import io
from pathlib import Path

from jinja2 import Template

from deepal.labelers.desk import LabelerContext

SIDE = 320


def contact_sheet(desk: LabelerContext, round: int, items: dict[int, str]) -> str:
    page = Template(Path(__file__).with_suffix(".html").read_text("utf-8"), autoescape=True)
    shown = ((id, key, _jpeg(desk, id)) for id, key in items.items())
    return page.render(round=round, items=shown, run=desk.run, skip=desk.skip_word)


def _jpeg(desk: LabelerContext, id: int) -> str | None:
    if (picture := desk.picture(id, SIDE)) is None:
        return None
    picture.save(encoded := io.BytesIO(), "JPEG", quality=90)
    return base64.b64encode(encoded.getvalue()).decode()
