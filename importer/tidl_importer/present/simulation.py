"""What `tidl simulate` found."""

from dataclasses import astuple, dataclass, field
from pathlib import Path

from tidl_importer.ir.base import describe
from tidl_importer.present.sections import Result, Section, listed
from tidl_proto.net import Descriptor
from tidl_runtime.boxes import DETECTION_FLOATS
from tidl_sim.ranges import History

# Enough to see a pattern, and few enough for one screen.
_FRAMES_SHOWN = 20


@dataclass
class SimulationResult(Result):
    config: Path
    history: History
    outputs: list[Descriptor]
    frames: int = 0
    # For a net whose only output is a vector: each frame's largest byte's index, and that byte.
    classes: list[int] = field(default_factory=list)
    confidences: list[int] = field(default_factory=list)
    # The data ids of outputs that hold a DetectionOutput's float32 rows.
    boxes: list[int] = field(default_factory=list)
    last_q: list[int] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    # With compareRef: how many bytes differ from outData.
    mismatches: int | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.mismatches

    def sections(self) -> list[Section]:
        outputs = list(zip(self.outputs, self.last_q, strict=True))
        lines = [f"output {tensor.data_id}: {self._layout(tensor, q)}" for tensor, q in outputs]
        shown = enumerate(zip(self.classes[:_FRAMES_SHOWN], self.confidences, strict=False))
        lines += [f"frame {frame}: class {winner} (byte {byte})" for frame, (winner, byte) in shown]
        if len(self.classes) > _FRAMES_SHOWN:
            lines.append("... --json lists them all")
        fields = {
            "config": str(self.config),
            "frames": self.frames,
            "history": list(astuple(self.history)),
            "outputs": [
                {"data_id": t.data_id, "shape": t.shape, "signed": bool(t.signed), "last_q": q}
                for t, q in outputs
            ],
            "classes": self.classes,
            "mismatches": self.mismatches,
        }
        title = f"{self.config}: {self.frames:,} frame(s), ranges {self.history.describe()}"
        compared = (
            [] if self.mismatches is None else [f"{self.mismatches:,} byte(s) differ from outData"]
        )
        return [
            Section(title, lines, fields),
            listed("Notes", "notes", self.notes),
            listed("Written", "files", self.files),
            Section(lines=compared, style="good" if self.ok else "bad"),
        ]

    def _layout(self, tensor: Descriptor, q: int) -> str:
        if tensor.data_id in self.boxes:
            return (
                f"up to {tensor.size // (4 * DETECTION_FLOATS)} boxes of {DETECTION_FLOATS} float32"
            )
        return f"{describe(tensor.shape)} {tensor.type_name}, Q {q} on the last frame"
