"""HTML from parts. A plain string is always escaped, so no name of the user's can be markup."""

from base64 import b64encode
from collections.abc import Iterable
from html import escape


class Html(str):
    """Text that is markup already."""


def join(parts: Iterable[str]) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(part) for part in parts))


def tag(name: str, *children: str, kind: str = "") -> Html:
    """kind: its CSS class.

    >>> print(tag("p", "1 < 2", tag("b", "!"), kind="note"))
    <p class="note">1 &lt; 2<b>!</b></p>
    """
    attribute = f' class="{escape(kind)}"' if kind else ""
    return Html(f"<{name}{attribute}>{join(children)}</{name}>")


def image(png: bytes, about: str) -> Html:
    source = f"data:image/png;base64,{b64encode(png).decode()}"
    return Html(f'<img alt="{escape(about)}" title="{escape(about)}" src="{source}">')


def table(header: Iterable[str], rows: Iterable[Iterable[str]], kind: str = "") -> Html:
    head = tag("tr", *(tag("th", cell) for cell in header))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", tag("thead", head), tag("tbody", *body), kind=kind), kind="wide")
