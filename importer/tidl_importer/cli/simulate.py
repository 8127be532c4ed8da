"""tidl simulate"""

from argparse import Namespace

from tidl_importer.api.simulating import SimulationResult, simulate
from tidl_importer.cli import terminal
from tidl_importer.cli.terminal import say
from tidl_sim.ssd import DETECTION_FLOATS

_FRAMES_SHOWN = 20


def run(options: Namespace) -> bool:
    results = simulate(options.config, dict(options.set), terminal.progress)
    ok = all(result.ok for result in results)
    if options.json:
        terminal.print_json({"ok": ok, "runs": [result.to_json() for result in results]})
    else:
        for result in results:
            _print(result)
    return ok


def _print(result: SimulationResult) -> None:
    ranges = result.history.describe()
    say(f"{result.config}: {result.frames:,} frame(s), ranges {ranges}", "heading")
    for tensor, q in zip(result.outputs, result.last_q, strict=True):
        if tensor.data_id in result.boxes:
            rows = tensor.size // (4 * DETECTION_FLOATS)
            say(f"  output {tensor.data_id}: up to {rows} boxes of {DETECTION_FLOATS} float32")
            continue
        kind = "int8" if tensor.signed else "uint8"
        say(
            f"  output {tensor.data_id}: {'x'.join(map(str, tensor.shape))} {kind}, Q {q} on the"
            " last frame"
        )
    for frame, (winner, byte) in enumerate(
        zip(result.classes[:_FRAMES_SHOWN], result.confidences, strict=False)
    ):
        say(f"  frame {frame}: class {winner} (byte {byte})")
    if len(result.classes) > _FRAMES_SHOWN:
        say("  ... --json lists them all")
    for note in result.notes:
        say(f"  note: {note}")
    if result.files:
        say(f"  written: {', '.join(map(str, result.files))}")
    if result.mismatches is not None:
        say(f"  {result.mismatches:,} byte(s) differ from outData", "good" if result.ok else "bad")
