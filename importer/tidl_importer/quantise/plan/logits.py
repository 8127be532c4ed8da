"""Logits that only a softmax reads. It ignores a common offset, and all but the largest few."""

from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.quantise.ends import only_feeds_softmax
from tidl_runtime.reductions import softmax_along
from tidl_sim.fixed import Array

# A matrix with a larger share of zeros than this was pruned on purpose.
_SPARSE_SHARE = 0.01
# The limits that are tried, and the frames that they are tried on; more of either only take time.
_GRID = 128
_FRAMES = 256
# How many times the largest logit of many samples a frame may still reach.
_SURER = 1.25
# Rounding logits to this moves a probability by about 3% of itself.
_HARMLESS_STEP = 0.1


class Interval(NamedTuple):
    low: float
    high: float


def free_logits(graph: Graph) -> list[Node]:
    return [
        node
        for node in graph.nodes
        if isinstance(node.op, ops.Dense)
        and node.signed
        and node.size > 1
        and only_feeds_softmax(node, graph)
    ]


def has_removable_mean(op: ops.Dense) -> bool:
    """Taking the mean row from every row would fill in a sparse matrix."""
    live = op.matrix[:, op.matrix.any(axis=0)]
    return bool(live.size and (live == 0).mean() < _SPARSE_SHARE)


def without_mean(op: ops.Dense) -> ops.Dense:
    return replace(
        op, weights=op.weights - op.weights.mean(axis=0), bias=op.biases - op.biases.mean()
    )


def best_window(logits: Array, distinct: int | None = None) -> Interval:
    """The interval whose clipping and rounding change the device's probabilities least.

    `distinct` is how many frames the logits are worth, if not one for each row.
    """
    frames = distinct or len(logits)
    logits = logits[:: ceil(len(logits) / _FRAMES)].astype(np.float32)
    lowest, highest = float(logits.min()), float(logits.max())
    width, exact = max(highest - lowest, 1e-6), softmax_along(logits, 1)
    limits = np.linspace(lowest - width / 2, highest + width / 2, _GRID, dtype=np.float32)
    # Other frames are taken to be like these, with all their logits a little higher or lower.
    blur = 0.7 * logits.max(axis=1).std() * frames**-0.2 + width / _GRID
    nearness = softmax_along(-0.5 * (np.subtract.outer(limits, limits) / blur) ** 2, 1)
    below, above = (
        nearness @ [_distance(softmax_along(clip(logits, limit), 1), exact) for limit in limits]
        for clip in (np.maximum, np.minimum)
    )
    steps = np.subtract.outer(limits, limits).T / 255
    rounding = (1 - (exact**2).sum(axis=1)).mean() / 48 + 1e-9
    # However sure the samples are, a doubtful frame's best two lie between their best two.
    second, first = np.median(np.sort(logits, axis=1)[:, -2:], axis=0)
    holds = np.outer(limits <= second, limits >= first) & (steps > 0)
    error = np.where(holds, np.add.outer(below, above) + rounding * steps**2, np.inf)
    low, high = (float(limits[i]) for i in np.unravel_index(error.argmin(), error.shape))
    # The fewer the frames, the nearer to all that was seen, with room on both sides.
    doubt, room = min(1, 4 / frames) ** 2, 0.5 * width * frames**-1.5
    low += min(lowest - low, 0) * doubt - room
    high += max(highest - high, 0) * doubt + room
    # Frames may be surer than any sample. Clipping their best two makes a tie, which is far worse
    # than a coarser step, so the window grows upward for as long as its step stays harmless.
    mean, scarcity = float(logits.mean()), frames**-0.5
    surest = mean + (highest - mean) * (_SURER + 3.5 * scarcity)
    return Interval(low, max(high, min(surest, low + 255 * _HARMLESS_STEP * (1 + scarcity))))


def _distance(first: Array, second: Array) -> float:
    """The squared Hellinger distance, ignoring probabilities below the device's least, 1/255."""
    roots = [np.sqrt(np.maximum(x, np.float32(1 / 255))) for x in (first, second)]
    return float(np.square(roots[0] - roots[1]).sum(axis=1).mean())
