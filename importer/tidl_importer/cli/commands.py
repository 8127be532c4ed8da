"""Each command's arguments, and the function of the API that it calls."""

import argparse
import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import tidl_importer as tidl
from tidl_importer.cli.terminal import progress, warn
from tidl_importer.present.sections import Combined, Result, Section

_MAX_CORES = 64


def parser() -> ArgumentParser:
    """The options that it gives have a `run` function, which takes them and returns a Result."""
    whole = ArgumentParser(
        prog="tidl",
        description="Import trained networks into TIDL 1.x binaries, and check them.",
        epilog="Exit status: 0 done, 1 ran but failed its check, 2 bad input or usage.",
    )
    whole.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = whole.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[Namespace], Result], sets: bool = True) -> ArgumentParser:
        summary = run.__doc__ or ""
        own = commands.add_parser(name, help=summary, description=summary)
        own.set_defaults(run=run)
        own.add_argument("--json", action="store_true", help="print the result as JSON")
        if sets:
            own.add_argument(
                "--set",
                action="append",
                default=[],
                type=_setting,
                metavar="KEY=VALUE",
                help="override a config key; may be repeated",
            )
        return own

    own = command("import", _import)
    own.add_argument("config", help="a convert.txt")

    own = command("check", _check)
    own.add_argument("model", help="a model file, or a convert.txt")

    own = command("viewer", _viewer, sets=False)
    own.add_argument("net", help="a net.bin")
    own.add_argument("-p", dest="ti_table", action="store_true", help="print TI's table")
    own.add_argument(
        "-d",
        dest="dot",
        metavar="FILE",
        help="write a Graphviz graph, and FILE.svg if dot is installed",
    )
    own.add_argument("--params", metavar="FILE", help="its params.bin, for a better time estimate")

    own = command("simulate", _simulate)
    own.add_argument("config", help="an inference config, or a list file of them")

    own = command("run", _run)
    own.add_argument("source", help="a convert.txt, or an import's JSON")
    own.add_argument("input", help="pictures, a video, raw frames, arrays, a folder or a list file")
    own.add_argument("--save", metavar="FILE", help="an .npz file for the model's outputs")

    own = command("compare", _compare)
    own.add_argument("source", help="a convert.txt, or a folder of trace dumps")
    dumps = own.add_mutually_exclusive_group()
    dumps.add_argument("other", nargs="?", help="a second folder of trace dumps")
    dumps.add_argument("--traces", metavar="DIR", help="dumps from the board or TI's simulator")
    own.add_argument("--net", metavar="FILE", help="with two folders: the net.bin, for its names")

    own = command("evaluate", _evaluate)
    own.add_argument("config", help="a convert.txt")
    own.add_argument(
        "data", help="a folder for each class, a list file, raw frames, images or a video"
    )
    own.add_argument(
        "--labels", metavar="FILE", help="a class for each frame: raw bytes (.y, .bin) or text"
    )
    own.add_argument(
        "--history",
        type=_history,
        default=[0, 0, 0],
        metavar="A/B/M",
        help="how ranges move (default 0/0/0; tidl-api's is 20/5/0)",
    )
    own.add_argument(
        "--cores",
        type=_cores,
        default=1,
        metavar="N",
        help="cores that take frames in turn, each with its own ranges",
    )

    own = command("report", _report)
    own.add_argument("source", help="a convert.txt, or a net.bin")
    own.add_argument(
        "-o", "--output", metavar="FILE", help="default: NAME.report.html beside the source"
    )
    own.add_argument("--params", metavar="FILE", help="with a net.bin: its params.bin")

    own = command("demo", _demo)
    own.add_argument("folder")
    return whole


def _import(given: Namespace) -> Result:
    """Make net.bin and params.bin from a model and samples."""
    return tidl.import_model(given.config, dict(given.set), progress)


def _check(given: Namespace) -> Result:
    """Say whether a model fits the device; needs no weights or samples."""
    return tidl.check_model(given.model, dict(given.set), progress)


def _viewer(given: Namespace) -> Result:
    """Show a net's layers."""
    view, written = tidl.view_net(given.net, given.params), list[Path]()
    if given.dot:
        from tidl_importer.present.dot import write_graph

        written, failures = write_graph(view, Path(given.dot))
        for failure in failures:
            warn(failure)
    if given.ti_table and not given.json:
        return Combined([Section(lines=view.ti_table())])
    return Combined([*view.sections(), Section("Written", list(map(str, written)))])


def _simulate(given: Namespace) -> Result:
    """Run the two binaries as the board would."""
    results = tidl.simulate(given.config, dict(given.set), progress)
    parts = [replace(part, fields={}) for result in results for part in result.sections()]
    runs = Section(fields={"runs": [result.to_json() for result in results]})
    return Combined([*parts, runs], all(result.ok for result in results))


def _run(given: Namespace) -> Result:
    """Run the whole model as the board would."""
    return tidl.run_model(given.source, given.input, given.save, dict(given.set), progress)


def _compare(given: Namespace) -> Result:
    """Find the first layer that goes wrong, and why."""
    return tidl.compare(
        given.source, given.traces or given.other, dict(given.set), given.net, progress
    )


def _evaluate(given: Namespace) -> Result:
    """Score the float model and the binaries on a data set."""
    history = tidl.History(*given.history)
    return tidl.evaluate(
        given.config, given.data, given.labels, dict(given.set), history, given.cores, progress
    )


def _report(given: Namespace) -> Result:
    """Write an HTML page about an import or a net."""
    return tidl.write_report(given.source, given.output, dict(given.set), given.params, progress)


def _demo(given: Namespace) -> Result:
    """Write an example into a folder and import it."""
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


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


def _history(text: str) -> list[int]:
    parts = text.split("/")
    if len(parts) != 3 or not all(
        p.isascii() and p.isdigit() and len(p) < 4 and int(p) <= 100 for p in parts
    ):
        raise argparse.ArgumentTypeError(f"{text!r} is not three percentages, such as 20/5/0")
    return list(map(int, parts))


def _cores(text: str) -> int:
    if text not in map(str, range(1, _MAX_CORES + 1)):
        raise argparse.ArgumentTypeError(f"give 1 to {_MAX_CORES}")
    return int(text)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print(f"tidl {version('tidl-importer')}")
        parser.exit()
