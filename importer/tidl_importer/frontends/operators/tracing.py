"""Following values back through ops that only move them, to see what the chain amounts to."""

import numpy as np

from tidl_importer.frontends.operators.call import CHANNELS_FIRST, CHANNELS_LAST, Call, Value
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_sim.fixed import Array


def is_view(node: Node) -> bool:
    return isinstance(node.op, ops.Reshape | ops.Transpose)


def places(first: Node, steps: list[Node]) -> Array:
    """For each value after these steps, its place among the values of `first`."""
    numbered = np.arange(first.size, dtype=np.float64).reshape(1, *first.shape)
    for step in steps:
        numbered = step.op.run(numbered)
    return np.asarray(numbered[0])


def as_enlargement(c: Call, x: Value) -> Value | None:
    """A batch of maps as one Resize, if it only repeats another map's pixels.

    Keras and PyTorch can spell upsampling as a new axis, a tile along it, and a reshape.
    """
    steps: list[Node] = []
    first = x.node
    while is_view(first) or _is_tile(first) or _is_nearest(first):
        steps.insert(0, first)
        first = first.input
    if x.ndim != 4 or not x.batched or len(first.shape) != 3 or not any(map(_is_tile, steps)):
        return None
    found = places(first, steps).transpose(x.order)
    for layout in (CHANNELS_FIRST, CHANNELS_LAST):
        planar = found.transpose(np.argsort(layout))
        rows, columns = (
            np.arange(new) * old // new
            for old, new in zip(first.shape[1:], planar.shape[1:], strict=True)
        )
        if np.array_equal(places(first, [])[:, rows][:, :, columns], planar):
            return x.holding(c.add(ops.Resize(rows, columns), first), layout)
    return None


def _is_tile(node: Node) -> bool:
    return isinstance(node.op, ops.HostOnly) and node.op.kind == "tile"


def _is_nearest(node: Node) -> bool:
    op = node.op
    return isinstance(op, ops.Resize) and not (op.rows % 1).any() and not (op.columns % 1).any()
