"""Show a net's layers."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import tidl_importer as tidl
from tidl_importer.cli.terminal import warn
from tidl_importer.present.sections import Combined, Result, Section


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("net", help="a net.bin")
    parser.add_argument("-p", dest="ti_table", action="store_true", help="print TI's table")
    parser.add_argument(
        "-d",
        dest="dot",
        metavar="FILE",
        help="write a Graphviz graph, and FILE.svg if dot is installed",
    )
    parser.add_argument(
        "--params", metavar="FILE", help="its params.bin, for a better time estimate"
    )


def run(given: Namespace) -> Result:
    view, written = tidl.view_net(given.net, given.params), list[Path]()
    if given.dot:
        from tidl_importer.present.dot import write_graph

        written, failures = write_graph(view, Path(given.dot))
        for failure in failures:
            warn(failure)
    if given.ti_table and not given.json:
        return Combined([Section(lines=view.ti_table())])
    return Combined([*view.sections(), Section("Written", list(map(str, written)))])
