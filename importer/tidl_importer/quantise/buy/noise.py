"""What a plan's rounded tensors, weights and ramps will each add to the outputs' error."""

from typing import NamedTuple

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node, is_head
from tidl_importer.ir.routing import routed_from
from tidl_importer.quantise.fit.ramps import PLACES, best_ramps
from tidl_importer.quantise.observe.sensitivity import Sensitivity, weights_harm
from tidl_importer.quantise.observe.statistics import Observed, spread
from tidl_importer.quantise.plan.planner import Plan
from tidl_runtime.arrays import floats
from tidl_sim.fixed import Array

# The error of ramps follows the picture, so later layers cannot average it out as they do a
# tensor's rounding. It harms this many times as much.
_RAMPS_HARM = 2.0
# This many channels stand for all of a curve's.
_TRIED_CHANNELS = 4


class Noise(NamedTuple):
    """For each channel of each node: squared error at the outputs, as a share of their power."""

    tensors: dict[Node, Array]
    weights: dict[Node, Array]
    ramps: dict[Node, Array]

    def of(self, node: Node) -> Array:
        return np.asarray(sum(part[node] for part in self if node in part))

    @property
    def of_weights(self) -> float:
        return sum(float(own.sum()) for own in self.weights.values())

    @property
    def total(self) -> float:
        return sum(float(own.sum()) for part in self for own in part.values())


def predicted_noise(
    graph: Graph, plan: Plan, observed: dict[Node, Observed], found: Sensitivity, bits: int
) -> Noise:
    noise, steps = Noise({}, {}, {}), dict[Node, Array]()
    for node in graph.nodes:
        if node in plan.targets:
            steps[node] = plan.targets[node].step
        elif not node.inputs or is_head(node):
            steps[node] = np.ones(node.channels)
        else:
            steps[node] = np.concatenate([steps[x] for x in node.inputs])[routed_from(node)]
    for node in plan.targets:
        cost, op = plan.cost[node], plan.mean_free.get(node, node.op)
        noise.tensors[node] = cost * steps[node] ** 2 / 12
        if isinstance(op, ops.Weighted):
            energy = found.variance[node.input] / steps[node.input] ** 2
            times = _weights_over_rounding(op, steps[node.input], steps[node], energy, bits)
            noise.weights[node] = weights_harm(node) * times * noise.tensors[node]
        elif isinstance(op, ops.Curve):
            noise.ramps[node] = _RAMPS_HARM * cost * _ramps_error(node, op, observed, steps)
    return noise


def _weights_over_rounding(
    op: ops.Weighted, before: Array, after: Array, energy: Array, bits: int
) -> Array:
    """For each output, how many times the noise of its own rounding its weights add."""
    weights = op.weights * op.at_inputs(floats(before))
    flat = weights.reshape(op.outputs, -1)
    span = max((flat.max(axis=1) / after).max(), 0) - min((flat.min(axis=1) / after).min(), 0)
    read = np.count_nonzero(op.weights, axis=(2, 3)) * op.at_inputs(energy)[:, :, 0, 0]
    return np.asarray((span / (2**bits - 1)) ** 2 * read.sum(axis=1))


def _ramps_error(
    node: Node, op: ops.Curve, observed: dict[Node, Observed], steps: dict[Node, Array]
) -> float:
    """The mean squared distance between a curve and its ramps, in the model's units."""
    source, channels = node.input, np.array(spread(node.channels, _TRIED_CHANNELS))
    while source not in observed:  # bytes that were only moved: some of the first input's will do
        routed = routed_from(source)
        assert routed is not None
        source, channels = source.input, routed[channels] % source.input.channels
    seen, step = observed[source], steps[source][channels]
    values = seen.activated(seen.rows.reshape(-1, source.channels))[:, channels]
    lowest = np.maximum(values.min(axis=0), seen.limits[0])
    places = np.rint((values - lowest) / step).clip(0, PLACES[-1]).astype(int)
    shares = np.array([np.bincount(own, minlength=len(PLACES)) for own in places.T]) + 0.1
    shares /= shares.sum(axis=1, keepdims=True)
    unit = steps[node].mean()
    table = np.nan_to_num(op.run(floats(np.outer(PLACES, step) + lowest))).T / unit
    error = best_ramps(table, shares, op.ramps, passes=2).errors(table, shares)
    return float((shares * error**2).sum(axis=1).mean() * unit**2)
