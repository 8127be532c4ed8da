"""Inference configs: tidl-api's, and the configs and list file of TI's simulator."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from tidl_proto.config import Key
from tidl_proto.errors import InputError, Place, excerpt
from tidl_proto.files import read_text, typed_path

KEYS = (
    Key("netBinFile", "required", "net.bin, in either layout"),
    Key("paramsBinFile", "required", "params.bin"),
    Key("inData", "required", "raw frames, or anything that `sampleInData` takes"),
    Key("outData", "none", "gets every frame's outputs, as the board writes them"),
    Key("numFrames", "all", "frames to run; the input starts again when it ends, as in tidl-api"),
    Key("inWidth", "the net's", "must be the net's"),
    Key("inHeight", "the net's", "must be the net's"),
    Key("inNumChannels", "the net's", "must be the net's; 1 says that grey frames have one plane"),
    Key("inElementType", "the net's", "must be the net's: 0 unsigned, 1 signed"),
    Key("preProcType", "as imported, or 0", "how images are prepared; raw frames are not"),
    Key("rawImage", "from the extension", "1 for raw planar frames, 0 for images"),
    Key("quantHistoryParam1", "20", "percent that a range moves after each of the first 10 frames"),
    Key("quantHistoryParam2", "5", "percent that it moves after each later frame"),
    Key("quantMargin", "0", "percent by which ranges are widened"),
    Key(
        "enableTrace",
        "false",
        "writes the last frame's `trace_dump_*.bin` and `.info`, as tidl-api",
    ),
    Key("traceDumpBaseName", "none", "writes the last frame's `.y` traces, as TI's simulator"),
    Key("writeOutput", "1", "0 does not write outData"),
    Key("writeQ", "0", "1 adds each output's Q after each frame"),
    Key("readQ", "0", "1 reads those Qs, when inData is what an earlier group wrote"),
    Key("compareRef", "0", "1 compares with outData instead of writing it; a difference exits 1"),
    Key(
        "updateNetWithStats", "0", "1 sets the ranges from these frames first, as TI's calibration"
    ),
    Key("outputNetBinFile", "none", "gets the net with those ranges"),
    Key("layerIndex2LayerGroupId", "none", "moves records to other groups"),
    Key("layersGroupId", "1", "the group that runs with `runFullNet = 0`"),
    Key("runFullNet", "1", "0 runs one group, from its own inputs to its own outputs"),
)
# These would change the result, and only their usual values are supported.
FIXED = {"randInput": 0, "noZeroCoeffsPercentage": 100}
WITHOUT_EFFECT = (
    "writeInput", "testCaseName", "testCaseDesc", "performanceTestcase",
    "inConvType", "inIsSigned", "inScaleF2Q", "inIsNCHW",
    "outConvType", "outIsSigned", "outScaleF2Q", "outIsNCHW",
)  # fmt: skip
ALL_KEYS = (*KEYS, *(Key(name, "", "") for name in (*FIXED, *WITHOUT_EFFECT)))

_LIST_LINE = re.compile(r"([012])(?:\s+(.*))?")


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
