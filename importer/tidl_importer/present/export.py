"""What `tidl export` wrote, and how to use it."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tidl_importer.present.sections import Result, Section, listed


class ExportedTensor(NamedTuple):
    """An input or output of the ONNX model. A net's bytes are worth 255 / `q` each."""

    name: str
    type: str
    shape: list[int]
    q: int | None
    description: list[str]

    def lines(self) -> list[str]:
        worth = f"; value = byte x 255 / {self.q}" if self.q else ""
        head = f"{self.name}: {'x'.join(map(str, self.shape))} {self.type}{worth}"
        return [head, *(f"  {line}" for line in self.description)]


@dataclass(frozen=True)
class ExportResult(Result):
    file: Path
    dequantised: bool
    inputs: list[ExportedTensor]
    outputs: list[ExportedTensor]
    # Where another runtime may differ from the simulator in the last place.
    inexact: list[str]
    # The lines of a convert.txt that imports a dequantised model again.
    settings: list[str]
    notes: list[str]

    @property
    def promise(self) -> str:
        if self.dequantised:
            return "It is the net in float: the same weights, with no rounding or saturation."
        but = ", but for the last place of what is listed as not exact" if self.inexact else ""
        return f"It gives the simulator's results at frozen ranges (0/0/0){but}."

    def sections(self) -> list[Section]:
        return [
            _tensors("Inputs", self.inputs),
            _tensors("Outputs", self.outputs),
            listed("Not exact", "inexact", self.inexact, "warning"),
            listed("To import it again, add sampleInData to", "settings", self.settings),
            listed("Notes", "notes", self.notes),
            listed("Written", "files", [self.file]),
            Section(lines=[self.promise], fields={"dequantised": self.dequantised}),
        ]


def _tensors(title: str, tensors: list[ExportedTensor]) -> Section:
    lines = [line for tensor in tensors for line in tensor.lines()]
    return Section(title, lines, {title.lower(): [tensor._asdict() for tensor in tensors]})
