"""Functions that treat a map's edge differently from its middle.

Every layer of the device treats all positions alike. But moving a map and moving it back zeroes
its edge without loss, and one convolution over the map and such copies can tell the two apart.
"""

from dataclasses import replace
from itertools import product, zip_longest
from typing import NamedTuple

import numpy as np

from tidl_importer.device import sizes
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.passes.tracing import is_flatten
from tidl_runtime.arrays import floats
from tidl_runtime.windows import Window, pair
from tidl_sim.fixed import Array

# One convolution reads the map and three masked copies.
MAX_EDGE_CHANNELS = sizes.MAX_CHANNELS // 4
# Each step takes up to eight records.
_MAX_EDGE_STEPS = 3


class EdgeFilter(NamedTuple):
    """Along one axis: `everywhere` filters the map, and `edge` only its first and last lines."""

    everywhere: Array
    edge: Array
    first: int = 0
    last: int = 0


UNCHANGED = EdgeFilter(np.ones(1), np.zeros(1))


def filter_with_edges(owner: Node, x: Node, rows: EdgeFilter, columns: EdgeFilter) -> Node:
    """Apply both filters, whose lengths are odd, to every channel of `x`."""

    def terms(axis: EdgeFilter) -> list[tuple[int, int, Array]]:
        if not axis.first and not axis.last:
            return [(0, 0, axis.everywhere)]
        return [(0, 0, axis.everywhere + axis.edge), (axis.first, axis.last, -axis.edge)]

    copies, kernels = [], []
    for (top, bottom, down), (left, right, across) in product(terms(rows), terms(columns)):
        copies.append(_masked(owner, x, np.array([[top, left], [bottom, right]])))
        kernels.append(np.multiply.outer(np.eye(x.channels), np.outer(down, across)))
    kernel = pair(kernels[0].shape[2:])
    pad = (kernel[0] // 2, kernel[1] // 2)
    conv = ops.Conv(
        floats(np.concatenate(kernels, axis=1)), window=Window(kernel, before=pad, after=pad)
    )
    joined = owner.derive("masked", ops.Concat(), *copies) if copies[1:] else x
    return owner.derive("edges", conv, joined)


def _masked(owner: Node, x: Node, depths: Array) -> Node:
    """`x` with these lines zeroed, as ((top, left), (bottom, right))."""
    if not depths.any():
        return x
    # With one side to clear, a shift keeps the size, and so an ordinary odd kernel.
    away = np.where(depths.all(axis=0), -depths, depths[::-1] - depths)
    moved = owner.derive("away", ops.Pad(*map(pair, away)), x)
    return owner.derive("back", ops.Pad(*map(pair, -away)), moved)


@rule("the smaller divisors of an average at the map's edge folded into its weights")
def fold_edge_scale(node: Node, context: Context) -> Node | None:
    """An InnerProduct has a weight for each position, so it can scale the map's edge.

    Before:  y = Dense(Flatten(EdgeScale(x)), W)
    After:   y = Dense(Flatten(x), W times each position's factor)
    """
    if not isinstance(op := node.op, ops.Dense) or not is_flatten(flat := node.input):
        return None
    if not isinstance(scale := flat.input.op, ops.EdgeScale):
        return None
    factors = scale.run(np.ones((1, *flat.input.shape), np.float32)).ravel()
    unscaled = replace(flat, inputs=flat.input.inputs, equals=None)
    return node.becomes(op.preceded_by(factors, np.zeros_like(factors)), unscaled)


@rule("the smaller divisors of an average at the map's edge applied through masked copies")
def edge_scale_as_convolution(node: Node, context: Context) -> Node | None:
    """Scale a map's outer lines by mixing it with a copy in which they are zero.

    Before:  y = x, with its outer rows times 1.5
    After:   y = 1.5 * x - 0.5 * (x with its outer rows zeroed)
    """
    if not isinstance(op := node.op, ops.EdgeScale) or node.channels > MAX_EDGE_CHANNELS:
        return None
    steps = list(zip_longest(_steps(op.rows), _steps(op.columns), fillvalue=UNCHANGED))
    if len(steps) > _MAX_EDGE_STEPS:
        return None
    x = node.input
    for rows, columns in steps:
        x = filter_with_edges(node, x, rows, columns)
    return node.becomes(x.op, *x.inputs)


@rule("average at the map's edge divides by the whole window", exact=False)
def drop_edge_scale(node: Node, context: Context) -> Node | None:
    """The last resort, for too many channels or too few records.

    Before:  y = EdgeScale(x)
    After:   y = x
    """
    if not isinstance(node.op, ops.EdgeScale):
        return None
    return replace(node.input, equals=node.equals)


def _steps(factors: Array) -> list[EdgeFilter]:
    """Scalings of the outer lines that multiply to `factors`, whose middle one is 1."""
    middle, found = len(factors) // 2, []
    for depth in range(1, middle + 1):
        first = factors[depth - 1] / factors[depth]
        last = factors[-depth] / factors[-depth - 1] if depth < len(factors) - middle else 1
        sides = [(first, depth, depth)] if first == last else [(first, depth, 0), (last, 0, depth)]
        found += [
            EdgeFilter(np.ones(1), np.array([ratio - 1]), leading, trailing)
            for ratio, leading, trailing in sides
            if ratio != 1
        ]
    return found
