"""Run the whole model as the board would, and show its answers."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING

import tidl_importer as tidl
from tidl_importer.cli.arguments import add_set
from tidl_importer.cli.terminal import progress, say
from tidl_importer.present.sections import Combined, Result, Section

if TYPE_CHECKING:
    from tidl_importer.api.running import FrameAnswer


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", help="a convert.txt, an import's JSON or an inference config")
    parser.add_argument(
        "input", help="pictures, a video, raw frames, arrays, a folder or a list file"
    )
    parser.add_argument(
        "--draw", metavar="DIR", help="write the pictures or video with the answers"
    )
    parser.add_argument("--float", action="store_true", help="run the float model instead")
    parser.add_argument("--save", metavar="FILE", help="an .npz file for the model's outputs")
    add_set(parser)


def run(given: Namespace) -> Result:
    arguments = given.source, given.input, given.save, dict(given.set), progress
    run_model = partial(tidl.run_model, *arguments, draw=given.draw, in_float=given.float)
    if not given.json:
        return run_model(each=_show)
    # The answers wait on disk, so that a late error can still be the one object that is printed.
    with ExitStack() as stack:
        spool = stack.enter_context(TemporaryFile("w+"))
        result = run_model(each=lambda found: print(json.dumps(found.to_json()), file=spool))
        stack.pop_all()
    return Combined([*result.sections(), Section(fields={"answers": _read_back(spool)})])


def _show(found: "FrameAnswer") -> None:
    title, *lines = found.lines()
    say(title, "heading")
    for line in lines:
        say(line)
    say()


def _read_back(spool: IO[str]) -> Iterator[object]:
    with spool:
        spool.seek(0)
        yield from map(json.loads, spool)
