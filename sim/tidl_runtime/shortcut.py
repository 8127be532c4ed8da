"""A YOLO's boxes straight from the last net's bytes, for a caller who wants no outputs.

Most exports decode every cell in the graph, which the host would have to do, though nearly all
cells score nothing. Whether the last host stage is only that decoding is found by trying it.
"""

from __future__ import annotations

import math
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tidl_runtime.program import DeviceStage, HostStage, Program
from tidl_runtime.yolo import DISTANCE_BINS, Head, grid_size, sigmoid

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from tidl_runtime.answers import Answer
    from tidl_runtime.arrays import Array
    from tidl_runtime.pictures import Placement
    from tidl_runtime.tasks import Task

# Room for float32's rounding, and no more: in pixels, as a share of a place, and of a probability.
_PIXELS, _SHARE, _PROBABILITY = 1e-2, 1e-5, 1e-6
# Programs of format version 3 average with a convolution.
_AVERAGING = ("mean of copies", "convolution")


class _Map(NamedTuple):
    tensor: int
    shape: tuple[int, ...]
    # What one unit of it is worth.
    step: float


class Shortcut(NamedTuple):
    """`program` stops at the bare maps, and `answer` takes its outputs."""

    program: Program
    task: Task
    head: Head
    # From the finest grid on: one map, or that of the boxes and that of the classes.
    grids: list[list[_Map]]
    # Those of the outputs that are not computed.
    shapes: dict[str, tuple[int, ...]]

    def answer(self, outputs: Mapping[str, Array], placement: Placement) -> Answer:
        """`outputs` are one frame's, without the axis of frames."""
        threshold = self.task.score_threshold
        rows, numbers = self.rows_above(outputs, self.head.least(threshold))
        found = self.head.decode(rows, numbers, placement.input_size, threshold)
        return self.task.best_boxes(found, placement)

    def rows_above(self, maps: Mapping[str, Array], least: float) -> tuple[Array, Array]:
        """The fields and the numbers of the cells that may pass. Only these become floats."""
        rows, numbers, start = [], [], 0
        for grid in self.grids:
            cells = grid[0].shape[1] * grid[0].shape[2]
            parts = [maps[str(m.tensor)].reshape(self.head.anchor_count, -1, cells) for m in grid]
            steps = [np.float32(m.step) for m in grid]
            bounds = self.head.bound(parts[-1].swapaxes(0, 1), has_boxes=len(parts) == 1)
            passed = np.flatnonzero(bounds * steps[-1] > least)
            anchor, cell = np.divmod(passed, cells)
            rows.append(np.hstack([x[anchor, :, cell] * step for x, step in zip(parts, steps)]))
            numbers.append(start + passed)
            start += bounds.size
        return np.concatenate(rows), np.concatenate(numbers)


def find_shortcut(program: Program, task: Task, size: tuple[int, int]) -> Shortcut | None:
    """None, unless it gives what the whole program would. `size` is the input's."""
    if task.decoder not in ("yolov5", "yolov8") or task.has_function or len(program.stages) < 2:
        return None
    whole, (net, host) = Head(task.decoder, **task.parameters), program.stages[-2:]
    if not isinstance(net, DeviceStage) or not isinstance(host, HostStage):
        return None
    if not whole.decoded or whole.logits or whole.points:
        return None
    ports = {port.tensor: port for port in net.outputs}
    made = {step.output for step in host.steps}
    read = {tensor for step in host.steps for tensor in step.inputs}
    table = program.output_tensors[task.outputs[0]]
    if table not in made or not read <= made.union(ports):
        return None
    if any(port.type == "float32" for port in net.outputs):
        return None

    def tried(make_bytes: Callable[[tuple[int, ...]], Array]) -> tuple[list[Array], Array]:
        data = [make_bytes((1, *port.stored_shape)).astype(np.uint8) for port in net.outputs]
        net.decode(data, tensors)
        host.run(tensors)
        return data, whole.tables([tensors[table][0]])[0].T

    tensors: dict[int, Array] = {}
    _, blank = tried(np.zeros)
    # The host first averages the copies of a small output's channels.
    first = [s for s in host.steps if s.kind in _AVERAGING and s.inputs[0] in ports]
    as_bytes = read.intersection(ports).difference(step.inputs[0] for step in first)
    maps = [_Map(x, tuple(ports[x].shape), ports[x].step) for x in sorted(as_bytes)]
    maps += [_Map(step.output, tensors[step.output].shape[1:], 1.0) for step in first]
    layout = _layout(maps, whole, whole.boxes(blank, np.arange(len(blank)), size), size)
    if layout is None:
        return None
    head, grids = layout
    short = program.ending_with(first, [m.tensor for m in maps], as_bytes)
    shapes = {name: tuple(shape) for name, shape in program.output_shapes.items()}
    shortcut = Shortcut(short, task, head, grids, shapes)

    noise = np.random.RandomState(0)
    data, expected = tried(lambda shape: noise.randint(0, 256, shape, np.uint8))
    short.nets[-1].decode(data, tensors)  # the averaged maps are there already
    own = {name: values[0] for name, values in short.outputs(tensors).items()}
    rows, numbers = shortcut.rows_above(own, -math.inf)
    boxes = head.boxes(rows, numbers, size), whole.boxes(expected, numbers, size)
    scores = sigmoid(rows[:, head.box_fields :]), expected[:, whole.box_fields :]
    if scores[0].shape != scores[1].shape or not np.abs(scores[0] - scores[1]).max() < _PROBABILITY:
        return None
    return shortcut if np.allclose(*boxes, rtol=_SHARE, atol=_PIXELS) else None


def _layout(
    maps: list[_Map], whole: Head, blank_boxes: Array, size: tuple[int, int]
) -> tuple[Head, list[list[_Map]]] | None:
    """The head that the maps' shapes suggest. Where they hold zeros, a box is its anchor."""
    if not maps or any(len(m.shape) != 3 for m in maps):
        return None
    maps = sorted(maps, key=lambda m: (-m.shape[1], m.shape[0] != 4 * DISTANCE_BINS))
    grids = [list(grid) for _, grid in groupby(maps, lambda m: m.shape[1:])]
    sizes = [grid[0].shape[1:] for grid in grids]
    strides = [2 ** round(math.log2(size[0] / height)) for height, _ in sizes]
    head = Head(whole.family, whole.classes, decoded=False, logits=True, strides=strides)
    cells = np.prod(sizes, axis=1)
    count, rest = divmod(len(blank_boxes), int(cells.sum()))
    if rest or sizes != [grid_size(size, stride) for stride in strides]:
        return None
    if head.family == "yolov5":
        counts = np.repeat(cells, count)
        firsts = blank_boxes[np.cumsum(counts) - counts]
        anchors = (firsts[:, 2:] - firsts[:, :2]).reshape(len(grids), -1)
        head = head._replace(anchors=anchors.tolist())
    channels = count * (head.first_class + head.classes)
    splits = [[channels]]
    if head.family == "yolov8":
        splits.append([head.box_fields, head.classes])
    if count != head.anchor_count or any([m.shape[0] for m in g] not in splits for g in grids):
        return None
    return head, grids
