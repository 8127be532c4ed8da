"""What a model says of one picture, in that picture's pixels: for scripts, people and the eye."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tidl_runtime import drawing
from tidl_runtime.arrays import Array

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tidl_runtime.pictures import Placement

# A mask's class where the model did not see the picture.
UNSEEN = -1
# More numbers or points than this are summarised for people.
_MOST_LISTED = 20


class Answer(ABC):
    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Plain lists, numbers and text, for `json.dumps`."""

    @abstractmethod
    def lines(self) -> list[str]:
        """For people to read."""

    def draw(self, bgr: Array) -> Array:
        """A copy of the picture, with the answer on it."""
        return drawing.captioned(bgr, self.lines())


@dataclass(frozen=True, eq=False)
class Classes(Answer):
    """The best classes, best first."""

    labels: Array
    scores: Array
    names: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        pairs = zip(self.labels, self.scores)
        return {"classes": [_scored(self.names, label, score) for label, score in pairs]}

    def lines(self) -> list[str]:
        pairs = zip(self.labels, self.scores)
        return [f"{score:6.1%}  {name_of(self.names, label)}" for label, score in pairs]


@dataclass(frozen=True, eq=False)
class Boxes(Answer):
    """Best first. A box is left, top, right, bottom; a pose model adds points: x, y, score."""

    boxes: Array
    scores: Array
    labels: Array
    names: Sequence[str]
    points: Array | None = None

    def to_json(self) -> dict[str, Any]:
        found = []
        for index, box in enumerate(self.boxes):
            entry = _scored(self.names, self.labels[index], self.scores[index])
            entry["box"] = _rounded(box, 2)
            if self.points is not None:
                entry["points"] = _rounded(self.points[index], 2)
            found.append(entry)
        return {"boxes": found}

    def lines(self) -> list[str]:
        names = [name_of(self.names, label) for label in self.labels]
        width = max(map(len, names), default=0)
        return [
            f"{score:6.1%}  {name:{width}}  from {_point(box[:2])} to {_point(box[2:])}"
            for name, score, box in zip(names, self.scores, self.boxes)
        ] or ["nothing found"]

    def draw(self, bgr: Array) -> Array:
        canvas = drawing.canvas(bgr)
        for index in reversed(range(len(self.boxes))):  # the best is drawn last, on top
            label = self.labels[index]
            text = f"{name_of(self.names, label)} {self.scores[index]:.0%}"
            drawing.box(canvas, self.boxes[index], text, label)
            if self.points is not None:
                drawing.points(canvas, self.points[index])
        return canvas


@dataclass(frozen=True, eq=False)
class Mask(Answer):
    """`plane` has a class for each cell of the model's output, which covers its input."""

    plane: Array
    placement: Placement
    names: Sequence[str]

    def in_picture(self) -> Array:
        """Each pixel's class, or UNSEEN."""
        return self.placement.map_to_picture(self.plane.astype(np.int16), UNSEEN)

    def shares(self) -> list[tuple[int, float]]:
        """The classes that are present, each with its share of what was seen, largest first."""
        classes = self.in_picture()
        counts = np.bincount(classes[classes >= 0])
        order = np.argsort(-counts, kind="stable")
        return [(int(label), counts[label] / counts.sum()) for label in order if counts[label]]

    def to_json(self) -> dict[str, Any]:
        classes = self.in_picture()
        flat = classes.ravel()
        starts = np.concatenate([[0], np.flatnonzero(np.diff(flat)) + 1])
        runs = np.stack([flat[starts], np.diff(np.append(starts, flat.size))], axis=1)
        return {
            "classes": [_scored(self.names, *pair, key="share") for pair in self.shares()],
            "mask": {"height": classes.shape[0], "width": classes.shape[1], "runs": runs.tolist()},
        }

    def lines(self) -> list[str]:
        return [f"{share:6.1%}  {name_of(self.names, label)}" for label, share in self.shares()]

    def draw(self, bgr: Array) -> Array:
        return drawing.tinted(bgr, self.in_picture())


@dataclass(frozen=True, eq=False)
class Points(Answer):
    """Rows of x, y and score. The score is 1 if the model gives none."""

    points: Array
    names: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        return {"points": _rounded(self.points, 2)}

    def lines(self) -> list[str]:
        if len(self.points) > _MOST_LISTED:
            first, last = self.points[:, :2].min(axis=0), self.points[:, :2].max(axis=0)
            return [f"{len(self.points)} points, from {_point(first)} to {_point(last)}"]
        return [
            f"{name_of(self.names, index, 'point')} at {_point(point)}"
            for index, point in enumerate(self.points)
        ]

    def draw(self, bgr: Array) -> Array:
        canvas = drawing.canvas(bgr)
        drawing.points(canvas, self.points)
        return canvas


@dataclass(frozen=True, eq=False)
class Values(Answer):
    arrays: dict[str, Array]

    def to_json(self) -> dict[str, Any]:
        return {"values": {name: _rounded(array, 6) for name, array in self.arrays.items()}}

    def lines(self) -> list[str]:
        lines = []
        for name, array in self.arrays.items():
            if array.size <= _MOST_LISTED:
                text = " ".join(f"{value:.4g}" for value in array.ravel())
            else:
                shape = "x".join(map(str, array.shape))
                text = f"{shape} values, from {array.min():.4g} to {array.max():.4g}"
                if array.size == max(array.shape):
                    text += f"; the largest is number {array.argmax()}"
            lines.append(f"{name}: {text}")
        return lines


def name_of(names: Sequence[str], number: int, noun: str = "class") -> str:
    return names[number] if 0 <= number < len(names) and names[number] else f"{noun} {number}"


def _scored(names: Sequence[str], label: int, score: float, key: str = "score") -> dict[str, Any]:
    return {"class": int(label), "name": name_of(names, label), key: _rounded(score, 4)}


def _rounded(values: Array | float, digits: int) -> Any:
    """JSON has no number for NaN or infinity, so they become None."""
    rounded = np.round(np.asarray(values, np.float64), digits)
    return np.where(np.isfinite(rounded), rounded, np.array(None)).tolist()


def _point(point: Array) -> str:
    return f"({point[0]:.0f}, {point[1]:.0f})"
