"""What wider tensors and more ramps cost on an EVE."""

from collections import Counter

import numpy as np

from tidl_importer.device import cost
from tidl_importer.device.cores import CoreChoice, assign_cores
from tidl_importer.device.lowering import Lowered
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.quantise.buy.lanes import reads_all_channels
from tidl_sim.fixed import Array


def record_milliseconds(lowered: Lowered) -> list[float]:
    """With the kernels that the records get by default."""
    densities = lowered.densities()
    net, _ = assign_cores(lowered.net, densities, lowered.names, CoreChoice.usual())
    return cost.estimate(net, densities).eve


def node_milliseconds(lowered: Lowered) -> dict[Node, float]:
    times, sharing = record_milliseconds(lowered), Counter(lowered.index.values())
    return {
        node: times[index] / sharing[index]
        + (times[index - 1] if isinstance(node.op, ops.Curve) else 0)
        for node, index in lowered.index.items()
    }


class Prices:
    """A quick model of each node's milliseconds, for ranking. Arrays have an entry for each node.

    It errs on the high side: bytes moved grow less than products, and a kernel may change.
    """

    def __init__(self, lowered: Lowered) -> None:
        nodes, times = lowered.graph.nodes, node_milliseconds(lowered)
        position = {node: index for index, node in enumerate(nodes)}
        self.base = np.array([times[node] for node in nodes])
        self.total = float(self.base.sum())
        self.channels = np.array([node.channels for node in nodes])
        self.ramps = np.array([x.op.ramps if isinstance(x.op, ops.Curve) else 0 for x in nodes])
        # A vector's ramps are full matrices, so their time grows with the square of its length.
        squared = [x for x in nodes if isinstance(x.op, ops.Curve) and len(x.shape) == 1]
        reads = [(x, x.input) for x in nodes if reads_all_channels(x)] + [(x, x) for x in squared]
        self.readers = np.array([position[node] for node, _ in reads], int)
        self.sources = np.array([position[source] for _, source in reads], int)

    def each(self, widths: Array, ramps: Array) -> Array:
        growth = widths / self.channels
        times = self.base * growth * (ramps + 1) / (self.ramps + 1)
        times[self.readers] *= growth[self.sources]
        return np.asarray(times)

    def of_a_channel(self, widths: Array, ramps: Array) -> Array:
        times = self.each(widths, ramps)
        reading = np.bincount(self.sources, times[self.readers], len(times))
        return np.asarray((times + reading) / widths)

    def of_a_ramp(self, widths: Array, ramps: Array) -> Array:
        return np.asarray(self.each(widths, ramps) / (ramps + 1))
