"""How much noise in each channel costs at the outputs.

The cost is the diagonal of the Gauss-Newton matrix, as in BRECQ (2021). It is estimated by
backpropagating random signs, which is Hutchinson's method.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tidl_importer.ir.graph import Graph, Node, is_head
from tidl_importer.ir.routing import routed_from
from tidl_importer.quantise.ends import real_ends
from tidl_importer.quantise.observe.gradients import probe, squared_gradients, values_up_to
from tidl_importer.quantise.observe.statistics import FrameReader, Observed, Statistics
from tidl_sim import parallel
from tidl_sim.fixed import Array

# Frames are probed until they hold this many values, within these limits, to bound the time.
_PROBED_VALUES = 100 << 20
_PROBES = (4, 256)
# Relative to its tensor's mean: a channel that did not matter on these frames still may.
_LEAST_COST = 0.1
# Gradients overstate an error that is a large share of an output's power, since layers saturate.
# So a frame's error counts for no more than this for each output, and is clean at this share of it.
_MOST_ERROR, _CLEAN_SHARE = 0.02, 0.025
# With so many distinct frames an output's own variation is believed, down to this share.
_FRAMES_TO_SHOW_VARIATION, _LEAST_VARIATION = 8, 1e-3

# Error feedback leaves about 0.45 of the weights' noise, but that follows the picture, and harms
# twice as much as a tensor's rounding. Of pixels, which are like their neighbours, it leaves 0.03.
_WEIGHTS_HARM, _HARM_ON_PIXELS = 1.0, 0.06


class Sensitivity(NamedTuple):
    """Per channel: the output error from unit noise before the activation; the variance after."""

    cost: dict[Node, Array]
    variance: dict[Node, Array]


def sensitivity(
    graph: Graph, statistics: Statistics, read: FrameReader, picks_a_class: bool
) -> Sensitivity:
    observed, nodes = statistics.everything, [node for node in graph.nodes if not is_head(node)]
    variance: dict[Node, Array] = {}
    for node in nodes:
        if node in observed:
            variance[node] = observed[node].variance_after + 1e-30
        else:
            variance[node] = np.concatenate([variance[x] for x in node.inputs])[routed_from(node)]
    weights = {x: _power(x, observed.get(x), variance[x]) ** -0.5 for x in real_ends(graph)}
    rounding = {node: _rough_step(seen) ** 2 / 12 for node, seen in observed.items() if node.inputs}
    prober = _Prober(graph, weights, rounding, picks_a_class)
    largest = max(node.size for node in nodes)
    count = int(np.clip(_PROBED_VALUES // sum(node.size for node in nodes), *_PROBES))
    fitting = statistics.split.fitting
    frames = [fitting[index * len(fitting) // count] for index in range(count)]
    batches = enumerate(parallel.in_batches(frames, parallel.batch_size(largest)))
    cost = {node: np.zeros(node.channels) for node in nodes}
    for parts in parallel.ordered_map(lambda job: prober.costs(read(job[1]), job[0]), batches):
        for node, own in (item for part in parts for item in part.items()):
            cost[node] += own / count
    for node in nodes:
        activity = observed[node].activity if node in observed else np.ones(node.channels)
        # A faint channel's large gradient says nothing of the others, so the mean is weighted.
        usual = cost[node] @ variance[node] / (activity @ variance[node])
        cost[node] += _LEAST_COST * activity * usual + 1e-60
    return Sensitivity(cost, variance)


@dataclass(frozen=True)
class _Prober:
    graph: Graph
    # The tensors where the real values end, and what an error in each counts for.
    weights: dict[Node, float]
    # Roughly, the variance that rounding will add to each channel.
    rounding: dict[Node, Array]
    picks_a_class: bool

    def costs(self, inputs: list[Array], seed: int) -> list[dict[Node, Array]]:
        """Summed over these frames: for all outputs at once or, if noisy, for each kind."""
        random, most = np.random.default_rng(seed), _MOST_ERROR * len(inputs[0])
        values = values_up_to(self.graph, inputs, self.weights)
        probes = {
            node: probe(node, self.graph, values[node], self.picks_a_class, random) * np.float32(w)
            for node, w in self.weights.items()
        }
        together = squared_gradients(values, probes)
        error, kinds = self._error(together), dict.fromkeys(map(_kind, probes))
        total = min(error, most * len(probes))
        if len(kinds) == 1 or error <= most:
            return [_scaled(together, total / error if error else 1)]
        parts = [
            squared_gradients(values, {x: own for x, own in probes.items() if _kind(x) == kind})
            for kind in kinds
        ]
        # A decibel counts the same in each kind, until that is clean.
        errors = np.array([self._error(part) for part in parts])
        factors = 1 / (errors + _CLEAN_SHARE * most)
        return list(map(_scaled, parts, factors * total / (factors @ errors)))

    def _error(self, cost: dict[Node, Array]) -> float:
        return sum(float(cost[node] @ own) for node, own in self.rounding.items() if node in cost)


def _kind(end: Node) -> tuple[int, bool]:
    """Maps with equal channels are taken to be one kind of result, at several scales."""
    return end.channels, end.size > end.channels


def _scaled(cost: dict[Node, Array], factor: float) -> dict[Node, Array]:
    return {node: own * factor for node, own in cost.items()}


def _power(node: Node, seen: Observed | None, variance: Array) -> float:
    """How much an output varies, summed over its values.

    `variance` allows for few frames by counting part of the mean, which would hide the small
    moves of a landmark.
    """
    total = float(variance.sum())
    if seen and seen.frames >= _FRAMES_TO_SHOW_VARIATION:
        shown = float(seen.activated(seen.rows).var(axis=(0, 1), dtype=np.float64).sum())
        total = max(shown, _LEAST_VARIATION * total)
    return total * node.size / node.channels


def weights_harm(node: Node) -> float:
    """What a layer's rounded weights cost, as a share of what plain, independent errors would."""
    source = node.input
    while routed_from(source) is not None and len(set(source.inputs)) == 1:
        source = source.input
    return _WEIGHTS_HARM if source.inputs else _HARM_ON_PIXELS


def _rough_step(seen: Observed) -> Array:
    """Midway between each channel filling a byte of its own, and all sharing the widest's."""
    spans = np.ptp(seen.activated(np.stack([seen.highs[0], seen.lows[0]])), axis=0)
    return np.asarray(np.sqrt(spans * spans.max()) / 255)
