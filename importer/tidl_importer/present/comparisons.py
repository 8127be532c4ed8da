"""The sections that tell how two sets of tensors differ."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict

from tidl_importer.diagnose.findings import Finding, Row
from tidl_importer.present.sections import Section, Table, decibels, shortened
from tidl_importer.verify.scores import Score

_HEADINGS = ["Net", "#", "Dump", "<Layer", "Equal", "Max diff", "SQNR dB", "Alone dB", "Cosine"]
_HEADINGS += ["Float dB", "Saturated", "Range used", "<"]
# Each figure's heading and format.
_MEASURES = {
    "top1": ("top-1", ".2%"),
    "top5": ("top-5", ".2%"),
    "map50": ("mAP at IoU 0.5", ".3f"),
    "map": ("mAP at 0.5 to 0.95", ".3f"),
    "mask_iou": ("mask IoU", ".3f"),
    "pixels_right": ("pixels right", ".2%"),
    "mean_pixels": ("pixels of error", ".2f"),
}


def scores(title: str, found: Sequence[Score], key: str = "agreement") -> Section:
    lines = [f"{score.name}: {score.describe()}" for score in found]
    return Section(title, lines, {key: {score.name: score.figures() for score in found}})


def accuracy(found: Sequence[Score]) -> Section:
    rows = [
        [score.name, side, *(f"{figures[prefix + key]:.2%}" for key in ("top1", "top5"))]
        for score in found
        if "top1" in (figures := score.figures())
        for side, prefix in (("float", "float_"), ("binaries", ""))
    ]
    return Section(table=Table(["<", "<", "top-1", "top-5"], rows) if rows else None)


def against_labels(sides: Mapping[str, Mapping[str, float]]) -> Section:
    """`sides` has the figures of the binaries, and perhaps of the float model."""
    keys = list(next(iter(sides.values()), {}))
    rows = [
        [side, *(format(own[key], _MEASURES[key][1]) for key in keys)]
        for side, own in sides.items()
    ]
    table = Table(["<Against the labels", *(_MEASURES[key][0] for key in keys)], rows)
    return Section(fields={"accuracy": sides}, table=table if rows else None)


def diagnosis(findings: Iterable[Finding]) -> Section:
    found = list(findings)
    return Section("Diagnosis", list(map(str, found)), {"findings": [f._asdict() for f in found]})


def tensors(rows: Sequence[Row], from_dumps: bool) -> Section:
    key = []
    if any(row.alone_sqnr_db is not None for row in rows):
        key = ["SQNR includes the error that a layer inherits; Alone is only what it adds."]
    several = any(row.net > 1 for row in rows)
    table = Table(
        _HEADINGS, [[row.net if several else "", *_cells(row, from_dumps)] for row in rows]
    )
    return Section(lines=key, fields={"layers": list(map(asdict, rows))}, table=table)


def _cells(row: Row, from_dumps: bool) -> list[object]:
    def shown(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    # One wrong byte in a million must not be rounded to 100%.
    equal = row.equal_share if row.equal_share in (None, 1) else min(row.equal_share or 0, 0.999)
    return [
        shown(row.index, "d"),
        row.data_id if from_dumps else "",
        shortened(row.name),
        shown(equal, ".1%"),
        shown(row.largest_difference, ".0f"),
        decibels(row.sqnr_db),
        decibels(row.alone_sqnr_db),
        shown(row.cosine, ".4f"),
        decibels(row.float_sqnr_db),
        shown(row.saturation, ".2%"),
        shown(row.range_used, ".0%"),
        row.remark,
    ]
