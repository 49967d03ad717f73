"""Exceptions, each with a cause and a fix."""

from collections.abc import Iterable
lazy from difflib import get_close_matches


class KnownbyError(Exception):
    """An error that the user can correct. The message is `cause`, followed by `fix`."""

    exit_status = 1

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause} {fix}".strip())
        self.cause = cause
        self.fix = fix


class BadInput(KnownbyError, ValueError):
    """A spec, table or argument is invalid."""

    exit_status = 2


class AmbiguousTask(BadInput):
    """The labels could be classes or numeric values, and `[target] task` does not say which."""


class Refused(KnownbyError):
    """The input is valid, but a precondition of the command is not met."""


def suggest_name(name: str, choices: Iterable[str]) -> str:
    """Return a sentence with the closest match of `name`, or else a list of `choices`."""
    folded = {choice.casefold(): choice for choice in choices}
    if nearest := get_close_matches(name.casefold(), folded, n=1):
        return f"Did you mean '{folded[nearest[0]]}'?"
    names = list(folded.values())
    if not names:
        return "There are none to choose from."
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}"
