"""From a model's outputs to its answer: classes, boxes, a mask, points or plain values."""

from __future__ import annotations

import runpy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tidl_runtime.answers import Answer, Boxes, Classes, Mask, Points, Values
from tidl_runtime.arrays import Array
from tidl_runtime.boxes import DETECTION_FLOATS, suppress
from tidl_runtime.reductions import softmax_along
from tidl_runtime.yolo import FAMILIES, Candidates, Head, sigmoid

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from tidl_runtime.pictures import Placement

    # A user's decoder: function(outputs of one frame by name, input's width, input's height).
    Function = Callable[[dict[str, Array], int, int], Any]

KINDS = ("classify", "detect", "segment", "keypoints", "values")
_BEST_CLASSES = 5
# As in COCO's measure and YOLO's own code. They bound the time that a frame of noise takes.
MOST_BOXES, _MOST_CANDIDATES = 300, 30000
# Candidates that leave MOST_BOXES, if each thing is found up to ten times.
_USUALLY_ENOUGH = 10 * MOST_BOXES


class DecoderError(ValueError):
    """A user's function is missing, or did not return what its task needs."""


def load_function(name: str, folder: str | Path = ".") -> Function:
    """Runs the file of "file.py:function". Give it only a name that the user vouches for."""
    file, _, function = name.rpartition(":")
    found = runpy.run_path(str(Path(folder) / file)).get(function)
    if not callable(found):
        raise DecoderError(f'{file} defines no function "{function}"')
    return found  # type: ignore[no-any-return]


class Task:
    """`description` is the "task" of an import's "program".

    If its "function" names a user's decoder, pass `load_function(that name, folder)` as well:
    a description alone never runs code.
    """

    def __init__(self, description: Mapping[str, Any], function: Function | None = None) -> None:
        self.kind: str = description["kind"]
        self.decoder: str = description["decoder"]
        self.outputs: list[str] = description["outputs"]
        self.parameters: dict[str, Any] = description["parameters"]
        self.score_threshold: float = description["score_threshold"]
        self.nms_threshold: float = description["nms_threshold"]
        self.names: list[str] = description["class_names"]
        self._function = function
        if description["function"] and function is None:
            raise DecoderError(f"the task needs the function {description['function']}")

    def answer(self, outputs: Mapping[str, Array], placement: Placement) -> Answer:
        """`outputs` are one frame's, by name, without the axis of frames."""
        size = placement.input_size
        if self._function:
            return self._own_answer(self._function(dict(outputs), size[1], size[0]), placement)
        if self.kind == "values":
            return Values(dict(outputs))
        read = [outputs[name] for name in self.outputs]
        if self.decoder in FAMILIES:
            head = Head(self.decoder, **self.parameters)
            found = head.candidates(read, size, self.score_threshold)
            return self.best_boxes(found, placement)
        if self.decoder == "ssd":
            return self._boxes(_listed_boxes(read[0], size, self.score_threshold), placement)
        if self.kind == "classify":
            return self._classes(read[0].ravel())
        if self.kind == "segment":
            return Mask(self._class_map(read[0]), placement, self.names)
        decode = self._peaks if self.decoder == "heatmaps" else self._coordinates
        return Points(_points_to_picture(decode(read[0], size), placement), self.names)

    @property
    def has_function(self) -> bool:
        return self._function is not None

    def best_boxes(self, found: Candidates, placement: Placement) -> Boxes:
        return self._boxes(_without_overlaps(found, self.nms_threshold), placement)

    def _classes(self, scores: Array) -> Classes:
        if self.decoder == "labels":
            return Classes(np.rint(scores).astype(int), np.ones(len(scores)), self.names)
        if len(scores) == 1:  # the probability of class 1
            yes = sigmoid(scores) if self.parameters.get("logits") else scores
            scores = np.concatenate([1 - yes, yes])
        elif self.parameters.get("logits"):
            scores = softmax_along(scores, 0)
        best = np.argsort(-scores, kind="stable")[:_BEST_CLASSES]
        return Classes(best, scores[best], self.names)

    def _boxes(self, found: Candidates, placement: Placement) -> Boxes:
        points = None if found.points is None else _points_to_picture(found.points, placement)
        boxes = placement.boxes_to_picture(found.boxes)
        return Boxes(boxes, found.scores, found.labels, self.names, points)

    def _planes(self, output: Array) -> Array:
        if output.ndim == 2:
            return output[None]
        return output.transpose(2, 0, 1) if self.parameters.get("fields_last") else output

    def _class_map(self, output: Array) -> Array:
        if self.decoder == "labels":
            plane = output[..., 0] if self.parameters.get("fields_last") else output
            return np.asarray(np.rint(plane), np.int32).reshape(-1, *plane.shape[-1:])
        planes = self._planes(output)
        if len(planes) > 1:
            return np.asarray(planes.argmax(axis=0))
        scores = sigmoid(planes[0]) if self.parameters.get("logits") else planes[0]
        return np.asarray(scores > self.score_threshold, np.int16)

    def _peaks(self, output: Array, size: tuple[int, int]) -> Array:
        """The centre of each heat map's highest cell."""
        planes = self._planes(output)
        count, height, width = planes.shape
        flat = planes.reshape(count, -1)
        row, column = np.divmod(flat.argmax(axis=1), width)
        scores = sigmoid(flat.max(axis=1)) if self.parameters.get("logits") else flat.max(axis=1)
        x, y = (column + 0.5) * size[1] / width, (row + 0.5) * size[0] / height
        return np.stack([x, y, scores], axis=1)

    def _coordinates(self, output: Array, size: tuple[int, int]) -> Array:
        """Each point's values start with x and y."""
        rows = output.reshape(-1, self.parameters["values"])
        points = np.ones((len(rows), 3))
        points[:, :2] = rows[:, :2] * (size[::-1] if self.parameters.get("normalised") else 1)
        return points

    def _own_answer(self, result: Any, placement: Placement) -> Answer:
        if self.kind == "values":
            named = result if isinstance(result, dict) else {"values": result}
            return Values({str(name): _numbers(value) for name, value in named.items()})
        array = _numbers(result)
        if self.kind == "classify" and array.size:
            return self._classes(array.ravel())
        if self.kind == "segment" and array.ndim == 2 and array.size:
            return Mask(np.rint(array).astype(np.int16), placement, self.names)
        if self.kind == "detect" and (array.shape[1:] == (6,) or not array.size):
            rows = array.reshape(-1, 6)
            rows = rows[rows[:, 4] > self.score_threshold]
            found = Candidates(rows[:, :4], rows[:, 4], rows[:, 5].astype(int))
            return self.best_boxes(found, placement)
        if self.kind == "keypoints" and (array.shape[1:] in ((2,), (3,)) or not array.size):
            points = np.ones((len(array), 3))
            if array.size:
                points[:, : array.shape[1]] = array
            return Points(_points_to_picture(points, placement), self.names)
        wanted = {
            "classify": "a score for each class",
            "detect": "rows of left, top, right, bottom, score, class",
            "segment": "height x width classes",
            "keypoints": "rows of x, y or of x, y, score",
        }
        raise DecoderError(f"it returned an array of {array.shape}, not {wanted[self.kind]}")


def _numbers(result: Any) -> Array:
    if result is None:
        raise DecoderError("it returned nothing")
    try:
        return np.atleast_1d(np.asarray(result, np.float64))
    except (TypeError, ValueError):
        raise DecoderError("it returned something other than an array of numbers") from None


def _listed_boxes(output: Array, size: tuple[int, int], threshold: float) -> Candidates:
    """A DetectionOutput has done its own NMS. Its list ends at the first negative index."""
    rows = output.reshape(-1, DETECTION_FLOATS)
    rows = rows[np.logical_and.accumulate(rows[:, 0] >= 0) & (rows[:, 2] > threshold)]
    rows = rows[np.argsort(-rows[:, 2], kind="stable")]
    return Candidates(rows[:, 3:] * np.tile(size[::-1], 2), rows[:, 2], rows[:, 1].astype(int))


def _without_overlaps(found: Candidates, threshold: float) -> Candidates:
    """Non-maximum suppression, among the boxes of each class."""
    sound = np.flatnonzero(np.isfinite(found.boxes).all(axis=1))
    order = sound[np.argsort(-found.scores[sound], kind="stable")][:_MOST_CANDIDATES]
    # A box is suppressed only by better ones, so if the first few leave enough, the rest are moot.
    best = _unsuppressed(found, order[:_USUALLY_ENOUGH], threshold)
    if len(best) < MOST_BOXES and len(order) > _USUALLY_ENOUGH:
        best = _unsuppressed(found, order, threshold)
    points = None if found.points is None else found.points[best]
    return Candidates(found.boxes[best], found.scores[best], found.labels[best], points)


def _unsuppressed(found: Candidates, order: Array, threshold: float) -> Array:
    kept: list[int] = []
    for label in np.unique(found.labels[order]):
        kept += suppress(found.boxes, order[found.labels[order] == label], threshold, MOST_BOXES)
    return np.asarray(order[np.isin(order, kept)][:MOST_BOXES])


def _points_to_picture(points: Array, placement: Placement) -> Array:
    return np.concatenate([placement.to_picture(points[..., :2]), points[..., 2:]], axis=-1)
