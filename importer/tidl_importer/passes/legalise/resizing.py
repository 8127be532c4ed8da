"""Resizing as three steps that the device has: repeat each value, filter, and pick every n-th.

That is exact wherever the output's grid repeats along the input's. The filter is not derived for
each kind of grid, but solved for, from the matrix that the resize applies along an axis.
"""

import math
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from tidl_importer.device.forms import MAX_SPLIT_SPAN
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.passes.legalise.edges import MAX_EDGE_CHANNELS, EdgeFilter, filter_with_edges
from tidl_importer.passes.legalise.pools import HALVING
from tidl_importer.passes.legalise.upsampling import REPEAT, doubling, each_channel
from tidl_runtime.windows import Pair, Window, pair
from tidl_sim.fixed import Array

# Positions come from float32 scales, so their fractions are only this good.
_TOLERANCE = 1e-4
# Interpolation's own taps are at most 1. Far larger ones would be an accident of a tiny map.
_LARGEST_TAP = 1.5


class _Steps(NamedTuple):
    repeats: int
    rows: EdgeFilter
    columns: EdgeFilter
    stride: Pair

    @property
    def has_edges(self) -> bool:
        return any(axis.first or axis.last for axis in (self.rows, self.columns))


@rule("resizing written as repetition, a filter or a stride")
def resize_as_filter(node: Node, context: Context) -> Node | None:
    """Resize with layers that treat every position alike.

    Before:  y = Resize(x, nearest, by 4), or Resize(x, bilinear, by 1/2)
    After:   y = x with every value repeated 2x2 times, twice; or Pool(x, 2x2 average)
    """
    if not isinstance(op := node.op, ops.Resize):
        return None
    steps = _exact_steps(op, node.input.shape[1:])
    return _without_edges(node, steps) if steps and not steps.has_edges else None


@rule("upsampling written as repetition and a filter that treats the edge apart")
def resize_with_edges(node: Node, context: Context) -> Node | None:
    """Resize on a grid that reaches past the map, where the outer values are repeated.

    Before:  y = Resize(x, bilinear, by 2)
    After:   y = x repeated 2x2 times, under a 3x3 filter that also reads masked copies
    """
    if not isinstance(op := node.op, ops.Resize) or node.channels > MAX_EDGE_CHANNELS:
        return None
    steps = _exact_steps(op, node.input.shape[1:])
    return _with_edges(node, steps) if steps and steps.has_edges else None


@rule("resizing replaced by the closest upsampling that the device has", exact=False)
def approximate_resize(node: Node, context: Context) -> Node | None:
    """Upsample on a grid that the device has, where the model's has no exact form.

    Before:  y = Resize(x, bilinear with aligned corners, by 2)
    After:   y = Resize(x, bilinear on half pixels, by 2), as in `resize_with_edges`

    With too many channels or too few records to treat the edge apart, it fades to zero.
    """
    if not isinstance(op := node.op, ops.Resize):
        return None
    size, wanted = node.input.shape[1:], node.shape[1:]
    if steps := _exact_steps(op, size):
        return _without_edges(node, steps)
    positions = map(ops.Grid.HALF_PIXEL.positions, size, wanted)
    if not (op.rows % 1).any() and not (op.columns % 1).any():
        positions = map(np.floor, map(ops.Grid.ASYMMETRIC.positions, size, wanted))
    if node.size <= node.input.size or not (steps := _exact_steps(ops.Resize(*positions), size)):
        return None
    keeps_edges = steps.has_edges and node.channels <= MAX_EDGE_CHANNELS
    return _with_edges(node, steps) if keeps_edges else _without_edges(node, steps)


def _with_edges(node: Node, steps: _Steps) -> Node:
    x = _repeated(node, steps.repeats)
    filtered = filter_with_edges(node, x, steps.rows, steps.columns)
    assert isinstance(filtered.op, ops.Conv)
    window = replace(filtered.op.window, stride=steps.stride).giving(x.shape[1:], node.shape[1:])
    return node.becomes(replace(filtered.op, window=window), filtered.input)


def _without_edges(node: Node, steps: _Steps) -> Node:
    (down, top), (across, left) = _trimmed(steps.rows), _trimmed(steps.columns)
    window = Window((len(down), len(across)), steps.stride, before=(top, left))
    x = _repeated(node, steps.repeats)
    taps, size = np.outer(down, across), x.shape[1:]
    if window == Window((1, 1)) and size == node.shape[1:]:
        return replace(x, name=node.name, equals=node.equals) if x is not node.input else x
    if window.output(size) == node.shape[1:] and np.ptp(taps) == 0:
        if window == HALVING and taps.sum() == 1:  # a convolution before can then fuse it
            return node.becomes(ops.Pool(window, average=True), x)
        if window == Window((1, 1), steps.stride):
            return node.becomes(ops.Pool(window), x)
    window = window.giving(size, node.shape[1:])
    conv = ops.Conv(each_channel(node.channels, taps), groups=node.channels, window=window)
    return node.becomes(conv, x)


def _trimmed(axis: EdgeFilter) -> tuple[Array, int]:
    """The taps without the zeros at their ends, and the padding that then keeps them in place."""
    used = np.flatnonzero(axis.everywhere)
    return axis.everywhere[used[0] : used[-1] + 1], len(axis.everywhere) // 2 - int(used[0])


def _repeated(node: Node, repeats: int) -> Node:
    x = node.input
    for step in range(1, repeats.bit_length()):
        x = node.derive(f"x{2**step}", doubling(x.channels, REPEAT), x)
    return x


@lru_cache(maxsize=64)
def _exact_steps(op: ops.Resize, size: ops.Shape) -> _Steps | None:
    axes = list(zip((op.rows, op.columns), size, strict=True))
    growth = max(len(positions) / length for positions, length in axes)
    repeats = 2 ** max(math.ceil(math.log2(growth)), 0)
    strides, filters = [], []
    for positions, length in axes:
        gaps = max(len(positions) - 1, 1)
        stride = round(repeats * (positions[-1] - positions[0]) / gaps)
        strides.append(max(min(stride, (length * repeats - 1) // gaps), 1))
        filters.append(_shortest_filter(_matrix(positions, length), repeats, strides[-1]))
    rows, columns = filters
    return _Steps(repeats, rows, columns, pair(strides)) if rows and columns else None


def _matrix(positions: Array, length: int) -> Array:
    """The share of each input line in each output line."""
    distances = np.abs(positions.clip(0, length - 1)[:, None] - np.arange(length))
    return np.asarray(1.0 - distances).clip(0)


def _shortest_filter(matrix: Array, repeats: int, stride: int) -> EdgeFilter | None:
    """The fewest taps, and then the fewest edges."""
    forms = product(range(1, MAX_SPLIT_SPAN + 1, 2), (0, 1), (0, 1))
    found = filter(None, (_solve(matrix, repeats, stride, *form) for form in forms))
    usable = (f for f in found if np.abs([f.everywhere, f.edge]).max() <= _LARGEST_TAP)
    return next((f for f in usable if f.everywhere.any()), None)


def _solve(
    matrix: Array, repeats: int, stride: int, taps: int, first: int, last: int
) -> EdgeFilter | None:
    """The filter of this form that gives `matrix`, if there is one."""
    outputs, length = matrix.shape
    # For each output line and tap: the repeated line that it reads, and that line's source.
    lines = stride * np.arange(outputs)[:, None] + np.arange(taps) - taps // 2
    sources = np.where((lines >= 0) & (lines < length * repeats), lines // repeats, -1)
    on_edge = np.zeros(lines.shape, bool)
    if first:
        on_edge |= lines == 0
    if last:
        on_edge |= lines == length * repeats - 1
    # One equation for each share that is not zero, or that a tap can reach.
    reached = matrix > 0
    reached[np.nonzero(sources >= 0)[0], sources[sources >= 0]] = True
    output, source = np.nonzero(reached)
    reads = sources[output] == source[:, None]
    terms = np.hstack([reads, reads & on_edge[output]]).astype(float)
    solution = np.linalg.lstsq(terms, matrix[reached], rcond=None)[0].round(6)
    if np.abs(terms @ solution - matrix[reached]).max() > _TOLERANCE:
        return None
    return EdgeFilter(solution[:taps], solution[taps:], first, last)
