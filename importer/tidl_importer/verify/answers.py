"""How well the binaries' boxes, masks and points agree with the float model's."""

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np

from tidl_importer.compiler.task.choose import ChosenTask
from tidl_importer.verify.scores import (
    ENOUGH_ANSWERS,
    MOST_WRONG,
    NEAR_TIE,
    Failure,
    Figures,
    Score,
)
from tidl_runtime.answers import Boxes, Mask, Points, name_of
from tidl_runtime.boxes import overlap
from tidl_runtime.drawing import VISIBLE
from tidl_runtime.pictures import Placement
from tidl_runtime.tasks import MOST_BOXES
from tidl_sim.fixed import Array

SAME_BOX = 0.5
# A box is confident if its score is this share of the way from the threshold to 1: 0.5 for 0.25.
# Rounding may well take one that is nearer across the threshold.
_CONFIDENT = 1 / 3
# A point is plainly elsewhere if it moved by this share of the input's longer side.
_FAR = 0.03
# The peak of a heat map may move to a neighbouring cell, even a diagonal one.
_FAR_CELLS = 1.5
# A class on a smaller share of the pixels is mostly edges.
_COMMON = 0.01

Frame = Mapping[str, Array]


class AnswerScore(Score):
    """Of the outputs that a task reads, in the pixels of the model's input."""

    def __init__(self, task: ChosenTask, size: tuple[int, int]) -> None:
        first, *others = task.info.outputs
        super().__init__(f"{first} and {len(others)} more" if others else first)
        self.task, self.placement = task, Placement(size, size)

    def add(self, own: Frame, truth: Frame) -> None:
        """One frame's outputs, as the application gets them and from the float model."""
        self.frames += 1
        self._count(own, truth)

    @abstractmethod
    def _count(self, own: Frame, truth: Frame) -> None: ...

    @property
    @abstractmethod
    def has_enough(self) -> bool:
        """Whether the frames showed enough for the answers alone to vouch for the net."""


class Distances:
    """From the float model's points, in pixels. Those over `far` are plainly wrong."""

    def __init__(self, far: float) -> None:
        self.far, self.count, self.wrong = far, 0, 0
        self.total = self.largest = 0.0

    def add(self, own: Array, truth: Array) -> None:
        """Rows of x, y and score. Points that the float model takes to be hidden do not count."""
        if own.shape != truth.shape:
            self.count += max(len(own), len(truth))
            self.wrong += max(len(own), len(truth))
            return
        distances = np.linalg.norm(own[:, :2] - truth[:, :2], axis=1)[truth[:, 2] >= VISIBLE]
        self.count += len(distances)
        self.wrong += int(np.count_nonzero(~(distances <= self.far)))
        self.total += float(distances.sum())
        self.largest = max(self.largest, float(distances.max(initial=0)))

    def figures(self) -> Figures:
        if not self.count:
            return {"points": 0}
        mean = self.total / self.count
        return {"points": self.count, "mean_pixels": mean, "largest_pixels": self.largest}

    def describe(self) -> str:
        if not self.count:
            return "the float model finds no point"
        return (
            f"{self.count:,} points are {self.total / self.count:.2f} pixels from the float"
            f" model's on average, and {self.largest:.1f} at most"
        )

    def failures(self, name: str) -> list[Failure]:
        if not _too_many(self.wrong, self.count):
            return []
        cause = f"puts {self.wrong:,} of {self.count:,} points over {self.far:.3g} pixels away"
        return [Failure(name, f"{cause} from the float model's")]


class Keypoints(AnswerScore):
    def __init__(self, task: ChosenTask, size: tuple[int, int]) -> None:
        super().__init__(task, size)
        self.distances = Distances(_FAR * max(size))

    def _count(self, own: Frame, truth: Frame) -> None:
        found, wanted = (self.task.answer(x, self.placement) for x in (own, truth))
        assert isinstance(found, Points) and isinstance(wanted, Points)
        if self.task.info.decoder == "heatmaps":
            cells = truth[self.task.info.outputs[0]].size / len(wanted.points)
            cell = (np.prod(self.placement.input_size) / cells) ** 0.5
            self.distances.far = max(self.distances.far, float(_FAR_CELLS * cell))
        self.distances.add(found.points, wanted.points)

    @property
    def has_enough(self) -> bool:
        return self.distances.count >= ENOUGH_ANSWERS

    def figures(self) -> Figures:
        return {"kind": "points", **self.distances.figures()}

    def describe(self) -> str:
        return self.distances.describe()

    def failures(self) -> list[Failure]:
        return self.distances.failures(self.name)


class Detections(AnswerScore):
    """F1 counts every box. Only confident ones can be plainly missed, or plainly extra."""

    def __init__(self, task: ChosenTask, size: tuple[int, int]) -> None:
        super().__init__(task, size)
        self.confident = _confident_above(task.info.score_threshold)
        self.own_count = self.float_count = self.matched = 0
        self.boxes = self.found = self.extra = 0
        self.overlap_sum, self.least_overlap = 0.0, 1.0
        self.distances = Distances(_FAR * max(size))

    def _count(self, own: Frame, truth: Frame) -> None:
        found, wanted = (self.task.answer(x, self.placement) for x in (own, truth))
        assert isinstance(found, Boxes) and isinstance(wanted, Boxes)
        overlaps = overlaps_of(found.boxes, wanted.boxes)
        overlaps[found.labels[:, None] != wanted.labels] = 0
        pairs = [pair for pair in enumerate(match(overlaps, SAME_BOX)) if pair[1] >= 0]
        self.own_count += len(found.boxes)
        self.float_count += len(wanted.boxes)
        self.matched += len(pairs)
        if found.points is not None and wanted.points is not None:
            for mine, theirs in pairs:
                self.distances.add(found.points[mine], wanted.points[theirs])

        best = overlaps.max(axis=0, initial=0)[self._are_confident(wanted)]
        self.boxes += len(best)
        self.found += int((best >= SAME_BOX).sum())
        self.overlap_sum += float(best.sum())
        self.least_overlap = float(best.min(initial=self.least_overlap))
        unmatched = overlaps.max(axis=1, initial=0) < SAME_BOX
        self.extra += int((unmatched & self._are_confident(found)).sum())

    def _are_confident(self, found: Boxes) -> Array:
        """In a full list, the last score takes the place of the threshold."""
        if len(found.scores) >= MOST_BOXES:
            return np.asarray(found.scores > _confident_above(float(found.scores[-1])))
        return np.asarray(found.scores >= self.confident)

    @property
    def f1(self) -> float | None:
        both = self.own_count + self.float_count
        return 2 * self.matched / both if both else None

    @property
    def has_enough(self) -> bool:
        return self.boxes >= ENOUGH_ANSWERS

    def figures(self) -> Figures:
        found: Figures = {"kind": "boxes", "float_boxes": self.boxes}
        found |= {"found": self.found, "extra": self.extra}
        if self.f1 is not None:
            found["f1"] = self.f1
        if self.boxes:
            found |= {"mean_iou": self.overlap_sum / self.boxes, "least_iou": self.least_overlap}
        return found | (self.distances.figures() if self.distances.count else {})

    def describe(self) -> str:
        threshold = self.task.info.score_threshold
        if self.f1 is None:
            return f"no box scores over {threshold:g}, here or in float"
        words = [f"box F1 {self.f1:.3f} on the float model's {self.float_count:,} boxes"]
        if self.boxes or self.extra:
            words.append(self._describe_confident())
        if self.distances.count:
            words.append(self.distances.describe())
        return "; ".join(words)

    def _describe_confident(self) -> str:
        mean = f" (mean IoU {self.overlap_sum / self.boxes:.3f})" if self.boxes else ""
        return (
            f"finds {self.found:,} of the {self.boxes:,} that score {self.confident:.2g} or"
            f" more{mean}, and {self.extra:,} extra"
        )

    def failures(self) -> list[Failure]:
        answers = self.boxes + self.extra
        if _too_many(answers - self.found, answers):
            return [Failure(self.name, f"gives other boxes: it {self._describe_confident()}")]
        return self.distances.failures(self.name)


class Segments(AnswerScore):
    """A class for each pixel. One that the float model nearly chose is not plainly wrong."""

    def __init__(self, task: ChosenTask, size: tuple[int, int]) -> None:
        super().__init__(task, size)
        self.overlaps, self.plain = ClassOverlaps(), ClassOverlaps()

    def _count(self, own: Frame, truth: Frame) -> None:
        found, wanted = (self.task.answer(x, self.placement) for x in (own, truth))
        assert isinstance(found, Mask) and isinstance(wanted, Mask)
        self.overlaps.add(found.plane, wanted.plane)
        close = self._near_ties(found.plane, truth)
        self.plain.add(np.where(close, wanted.plane, found.plane), wanted.plane)

    def _near_ties(self, chosen: Array, truth: Frame) -> Array:
        info = self.task.info
        if info.decoder != "scores":
            return np.zeros(chosen.shape, bool)
        scores = truth[info.outputs[0]]
        scores = np.moveaxis(scores, -1, 0) if info.parameters["fields_last"] else scores
        scores = scores.reshape(-1, *chosen.shape)
        with np.errstate(all="ignore"):
            if len(scores) == 1:
                odds = info.score_threshold / np.float64(1 - info.score_threshold)
                logits = (
                    scores[0] if info.parameters["logits"] else np.log(scores[0] / (1 - scores[0]))
                )
                behind = np.abs(logits - np.log(odds))
            else:
                logits = scores if info.parameters["logits"] else np.log(scores)
                behind = logits.max(axis=0) - np.take_along_axis(logits, chosen[None], 0)[0]
        return np.asarray(behind < -np.log(NEAR_TIE))

    @property
    def _common(self) -> Array:
        places = self.plain.wanted
        return np.asarray(places >= max(ENOUGH_ANSWERS, _COMMON * places.sum()))

    @property
    def has_enough(self) -> bool:
        """Where most differences pass as near ties, the classes say little."""
        return bool(self._common.sum() > 1 and self.overlaps.agreement > 1 - MOST_WRONG)

    def figures(self) -> Figures:
        found = self.overlaps
        return {"kind": "segments", "pixel_agreement": found.agreement, "mask_iou": found.mean_iou}

    def describe(self) -> str:
        found = self.overlaps
        return (
            f"mask IoU {found.mean_iou:.3f}, the mean of {found.classes} class(es); the float"
            f" model's class on {found.agreement:.2%} of pixels"
        )

    def failures(self) -> list[Failure]:
        plain, names = self.plain, self.task.info.class_names
        if _too_many(plain.wanted.sum() - plain.shared.sum(), plain.wanted.sum()):
            share = self.overlaps.agreement
            return [
                Failure(self.name, f"has the float model's class on only {share:.0%} of pixels")
            ]
        missed = np.flatnonzero(self._common & (plain.shared < plain.wanted / 2)).tolist()
        return [Failure(self.name, f"misses most pixels of {name_of(names, n)}") for n in missed]


class ClassOverlaps:
    """For each class, the pixels that have it: in the masks found, those wanted, and both."""

    def __init__(self) -> None:
        self._counts = np.zeros((3, 1), np.int64)

    def add(self, found: Array, wanted: Array) -> None:
        """A negative class in `wanted` leaves its pixel out."""
        found, wanted = found[wanted >= 0], wanted[wanted >= 0]
        classes = max(self._counts.shape[1], found.max(initial=0) + 1, wanted.max(initial=0) + 1)
        self._counts = np.pad(self._counts, ((0, 0), (0, classes - self._counts.shape[1])))
        for row, pixels in enumerate((found[found >= 0], wanted, wanted[found == wanted])):
            self._counts[row] += np.bincount(pixels, minlength=classes)

    @property
    def wanted(self) -> Array:
        return np.asarray(self._counts[1])

    @property
    def shared(self) -> Array:
        return np.asarray(self._counts[2])

    @property
    def agreement(self) -> float:
        return float(self.shared.sum() / max(self.wanted.sum(), 1))

    @property
    def classes(self) -> int:
        return int(np.count_nonzero(self._counts.sum(axis=0)))

    @property
    def mean_iou(self) -> float:
        """Over the classes that either side has."""
        unions = self._counts[0] + self.wanted - self.shared
        return float((self.shared / unions.clip(1)).sum() / max(self.classes, 1))


def overlaps_of(boxes: Array, others: Array) -> Array:
    """The IoU of each box with each of the others. Boxes that coincide have 1, even if empty."""
    table = np.reshape([overlap(box, others) for box in boxes], (len(boxes), len(others)))
    return np.where((boxes[:, None] == others).all(axis=2), 1.0, table)


def match(overlaps: Array, least: float) -> list[int]:
    """For each row in turn, the best column that is still free and overlaps enough, or -1."""
    free, chosen = np.ones(overlaps.shape[1], bool), []
    for row in overlaps:
        fitting = np.flatnonzero(free & (row >= least))
        chosen.append(int(fitting[row[fitting].argmax()]) if fitting.size else -1)
        if fitting.size:
            free[chosen[-1]] = False
    return chosen


def _confident_above(threshold: float) -> float:
    return threshold + _CONFIDENT * (1 - threshold)


def _too_many(wrong: int, answers: int) -> bool:
    """Few answers are taken as part of enough, of which the rest are right."""
    return bool(wrong > MOST_WRONG * max(answers, ENOUGH_ANSWERS))
