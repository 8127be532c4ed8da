"""tidl import"""

import shlex
from argparse import Namespace

from tidl_importer.api.importing import ImportResult
from tidl_importer.cli import terminal
from tidl_importer.cli.layers import print_layers
from tidl_importer.cli.terminal import say, section
from tidl_importer.compiler.draft import some_of
from tidl_importer.compiler.pipeline import import_model
from tidl_importer.config.steps import DESCRIPTIONS
from tidl_importer.diagnose.net import diagnose_failures


def run(options: Namespace) -> bool:
    result = import_model(options.config, dict(options.set), terminal.progress)
    if options.json:
        terminal.print_json(result.to_json())
    else:
        _print(result, [options.config, *(f"--set={key}={value}" for key, value in options.set)])
    return result.ok


def _print(result: ImportResult, arguments: list[str]) -> None:
    manifest, measurement, files = result.manifest, result.measurement, result.files
    say(f"{result.prepared.settings.model}, calibrated on {result.frames:,} frame(s)\n", "heading")
    print_layers(result.view, result.errors())
    section("Rewrites", manifest.rewrites + result.inexact)
    section(
        "Steps skipped, since they hurt on held-out frames",
        (DESCRIPTIONS[s] for s in result.quantised.skipped),
    )
    for info in manifest.inputs:
        section(f"Input {info.name}", info.description)
    section("Output", (f"{info.name}: {info.description}" for info in manifest.outputs))
    section(
        "Left for the host", [some_of(manifest.left_for_host, 8)] * bool(manifest.left_for_host)
    )
    section("Assumed about the device, since no published file confirms it", manifest.assumptions)
    section("Warnings", result.warnings, "warning")
    section(
        "Check: what the application receives, on the simulator, against the float model",
        [
            f"on {measurement.describe_frames()}",
            *(f"{score.name}: {score.describe()}" for score in measurement.scores),
        ],
    )
    if not result.ok:
        section("Diagnosis", diagnose_failures(measurement))
        say()
        for failure in measurement.failures:
            say(f"FAILED: {failure.output} {failure.cause}.", "bad")
        if cause := measurement.cause:
            say(f'The first bad layer is "{cause.link.name}".', "bad")
        say(
            f"Your output files were not touched; the rejected ones are in {files['net'].parent}. To"
            " see why:"
        )
        rejected = (
            f"--set=outputNetFile={files['net'].absolute()}",
            f"--set=outputParamsFile={files['params'].absolute()}",
        )
        say("  " + shlex.join(["tidl", "compare", *arguments, *rejected]))
    else:
        section("Written", (", ".join(str(path) for path in files.values()),))
        say(
            "\nOK: matches the float model on the simulator. Nothing here has run on a board.",
            "good",
        )
