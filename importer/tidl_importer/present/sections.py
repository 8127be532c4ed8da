"""What every command returns: sections, from which the terminal, the page and --json are made."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Table(NamedTuple):
    """Headings that start with "<" are aligned left."""

    headings: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Section:
    """Some facts: as `fields` for programs, and as a `table` and `lines` for people.

    `style` is "heading", "good", "bad" or "warning". It marks the title or, with none, the lines.
    """

    title: str = ""
    lines: Sequence[str] = ()
    fields: Mapping[str, Any] = field(default_factory=dict)
    style: str = ""
    table: Table | None = None


class Result(ABC):
    @property
    def ok(self) -> bool:
        """False if the command ran, and what it checked is wrong."""
        return True

    @abstractmethod
    def sections(self) -> list[Section]: ...

    def to_json(self) -> dict[str, Any]:
        fields = {key: value for part in self.sections() for key, value in part.fields.items()}
        return {"ok": self.ok, **fields}


@dataclass(frozen=True)
class Combined(Result):
    """Sections from several results, or from none."""

    parts: list[Section]
    passed: bool = True

    @property
    def ok(self) -> bool:
        return self.passed

    def sections(self) -> list[Section]:
        return self.parts


def listed(title: str, key: str, items: Iterable[object], style: str = "") -> Section:
    lines = list(map(str, items))
    return Section(title, lines, {key: lines}, style)


def decibels(value: float | None) -> str:
    if value is None:
        return ""
    return "exact" if value >= 99 else f"{value:.1f}"


def shortened(name: str, length: int = 36) -> str:
    half = length // 2 - 1
    return name if len(name) <= length else f"{name[:half]}..{name[-half:]}"
