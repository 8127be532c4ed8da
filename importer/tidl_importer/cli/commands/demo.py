"""Write an example into a folder and import it."""

import shlex
from argparse import ArgumentParser, Namespace
from contextlib import chdir

import tidl_importer as tidl
from tidl_importer.cli.arguments import add_set
from tidl_importer.cli.terminal import progress
from tidl_importer.present.sections import Combined, Result, Section


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder")
    add_set(parser)


def run(given: Namespace) -> Result:
    config = tidl.write_demo(given.folder)
    with chdir(config.parent):  # so that a model of the same name here cannot be taken instead
        result = tidl.import_model(config.name, dict(given.set), progress)
    steps = [
        f"cd {shlex.quote(given.folder)}",
        "tidl viewer net.bin",
        "tidl simulate net.infer.txt",
        "tidl evaluate convert.txt test_digits.y --labels test_labels.y",
        "tidl report convert.txt",
    ]
    return Combined([*result.sections(), Section("Next", steps)], result.ok)
