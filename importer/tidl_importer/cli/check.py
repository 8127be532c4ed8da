"""tidl check"""

from argparse import Namespace

from tidl_importer.api.checking import check_model
from tidl_importer.bundle.manifest import summarised
from tidl_importer.cli import terminal
from tidl_importer.cli.layers import print_layers
from tidl_importer.cli.terminal import say, section


def run(options: Namespace) -> bool:
    with terminal.progress("Checking", None):
        result = check_model(options.model, dict(options.set))
        prepared, cut = result.prepared, result.prepared.cut
    if options.json:
        terminal.print_json(result.to_json())
        return result.ok
    if result.view:
        print_layers(result.view)
    section("Rewrites that would apply", summarised(prepared.rewrites))
    section("Warnings", prepared.warnings, "warning")
    if result.view:
        section(
            "Assumed about the device, since no published file confirms it", prepared.assumptions
        )
        say(f"\n{prepared.settings.model} fits the device.", "good")
        return True
    say()
    for violation in prepared.violations:
        say(violation)
    say(
        f"\n{prepared.settings.model} does not fit the device: {len(prepared.violations)}"
        " problem(s).",
        "bad",
    )
    if cut:
        say(cut.advice)
    return False
