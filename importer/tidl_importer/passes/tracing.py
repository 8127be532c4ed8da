"""Following values through reshapes, transposes and Concats."""

from typing import TypeGuard

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_sim.fixed import Array


def rearranges(node: Node) -> bool:
    return isinstance(node.op, ops.Reshape | ops.Transpose)


def is_host(op: ops.Op, *kinds: str) -> TypeGuard[ops.HostOnly]:
    return isinstance(op, ops.HostOnly) and op.kind in kinds


def is_flatten(node: Node) -> bool:
    return isinstance(node.op, ops.Reshape) and len(node.shape) == 1


def traced(node: Node) -> tuple[Node, Array]:
    """The node before any rearranging, and where in it each of `node`'s values comes from."""
    steps = []
    while rearranges(node):
        steps.append(node.op)
        node = node.input
    index = np.arange(node.size, dtype=np.int32).reshape(1, *node.shape)
    for op in reversed(steps):
        index = op.run(index)
    return node, index[0]


def joined_parts(vector: Node) -> list[Node]:
    """The vectors that Concats, however nested, lay end to end to make this one."""
    if not isinstance(vector.op, ops.Concat):
        return [vector]
    return [part for source in vector.inputs for part in joined_parts(source)]


def in_order(index: Array) -> bool:
    return bool((np.diff(index.ravel()) == 1).all())


def flattened(node: Node, owner: Node) -> Node:
    if len(node.shape) == 1:
        return node
    return owner.derive("flatten", ops.flatten(node.shape), node)
