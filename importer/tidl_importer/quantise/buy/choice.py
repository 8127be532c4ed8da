"""Which copies and ramps to buy: those that remove most error for each estimated millisecond."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tidl_importer.device import sizes
from tidl_importer.device.lowering import Lowered
from tidl_importer.device.ramps import most_ramp_channels
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.ir.routing import routed_from
from tidl_importer.quantise.buy.lanes import FIXED, lanes_of
from tidl_importer.quantise.buy.noise import Noise
from tidl_importer.quantise.buy.prices import Prices, record_milliseconds
from tidl_importer.quantise.buy.widen import Extras, widened
from tidl_sim.fixed import Array

# Outputs that are this clean change next to no answer, so nothing more is bought.
_GOOD_DB = 33
GOOD_ERROR = 10 ** (-_GOOD_DB / 10)
# A purchase must remove at least this share of the error for each share of the time that it adds.
_LEAST_RETURN = 0.3
# Past this many copies of a channel, their weights in its readers are too small to round well.
_MOST_COPIES = 9
# k copies divide a channel's noise by k squared where each makes up for the others' errors, and by
# k where those are independent. Most lanes have some of each.
_NOISE_POWER = 1.75
# The squared error of ramps falls with this power of their number, until whole slopes limit it.
_RAMPS_POWER, _MOST_RAMPS = 3, 10
# Channels are added this many at a time, which keeps an InnerProduct's inputs aligned.
_LOT = sizes.DENSE_ALIGNMENT
# The quick prices are corrected by the real estimate this many times, or until so much is spent.
_CORRECTIONS, _NEARLY_ALL = 5, 0.95


class Purchase(NamedTuple):
    extras: Extras
    left: Noise


def buy(lowered: Lowered, noise: Noise, budget: float) -> Purchase:
    """`budget` is the share by which the net's time may grow."""
    best = Purchase(Extras({}, {}), noise)
    if budget <= 0 or noise.total <= GOOD_ERROR:
        return best
    prices, aim = Prices(lowered), (1 + _NEARLY_ALL) / 2 * budget
    # Pairs of what was spent by the real estimate, and by the quick prices.
    tried, allowed = [(0.0, 0.0)], budget
    for _ in range(_CORRECTIONS):
        basket = _Basket(lowered.graph, noise, prices)
        wanted_more = basket.fill(prices.total * (1 + allowed))
        if not any(extras := basket.extras(lowered)):
            break
        spent = sum(record_milliseconds(widened(lowered, extras)[0])) / prices.total - 1
        if spent <= budget and basket.error < best.left.total:
            best = Purchase(extras, basket.left())
        if spent <= budget and (not wanted_more or spent > _NEARLY_ALL * budget):
            break
        tried.append((spent, basket.milliseconds / prices.total - 1))
        real, quick = zip(*sorted(tried), strict=True)
        further = allowed * min(aim / max(spent, 1e-9), 2)
        allowed = float(np.interp(aim, real, quick, right=further))
    return best


@dataclass
class _Offer:
    """Lanes that pass through the same tensors, and so cost the same."""

    lanes: Array
    # The lanes to copy once more, if this offer is taken next.
    lot: Array


class _Basket:
    """What has been chosen so far, and what each next choice would gain."""

    def __init__(self, graph: Graph, noise: Noise, prices: Prices) -> None:
        self.nodes, self.noise, self.prices, self.lanes = (
            graph.nodes,
            noise,
            prices,
            lanes_of(graph),
        )
        count = max(int(own.max()) for own in self.lanes.values()) + 1
        self.counts, self.lane_noise = np.ones(count, int), np.zeros(count)
        for node in noise.tensors:
            self.lane_noise += np.bincount(self.lanes[node], noise.of(node), count)
        self.error, self.widths, self.ramps = noise.total, prices.channels, prices.ramps
        self.most_channels = np.array([_most_channels(node, graph) for node in self.nodes])
        self.most_ramp_channels = np.array([most_ramp_channels(node) for node in self.nodes])
        channels = np.stack(
            [np.bincount(own, minlength=count).astype(np.int16) for own in self.lanes.values()], 1
        )
        alike: dict[bytes, list[int]] = {}
        for lane in np.flatnonzero(self.lane_noise).tolist():
            if lane != FIXED:
                alike.setdefault(channels[lane].tobytes(), []).append(lane)
        self.offers = [_Offer(np.array(lanes), np.array([])) for lanes in alike.values()]
        # Offers x nodes: the channels that a lot adds.
        self.added = _LOT * channels[[lanes[0] for lanes in alike.values()]].astype(int)
        self.lot_gains = np.array([self._next_lot(offer) for offer in self.offers])
        self.ramp_gains = np.array([self._ramp_gain(i) for i in range(len(self.nodes))])

    @property
    def milliseconds(self) -> float:
        return float(self.prices.each(self.widths, self.ramps).sum())

    def fill(self, most_milliseconds: float) -> bool:
        """Whether it had to leave something that was worth its price."""
        wanted_more, is_open = False, np.ones(len(self.offers) + len(self.nodes), bool)
        while self.error > GOOD_ERROR:
            of_lots = self.added @ self.prices.of_a_channel(self.widths, self.ramps)
            costs = np.r_[of_lots, self.prices.of_a_ramp(self.widths, self.ramps)]
            returns = is_open * np.r_[self.lot_gains, self.ramp_gains] / np.maximum(costs, 1e-9)
            best = int(returns.argmax())
            if returns[best] < _LEAST_RETURN * self.error / self.prices.total:
                break
            widths, ramps, node = self.widths, self.ramps, best - len(self.offers)
            if node < 0:
                widths = widths + self.added[best]
            else:
                ramps = ramps + (np.arange(len(ramps)) == node)
            affordable = self.prices.each(widths, ramps).sum() <= most_milliseconds
            wanted_more |= not affordable
            is_open[best] = affordable and self._fits(widths, ramps)
            if not is_open[best]:
                continue
            if node < 0:
                self._take_lot(best, widths)
            else:
                self._take_ramp(node, ramps)
        return wanted_more

    def extras(self, lowered: Lowered) -> Extras:
        counts = {node: self.counts[own] for node, own in self.lanes.items()}
        for node in lowered.index.keys() - counts.keys():  # parts of a Slice that nothing reads
            counts[node] = counts[node.input][routed_from(node)]
        more = np.flatnonzero(self.ramps > self.prices.ramps)
        return Extras(
            {node: counts[node] for node in lowered.index if counts[node].max() > 1},
            {self.nodes[index]: int(self.ramps[index]) for index in more},
        )

    def left(self) -> Noise:
        ramps = {x: self._ramp_noise(i) for i, x in enumerate(self.nodes) if x in self.noise.ramps}
        return Noise(
            *(
                {node: own * self._share_left(node) for node, own in part.items()}
                for part in self.noise._replace(ramps=ramps)
            )
        )

    def _fits(self, widths: Array, ramps: Array) -> bool:
        within = (widths <= self.most_channels) & (widths * ramps <= self.most_ramp_channels)
        return bool((within | ((widths == self.widths) & (ramps == self.ramps))).all())

    def _take_lot(self, index: int, widths: Array) -> None:
        np.add.at(self.counts, self.offers[index].lot, 1)
        self.error -= self.lot_gains[index]
        self.widths = widths
        self.lot_gains[index] = self._next_lot(self.offers[index])
        for node in np.flatnonzero(self.added[index] * self.ramps).tolist():
            self.ramp_gains[node] = self._ramp_gain(node)

    def _take_ramp(self, node: int, ramps: Array) -> None:
        before = self._ramp_noise(node)
        self.error -= self.ramp_gains[node]
        self.ramps = ramps
        np.add.at(self.lane_noise, self.lanes[self.nodes[node]], self._ramp_noise(node) - before)
        self.ramp_gains[node] = self._ramp_gain(node)
        for index in np.flatnonzero(self.added[:, node]).tolist():
            self.lot_gains[index] = self._next_lot(self.offers[index])

    def _next_lot(self, offer: _Offer) -> float:
        """Sets the offer's lot, which may copy one lane several times, and gives its gain."""
        counts = self.counts[offer.lanes, None] + np.arange(_LOT)
        removed = counts**-_NOISE_POWER - (counts + 1) ** -_NOISE_POWER
        gains = np.where(counts < _MOST_COPIES, self.lane_noise[offer.lanes, None] * removed, -1)
        best = np.argsort(-gains.ravel(), kind="stable")[:_LOT]
        offer.lot = offer.lanes[best // _LOT]
        return float(gains.ravel()[best].sum()) if gains.ravel()[best].min() >= 0 else 0.0

    def _share_left(self, node: Node) -> Array:
        return np.asarray(self.counts[self.lanes[node]] ** -_NOISE_POWER)

    def _ramp_noise(self, node: int) -> Array:
        """With the ramps that it has now, and no copies."""
        fall = (self.prices.ramps[node] / self.ramps[node]) ** _RAMPS_POWER
        return np.asarray(self.noise.ramps[self.nodes[node]] * fall)

    def _ramp_gain(self, node: int) -> float:
        if not 0 < (ramps := self.ramps[node]) < _MOST_RAMPS:
            return 0.0
        now = self._ramp_noise(node) @ self._share_left(self.nodes[node])
        return float(now * (1 - (ramps / (ramps + 1)) ** _RAMPS_POWER))


def _most_channels(node: Node, graph: Graph) -> int:
    most = sizes.MAX_DENSE_NODES
    for layer in (node, *graph.users[node]):
        if isinstance(op := layer.op, ops.Conv | ops.Deconv):
            most = min(most, sizes.MAX_CHANNELS if op.groups == 1 else sizes.MAX_GROUPS)
    return most
