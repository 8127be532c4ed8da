"""Write an HTML page about an import or a net."""

from argparse import ArgumentParser, Namespace

import tidl_importer as tidl
from tidl_importer.cli.arguments import add_set
from tidl_importer.cli.terminal import progress
from tidl_importer.present.sections import Result


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", help="a convert.txt, or a net.bin")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="default: NAME.report.html beside the source"
    )
    parser.add_argument("--params", metavar="FILE", help="with a net.bin: its params.bin")
    add_set(parser)


def run(given: Namespace) -> Result:
    return tidl.write_report(given.source, given.output, dict(given.set), given.params, progress)
