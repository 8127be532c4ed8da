"""Room above the samples' peaks, for objects of a kind that the samples lack."""

from dataclasses import replace

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.quantise.observe.statistics import Observed
from tidl_runtime.arrays import floats

# The share of a tensor's channels in which a new kind of object may stand out.
_CHANNELS_STIRRED = 0.1
# The best sample's lead over the next is repeated this many times, up to a limit.
_REPEATS, _MOST_ROOM = 2.5, 2.5
# Every range has room for a lead of this size anyway.
_USUAL_LEAD = 1.15


def with_headroom(observed: dict[Node, Observed]) -> dict[Node, Observed]:
    """Peaks move away from the mean before any activation, so that a quiet channel gains too.

    How far is shown by the samples themselves: next to nothing in early layers, where every frame
    reaches much the same peaks, and most where channels stand for kinds of object.

    Nets with only ReLUs are left alone: on the one that was measured, the coarser steps cost more.
    """
    if not any(isinstance(node.op, ops.Curve) for node in observed):
        return observed
    result: dict[Node, Observed] = {}
    for node, seen in observed.items():
        if isinstance(node.op, ops.Curve) and node.input in result:
            highs = np.maximum(seen.highs, node.op.run(floats(result[node.input].highs)))
        else:
            highs = seen.mean + (seen.highs - seen.mean) * _room(seen)
        result[node] = replace(seen, highs=highs.clip(*seen.limits)) if node.inputs else seen
    return result


def _room(seen: Observed) -> float:
    if len(seen.highs) < 2:
        return 1.0  # the margin for few frames is wide enough
    first, second = np.maximum(seen.highs[:2] - seen.mean, seen.deviation + 1e-30)
    lead = np.quantile(first / second, 1 - _CHANNELS_STIRRED)
    return float(np.clip((lead / _USUAL_LEAD) ** _REPEATS, 1, _MOST_ROOM))
