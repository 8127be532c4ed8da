"""How right a model's answers are, against labels: top-1, mAP, mask IoU and pixels of error."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tidl_importer.compiler.task.choose import ChosenTask
from tidl_importer.samples.annotations import Objects, read_mask
from tidl_importer.verify.answers import ClassOverlaps, match, overlaps_of
from tidl_importer.verify.scores import Ranking
from tidl_proto.errors import InputError
from tidl_runtime.answers import Boxes, Classes, Mask, Points
from tidl_runtime.pictures import Placement
from tidl_sim.fixed import Array

# COCO's measure: ten IoUs, precision at 101 recalls, and a picture's best 100 boxes of a class.
_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MOST_BOXES = 100
# Published figures of mAP count every box down to this score.
_LEAST_SCORE = 0.001


class Accuracy(ABC):
    """Of one side: the float model or the binaries."""

    def __init__(self, task: ChosenTask) -> None:
        self.task = task

    @abstractmethod
    def add(self, frame: int, outputs: Mapping[str, Array], placement: Placement) -> None: ...

    @abstractmethod
    def figures(self) -> dict[str, float]: ...


class TopClasses(Accuracy):
    """`labels` grows as the frames are read."""

    def __init__(self, task: ChosenTask, labels: Sequence[int | None]) -> None:
        super().__init__(task)
        self._labels, self._ranking = labels, Ranking()

    def add(self, frame: int, outputs: Mapping[str, Array], placement: Placement) -> None:
        info, label = self.task.info, self._labels[frame]
        if label is None:
            return
        scores = outputs[info.outputs[0]].ravel()
        if info.decoder != "scores" or len(scores) == 1:
            answer = self.task.answer(outputs, placement)
            assert isinstance(answer, Classes)
            scores = np.zeros(max(info.classes, label + 1, answer.labels.max() + 1))
            scores[answer.labels] = np.arange(len(answer.labels), 0, -1)
        self._ranking.add(scores[None], scores[None], [label])

    def figures(self) -> dict[str, float]:
        keys = ["top1"] if self.task.info.decoder == "labels" else ["top1", "top5"]
        count = self._ranking.labelled
        return {key: self._ranking.right[key] / count for key in keys} if count else {}


class MeanPrecision(Accuracy):
    def __init__(self, task: ChosenTask, objects: Sequence[Objects]) -> None:
        super().__init__(task)
        self._objects, self._wanted = objects, Counter[int]()
        # By class, a row for each box: its score, then at each IoU 1 right, 0 wrong or NaN neither.
        self._rows: defaultdict[int, list[Array]] = defaultdict(list)

    def add(self, frame: int, outputs: Mapping[str, Array], placement: Placement) -> None:
        found = self.task.answer(outputs, placement, _LEAST_SCORE)
        assert isinstance(found, Boxes)
        wanted = self._objects[frame].in_pixels(placement.picture_size)
        self._wanted.update(wanted.labels[~wanted.crowds].tolist())
        for label in np.unique(found.labels).tolist():
            own = np.flatnonzero(found.labels == label)[:_MOST_BOXES]
            boxes, alike = found.boxes[own], wanted.labels == label
            overlaps = overlaps_of(boxes, wanted.boxes[alike & ~wanted.crowds])
            in_crowd = _inside(boxes, wanted.boxes[alike & wanted.crowds])
            rows = np.zeros((len(own), 1 + len(_OVERLAPS)), np.float32)
            rows[:, 0] = found.scores[own]
            for column, least in enumerate(_OVERLAPS, 1):
                rows[in_crowd >= least, column] = np.nan
                if overlaps.size:
                    rows[np.array(match(overlaps, least)) >= 0, column] = 1
            self._rows[label].append(rows)

    def figures(self) -> dict[str, float]:
        table = np.zeros((len(self._wanted), len(_OVERLAPS)))
        for precisions, (label, count) in zip(table, self._wanted.items(), strict=True):
            if self._rows[label]:
                rows = np.concatenate(self._rows[label])
                rows = rows[np.argsort(-rows[:, 0], kind="stable")]
                precisions[:] = [_average_precision(right, count) for right in rows.T[1:]]
        return {"map50": float(table[:, 0].mean()), "map": float(table.mean())}


def _inside(boxes: Array, crowds: Array) -> Array:
    """The largest share of each box that one crowd covers."""
    sides = np.minimum(boxes[:, None, 2:], crowds[:, 2:]) - np.maximum(
        boxes[:, None, :2], crowds[:, :2]
    )
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    return np.asarray(sides.clip(0).prod(axis=2).max(axis=1, initial=0) / areas.clip(1e-20))


def _average_precision(right: Array, wanted: int) -> float:
    hits = np.cumsum(right[~np.isnan(right)], dtype=np.float64)
    precision = hits / np.arange(1, len(hits) + 1)
    best_from_here = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
    return float(best_from_here[np.searchsorted(hits / wanted, _RECALLS)].mean())


class MaskOverlap(Accuracy):
    """Over the pixels that the model saw."""

    def __init__(self, task: ChosenTask, masks: Sequence[Path]) -> None:
        super().__init__(task)
        self._masks, self._overlaps = masks, ClassOverlaps()

    def add(self, frame: int, outputs: Mapping[str, Array], placement: Placement) -> None:
        answer = self.task.answer(outputs, placement)
        assert isinstance(answer, Mask)
        found = answer.in_picture()
        wanted = read_mask(self._masks[frame], placement.picture_size, self.task.info.classes)
        self._overlaps.add(found[found >= 0], wanted[found >= 0])

    def figures(self) -> dict[str, float]:
        return {"mask_iou": self._overlaps.mean_iou, "pixels_right": self._overlaps.agreement}


class PointError(Accuracy):
    """`points` is frames x points x 2, from the file `where`. NaN leaves a point out."""

    def __init__(self, task: ChosenTask, points: Array, where: Path) -> None:
        super().__init__(task)
        self._points, self._where = points, where
        self._total, self._count = 0.0, 0

    def add(self, frame: int, outputs: Mapping[str, Array], placement: Placement) -> None:
        answer, wanted = self.task.answer(outputs, placement), self._points[frame]
        assert isinstance(answer, Points)
        if len(answer.points) != len(wanted):
            cause = f"has {len(wanted)} points a frame, and the model gives {len(answer.points)}"
            raise InputError(self._where, cause, "give every point; NaN leaves one out")
        known = np.isfinite(wanted).all(axis=1)
        self._total += float(np.linalg.norm((answer.points[:, :2] - wanted)[known], axis=1).sum())
        self._count += int(known.sum())

    def figures(self) -> dict[str, float]:
        return {"mean_pixels": self._total / self._count}
