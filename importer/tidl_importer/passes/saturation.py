"""Leaving out the limits of a quantised model's tensors where its data does not reach them.

Most such limits were only measured, and each costs the device up to two more layers.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node
from tidl_sim.fixed import Array


def is_saturation(node: Node) -> bool:
    return isinstance(node.op, ops.Clip) and node.op.step > 0 and not node.op.rounds


def needed_limits(graph: Graph, batches: Iterable[Sequence[Array]]) -> dict[Node, ops.Clip | None]:
    """For each saturation, the cheapest op that does its work on these frames, if it has any.

    A limit does no work if, on every frame, it changes the tensor by less than rounding does.
    """
    clips = {n: n.op for n in graph.nodes if isinstance(n.op, ops.Clip) and is_saturation(n)}
    if not clips or not all(node.is_computable for node in graph.nodes):
        return {}
    low_works: set[Node] = set()
    high_works: set[Node] = set()
    for batch in batches:
        for source, x in graph.walk(batch):
            for node in clips.keys() & graph.users[source]:
                if _exceeds_rounding(clips[node].low - x, clips[node].step):
                    low_works.add(node)
                if _exceeds_rounding(x - clips[node].high, clips[node].step):
                    high_works.add(node)
    needed: dict[Node, ops.Clip | None] = {}
    for node, op in clips.items():
        if node in high_works or (node in low_works and op.low != 0):
            needed[node] = op
        else:  # a ReLU costs nothing, so a limit at zero stays
            needed[node] = ops.Clip() if op.low == 0 else None
    return needed


def with_limits(graph: Graph, needed: dict[Node, ops.Clip | None]) -> Graph:
    """`needed` is by the nodes of the untouched model, which `graph`'s nodes equal."""

    def change(old: Node, node: Node) -> Node:
        if node.equals not in needed:
            return node
        if op := needed[node.equals]:
            return replace(node, op=op)
        is_only_reader = len(graph.users[old.input]) == 1 and old.input not in graph.output_nodes
        return replace(node.input, equals=node.equals) if is_only_reader else node.input

    return graph.map(change)


def _exceeds_rounding(excess: Array, step: float) -> bool:
    """Rounding to a step leaves a mean square error of step² / 12."""
    by_frame = np.square(excess.clip(0)).reshape(len(excess), -1).mean(axis=1)
    return bool(by_frame.max() > step**2 / 12)
