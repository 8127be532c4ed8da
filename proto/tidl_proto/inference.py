"""Inference configs: tidl-api's, and the configs and list file of TI's simulator."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tidl_proto.config import Config, Key, optional, required
from tidl_proto.errors import InputError, Place, excerpt
from tidl_proto.files import read_text, typed_path
from tidl_proto.values import (
    Parser,
    Setting,
    as_written,
    flag,
    input_path,
    integer,
    output_path,
    preset_number,
)

_LIST_LINE = re.compile(r"([012])(?:\s+(.*))?")
_GROUP_PAIR = re.compile(r"\{\s*(\d{1,9})\s*,\s*(\d{1,9})\s*\}")


def _group_of_records(setting: Setting) -> dict[int, int]:
    if _GROUP_PAIR.sub("", setting.text).replace(",", "").split() not in (["{", "}"], ["{}"]):
        raise setting.error("cannot be read", "write it as { {12, 2}, {13, 2} }")
    return {int(index): int(group) for index, group in _GROUP_PAIR.findall(setting.text)}


def _name_pattern(setting: Setting) -> Path:
    """A prefix of file names, with `*` for the rest, so that a final slash is kept."""
    input_path(setting)
    return typed_path(f"{setting.text}*")


def _only(usual: int) -> Parser[None]:
    def parse(setting: Setting) -> None:
        if integer()(setting) != usual:
            raise setting.error(f"is supported only as {usual}", "remove it")

    return parse


# tidl-api's subgraph keys, and the test-case keys of TI's simulator.
_WITHOUT_EFFECT = (
    "writeInput", "testCaseName", "testCaseDesc", "performanceTestcase",
    "inConvType", "inIsSigned", "inScaleF2Q", "inIsNCHW",
    "outConvType", "outIsSigned", "outScaleF2Q", "outIsNCHW",
)  # fmt: skip


class InferenceConfig(Config):
    """The keys of tidl-api's config and of TI's simulator's."""

    net = required("netBinFile", input_path, "net.bin, in either layout")
    params = required("paramsBinFile", input_path, "params.bin")
    in_data = required("inData", input_path, "raw frames, or anything that `sampleInData` takes")
    out_data = optional(
        "outData", output_path, "none", "gets every frame's outputs, as the board writes them"
    )
    frames = optional(
        "numFrames",
        integer(),
        "all",
        "frames to run; the input starts again when it ends, as in tidl-api",
    )
    width = optional("inWidth", integer(), "the net's", "must be the net's")
    height = optional("inHeight", integer(), "the net's", "must be the net's")
    channels = optional(
        "inNumChannels",
        integer(),
        "the net's",
        "must be the net's; 1 says that grey frames have one plane",
    )
    element_type = optional(
        "inElementType", integer(), "the net's", "must be the net's: 0 unsigned, 1 signed"
    )
    preset = optional(
        "preProcType",
        preset_number,
        "as imported, or 0",
        "how images are prepared; raw frames are not",
    )
    raw = optional("rawImage", flag, "from the extension", "1 for raw planar frames, 0 for images")
    early_history = Key(
        "quantHistoryParam1",
        integer(0, 100),
        "20",
        "percent that a range moves after each of the first 10 frames",
    )
    late_history = Key(
        "quantHistoryParam2", integer(0, 100), "5", "percent that it moves after each later frame"
    )
    margin = Key("quantMargin", integer(0, 1000), "0", "percent by which ranges are widened")
    board_traces = Key(
        "enableTrace",
        flag,
        "false",
        "writes the last frame's `trace_dump_*.bin` and `.info`, as tidl-api",
    )
    trace_pattern = optional(
        "traceDumpBaseName",
        _name_pattern,
        "none",
        "writes the last frame's `.y` traces, as TI's simulator",
    )
    write_output = Key("writeOutput", flag, "1", "0 does not write outData")
    write_q = Key("writeQ", flag, "0", "1 adds each output's Q after each frame")
    read_q = Key("readQ", flag, "0", "1 reads those Qs, when inData is what an earlier group wrote")
    compare = Key(
        "compareRef",
        flag,
        "0",
        "1 compares with outData instead of writing it; a difference exits 1",
    )
    calibrate = Key(
        "updateNetWithStats",
        flag,
        "0",
        "1 sets the ranges from these frames first, as TI's calibration",
    )
    calibrated_net = optional(
        "outputNetBinFile", output_path, "none", "gets the net with those ranges"
    )
    moved_records = optional(
        "layerIndex2LayerGroupId", _group_of_records, "none", "moves records to other groups"
    )
    group = Key("layersGroupId", integer(), "1", "the group that runs with `runFullNet = 0`")
    full_net = Key(
        "runFullNet", flag, "1", "0 runs one group, from its own inputs to its own outputs"
    )
    random_input = Key("randInput", _only(0), "0", "only 0: input is never made up")
    kept_weights = Key(
        "noZeroCoeffsPercentage", _only(100), "100", "only 100: no weight is dropped"
    )

    @classmethod
    def declared(cls) -> list[Key[Any]]:
        return [
            *super().declared(),
            *(optional(name, as_written, "", "") for name in _WITHOUT_EFFECT),
        ]


def configs_in(path: Path) -> list[Path]:
    """The configs that a list file runs, or the file itself if it is a config."""
    lines = [(n, line.strip()) for n, line in enumerate(read_text(path).split("\n"), 1)]
    lines = [(number, line) for number, line in lines if line and not line.startswith("#")]
    if not lines or not _LIST_LINE.fullmatch(lines[0][1]):
        return [path]
    configs = []
    for number, line in lines:
        match = _LIST_LINE.fullmatch(line)
        if match and match[1] == "0":
            break
        if not match or not match[2]:
            hint = "write `1 PATH` to run a config, `2 PATH` to skip one, and `0` to end"
            raise InputError(Place(str(path), number), f"cannot read {excerpt(line)}", hint)
        if match[1] == "1":
            config = typed_path(match[2].partition(" #")[0].strip().strip('"'))
            nearby = path.parent / config
            configs.append(
                nearby if os.path.exists(nearby) and not os.path.exists(config) else config
            )
    if not configs:
        raise InputError(path, "lists no config to run", "start a line with 1, then its path")
    return configs


def is_portable(path: str) -> bool:
    """Whether tidl-api reads the whole path: it stops at a quote, or a byte that is not ASCII."""
    return path.isascii() and path.isprintable() and '"' not in path


def encode_config(comments: Iterable[str], settings: Mapping[str, int | str]) -> bytes:
    """In tidl-api's strict syntax: comments on their own lines, and no unknown key."""
    lines = ["# " + " ".join(comment.splitlines()) for comment in comments]
    lines += [f'{k} = "{v}"' if isinstance(v, str) else f"{k} = {v}" for k, v in settings.items()]
    return ("\n".join(lines) + "\n").encode(errors="surrogateescape")
