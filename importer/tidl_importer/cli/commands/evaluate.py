"""Score the binaries on a data set, against the float model and any labels."""

import argparse
from argparse import ArgumentParser, Namespace

import tidl_importer as tidl
from tidl_importer.cli.arguments import add_set
from tidl_importer.cli.terminal import progress
from tidl_importer.present.sections import Result

_MAX_CORES = 64


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "config", help="a convert.txt; with labels, also an import's JSON or an inference config"
    )
    parser.add_argument(
        "data", help="a folder for each class, a list file, raw frames, images or a video"
    )
    parser.add_argument(
        "--labels",
        metavar="PATH",
        help="a class for each frame, as raw bytes (.y, .bin) or text; a folder of YOLO labels or"
        " of masks; COCO's JSON; or points in a .npy",
    )
    parser.add_argument(
        "--history",
        type=_history,
        default=[0, 0, 0],
        metavar="A/B/M",
        help="how ranges move (default 0/0/0; tidl-api's is 20/5/0)",
    )
    parser.add_argument(
        "--cores",
        type=_cores,
        default=1,
        metavar="N",
        help="cores that take frames in turn, each with its own ranges",
    )
    add_set(parser)


def run(given: Namespace) -> Result:
    history = tidl.History(*given.history)
    return tidl.evaluate(
        given.config, given.data, given.labels, dict(given.set), history, given.cores, progress
    )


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
