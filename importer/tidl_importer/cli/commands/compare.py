"""Find the first layer that goes wrong, and why."""

from argparse import ArgumentParser, Namespace

import tidl_importer as tidl
from tidl_importer.cli.arguments import add_set
from tidl_importer.cli.terminal import progress
from tidl_importer.present.sections import Result


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", help="a convert.txt, or a folder of trace dumps")
    dumps = parser.add_mutually_exclusive_group()
    dumps.add_argument("other", nargs="?", help="a second folder of trace dumps")
    dumps.add_argument("--traces", metavar="DIR", help="dumps from the board or TI's simulator")
    parser.add_argument(
        "--net", metavar="FILE", help="with two folders: the net.bin, for its names"
    )
    add_set(parser)


def run(given: Namespace) -> Result:
    return tidl.compare(
        given.source, given.traces or given.other, dict(given.set), given.net, progress
    )
