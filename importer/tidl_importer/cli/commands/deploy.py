"""Write a folder that runs the model on the board."""

from argparse import ArgumentParser, Namespace

from tidl_importer.cli.arguments import add_set
from tidl_importer.cli.board import add_board, board_of
from tidl_importer.cli.terminal import progress
from tidl_importer.present.sections import Result


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", help="a convert.txt, which is imported if need be, or its JSON")
    parser.add_argument("folder", metavar="DIR", help="the folder to write, or to bring up to date")
    add_set(parser)
    add_board(parser)


def run(given: Namespace) -> Result:
    from tidl_importer.api.deploying import deploy  # loads numpy

    return deploy(given.source, given.folder, dict(given.set), progress, board_of(given))
