"""Who said what in a run, and who disagrees. All of it follows from the events."""

from collections.abc import Iterable

from deepal.store.labels import Line


def author(seat: str | None, name: str | None) -> str:
    """A browser is known by its seat, whatever its name. Any other author has only a name."""
    return f"seat {seat}" if seat else f"name {name or ''}"


def author_of(line: Line) -> str:
    return author(line.get("seat"), line.get("by"))


class People:
    """names: the latest name of each seat that has given one.

    opinions: for each id, each author's last answer, oldest first. One that came too late to be
    logged as the label is marked `refused`.
    unread: for each (author, id), the others who have answered it since, until that is dismissed.
    """

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self.opinions: dict[int, dict[str, Line]] = {}
        self.unread: dict[tuple[str, int], set[str]] = {}

    def name_of(self, line: Line) -> str | None:
        return self.names.get(line.get("seat", "")) or line.get("by")

    def overruled(self, line: Line) -> list[Line]:
        """The answers of others that `line` was given in place of, newest first."""
        earlier: list[Line] = []
        for who, opinion in self.opinions.get(line["id"], {}).items():
            if who == author_of(line):
                return earlier[::-1]
            if not opinion.get("refused"):
                earlier.append(opinion)
        return []

    def add(self, line: Line) -> None:
        if "change" in line:  # A change of classes is nobody's answer.
            return
        id, who = line["id"], line.get("undone_by") or author_of(line)
        if line.get("seat") and line.get("by"):
            self.names[line["seat"]] = line["by"]
        opinions = self.opinions.setdefault(id, {})
        opinions.pop(who, None)
        self.dismiss(who, [id])
        if "undone_by" not in line and line.get("status") != "undone":
            for other in opinions:
                self.unread.setdefault((other, id), set()).add(who)
            opinions[who] = line

    def dismiss(self, who: str, ids: Iterable[int]) -> None:
        for id in ids:
            self.unread.pop((who, id), None)
