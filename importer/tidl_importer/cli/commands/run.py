"""Run the whole model as the board would."""

from argparse import ArgumentParser, Namespace

import tidl_importer as tidl
from tidl_importer.cli.arguments import add_set
from tidl_importer.cli.terminal import progress
from tidl_importer.present.sections import Result


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", help="a convert.txt, or an import's JSON")
    parser.add_argument(
        "input", help="pictures, a video, raw frames, arrays, a folder or a list file"
    )
    parser.add_argument("--save", metavar="FILE", help="an .npz file for the model's outputs")
    add_set(parser)


def run(given: Namespace) -> Result:
    return tidl.run_model(given.source, given.input, given.save, dict(given.set), progress)
