"""The one error that deepal raises for a mistake that its user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Names the thing, the cause and the cure. The command prints it and exits with 2."""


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
