"""Run the two binaries as the board would."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace

import tidl_importer as tidl
from tidl_importer.cli.arguments import add_set
from tidl_importer.cli.terminal import progress
from tidl_importer.present.sections import Combined, Result, Section


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", help="an inference config, or a list file of them")
    add_set(parser)


def run(given: Namespace) -> Result:
    results = tidl.simulate(given.config, dict(given.set), progress)
    parts = [replace(part, fields={}) for result in results for part in result.sections()]
    runs = Section(fields={"runs": [result.to_json() for result in results]})
    return Combined([*parts, runs], all(result.ok for result in results))
