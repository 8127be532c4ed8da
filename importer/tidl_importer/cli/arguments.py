"""The command line's parser, made from the modules in `commands`."""

import argparse
from argparse import ArgumentParser
from importlib import import_module
from pkgutil import iter_modules

from tidl_importer.cli import commands


def make_parser() -> ArgumentParser:
    """The options that it gives have a `run` function, which takes them and returns a Result."""
    whole = ArgumentParser(
        prog="tidl",
        description="Import trained networks into TIDL 1.x binaries, and check them.",
        epilog="Exit status: 0 done, 1 ran but failed its check, 2 bad input or usage.",
    )
    whole.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    each = whole.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for found in iter_modules(commands.__path__):
        module = import_module(f"{commands.__name__}.{found.name}")
        name, summary = found.name.removesuffix("_"), module.__doc__
        parser = each.add_parser(name, help=summary, description=summary)
        parser.set_defaults(run=module.run)
        module.add_arguments(parser)
        parser.add_argument("--json", action="store_true", help="print the result as JSON")
    return whole


def add_set(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=_setting,
        metavar="KEY=VALUE",
        help="override a config key; may be repeated",
    )


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print(f"tidl {version('tidl-importer')}")
        parser.exit()
