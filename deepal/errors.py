"""deepal's exceptions, and helpers that word their messages."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

MOST_SHOWN = 8


class UserError(ValueError):
    """A mistake that the user can mend. Its message names the thing, the cause and the cure."""


def listed(mistakes: Sequence[str], cure: str, count: int | None = None) -> str:
    """Return the first few of `count` mistakes, one on each line, followed by the cure."""
    hidden = (count or len(mistakes)) - MOST_SHOWN
    more = [f"… and {hidden} more."] if hidden > 0 else []
    return "\n".join([*mistakes[:MOST_SHOWN], *more, cure])


class SheetError(UserError):
    """A mistake in some answers, which a person can correct while the run keeps waiting."""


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
