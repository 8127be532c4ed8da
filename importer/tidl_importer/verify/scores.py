"""How well each kind of output, as the application receives it, agrees with the float model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tidl_importer.quantise.ends import looks_like_logits
from tidl_importer.verify.difference import Difference
from tidl_importer.verify.parts import Parts
from tidl_proto.errors import some_of
from tidl_sim.fixed import Array

# Below the first, the error is a third of the signal; below the second, a tenth.
FAILING_DB = 10.0
DOUBTFUL_DB = 20.0
_NO_BETTER_THAN_A_CONSTANT_DB = 1.0
# The share of answers (classes, pixels of one class, boxes) that may be plainly wrong.
MOST_WRONG = 0.25
# A share of fewer answers than this is mostly chance.
ENOUGH_ANSWERS = 12
# Another class is plainly wrong if the float model gives it under this share of its best.
NEAR_TIE = 0.7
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
# A mask of logits is right if what lies above zero has this IoU with the float model's. Errors that
# were spread evenly would need about 16 dB for that. Fewer values than the second show nothing.
_LEAST_MASK_IOU, _LEAST_MASK_VALUES = 0.85, 100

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

    @abstractmethod
    def figures(self) -> Figures: ...

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def failures(self) -> list[Failure]: ...


class ArrayScore(Score):
    """Of one output, as numbers."""

    def add(self, own: Array, truth: Array, labels: Labels) -> None:
        """What the application gets for some frames, and the float model's values."""
        self.frames += len(own)
        self._count(own, truth, labels)

    @abstractmethod
    def _count(self, own: Array, truth: Array, labels: Labels) -> None: ...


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


class Probabilities(ArrayScore):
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
        wrong = truth[frames, own.argmax(axis=1)] < NEAR_TIE * truth.max(axis=1)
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


class Signs:
    """A map read as logits, of which only the side of zero counts."""

    def __init__(self) -> None:
        self.frames = self.like_logits = self.both = self.either = 0

    def add(self, own: Array, truth: Array) -> None:
        self.frames += len(truth)
        self.like_logits += sum(map(looks_like_logits, truth))
        self.both += int(np.count_nonzero((own > 0) & (truth > 0)))
        self.either += int(np.count_nonzero((own > 0) | (truth > 0)))

    @property
    def iou(self) -> float | None:
        """None unless the values look like logits, and enough of them are above zero."""
        shown = 2 * self.like_logits > self.frames and self.either >= _LEAST_MASK_VALUES
        return self.both / self.either if shown else None


class Values(ArrayScore):
    """A vector or a map of numbers. `varied` says that the frames show many scenes.

    `classes` says that the task reads it as classes; otherwise its values may show that.
    `span` is the width of the range that the values cannot leave, such as a sigmoid's 1.
    """

    def __init__(
        self,
        name: str,
        heads: Sequence[int],
        varied: bool,
        classes: bool = False,
        span: float = np.inf,
    ) -> None:
        super().__init__(name)
        self.classes, self.span, self.largest_error = classes, span, 0.0
        self.difference, self.parts, self.varied = Difference(), Parts(heads), varied
        self.ranking, self.signs = Ranking(), Signs()
        self.like_logits = self.wrong = 0
        self.places = self.agreed = 0

    def _count(self, own: Array, truth: Array, labels: Labels) -> None:
        self.difference.add(Difference.of(own, truth))
        self.parts.add(own, truth)
        if self.span < np.inf:
            self.largest_error = np.maximum(self.largest_error, np.abs(own - truth).max())
        channels = truth.shape[1]
        if channels > 1 and truth[0].size == channels:
            own, truth = own.reshape(-1, channels), truth.reshape(-1, channels)
            self.ranking.add(own, truth, labels)
            second, first = np.sort(truth, axis=1)[:, -2:].T
            leads = first - second > _CLEAR_LEAD * truth.std(axis=1)
            chosen = truth[np.arange(len(own)), own.argmax(axis=1)]
            self.wrong += int((chosen < first + np.log(NEAR_TIE)).sum())
            spans = np.ptp(truth, axis=1) > _LOGIT_SPAN
            # Sizes and places are all positive.
            low = (truth.min(axis=1) <= 0) & (truth.mean(axis=1) < _LOGIT_LEVEL)
            self.like_logits += int((leads & spans & low).sum())
        elif 1 < channels <= _MAX_SEGMENT_CLASSES:
            self.places += truth.size // channels
            self.agreed += int(np.count_nonzero(own.argmax(axis=1) == truth.argmax(axis=1)))
        elif channels == 1 and truth[0].size > 1:
            self.signs.add(own, truth)

    @property
    def are_classes(self) -> bool:
        stated = self.classes and self.ranking.frames
        return bool(stated or self.ranking.labelled) or 2 * self.like_logits > self.frames

    @property
    def is_right_as_a_mask(self) -> bool:
        return (self.signs.iou or 0) >= _LEAST_MASK_IOU

    @property
    def is_idle(self) -> bool:
        """Whether it is bounded and close, but moves too little to show that it would follow."""
        close = self.span < np.inf and self.largest_error <= _CLOSE_PROBABILITY * self.span
        return bool(close and self.failures())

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
        if self.signs.iou is not None:
            found["iou_above_zero"] = self.signs.iou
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
        if self.signs.iou is not None:
            words.append(f"IoU {self.signs.iou:.2f} of the values above zero")
        if lost := self.lost_parts:
            words.append(f"but {self.parts.sqnr(lost):.1f} dB in {self._named(lost)}")
        return ", ".join(words)

    def gross_failures(self) -> list[Failure]:
        """Those that matter even if most of the values are never read."""
        if lost := self.parts.too_small():
            return [self._loss(lost)]
        if self.sqnr < FAILING_DB:
            return [Failure(self.name, f"is only {self.sqnr:.1f} dB above its error")]
        return []

    def failures(self) -> list[Failure]:
        if lost := self.lost_parts:
            return [self._loss(lost)]
        if self.are_classes and _too_many(self.wrong, self.frames):
            cause = f"gives a plainly different class on {self.wrong} of {self.frames} frames"
            return [Failure(self.name, cause)]
        if self.sqnr < FAILING_DB and not self.is_right_as_a_mask:
            return [Failure(self.name, f"is only {self.sqnr:.1f} dB above its error")]
        numbers = list(range(len(self.parts.sums)))
        few = self.parts.count == self.frames and len(numbers) <= _FEW_VALUES
        moves = not self.are_classes and self.parts.moving(self.varied).any()
        if few and moves and self.parts.sqnr(numbers) < _NO_BETTER_THAN_A_CONSTANT_DB:
            return [Failure(self.name, "has an error as large as its change from frame to frame")]
        return []

    def _loss(self, lost: list[int]) -> Failure:
        size = np.sqrt(self.parts.variation[lost].mean() / self.parts.count)
        cause = (
            f"loses {self._named(lost)}: a variation of about {size:.2g} does not fit one byte"
            f" together with values up to {self.parts.peak:.4g}"
        )
        remedy = (
            "make each kind of value an output of its own (outDataNamesList can end the net"
            " before a Concat), and leave large scales and constants to the application"
        )
        return Failure(self.name, cause, remedy)

    def _named(self, parts: list[int]) -> str:
        kind = "value" if self.parts.count == self.frames else "channel"
        return f"{kind}{'s' if parts[1:] else ''} {some_of(list(map(str, parts)), 6)}"


def _too_many(wrong: int, answers: int) -> bool:
    return answers >= ENOUGH_ANSWERS and wrong > MOST_WRONG * answers
