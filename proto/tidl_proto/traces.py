"""Trace dumps, in the conventions of TI's simulator (.y) and of tidl-api (.bin with .info)."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidl_proto.errors import InputError, Place, excerpt
from tidl_proto.files import read_bytes, read_text, unreadable
from tidl_proto.net import Descriptor

DEFAULT_PREFIX = "trace_dump_"

_NAME = re.compile(r".*?(\d{1,9})_(\d{1,9})x(\d{1,9})\.(y|bin)", re.IGNORECASE)
_INFO_LINE = re.compile(r"(dataq|minvalue|maxvalue)\s*:\s*(-?\d{1,10})", re.IGNORECASE)


def trace_stem(tensor: Descriptor) -> str:
    return f"{tensor.data_id}_{tensor.width}x{tensor.height}"


def simulator_trace(data: NDArray[Any]) -> bytes:
    """TI's simulator adds 128 to signed data."""
    return (data.view(np.uint8) ^ 0x80 if data.dtype == np.int8 else data).tobytes()


def info_text(q: int, low: int, high: int) -> bytes:
    return f"dataQ: {q}\nminValue: {low}\nmaxValue: {high}\n".encode()


@dataclass(frozen=True)
class Dump:
    """One tensor's trace file."""

    path: Path
    data_id: int
    width: int
    height: int

    @property
    def adds_128(self) -> bool:
        return self.path.suffix.lower() == ".y"

    def read(self, signed: bool) -> NDArray[Any]:
        raw = np.frombuffer(read_bytes(self.path), np.uint8)
        return (raw ^ 0x80 if self.adds_128 else raw).view(np.int8) if signed else raw

    def info(self) -> tuple[int, int, int] | None:
        """The Q, minimum and maximum that tidl-api wrote beside it."""
        # The second name is the one that our own releases up to 0.2.0 wrote.
        names = (self.path.with_suffix(".info"), Path(f"{self.path}.info"))
        path = next((name for name in names if name.exists()), None)
        if path is None or self.adds_128:
            return None
        values = {}
        hint = "tidl-api writes the lines `dataQ: N`, `minValue: N` and `maxValue: N`"
        for number, line in enumerate(read_text(path).split("\n"), 1):
            if match := _INFO_LINE.fullmatch(line.strip()):
                values[match[1].lower()] = int(match[2])
            elif line.strip():
                raise InputError(Place(str(path), number), f"cannot read {excerpt(line)}", hint)
        if len(values) < 3:
            raise InputError(path, "lacks a line", hint)
        return values["dataq"], values["minvalue"], values["maxvalue"]


def find_dumps(folder: Path) -> list[Dump]:
    """Every trace in a folder, by data id."""
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise unreadable(folder, error) from None
    dumps = [
        Dump(path, int(match[1]), int(match[2]), int(match[3]))
        for path in paths
        if (match := _NAME.fullmatch(path.name)) and not path.name.startswith(".")
    ]
    if not dumps:
        raise InputError(
            folder,
            "holds no trace dumps",
            "run with enableTrace = true and copy the trace_dump_* files here",
        )
    return sorted(dumps, key=lambda dump: dump.data_id)
