"""Which channels to copy: those that remove most error for each estimated millisecond."""

from collections import Counter
from dataclasses import dataclass
from math import log10

import numpy as np

from tidl_importer.device import cost, sizes
from tidl_importer.device.lowering import Lowered
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.ir.routing import routed_from
from tidl_importer.quantise.copies.lanes import FIXED, lanes_of, reads_all_channels
from tidl_importer.quantise.plan.planner import Plan
from tidl_sim.fixed import Array

# Rounding that leaves the outputs this clean changes next to no answer, so nothing is bought.
_GOOD_DB = 33
_GOOD_ERROR = 10 ** (-_GOOD_DB / 10)
# Further copies of a channel. Past this, their weights in its readers are too small to round well.
_MOST_ADDED = 8
# k copies divide a channel's noise by k squared where they round one value at staggered
# thresholds, and by k where their values already differ. Most lanes have some of each.
_NOISE_POWER = 1.5
# A purchase must remove at least this share of the error for each share of the time that it adds.
_LEAST_RETURN = 0.3
# Channels are added this many at a time, which keeps an InnerProduct's inputs aligned.
_LOT = sizes.DENSE_ALIGNMENT


@dataclass
class _Offer:
    """Lanes that pass through the same tensors, and so cost the same."""

    # How many channels one more copy adds to each node.
    channels: Array
    # Lots x _LOT: the lanes to copy once more, best first. Then the error that each lot removes.
    lots: Array
    gains: Array


class _Prices:
    """Each node's milliseconds on an EVE, as its tensor and its input widen.

    It errs on the high side: bytes moved grow less than products, and a kernel may change.
    """

    def __init__(self, lowered: Lowered) -> None:
        nodes, times = lowered.graph.nodes, cost.estimate(lowered.net, lowered.densities()).eve
        sharing, position = Counter(lowered.index.values()), {x: i for i, x in enumerate(nodes)}
        self.total = sum(times)
        self.base = np.zeros(len(nodes))
        for node in nodes:
            index = lowered.index[node]
            ramps = times[index - 1] if isinstance(node.op, ops.Curve) else 0
            self.base[position[node]] = times[index] / sharing[index] + ramps
        self.channels = np.array([node.channels for node in nodes])
        # A vector's ramps are full matrices, so their time grows with the square of its length.
        squared = [x for x in nodes if isinstance(x.op, ops.Curve) and len(x.shape) == 1]
        reads = [(x, x.input) for x in nodes if reads_all_channels(x)] + [(x, x) for x in squared]
        self.readers = np.array([position[node] for node, _ in reads], int)
        self.sources = np.array([position[source] for _, source in reads], int)

    def each(self, widths: Array) -> Array:
        growth = widths / self.channels
        times = self.base * growth
        times[self.readers] *= growth[self.sources]
        return np.asarray(times)

    def of_a_channel(self, widths: Array) -> Array:
        times = self.each(widths)
        reading = np.bincount(self.sources, times[self.readers], len(times))
        return np.asarray((times + reading) / widths)


def buy_copies(lowered: Lowered, plan: Plan, budget: float) -> tuple[dict[Node, Array], float]:
    """How many times to store each channel of the nodes that gain any, and the dB that brings.

    `budget` is the share by which the net's time may grow.
    """
    # What rounding each channel adds to the outputs' squared error, as a share of their power.
    errors = {node: plan.cost[node] * own.step**2 / 12 for node, own in plan.targets.items()}
    before = sum(float(own.sum()) for own in errors.values())
    if not budget or before <= _GOOD_ERROR:
        return {}, 0.0
    counts = _best_counts(lowered.graph, errors, _Prices(lowered), budget)
    for node in lowered.index.keys() - counts.keys():  # parts of a Slice that nothing reads
        counts[node] = counts[node.input][routed_from(node)]
    copies = {node: counts[node] for node in lowered.index if counts[node].max() > 1}
    after = sum(float(own @ counts[node] ** -_NOISE_POWER) for node, own in errors.items())
    return copies, 10 * log10(before / after)


def _best_counts(
    graph: Graph, errors: dict[Node, Array], prices: _Prices, budget: float
) -> dict[Node, Array]:
    error = sum(float(own.sum()) for own in errors.values())
    lanes = lanes_of(graph)
    counts = np.ones(max(int(own.max()) for own in lanes.values()) + 1, int)
    offers = _offers(lanes, errors, len(counts))
    widths, room = prices.channels, np.array([_most_channels(x, graph) for x in graph.nodes])
    added = _LOT * np.array([offer.channels for offer in offers])
    bought, gains = np.zeros(len(offers), int), np.array([offer.gains[0] for offer in offers])
    while gains.any() and error > _GOOD_ERROR:
        returns = gains / np.maximum(added @ prices.of_a_channel(widths), 1e-9)
        best = int(returns.argmax())
        if returns[best] < _LEAST_RETURN * error / prices.total:
            break
        wider = widths + added[best]
        fits = (wider <= np.maximum(room, widths)).all()
        if not fits or prices.each(wider).sum() > (1 + budget) * prices.total:
            gains[best] = 0
            continue
        np.add.at(counts, offers[best].lots[bought[best]], 1)
        widths, error = wider, error - gains[best]
        bought[best] += 1
        left = offers[best].gains[bought[best] :]
        gains[best] = left[0] if len(left) else 0
    return {node: counts[own] for node, own in lanes.items()}


def _offers(lanes: dict[Node, Array], errors: dict[Node, Array], count: int) -> list[_Offer]:
    noise = np.zeros(count)
    for node, own in errors.items():
        noise += np.bincount(lanes[node], own, count)
    channels = np.stack(
        [np.bincount(own, minlength=count).astype(np.int16) for own in lanes.values()], 1
    )
    alike: dict[bytes, list[int]] = {}
    for lane in np.flatnonzero(noise).tolist():
        if lane != FIXED:
            alike.setdefault(channels[lane].tobytes(), []).append(lane)
    removed_by_next = -np.diff(np.arange(1.0, _MOST_ADDED + 2) ** -_NOISE_POWER)
    offers = []
    for members in map(np.array, alike.values()):
        gains = np.outer(noise[members], removed_by_next)
        lots = np.argsort(-gains.ravel(), kind="stable").reshape(-1, _LOT)
        own = members[lots // _MOST_ADDED]
        offers.append(_Offer(channels[members[0]].astype(int), own, gains.ravel()[lots].sum(1)))
    return offers


def _most_channels(node: Node, graph: Graph) -> int:
    most = sizes.MAX_DENSE_NODES
    for layer in (node, *graph.users[node]):
        op = layer.op
        if isinstance(op, ops.Curve):
            limit = sizes.MAX_CHANNELS if len(layer.shape) == 3 else sizes.MAX_DENSE_NODES
            most = min(most, limit // op.ramps)
        elif isinstance(op, ops.Conv | ops.Deconv):
            most = min(most, sizes.MAX_CHANNELS if op.groups == 1 else sizes.MAX_GROUPS)
    return most
