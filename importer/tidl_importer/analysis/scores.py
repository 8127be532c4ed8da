"""How well each kind of output agrees with the float model and with labels."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from tidl_importer.analysis.pairing import Pairing
from tidl_importer.analysis.tally import Difference
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node, Output
from tidl_sim.fixed import Array, Tensor
from tidl_sim.ssd import overlap, softmax

CONFIDENT = 0.5
SAME_BOX = 0.5
_MAX_SEGMENT_CLASSES = 256

Figures = dict[str, float | int | str]


class Score(ABC):
    def __init__(self, pairing: Pairing, output: Output) -> None:
        self.links, self.name, self.node = pairing.links, output.name, output.node
        self.needs = {self.node}

    @abstractmethod
    def add(
        self,
        tensors: Mapping[int, Tensor],
        floats: Mapping[Node, Array],
        labels: Sequence[int | None],
    ) -> None: ...

    @abstractmethod
    def figures(self) -> Figures: ...

    @abstractmethod
    def describe(self) -> str: ...

    def _pair(
        self, node: Node, tensors: Mapping[int, Tensor], floats: Mapping[Node, Array]
    ) -> tuple[Array, Array]:
        values = self.links[node].decode(tensors)
        return values, floats[node].reshape(values.shape)


class Classes(Score):
    """A flip is a frame whose largest logit is not the float model's."""

    def __init__(self, pairing: Pairing, output: Output) -> None:
        super().__init__(pairing, output)
        self.logits = self.node.input if isinstance(self.node.op, ops.Softmax) else self.node
        self.needs = {self.logits}
        self.frames = self.flips = self.labelled = 0
        self.right = dict.fromkeys(("float_top1", "top1", "float_top5", "top5"), 0)
        self.probabilities, self.values = Difference(), Difference()
        self.widest_logits = 0.0

    def add(
        self,
        tensors: Mapping[int, Tensor],
        floats: Mapping[Node, Array],
        labels: Sequence[int | None],
    ) -> None:
        own, truth = (x.reshape(len(x), -1) for x in self._pair(self.logits, tensors, floats))
        self.frames += len(own)
        self.flips += int(np.count_nonzero(own.argmax(axis=1) != truth.argmax(axis=1)))
        self.probabilities.add(Difference.of(*(np.sqrt(softmax(x, 1)) for x in (own, truth))))
        self.values.add(Difference.of(own, truth))
        self.widest_logits = max(self.widest_logits, float(np.ptp(truth, axis=1).max()))
        known = [frame for frame, label in enumerate(labels) if label is not None]
        wanted = np.array([labels[frame] for frame in known]).reshape(-1, 1)
        self.labelled += len(known)
        # Top-1 is taken from the bytes that an application reads.
        seen = self.links[self.node].decode(tensors).reshape(own.shape)
        for key, values, count in zip(
            self.right, (truth, seen, truth, own), (1, 1, 5, 5), strict=True
        ):
            best = np.argsort(-values[known], kind="stable")[:, :count]
            self.right[key] += int(np.count_nonzero(best == wanted))

    def figures(self) -> Figures:
        found: Figures = {"kind": "classes", "flips": self.flips / self.frames}
        if self.logits is self.node:
            found["sqnr_db"] = self.values.sqnr
        return found | {
            key: right / self.labelled for key, right in self.right.items() if self.labelled
        }

    def describe(self) -> str:
        agreed = self.frames - self.flips
        text = f"largest value where the float model has it on {agreed:,} of {self.frames:,} frames"
        if self.logits is not self.node:
            text = f"the float model's class on {agreed:,} of {self.frames:,} frames"
        text += f" ({self.flips / self.frames:.2%} flips)"
        return text + (f", SQNR {self.values.sqnr:.1f} dB" if self.logits is self.node else "")


class Values(Score):
    """Maps: their error and, as for a segmenter, how often the same channel is largest."""

    def __init__(self, pairing: Pairing, output: Output) -> None:
        super().__init__(pairing, output)
        self.difference, self.places, self.agreed = Difference(), 0, 0
        self.is_argmax = isinstance(self.node.op, ops.ArgMax)

    def add(
        self,
        tensors: Mapping[int, Tensor],
        floats: Mapping[Node, Array],
        labels: Sequence[int | None],
    ) -> None:
        own, truth = self._pair(self.node, tensors, floats)
        self.difference.add(Difference.of(own, truth))
        if self.is_argmax or 1 < self.node.channels <= _MAX_SEGMENT_CLASSES:
            same = own == truth if self.is_argmax else own.argmax(axis=1) == truth.argmax(axis=1)
            self.places += same.size
            self.agreed += int(np.count_nonzero(same))

    def figures(self) -> Figures:
        found: Figures = {"kind": "segments" if self.is_argmax else "values"}
        if not self.is_argmax:
            error = self.difference.error_energy / self.difference.count
            found |= {"sqnr_db": self.difference.sqnr, "mean_squared_error": error}
        return found | ({"pixel_agreement": self.agreed / self.places} if self.places else {})

    def describe(self) -> str:
        share = f"{self.agreed / max(self.places, 1):.2%} of pixels"
        if self.is_argmax:
            return f"the float model's class on {share}"
        return (
            f"SQNR {self.difference.sqnr:.1f} dB"
            + f", the same largest channel on {share}" * bool(self.places)
        )


class Boxes(Score):
    """Each confident float box is matched with the best of the net's that has its label."""

    def __init__(self, pairing: Pairing, output: Output) -> None:
        super().__init__(pairing, output)
        self.boxes = self.found = self.extra = 0
        self.overlap_sum, self.least_overlap = 0.0, 1.0

    def add(
        self,
        tensors: Mapping[int, Tensor],
        floats: Mapping[Node, Array],
        labels: Sequence[int | None],
    ) -> None:
        for own, truth in zip(*self._pair(self.node, tensors, floats), strict=True):
            overlaps = best_overlaps(truth, own)
            self.boxes += len(overlaps)
            self.found += sum(value >= SAME_BOX for value in overlaps)
            self.overlap_sum += sum(overlaps)
            self.least_overlap = min([self.least_overlap, *overlaps])
            self.extra += sum(value < SAME_BOX for value in best_overlaps(own, truth))

    def figures(self) -> Figures:
        found: Figures = {
            "kind": "boxes",
            "float_boxes": self.boxes,
            "found": self.found,
            "extra": self.extra,
        }
        overlaps = {
            "mean_iou": self.overlap_sum / max(self.boxes, 1),
            "least_iou": self.least_overlap,
        }
        return found | (overlaps if self.boxes else {})

    def describe(self) -> str:
        text = (
            f"finds {self.found:,} of the float model's {self.boxes:,} boxes that score"
            f" {CONFIDENT} or more"
        )
        mean = f", mean IoU {self.overlap_sum / self.boxes:.3f}" if self.boxes else ""
        return f"{text}{mean}; {self.extra:,} extra"


def best_overlaps(wanted: Array, among: Array) -> list[float]:
    among = among[among[:, 0] >= 0]
    return [
        float(overlap(row[3:], among[among[:, 1] == row[1], 3:]).max(initial=0))
        for row in wanted[(wanted[:, 0] >= 0) & (wanted[:, 2] >= CONFIDENT)]
    ]


def scores_for(pairing: Pairing) -> list[Score]:
    def kind(node: Node) -> type[Score]:
        if isinstance(node.op, ops.Detection):
            return Boxes
        return Classes if node.size == node.channels > 1 else Values

    return [kind(output.node)(pairing, output) for output in pairing.prepared.legal.outputs]
