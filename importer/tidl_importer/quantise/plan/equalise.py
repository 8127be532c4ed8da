"""Gains for all channels at once, chosen to minimise the rounding noise at the outputs.

A tensor's step is set by its widest channel and a layer's weight step by its largest weight, so
the noise of each is a maximum times a sum. With p-norms for the maxima, the total is convex in
the logarithms of the gains. Each round moves every gain toward the point where the terms that
want it smaller balance those that want it larger.

This generalises cross-layer equalisation (ICCV 2019), which evens out pairs of layers' weights.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.quantise.observe.sensitivity import Sensitivity, weights_harm
from tidl_importer.quantise.plan.ties import UNIT_GAIN, Ties
from tidl_sim.fixed import Array, top

# The p of the norms: near enough to a maximum, and a power of two, so that squaring reaches it.
_POWER = 16
# Gains that share a term move at once, so each goes only part of the way in a round.
_ROUNDS, _PACE = 60, 0.6
# A channel that is dead, or that nothing reads, would otherwise drift without end.
_GAIN_LIMIT = 1e4

Pulls = list[tuple[Array, Array, Array]]  # gain indexes, pull down, pull up


@dataclass
class _TensorNoise:
    gains: Array
    reach: Array
    cost: Array

    def pulls(self, gain: Array) -> Pulls:
        own = gain[self.gains]
        width = self.reach / own
        share = (width / width.max()) ** _POWER
        squared_step = (width.max() * share.sum() ** (1 / _POWER)) ** 2
        noise = squared_step * self.cost * own**2
        return [(self.gains, noise, noise.sum() * share / share.sum())]


class _WeightNoise:
    def __init__(
        self, node: Node, op: ops.Weighted, ties: Ties, found: Sensitivity, bits: int
    ) -> None:
        self.inputs, self.outputs = ties.gains[node.input], ties.gains[node]
        largest = np.abs(op.weights).max(axis=(2, 3)).astype(np.float64)
        scale = largest.max()
        self.powers = _power(largest / scale).reshape(op.groups, op.outputs // op.groups, -1)
        taps = op.weights[0, 0].size
        cost = weights_harm(node) * found.cost[node]
        self.cost = cost.reshape(op.groups, -1) * (2 * scale / 2**bits) ** 2
        self.variance = found.variance[node.input].reshape(op.groups, -1) * taps

    def pulls(self, gain: Array) -> Pulls:
        before, after = (gain[i].reshape(len(self.cost), -1) for i in (self.inputs, self.outputs))
        column, row = _power(before), _power(1 / after)
        rows = row * (self.powers @ column[:, :, None])[:, :, 0]
        columns = column * (row[:, None] @ self.powers)[:, 0]
        total = rows.sum()
        cost, energy = self.cost * after**2 * total ** (2 / _POWER), self.variance / before**2
        by_output = cost * energy.sum(axis=1, keepdims=True)
        by_input = energy * cost.sum(axis=1, keepdims=True)
        noise = by_output.sum()
        return [
            (self.outputs, by_output.ravel(), noise / total * rows.ravel()),
            (self.inputs, noise / total * columns.ravel(), by_input.ravel()),
        ]


def _power(values: Array) -> Array:
    for _ in range(_POWER.bit_length() - 1):
        values = values * values
    return values


def equalise(
    reach: dict[Node, Array],
    floors: Array,
    layers: dict[Node, ops.Weighted],
    ties: Ties,
    found: Sensitivity,
    bits: int,
) -> Array:
    """`reach` has every node that rounds. No gain goes below its entry in `floors`."""
    sharing: dict[Node, list[Node]] = {}
    for node in reach:
        sharing.setdefault(ties.range_of[node], []).append(node)
    terms: list[_TensorNoise | _WeightNoise] = [
        _TensorNoise(
            np.concatenate([ties.gains[node] for node in nodes]),
            np.concatenate([reach[node] / top(node.signed) for node in nodes]),
            np.concatenate([found.cost[node] for node in nodes]),
        )
        for nodes in sharing.values()
    ]
    terms += [
        _WeightNoise(n, op, ties, found, bits) for n, op in layers.items() if op.weights.any()
    ]
    gain = np.ones(ties.gain_count)
    for _ in range(_ROUNDS if terms else 0):
        pulls = [pull for term in terms for pull in term.pulls(gain)]
        indexes, down, up = map(np.concatenate, zip(*pulls, strict=True))
        down, up = (np.bincount(indexes, pull, len(gain)) + 1e-200 for pull in (down, up))
        for result, *factors in reversed(ties.products):
            for pull, factor in product((down, up), factors):
                np.add.at(pull, factor, pull[result])
        gain *= ((up / down) ** (_PACE / (_POWER + 2))).clip(0.5, 2)
        gain = gain.clip(np.maximum(floors, 1 / _GAIN_LIMIT), _GAIN_LIMIT)
        gain[UNIT_GAIN] = 1
        for result, first, second in ties.products:
            gain[result] = gain[first] * gain[second]
    return gain
