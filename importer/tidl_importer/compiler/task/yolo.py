"""Recognising a YOLO's head, and which of its exporters' layouts it has."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tidl_importer.compiler.task.ends import End, Ends, are_shares
from tidl_runtime.yolo import DISTANCE_BINS, Head, grid_size
from tidl_sim.fixed import Array

# The usual grids, then those of the variants for large pictures, small objects and tiny models.
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
_YOLOV5_ANCHORS_A_CELL = 3
# Those of YOLOv5's three-grid models, unless training chose others.
_YOLOV5_ANCHORS = (10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326)
_COCO_CLASSES, _COCO_POINTS = 80, (17, 3)
# A field that is a coordinate correlates with its cell's place by more than this.
_FOLLOWS = 0.8
# Shares of the input, and offsets in cells, are under this on average; pixels are far over it.
_SMALL = 2


class Known(NamedTuple):
    """What the user or the model's metadata says. Each part may be empty."""

    family: str = ""
    classes: int = 0
    anchors: Sequence[float] = ()
    points: Sequence[int] = ()


class Found(NamedTuple):
    head: Head
    outputs: list[str]


def find_head(ends: Ends, known: Known) -> Found | None:
    """A table of all cells shows what it is. Bare maps need the family to be known."""
    for end, strides, anchors, fields_last in product(
        ends.outputs, _STRIDES, (_YOLOV5_ANCHORS_A_CELL, 1), (True, False)
    ):
        cells = anchors * sum(np.prod(grid_size(ends.size, stride)) for stride in strides)
        if len(end.shape) == 2 and end.shape[0 if fields_last else 1] == cells:
            table = ends.blank[end.name].T if fields_last else ends.blank[end.name]
            family = known.family or _family(len(table), anchors, fields_last, known)
            layout = Head(family, 0, fields_last=fields_last, strides=strides)
            if head := _table_head(table, _centres(ends.size, strides, anchors), layout, known):
                return Found(head, [end.name])
    layouts = product(_STRIDES, (False, True)) if known.family else []
    return next(filter(None, (_map_head(ends, known, *layout) for layout in layouts)), None)


def _family(fields: int, anchors: int, fields_last: bool, known: Known) -> str:
    if anchors > 1:
        return "yolov5"
    if fields - 4 == (known.classes or _COCO_CLASSES):
        return "yolov8"
    return "yolox" if fields_last or fields - 5 == known.classes else "yolov8"


def _centres(size: tuple[int, int], strides: Sequence[int], anchors: int) -> Array:
    """The x and the y of every cell."""
    grids = [(np.indices(grid_size(size, s))[::-1].reshape(2, -1) + 0.5) * s for s in strides]
    return np.concatenate([np.tile(grid, anchors) for grid in grids], axis=1)


def _follows(field: Array, places: Array) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.corrcoef(field, places)[0, 1] > _FOLLOWS)


def _table_head(table: Array, centres: Array, layout: Head, known: Known) -> Head | None:
    """`table` is fields x cells, for a blank frame."""
    first_class = 4 if layout.family == "yolov8" else 5
    if len(table) <= first_class:
        return None
    if _follows(table[0], centres[0]) and _follows(table[1], centres[1]):
        if _follows(table[2], centres[0]) and _follows(table[3], centres[1]):
            return None  # corners, where the decoders read a centre and a size
        layout = layout._replace(normalised=bool(table[:2].mean() < _SMALL), strides=())
        for points in [known.points] if known.points else [(), _COCO_POINTS]:
            end = len(table) - (points[0] * points[1] if points else 0)
            if end > first_class and are_shares(table[4:end]):
                return layout._replace(classes=end - first_class, points=points)
        return None
    has_offsets = np.abs(table[:2]).mean() < _SMALL and are_shares(table[4:])
    if not known.family and not (layout.family == "yolox" and has_offsets):
        return None
    return _undecoded(layout, table, known)


def _undecoded(layout: Head, table: Array, known: Known) -> Head | None:
    box_fields = 4 * DISTANCE_BINS if layout.family == "yolov8" else 4
    classes = len(table) - box_fields - (0 if layout.family == "yolov8" else 1)
    anchors = _anchors(layout, known)
    if classes < 1 or (layout.family == "yolov5" and not anchors):
        return None
    logits = not are_shares(table[box_fields:])
    return layout._replace(classes=classes, decoded=False, logits=logits, anchors=anchors)


def _anchors(layout: Head, known: Known) -> list[list[float]]:
    values, grids = known.anchors or _YOLOV5_ANCHORS, len(layout.strides)
    if layout.family != "yolov5" or len(values) != grids * 2 * _YOLOV5_ANCHORS_A_CELL:
        return []
    return [list(map(float, row)) for row in np.reshape(values, (grids, -1))]


def _map_head(ends: Ends, known: Known, strides: Sequence[int], fields_last: bool) -> Found | None:
    """Each grid has one map, or one for the boxes and others for the scores."""
    levels = [
        [end for end in ends.outputs if _grid_of(end, fields_last) == grid_size(ends.size, stride)]
        for stride in strides
    ]
    if sum(map(len, levels)) != len(ends.outputs) or len(set(map(len, levels))) > 1:
        return None
    levels = [_in_field_order(level, known.family, fields_last) for level in levels]
    layout = Head(known.family, 0, fields_last=fields_last, strides=strides)
    anchors = _YOLOV5_ANCHORS_A_CELL if known.family == "yolov5" else 1
    fields = {sum(_channels(end, fields_last) for end in level) / anchors for level in levels}
    if len(fields) > 1 or not fields.pop().is_integer():
        return None
    names = [end.name for level in levels for end in level]
    layout = layout._replace(anchors=_anchors(layout, known))
    tables = layout.tables([ends.blank[name] for name in names])
    head = _undecoded(layout, np.concatenate(tables, axis=1), known)
    return head and Found(head, names)


def _grid_of(end: End, fields_last: bool) -> tuple[int, ...]:
    if len(end.shape) == 4:  # anchors x height x width x fields
        return end.shape[1:3]
    if len(end.shape) != 3:
        return ()
    return end.shape[:2] if fields_last else end.shape[1:]


def _channels(end: End, fields_last: bool) -> int:
    return end.size // int(np.prod(_grid_of(end, fields_last)))


def _in_field_order(level: list[End], family: str, fields_last: bool) -> list[End]:
    """The boxes, the objectness, the classes. Some YOLOv8 exports add the scores' sum, last."""
    if family == "yolov8":
        return sorted(level, key=lambda end: _channels(end, fields_last) != 4 * DISTANCE_BINS)[:2]
    return sorted(level, key=lambda end: {4: 0, 1: 1}.get(_channels(end, fields_last), 2))
