"""The one error that deepal raises for a mistake that its user can mend."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

MOST_SHOWN = 8


class UserError(ValueError):
    """Names the thing, the cause and the cure. The command prints it and exits with 2."""


def listed(mistakes: Sequence[str], cure: str, count: int | None = None) -> str:
    """The first few of `count` mistakes, a line each, and then the cure."""
    hidden = (count or len(mistakes)) - MOST_SHOWN
    more = [f"… and {hidden} more."] if hidden > 0 else []
    return "\n".join([*mistakes[:MOST_SHOWN], *more, cure])


class SheetError(UserError):
    """Answers that a person can correct while a run goes on waiting."""


class ClassAdded(Exception):
    """An answer has brought a new class, so the run must be opened again with a wider model."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The sentence that follows "`word` is not a ...".

    >>> suggest("dgo", ["cat", "dog"])
    'Did you mean "dog"?'
    >>> suggest("horse", ["cat", "dog"])
    'Choose from: cat, dog.'
    """
    choices = list(choices)
    if close := get_close_matches(word, choices, n=1):
        return f'Did you mean "{close[0]}"?'
    more = ", …" if len(choices) > 30 else "."
    return f"Choose from: {', '.join(choices[:30])}{more}"
