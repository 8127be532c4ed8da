"""Arguments, and turning errors into exit codes: 0 done, 1 failed its check, 2 bad input."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from tidl_importer.cli import terminal
from tidl_proto.errors import InputError

BAD_INPUT = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141
_MAX_CORES = 64


def main(arguments: Sequence[str] | None = None) -> int:
    _prepare_streams()
    try:
        try:
            return _run(_parser().parse_args(arguments))
        finally:
            sys.stdout.flush()
    except OSError as error:  # from printing: `_run` reports all others
        is_unread = isinstance(error, BrokenPipeError)
        if not is_unread:
            with suppress(OSError):
                print(f"error: cannot print: {error.strerror or error}", file=sys.stderr)
        for stream in (sys.stdout, sys.stderr):  # or Python would try again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return _BROKEN_PIPE if is_unread else BAD_INPUT


def _prepare_streams() -> None:
    """Python gives None for a stream that was closed before it started."""
    sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _run(options: argparse.Namespace) -> int:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, as on Ctrl-C
    try:
        ok = import_module(f"tidl_importer.cli.{options.module}").run(options)
    except InputError as error:
        return terminal.fail(error, options.json, BAD_INPUT)
    except MemoryError:
        cause = InputError(
            options.command, "ran out of memory", "use a smaller input size or model"
        )
        return terminal.fail(cause, options.json, BAD_INPUT)
    except KeyboardInterrupt:
        print("interrupted; earlier outputs are unchanged", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = InputError(
            error.filename or options.command, error.strerror or str(error), "check the path"
        )
        return terminal.fail(cause, options.json, BAD_INPUT)
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0 if ok else 1


def import_main() -> int:
    return main(["import", *sys.argv[1:]])


def viewer_main() -> int:
    return main(["viewer", *sys.argv[1:]])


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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tidl",
        description="Import trained networks into TIDL 1.x binaries, and check them.",
        epilog="Exit status: 0 done, 1 ran but failed its check, 2 bad input or usage.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, settings: bool = True) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        own.set_defaults(module="import_" if name == "import" else name)
        own.add_argument("--json", action="store_true", help="print the result as JSON")
        if settings:
            own.add_argument(
                "--set",
                action="append",
                default=[],
                type=_setting,
                metavar="KEY=VALUE",
                help="override a config key; may be repeated",
            )
        return own

    own = command("import", "make net.bin and params.bin from a model and samples")
    own.add_argument("config", help="a convert.txt")

    own = command("check", "say whether a model fits the device; needs no weights or samples")
    own.add_argument("model", help="a model file, or a convert.txt")

    own = command("viewer", "show a net's layers", settings=False)
    own.add_argument("net", help="a net.bin")
    own.add_argument("-p", dest="ti_table", action="store_true", help="print TI's table")
    own.add_argument(
        "-d",
        dest="dot",
        metavar="FILE",
        help="write a Graphviz graph, and FILE.svg if dot is installed",
    )
    own.add_argument("--params", metavar="FILE", help="its params.bin, for a better time estimate")

    own = command("simulate", "run the two binaries as the board would")
    own.add_argument("config", help="an inference config, or a list file of them")

    own = command("compare", "find the first layer that goes wrong, and why")
    own.add_argument("source", help="a convert.txt, or a folder of trace dumps")
    dumps = own.add_mutually_exclusive_group()
    dumps.add_argument("other", nargs="?", help="a second folder of trace dumps")
    dumps.add_argument("--traces", metavar="DIR", help="dumps from the board or TI's simulator")
    own.add_argument("--net", metavar="FILE", help="with two folders: the net.bin, for its names")

    own = command("evaluate", "score the float model and the binaries on a data set")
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

    own = command("report", "write an HTML page about an import or a net")
    own.add_argument("source", help="a convert.txt, or a net.bin")
    own.add_argument(
        "-o", "--output", metavar="FILE", help="default: NAME.report.html beside the source"
    )
    own.add_argument("--params", metavar="FILE", help="with a net.bin: its params.bin")

    own = command("demo", "write an example into a folder and import it")
    own.add_argument("folder")
    return parser
