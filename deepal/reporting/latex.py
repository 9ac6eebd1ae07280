"""table.tex: each group's area on each data set, and its mean rank. It needs no package."""

import re
from collections.abc import Sequence

from deepal.reporting.ranks import Standings
from deepal.reporting.stats import Estimate

_BY_NAME = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum"}
_BY_NAME |= {"<": "less", ">": "greater", "|": "bar"}


def escaped(text: str) -> str:
    r"""In braces, so that a leading [ or * is no argument of the row before.

    >>> print(escaped("k_center 5% <b>"))
    {k\_center 5\% \textless{}b\textgreater{}}
    """

    def sign(found: re.Match[str]) -> str:
        return rf"\text{_BY_NAME[found[0]]}{{}}" if found[0] in _BY_NAME else f"\\{found[0]}"

    return "{" + re.sub(r"[\\~^<>|#$%&_{}]", sign, " ".join(text.split())) + "}"


def latex_tables(every: Sequence[Standings]) -> str:
    note = "% The mean of each curve in percent, with its 95% interval over seeds.\n"
    return note + "\n\\medskip\n\n".join(map(_table, every))


def _table(standings: Standings) -> str:
    def row(*cells: str) -> str:
        return " & ".join(cells) + r" \\"

    header = row(escaped(standings.protocol), *map(escaped, standings.results), "mean rank")
    best = standings.ranks == standings.ranks.min(1, keepdims=True)
    rows = []
    for name, rank in standings.mean_ranks.items():
        areas = (groups[name].own.area for groups in standings.results.values())
        cells = map(_cell, areas, best[:, standings.names.index(name)])
        rows.append(row(escaped(name), *cells, f"{rank:.2f}"))
    columns = "l" + "r" * (len(standings.results) + 1)
    lines = rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline"
    return "\n".join([*lines, "\\end{tabular}\n"])


def _cell(area: Estimate | None, is_best: bool) -> str:
    if area is None:
        return "--"
    mean = rf"\textbf{{{100 * area.mean:.1f}}}" if is_best else f"{100 * area.mean:.1f}"
    if area.low is None or area.high is None:
        return mean
    return rf"{mean} $\pm$ {100 * max(area.high - area.mean, area.mean - area.low):.1f}"
