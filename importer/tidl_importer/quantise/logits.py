"""Logits that only a softmax reads. It ignores a common offset, and all but the largest few."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node
from tidl_sim.fixed import Array
from tidl_sim.ssd import softmax

_SPARSE_SHARE = 0.01
_GRID = 24
_ROOM = 0.03


class Window(NamedTuple):
    low: float
    high: float


def free_logits(graph: Graph) -> list[Node]:
    return [
        node
        for node in graph.nodes
        if isinstance(node.op, ops.Dense)
        and node.signed
        and node.size > 1
        and node not in graph.output_nodes
        and all(isinstance(user.op, ops.Softmax) for user in graph.users[node])
    ]


def has_removable_mean(op: ops.Dense) -> bool:
    """Taking the mean row from every row would fill in a sparse matrix."""
    live = op.matrix[:, op.matrix.any(axis=0)]
    return bool(live.size and (live == 0).mean() < _SPARSE_SHARE)


def without_mean(op: ops.Dense) -> ops.Dense:
    return replace(
        op, weights=op.weights - op.weights.mean(axis=0), bias=op.biases - op.biases.mean()
    )


def best_window(logits: Array, frames: int) -> Window:
    """The interval whose clipping and rounding change the probabilities least."""
    logits = logits[:256].astype(np.float32)
    lowest, highest = float(logits.min()), float(logits.max())
    winners, exact = logits.max(axis=1), softmax(logits, 1)
    # Roots of probabilities, so that confident frames count too.
    roots, rounding = np.sqrt(exact), (1 - (exact**2).sum(axis=1)).mean() / 48
    best, least = Window(lowest, highest), np.inf
    for low in np.linspace(lowest, winners.min(), _GRID, endpoint=False):
        for high in np.linspace(highest, np.median(winners), _GRID // 3):
            clipped = np.sqrt(softmax(logits.clip(np.float32(low), np.float32(high)), 1))
            error = np.square(clipped - roots).sum(axis=1).mean()
            error += rounding * ((high - low) / 255) ** 2
            if error < least:
                best, least = Window(low, high), error
    # The fewer the frames, the nearer to all that was seen, with room on both sides.
    doubt = min(1, 4 / frames)
    room = max(highest - lowest, 1e-6) * (_ROOM + 0.5 * frames**-0.75)
    return Window(
        best.low + (lowest - best.low) * doubt - room,
        best.high + (highest - best.high) * doubt + room,
    )
