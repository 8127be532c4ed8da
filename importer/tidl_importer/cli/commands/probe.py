"""Write tiny nets that test our assumptions on a board, or judge their results."""

from argparse import ArgumentParser, Namespace

from tidl_importer.present.sections import Result


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", help="the folder to copy to the board")
    parser.add_argument("--results", metavar="FILE", help="the results.json that the board wrote")


def run(given: Namespace) -> Result:
    from tidl_importer.api.probing import judge_probes, write_probes

    if given.results is None:
        return write_probes(given.folder)
    return judge_probes(given.folder, given.results)
