"""How much noise in each channel costs at the outputs.

The cost is the diagonal of the Gauss-Newton matrix, as in BRECQ (2021). It is estimated by
backpropagating random signs, which is Hutchinson's method.
"""

from typing import NamedTuple

import numpy as np

from tidl_importer.ir.graph import Graph, Node, is_head
from tidl_importer.ir.routing import routed_from
from tidl_importer.quantise.ends import real_ends
from tidl_importer.quantise.observe.gradients import squared_gradients
from tidl_importer.quantise.observe.statistics import FrameReader, Statistics
from tidl_sim import parallel
from tidl_sim.fixed import Array

# Frames are probed until they hold this many values, within these limits, to bound the time.
_PROBED_VALUES = 100 << 20
_PROBES = (4, 256)
# Relative to its tensor's mean: a channel that did not matter on these frames still may.
_LEAST_COST = 0.1


class Sensitivity(NamedTuple):
    """Per channel: the output error from unit noise before the activation; the variance after."""

    cost: dict[Node, Array]
    variance: dict[Node, Array]


def sensitivity(graph: Graph, statistics: Statistics, read: FrameReader) -> Sensitivity:
    observed, nodes = statistics.everything, [node for node in graph.nodes if not is_head(node)]
    variance: dict[Node, Array] = {}
    for node in nodes:
        if node in observed:
            variance[node] = observed[node].variance_after + 1e-30
        else:
            variance[node] = np.concatenate([variance[x] for x in node.inputs])[routed_from(node)]
    ends = {
        node: float(variance[node].sum() * node.size / node.channels) ** -0.5
        for node in real_ends(graph)
    }
    largest = max(node.size for node in nodes)
    count = int(np.clip(_PROBED_VALUES // sum(node.size for node in nodes), *_PROBES))
    fitting = statistics.split.fitting
    frames = [fitting[index * len(fitting) // count] for index in range(count)]
    batches = enumerate(parallel.in_batches(frames, parallel.batch_size(largest)))
    cost = {node: np.zeros(node.channels) for node in nodes}
    for found in parallel.ordered_map(
        lambda job: squared_gradients(graph, read(job[1]), ends, job[0]), batches
    ):
        for node in nodes:
            cost[node] += found[node] / count
    for node in nodes:
        activity = observed[node].activity if node in observed else np.ones(node.channels)
        cost[node] += _LEAST_COST * activity * cost[node].sum() / activity.sum() + 1e-60
    return Sensitivity(cost, variance)
