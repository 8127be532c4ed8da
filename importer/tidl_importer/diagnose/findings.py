"""What a comparison returns."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from tidl_importer.verify.difference import Difference, Usage
from tidl_importer.verify.scores import Score


class Fault(StrEnum):
    SIGN = "wrong sign"
    COLOURS = "swapped colour planes"
    INTERLEAVED = "interleaved input"
    SCALE = "missing scale"
    MEAN = "missing mean"
    FRAMES = "different frames"
    BLANK = "blank input"
    SAMPLES = "unrepresentative samples"
    DRIFT = "drifted ranges"
    MISSING = "missing dump"
    SHORT = "short dump"
    ASSUMED = "assumed rule"
    OTHER_BINARIES = "other binaries"
    LAYER = "fault in one layer"
    OUTPUT = "output does not fit a byte"
    BUILD_UP = "errors that add up"


class Finding(NamedTuple):
    fault: Fault
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.fault}: {self.cause}\n  what to do: {self.remedy}"


@dataclass
class Row:
    """One tensor. Figures that do not apply, or could not be had, are None."""

    data_id: int
    name: str
    # Its record, as the layer table numbers it.
    index: int | None = None
    # Which of the model's nets, from 1.
    net: int = 1
    equal_share: float | None = None
    largest_difference: float | None = None
    sqnr_db: float | None = None
    cosine: float | None = None
    alone_sqnr_db: float | None = None
    float_sqnr_db: float | None = None
    saturation: float | None = None
    range_used: float | None = None
    remark: str = ""

    def fill(self, difference: Difference, usage: Usage, alone: Difference | None = None) -> "Row":
        if difference.count:
            self.equal_share, self.largest_difference = difference.equal_share, difference.largest
            self.sqnr_db, self.cosine = difference.sqnr, difference.cosine
        if usage.count:
            self.saturation, self.range_used = usage.saturation, usage.range_used
        if alone and alone.count:
            self.alone_sqnr_db = alone.sqnr
        return self


class Differences(NamedTuple):
    rows: list[Row]
    # The first layer that differs or, where none is to blame, the output that does.
    first: str | None
    findings: list[Finding]
    scores: list[Score]
