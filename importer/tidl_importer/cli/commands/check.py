"""Say whether a model fits the device; needs no weights or samples."""

from argparse import ArgumentParser, Namespace

import tidl_importer as tidl
from tidl_importer.cli.arguments import add_set
from tidl_importer.cli.board import add_board, board_of
from tidl_importer.cli.terminal import progress
from tidl_importer.present.sections import Result


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a model file, or a convert.txt")
    add_set(parser)
    add_board(parser)


def run(given: Namespace) -> Result:
    return tidl.check_model(given.model, dict(given.set), progress, board_of(given))
