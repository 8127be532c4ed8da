"""How long jobs tell a caller how far they are. Only the command line draws it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], None]
# Takes a label and a total, if one is known.
Progress = Callable[[str, int | None], AbstractContextManager[Advance]]


@contextmanager
def silent(label: str, total: int | None) -> Iterator[Advance]:
    yield lambda _: None
