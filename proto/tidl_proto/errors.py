"""The error for input that the user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple


class Place(NamedTuple):
    """A file, or a line of one."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class InputError(Exception):
    """Bad input: where it is, what is wrong, and what to do."""

    def __init__(self, where: object, cause: str, hint: str = "") -> None:
        super().__init__(f"{where}: {cause}" + (f"\n  hint: {hint}" if hint else ""))
        self.where, self.cause, self.hint = str(where), cause, hint

    def to_json(self) -> dict[str, object]:
        return {"where": self.where, "cause": self.cause, "hint": self.hint}


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` most resembles, whatever the letter case."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    matches = get_close_matches(name.lower()[:200], by_lower, n=1, cutoff=0)
    return by_lower[matches[0]] if matches else None


def excerpt(text: str, length: int = 60) -> str:
    """The user's text, quoted and cut short enough for a message."""
    return repr(text if len(text) <= length else text[:length] + "...")


def some_of(names: list[str], shown: int = 3) -> str:
    """The first few names, and how many more there are."""
    if len(names) <= shown + 1:
        return ", ".join(names)
    return f"{', '.join(names[:shown])} and {len(names) - shown} more"
