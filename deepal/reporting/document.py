"""report.html: one file that needs nothing else. Its text is in templates/."""

from base64 import b64encode
from collections.abc import Mapping, Sequence

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from deepal.errors import UserError
from deepal.reporting import stats
from deepal.reporting.comparison import Comparison
from deepal.reporting.groups import Group
from deepal.reporting.runs import Remark
from deepal.reporting.thumbnails import RoundThumbnails, strips


def document(
    title: str, plots: Mapping[Comparison, Mapping[str, bytes]], remarks: Sequence[Remark]
) -> str:
    pages = templates()
    pages.globals |= {"stats": stats, "seconds": _seconds, "thumbnails": _thumbnails}
    return pages.get_template("report.html").render(title=title, parts=plots, remarks=remarks)


def templates() -> Environment:
    loader = PackageLoader("deepal.reporting")
    pages = Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=StrictUndefined)
    pages.filters["base64"] = lambda png: b64encode(png).decode()
    pages.filters["number"] = lambda value, spec: format(value, spec).replace("-", "−")
    return pages


def _seconds(group: Group) -> list[float]:
    """Selecting and training. A median, since a first round pays for imports and compiling."""
    rounds = [pair for run in group.finished for pair in run.seconds]
    return np.median(rounds, axis=0).tolist() if rounds else []


def _thumbnails(groups: list[Group]) -> list[RoundThumbnails] | str:
    """Or why there are none."""
    try:
        return strips(groups)
    except (UserError, OSError) as error:
        return str(error)
