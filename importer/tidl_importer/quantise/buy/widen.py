"""The same function with some channels stored several times, and its plan and statistics."""

from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from tidl_importer.device.lowering import Lowered
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.ir.routing import routed_from
from tidl_importer.quantise.buy.lanes import is_channelwise
from tidl_importer.quantise.encoding import Copied
from tidl_importer.quantise.observe.statistics import Observed, Statistics
from tidl_importer.quantise.plan.planner import Plan, Target
from tidl_runtime.arrays import floats
from tidl_sim.fixed import Array

Copies = dict[Node, Array]
W = TypeVar("W", bound=ops.Weighted)


class Extras(NamedTuple):
    """How often to store each channel of a node, and how many ramps to give a curve."""

    copies: Copies
    ramps: dict[Node, int]


class Widened(NamedTuple):
    lowered: Lowered
    plan: Plan
    statistics: Statistics


def widened(lowered: Lowered, extras: Extras) -> tuple[Lowered, dict[Node, Node]]:
    """The new records, and each node's twin in them. A channel's copies lie side by side."""
    copies, twins = _of_every_node(lowered.graph, extras), dict[Node, Node]()
    for node in lowered.graph.nodes:
        op = _wider(node, copies)
        if isinstance(op, ops.Curve) and node in extras.ramps:
            op = replace(op, ramps=extras.ramps[node])
        twins[node] = replace(node, op=op, inputs=tuple(twins[x] for x in node.inputs))
    outputs = (output._replace(node=twins[output.node]) for output in lowered.graph.outputs)
    return lowered.again(Graph.of(outputs, twins.values())), twins


def widen(lowered: Lowered, plan: Plan, statistics: Statistics, extras: Extras) -> Widened:
    (wide, twins), copies = widened(lowered, extras), _of_every_node(lowered.graph, extras)
    wide_plan = Plan(
        {twins[x]: np.repeat(plan.cost[x] / copies[x], copies[x]) for x in plan.targets},
        [twins[node] for node in plan.ends],
        targets={twins[x]: _target(own, copies[x]) for x, own in plan.targets.items()},
        clipping=[twins[node] for node in plan.clipping],
        plain_relu={twins[node] for node in plan.plain_relu},
        mean_free={twins[x]: _averaging(own, x, copies) for x, own in plan.mean_free.items()},
        growth={twin: twin.size / node.size for node, twin in twins.items()},
    )
    seen = {twins[x]: _seen(statistics.everything[x], twins[x], copies[x]) for x in plan.targets}
    return Widened(wide, wide_plan, Statistics(statistics.split, seen, {}))


def _of_every_node(graph: Graph, extras: Extras) -> Copies:
    return {node: np.ones(node.channels, int) for node in graph.nodes} | extras.copies


def _wider(node: Node, copies: Copies) -> ops.Op:
    op = node.op
    if all((copies[x] == 1).all() for x in (node, *node.inputs)):
        return op
    rows = _originals(copies[node])
    if isinstance(op, ops.Affine):
        return op.at_channels(rows)
    if isinstance(op, ops.Weighted) and is_channelwise(node):
        return op.keeping(rows, groups=len(rows))
    if isinstance(op, ops.Weighted) and routed_from(node) is not None:
        matching = Copied(copies[node]).ranks[:, None] == Copied(copies[node.input]).ranks
        weights = op.weights[rows][:, _originals(copies[node.input])]
        return replace(op.keeping(rows), weights=weights * matching[:, :, None, None])
    if isinstance(op, ops.Weighted):
        return _averaging(op, node, copies)
    if isinstance(op, ops.Slice):
        before = copies[node.input]
        return ops.Slice(int(before[: op.start].sum()), int(before[: op.stop].sum()))
    return ops.Reshape((len(rows),)) if isinstance(op, ops.Reshape) else op


def _averaging(op: W, node: Node, copies: Copies) -> W:
    """A layer that reads the mean of each input's copies, and writes each output's."""
    op, read = op.keeping(_originals(copies[node])), copies[node.input]
    return replace(op, weights=np.repeat(op.weights / floats(read)[:, None, None], read, axis=1))


def _originals(counts: Array) -> Array:
    """For each stored channel, the channel that it is a copy of."""
    return np.repeat(np.arange(len(counts)), counts)


def _target(target: Target, counts: Array) -> Target:
    gain, offset = (np.repeat(x, counts) for x in (target.encoding.gain, target.encoding.offset))
    encoding = replace(target.encoding, gain=gain, offset=offset)
    return target._replace(encoding=encoding, copies=Copied(counts) if counts.max() > 1 else None)


def _seen(seen: Observed, node: Node, counts: Array) -> Observed:
    if (counts == 1).all():
        return seen
    arrays = seen.rows, seen.highs, seen.lows, seen.spare
    rows, highs, lows, spare = (np.repeat(x, counts, axis=-1) for x in arrays)
    return replace(seen, node=node, rows=rows, highs=highs, lows=lows, spare=spare)
