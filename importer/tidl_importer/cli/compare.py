"""tidl compare"""

from argparse import Namespace

from tidl_importer.api.comparing import compare
from tidl_importer.cli import terminal
from tidl_importer.cli.terminal import decibels, say, section
from tidl_importer.diagnose.findings import Row

_HEADINGS = [
    "#",
    "Dump",
    "<Layer",
    "Equal",
    "Max diff",
    "SQNR dB",
    "Alone dB",
    "Cosine",
    "Float dB",
    "Saturated",
    "Range used",
    "<",
]


def run(options: Namespace) -> bool:
    traces = options.traces or options.other
    result = compare(options.source, traces, dict(options.set), options.net, terminal.progress)
    if options.json:
        terminal.print_json(result.to_json())
        return result.ok
    say(f"{result.title}\n", "heading")
    terminal.table(_HEADINGS, (_cells(row, bool(traces)) for row in result.rows))
    if any(row.alone_sqnr_db is not None for row in result.rows):
        say("SQNR includes the error that a layer inherits; Alone is only what it adds.")
    section(
        "Against the float model", (f"{score.name}: {score.describe()}" for score in result.scores)
    )
    section("Notes", result.notes, "warning")
    if result.ok:
        say("\nNo layer differs" + ("." if traces else " by more than rounding explains."), "good")
    else:
        say(f'\nThe first tensor that differs is "{result.first_difference}".', "bad")
    section("Diagnosis", result.findings)
    return result.ok


def _cells(row: Row, dumps: bool) -> list[object]:
    def shown(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    # One wrong byte in a million must not be rounded to 100%.
    equal = row.equal_share if row.equal_share in (None, 1) else min(row.equal_share or 0, 0.999)
    return [
        "" if row.index is None else row.index,
        row.data_id if dumps else "",
        terminal.shortened(row.name),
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
