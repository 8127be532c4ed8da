"""The heads of YOLOv5, YOLOv8 and YOLOX, in the layouts that their exporters write.

A head has a few numbers, its fields, for each cell of several grids. Nearly all cells score
nothing, so the scores are compared first, and only the cells that pass are decoded.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tidl_runtime.arrays import Array
from tidl_runtime.reductions import softmax_along

if TYPE_CHECKING:
    from collections.abc import Sequence

FAMILIES = ("yolov5", "yolov8", "yolox")
# YOLOv8 gives each side's distance from the cell's centre as logits over this many whole cells.
DISTANCE_BINS = 16
# A box this many times e larger than its cell is nonsense; the limit keeps it finite.
_MAX_LOG_SIZE = 30


class Candidates(NamedTuple):
    """In the input's pixels: boxes are left, top, right, bottom, and points are x, y, score."""

    boxes: Array
    scores: Array
    labels: Array
    points: Array | None = None


class Head(NamedTuple):
    family: str
    classes: int
    # Whether the graph gives each box's centre and size, and if so whether as shares of the input.
    decoded: bool = True
    normalised: bool = False
    # Whether the sigmoids are still to be applied.
    logits: bool = False
    fields_last: bool = True
    # Each grid's step in pixels and, for YOLOv5, its anchors: width, height, width, height, ...
    strides: Sequence[int] = ()
    anchors: Sequence[Sequence[float]] = ()
    # A pose model's last fields: how many points, and how many values each has.
    points: Sequence[int] = ()

    def candidates(
        self, outputs: Sequence[Array], size: tuple[int, int], threshold: float
    ) -> Candidates:
        """`outputs` is one table of all cells, or each grid's maps from the finest grid on."""
        passed, numbers, start = [], [], 0
        for table in self.tables(outputs):
            cells = np.flatnonzero(self.bound(table) > self.least(threshold))
            passed.append(table.T[cells])
            numbers.append(start + cells)
            start += table.shape[1]
        return self.decode(np.concatenate(passed), np.concatenate(numbers), size, threshold)

    def bound(self, fields: Array, has_boxes: bool = True) -> Array:
        """For each cell, the field that its score cannot exceed. The fields' axis is the first."""
        first = self.box_fields if has_boxes else 0
        if self.family == "yolov8":
            return np.asarray(fields[first : first + self.classes].max(axis=0))
        return np.asarray(fields[first])  # a score is this objectness times a probability

    def least(self, threshold: float) -> float:
        """What a cell's `bound` must exceed."""
        return _logit(threshold) if self.logits else threshold

    def decode(
        self, rows: Array, numbers: Array, size: tuple[int, int], threshold: float
    ) -> Candidates:
        """`rows` has the fields of the cells with these numbers."""
        objectness, first_class = self.box_fields, self.first_class
        classes = slice(first_class, first_class + self.classes)
        labels = rows[:, classes].argmax(axis=1)
        scores = self._probability(rows[np.arange(len(rows)), first_class + labels])
        if self.family != "yolov8":
            scores = scores * self._probability(rows[:, objectness])
        good = scores > threshold
        boxes = self.boxes(rows[good], numbers[good], size)
        return Candidates(boxes, scores[good], labels[good], self._points(rows[good], size))

    @property
    def box_fields(self) -> int:
        return 4 * DISTANCE_BINS if self.family == "yolov8" and not self.decoded else 4

    @property
    def first_class(self) -> int:
        return self.box_fields if self.family == "yolov8" else self.box_fields + 1

    def _probability(self, values: Array) -> Array:
        return sigmoid(values) if self.logits else values

    def tables(self, outputs: Sequence[Array]) -> list[Array]:
        """Views of fields x cells, with the cells in the order grid, anchor, row, column."""
        if outputs[0].ndim == 2:
            return [outputs[0].T if self.fields_last else outputs[0]]
        if outputs[0].ndim == 4:  # anchors x height x width x fields
            return [output.reshape(-1, output.shape[-1]).T for output in outputs]
        maps = [output.transpose(2, 0, 1) if self.fields_last else output for output in outputs]
        parts, tables = len(maps) // len(self.strides), []
        for level in range(len(self.strides)):
            own = maps[level * parts : (level + 1) * parts]
            whole = own[0] if parts == 1 else np.concatenate(own)
            tables += list(whole.reshape(self.anchor_count, -1, whole[0].size))
        return tables

    @property
    def anchor_count(self) -> int:
        return len(self.anchors[0]) // 2 if self.anchors else 1

    def boxes(self, rows: Array, numbers: Array, size: tuple[int, int]) -> Array:
        if self.decoded:
            unit = np.array(size[::-1]) if self.normalised else 1
            return _corners(rows[:, :2] * unit, rows[:, 2:4] * unit)
        level, anchor, cell = self._locate(numbers, size)
        stride = np.array(self.strides)[level, None]
        if self.family == "yolox":
            sides = np.exp(np.minimum(rows[:, 2:4], _MAX_LOG_SIZE))
            return _corners((cell + rows[:, :2]) * stride, sides * stride)
        if self.family == "yolov5":
            doubled = 2 * self._probability(rows[:, :4])
            usual = np.reshape(self.anchors, (len(self.strides), -1, 2))[level, anchor]
            return _corners((cell + doubled[:, :2] - 0.5) * stride, doubled[:, 2:] ** 2 * usual)
        bins = softmax_along(rows[:, : self.box_fields].reshape(-1, 4, DISTANCE_BINS), 2)
        distances = bins.dot(np.arange(DISTANCE_BINS))
        corners = np.hstack([cell + 0.5 - distances[:, :2], cell + 0.5 + distances[:, 2:]])
        return np.asarray(corners * stride)

    def _locate(self, numbers: Array, size: tuple[int, int]) -> tuple[Array, Array, Array]:
        """Each numbered cell's grid, its anchor, and its column and row."""
        heights, widths = np.array([grid_size(size, stride) for stride in self.strides]).T
        counts = self.anchor_count * heights * widths
        ends = np.cumsum(counts)
        level = np.searchsorted(ends, numbers, side="right")
        anchor, within = np.divmod(numbers - (ends - counts)[level], (heights * widths)[level])
        row, column = np.divmod(within, widths[level])
        return level, anchor, np.stack([column, row], axis=1)

    def _points(self, rows: Array, size: tuple[int, int]) -> Array | None:
        if not self.points:
            return None
        count, values = self.points
        points = np.ones((len(rows), count, 3))
        points[:, :, :values] = rows[:, -count * values :].reshape(len(rows), count, values)
        if self.normalised:
            points[:, :, :2] *= size[::-1]
        return points


def grid_size(size: Sequence[int], stride: int) -> tuple[int, int]:
    return math.ceil(size[0] / stride), math.ceil(size[1] / stride)


def sigmoid(values: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * values))  # this form cannot overflow


def _logit(probability: float) -> float:
    if not 0 < probability < 1:
        return math.inf if probability > 0 else -math.inf
    return math.log(probability / (1 - probability))


def _corners(centres: Array, sides: Array) -> Array:
    return np.hstack([centres - sides / 2, centres + sides / 2])
