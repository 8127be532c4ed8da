"""Make net.bin and params.bin from a model and samples."""

from argparse import ArgumentParser, Namespace

import tidl_importer as tidl
from tidl_importer.cli.arguments import add_set
from tidl_importer.cli.terminal import progress
from tidl_importer.present.sections import Result


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", help="a convert.txt")
    add_set(parser)


def run(given: Namespace) -> Result:
    return tidl.import_model(given.config, dict(given.set), progress)
