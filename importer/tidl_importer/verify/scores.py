"""How well each kind of output, as the application receives it, agrees with the float model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tidl_importer.verify.difference import Difference
from tidl_importer.verify.parts import Parts
from tidl_proto.errors import some_of
from tidl_runtime.boxes import overlap
from tidl_sim.fixed import Array

# Below the first, the error is a third of the signal; below the second, a tenth.
FAILING_DB = 10.0
DOUBTFUL_DB = 20.0
_NO_BETTER_THAN_A_CONSTANT_DB = 1.0
# The share of answers (classes, pixels of one class, boxes) that may be plainly wrong.
MOST_WRONG = 0.25
CONFIDENT = 0.5
SAME_BOX = 0.5
# A share of fewer answers than this is mostly chance.
_ENOUGH_ANSWERS = 12
# Another class is plainly wrong if the float model gives it under this share of its best.
_NEAR_TIE = 0.7
# Probabilities that are this close are right, however little they vary.
_CLOSE_PROBABILITY = 0.02
# Logits have a winner that leads by over this share of their spread; coordinates crowd together.
_CLEAR_LEAD = 0.03
# Nor do logits sit around a level this high.
_LOGIT_LEVEL = 20
# Logits that span less than this would give every class much the same probability.
_LOGIT_SPAN = 1.0
# A vector no longer than this is a few measurements, which must follow the frames.
_FEW_VALUES = 32
_MAX_SEGMENT_CLASSES = 256

Figures = dict[str, float | int | str | list[int]]
Labels = Sequence[int | None]


class Failure(NamedTuple):
    """One way in which an output is not right. With no `remedy`, the cause lies earlier."""

    output: str
    cause: str
    remedy: str = ""


class Score(ABC):
    def __init__(self, name: str) -> None:
        self.name, self.frames = name, 0

    def add(self, own: Array, truth: Array, labels: Labels) -> None:
        """What the application gets for some frames, and the float model's values."""
        self.frames += len(own)
        self._count(own, truth, labels)

    @abstractmethod
    def _count(self, own: Array, truth: Array, labels: Labels) -> None: ...

    @abstractmethod
    def figures(self) -> Figures: ...

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def failures(self) -> list[Failure]: ...


class Ranking:
    """A vector read as classes. A flip is a frame whose largest value is not the float model's."""

    def __init__(self) -> None:
        self.frames = self.flips = self.labelled = 0
        self.right = dict.fromkeys(("float_top1", "top1", "float_top5", "top5"), 0.0)

    def add(self, own: Array, truth: Array, labels: Labels) -> None:
        self.frames += len(own)
        self.flips += int(np.count_nonzero(own.argmax(axis=1) != truth.argmax(axis=1)))
        known = [frame for frame, label in enumerate(labels) if label is not None]
        wanted = np.array([labels[frame] for frame in known]).reshape(-1, 1)
        is_label = np.arange(truth.shape[1]) == wanted
        self.labelled += len(known)
        for prefix, values in (("float_", truth[known]), ("", own[known])):
            first = values.argmax(axis=1) == wanted.ravel()
            self.right[f"{prefix}top1"] += int(first.sum())
            in_five = np.maximum(first, _chance_in_top_five(values, is_label))
            self.right[f"{prefix}top5"] += float(in_five.sum())

    def figures(self) -> Figures:
        found: Figures = {"kind": "classes", "flips": self.flips / self.frames}
        if self.labelled:
            found |= {key: right / self.labelled for key, right in self.right.items()}
        return found

    def describe(self) -> str:
        return (
            f"the float model's class on {self.frames - self.flips:,} of {self.frames:,} frames"
            f" ({self.flips / self.frames:.2%} flips)"
        )


def _chance_in_top_five(values: Array, is_label: Array) -> Array:
    """For each frame. Classes that tie, as most do at a byte of 0, share the places left."""
    labelled = np.where(is_label, values, -np.inf).max(axis=1, keepdims=True)
    above, tied = (values > labelled).sum(axis=1), (values == labelled).sum(axis=1)
    return np.asarray((5 - above).clip(0, tied) / tied.clip(1))


class Probabilities(Score):
    """The output of a softmax."""

    def __init__(self, name: str, logits: str) -> None:
        super().__init__(name)
        self.logits, self.ranking, self.difference = logits, Ranking(), Difference()
        self.wrong = self.wrong_by_ties = 0
        self.largest_errors = 0.0

    def _count(self, own: Array, truth: Array, labels: Labels) -> None:
        self.ranking.add(own, truth, labels)
        self.difference.add(Difference.of(own, truth))
        frames = np.arange(len(own))
        wrong = truth[frames, own.argmax(axis=1)] < _NEAR_TIE * truth.max(axis=1)
        tied = own[frames, truth.argmax(axis=1)] == own.max(axis=1)
        self.wrong += int(wrong.sum())
        self.wrong_by_ties += int((wrong & tied).sum())
        self.largest_errors += float(np.abs(own - truth).max(axis=1).sum())

    def figures(self) -> Figures:
        return self.ranking.figures()

    def describe(self) -> str:
        return self.ranking.describe()

    def failures(self) -> list[Failure]:
        if _too_many(self.wrong, self.frames):
            cause = f"gives a plainly different class on {self.wrong} of {self.frames} frames"
            if 2 * self.wrong_by_ties < self.wrong:
                return [Failure(self.name, cause)]
            cause += ", because probabilities this small tie in a byte"
            remedy = f"read the logits instead: add outDataNamesList = {self.logits}"
            return [Failure(self.name, cause, remedy)]
        sqnr = self.difference.varying_sqnr
        if sqnr < FAILING_DB and self.largest_errors > _CLOSE_PROBABILITY * self.frames:
            return [Failure(self.name, f"is only {sqnr:.1f} dB above its error")]
        return []


class Values(Score):
    """A vector or a map of numbers. `varied` says that the frames show many scenes."""

    def __init__(self, name: str, heads: Sequence[int], varied: bool) -> None:
        super().__init__(name)
        self.difference, self.parts, self.varied = Difference(), Parts(heads), varied
        self.ranking = Ranking()
        self.like_logits = self.wrong = 0
        self.places = self.agreed = 0

    def _count(self, own: Array, truth: Array, labels: Labels) -> None:
        self.difference.add(Difference.of(own, truth))
        self.parts.add(own, truth)
        channels = truth.shape[1]
        if channels > 1 and truth[0].size == channels:
            own, truth = own.reshape(-1, channels), truth.reshape(-1, channels)
            self.ranking.add(own, truth, labels)
            second, first = np.sort(truth, axis=1)[:, -2:].T
            leads = first - second > _CLEAR_LEAD * truth.std(axis=1)
            chosen = truth[np.arange(len(own)), own.argmax(axis=1)]
            self.wrong += int((chosen < first + np.log(_NEAR_TIE)).sum())
            spans = np.ptp(truth, axis=1) > _LOGIT_SPAN
            # Sizes and places are all positive.
            low = (truth.min(axis=1) <= 0) & (truth.mean(axis=1) < _LOGIT_LEVEL)
            self.like_logits += int((leads & spans & low).sum())
        elif 1 < channels <= _MAX_SEGMENT_CLASSES:
            self.places += truth.size // channels
            self.agreed += int(np.count_nonzero(own.argmax(axis=1) == truth.argmax(axis=1)))

    @property
    def are_classes(self) -> bool:
        return bool(self.ranking.labelled) or 2 * self.like_logits > self.frames

    @property
    def lost_parts(self) -> list[int]:
        lost = self.parts.too_small()
        # A classifier should give views of a few samples much the same logits.
        if self.varied or not self.are_classes:
            lost += self.parts.too_steady(self.varied)
        return sorted(set(lost))

    @property
    def sqnr(self) -> float:
        one_number = self.difference.count == self.frames
        return self.difference.sqnr if one_number else self.parts.whole_sqnr

    def figures(self) -> Figures:
        error = self.difference.error_energy / self.difference.count
        found: Figures = {"kind": "values", "sqnr_db": self.sqnr, "mean_squared_error": error}
        if self.are_classes:
            found |= self.ranking.figures()
        if self.places:
            found["pixel_agreement"] = self.agreed / self.places
        if lost := self.lost_parts:
            found["lost_parts"] = lost
        return found

    def describe(self) -> str:
        error = (self.difference.error_energy / self.difference.count) ** 0.5
        words = [f"SQNR {self.sqnr:.1f} dB", f"RMS error {error:.3g}"]
        if self.are_classes:
            words.insert(0, self.ranking.describe())
        if self.places:
            words.append(f"the same largest channel on {self.agreed / self.places:.2%} of pixels")
        if lost := self.lost_parts:
            words.append(f"but {self.parts.sqnr(lost):.1f} dB in {self._named(lost)}")
        return ", ".join(words)

    def failures(self) -> list[Failure]:
        if lost := self.lost_parts:
            size = np.sqrt(self.parts.variation[lost].mean() / self.parts.count)
            cause = (
                f"loses {self._named(lost)}: a variation of about {size:.2g} does not fit one byte"
                f" together with values up to {self.parts.peak:.4g}"
            )
            remedy = (
                "make each kind of value an output of its own (outDataNamesList can end the net"
                " before a Concat), and leave large scales and constants to the application"
            )
            return [Failure(self.name, cause, remedy)]
        if self.are_classes and _too_many(self.wrong, self.frames):
            cause = f"gives a plainly different class on {self.wrong} of {self.frames} frames"
            return [Failure(self.name, cause)]
        if self.sqnr < FAILING_DB:
            return [Failure(self.name, f"is only {self.sqnr:.1f} dB above its error")]
        numbers = list(range(len(self.parts.sums)))
        few = self.parts.count == self.frames and len(numbers) <= _FEW_VALUES
        moves = not self.are_classes and self.parts.moving(self.varied).any()
        if few and moves and self.parts.sqnr(numbers) < _NO_BETTER_THAN_A_CONSTANT_DB:
            return [Failure(self.name, "has an error as large as its change from frame to frame")]
        return []

    def _named(self, parts: list[int]) -> str:
        kind = "value" if self.parts.count == self.frames else "channel"
        return f"{kind}{'s' if parts[1:] else ''} {some_of(list(map(str, parts)), 6)}"


class Segments(Score):
    """The output of an ArgMax: a class for each pixel."""

    def __init__(self, name: str, classes: int = _MAX_SEGMENT_CLASSES) -> None:
        super().__init__(name)
        self.places, self.agreed = np.zeros((2, classes), np.int64)

    def _count(self, own: Array, truth: Array, labels: Labels) -> None:
        classes = truth.astype(np.int64)
        self.places += np.bincount(classes.ravel(), minlength=len(self.places))
        self.agreed += np.bincount(classes[np.rint(own) == truth], minlength=len(self.places))

    def figures(self) -> Figures:
        return {"kind": "segments", "pixel_agreement": self.agreed.sum() / self.places.sum()}

    def describe(self) -> str:
        return f"the float model's class on {self.agreed.sum() / self.places.sum():.2%} of pixels"

    def failures(self) -> list[Failure]:
        common = self.places >= max(_ENOUGH_ANSWERS, self.places.sum() / 100)
        missed = np.flatnonzero(common & (self.agreed < self.places / 2)).tolist()
        share = self.agreed.sum() / self.places.sum()
        if _too_many(self.places.sum() - self.agreed.sum(), self.places.sum()):
            return [
                Failure(self.name, f"has the float model's class on only {share:.0%} of pixels")
            ]
        return [Failure(self.name, f"misses most pixels of class {number}") for number in missed]


class Detections(Score):
    """Each confident float box is matched with the best of the net's that has its label."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.boxes = self.found = self.extra = 0
        self.overlap_sum, self.least_overlap = 0.0, 1.0

    def _count(self, own: Array, truth: Array, labels: Labels) -> None:
        for own_rows, true_rows in zip(own, truth, strict=True):
            overlaps = best_overlaps(true_rows, own_rows)
            self.boxes += len(overlaps)
            self.found += sum(value >= SAME_BOX for value in overlaps)
            self.overlap_sum += sum(overlaps)
            self.least_overlap = min([self.least_overlap, *overlaps])
            self.extra += sum(value < SAME_BOX for value in best_overlaps(own_rows, true_rows))

    def figures(self) -> Figures:
        found: Figures = {"kind": "boxes", "float_boxes": self.boxes}
        found |= {"found": self.found, "extra": self.extra}
        if self.boxes:
            found |= {"mean_iou": self.overlap_sum / self.boxes, "least_iou": self.least_overlap}
        return found

    def describe(self) -> str:
        mean = f", mean IoU {self.overlap_sum / self.boxes:.3f}" if self.boxes else ""
        return (
            f"finds {self.found:,} of the float model's {self.boxes:,} boxes that score"
            f" {CONFIDENT} or more{mean}; {self.extra:,} extra"
        )

    def failures(self) -> list[Failure]:
        answers = self.boxes + self.extra
        if _too_many(answers - self.found, answers):
            return [Failure(self.name, self.describe())]
        return []


def _too_many(wrong: int, answers: int) -> bool:
    return answers >= _ENOUGH_ANSWERS and wrong > MOST_WRONG * answers


def best_overlaps(wanted: Array, among: Array) -> list[float]:
    among = among[among[:, 0] >= 0]
    return [
        float(overlap(row[3:], among[among[:, 1] == row[1], 3:]).max(initial=0))
        for row in wanted[(wanted[:, 0] >= 0) & (wanted[:, 2] >= CONFIDENT)]
    ]
