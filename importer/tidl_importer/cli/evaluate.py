"""tidl evaluate"""

from argparse import Namespace

from tidl_importer.api.evaluating import evaluate
from tidl_importer.cli import terminal
from tidl_importer.cli.terminal import say, section
from tidl_sim.ranges import History


def run(options: Namespace) -> bool:
    history = History(*options.history)
    result = evaluate(
        options.config,
        options.data,
        options.labels,
        dict(options.set),
        history,
        options.cores,
        terminal.progress,
    )
    if options.json:
        terminal.print_json(result.to_json())
        return True
    ranges = history.describe(options.cores)
    say(f"{result.net}: {result.frames:,} frame(s) on the simulator, ranges {ranges}", "heading")
    for score in result.scores:
        say(f"\n{score.name}: {score.describe()}")
        figures = score.figures()
        if "top1" in figures:
            rows = [
                [name, *(f"{figures[prefix + key]:.2%}" for key in ("top1", "top5"))]
                for name, prefix in (("float", "float_"), ("binaries", ""))
            ]
            terminal.table(["<", "top-1", "top-5"], rows)
    section("Notes", result.notes)
    return True
