"""Activations that the device lacks, recognised by their values and not by their spelling."""

from dataclasses import replace

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.curve import Term
from tidl_importer.ir.elementwise import is_product
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_runtime.pointwise import BINARY, POINTWISE

# GELU by tanh is spelt with 9 ops. The limit keeps long chains of sums from being searched.
_MOST_NODES = 24


@rule()
def gather_curve(node: Node, context: Context) -> Node | None:
    """Make one op of pointwise ops that depend on one tensor, if the device lacks any of them.

    Before:  y = x * sigmoid(x)
    After:   y = Curve(x)

    Ops before the first that the device lacks are left out, since it has exact forms for them.
    Refused for functions that ramps cannot follow, such as exp, 1 / x and floor.
    """
    best, most_lacking = None, 0
    inside: list[Node] = []
    edge = [node]
    while found := _next_inside(edge, inside, context):
        inside.append(found)
        edge = list(dict.fromkeys(x for x in [*edge, *found.inputs] if x is not found))
        if len(edge) == 1 and (lacking := sum(map(_device_lacks, inside))) > most_lacking:
            curve = _curve_of(inside[::-1], edge[0])
            if curve.suits_ramps:
                best, most_lacking = (curve, edge[0], list(inside)), lacking
    if best is None:
        return None
    curve, source, members = best
    if members == [node] and isinstance(node.op, ops.Curve):
        return None
    sources = dict.fromkeys(layer for member in reversed(members) for layer in member.sources)
    return replace(node, op=curve, inputs=(source,), sources=tuple(sources))


def _next_inside(edge: list[Node], inside: list[Node], context: Context) -> Node | None:
    """A pointwise node on the edge that only those inside read. The first may have any readers."""
    for node in edge if len(inside) < _MOST_NODES else ():
        is_private = not inside or context.all_readers(node, inside.__contains__)
        if is_private and _for_one_channel(node):
            return node
    return None


def _device_lacks(node: Node) -> bool:
    return is_product(node.op) or isinstance(node.op, ops.HostOnly | ops.Curve)


def _curve_of(members: list[Node], source: Node) -> ops.Curve:
    terms: list[Term] = []
    position = {source: 0}
    for member in members:
        op, sources = _for_one_channel(member), [position[x] for x in member.inputs]
        assert op is not None
        if isinstance(op, ops.Curve):
            moved = [sources[0], *range(len(terms) + 1, len(terms) + len(op.terms))]
            terms += [Term(term.op, tuple(moved[i] for i in term.sources)) for term in op.terms]
        else:
            terms.append(Term(op.on_host(), tuple(sources)))
        position[member] = len(terms)
    return ops.Curve(tuple(terms))


def _for_one_channel(node: Node) -> ops.Op | None:
    """The node's op for a single channel, if it treats every value alike."""
    if any(x.shape != node.shape for x in node.inputs):
        return None
    match op := node.op:
        case ops.Curve() | ops.Eltwise():
            return op
        case ops.Clip():
            return None if op.step else op
        case ops.Affine():
            varying = [op.scale, op.biases, op.biases if op.slopes is None else op.slopes]
            return None if np.ptp(varying, axis=1).any() else op.at_channels(np.zeros(1, int))
        case ops.HostOnly() if op.kind in (*POINTWISE, *BINARY, "where"):
            return op if all(np.size(value) == 1 for value in op.attributes.values()) else None
    return None
