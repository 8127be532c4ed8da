"""Operators with weights or windows, and reductions."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tidl_importer.frontends.operators.call import Call, Operand, Order, Value
from tidl_importer.frontends.operators.movement import reshape
from tidl_importer.ir import ops
from tidl_importer.ir.base import floats
from tidl_importer.ir.graph import Node
from tidl_proto.errors import InputError
from tidl_sim.fixed import Array
from tidl_sim.windows import Pair, Window, pair


def window_of(
    c: Call, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int] = (1, 1)
) -> Window:
    if not len(kernel) == len(stride) == len(dilation) == 2:
        raise c.refuse(f"has {len(kernel)} spatial axes, and the device has two")
    for what, sizes in (("kernel", kernel), ("stride", stride), ("dilation", dilation)):
        if min(sizes) < 1:
            raise InputError(c.source, f"has a {what} of {min(sizes)}", "export the model again")
    return Window(pair(kernel), pair(stride), pair(dilation))


def map_size(c: Call, x: Value, layout: Order) -> Pair:
    return pair(c.arranged(x, layout).shape[1:])


def on_map(c: Call, op: ops.Op, x: Value, layout: Order) -> Value:
    return Value(c.add(op, c.arranged(x, layout)), layout)


def bias_of(c: Call, index: int, outputs: int) -> Array | None:
    bias = c.optional(index)
    return None if bias is None else floats(np.broadcast_to(bias.ravel(), outputs))


def dense(c: Call, x: Value, matrix: Array, bias: Array | None = None) -> Operand:
    """x @ matrix.T, along x's last axis."""
    if matrix.ndim != 2:
        raise c.refuse(f"has weights with {matrix.ndim} axes")
    if x.node.size == matrix.shape[1]:
        flat = c.plain(x)
        flat = c.add(ops.flatten(flat.shape), flat) if len(flat.shape) > 1 else flat
        result = Value.of(c.add(ops.Dense.of(matrix, bias), flat))
        return reshape(c, result, [*[1] * max(x.ndim - 1, 1), len(matrix)])
    if len(x.order) != 3 or not x.batched:
        raise c.refuse("multiplies several rows at once, which the device cannot do")
    return on_map(c, ops.Conv(floats(matrix)[:, :, None, None], bias), x, (1, 2, 0))


def reduction(c: Call, kind: str, axes: Sequence[int], keep: bool) -> Operand:
    """A "mean", "sum", "max" or "prod"."""
    x, function = c.operand(), getattr(np, kind)
    axes = sorted({axis % x.ndim for axis in axes or range(x.ndim)})
    if not isinstance(x, Value):
        return np.asarray(function(x, axis=tuple(axes), keepdims=keep))
    own = {c.axis(x, axis) for axis in axes if x.shape[axis] > 1}
    node = x.node
    result = x
    if own == {1} and len(node.shape) == 2 and _is_flattened_map(node) and kind in ("mean", "max"):
        pooled = c.add(ops.GlobalPool(kind == "mean"), node.input)
        result = x.holding(c.add(ops.Reshape((node.channels, 1)), pooled))
    elif own and 0 not in own and len(node.shape) == 3 and kind != "prod":
        size = pair([node.shape[axis] if axis in own else 1 for axis in (1, 2)])
        whole = size == node.shape[1:]
        op = ops.GlobalPool(kind != "max") if whole else ops.Pool(Window(size), kind != "max")
        result = c.apply(op, x)
        if kind == "sum":
            result = c.apply(ops.Affine.of(node.channels, size[0] * size[1]), result)
    elif own:
        shape = tuple(1 if axis in own else n for axis, n in enumerate(node.shape))
        reduce = partial(function, axis=tuple(axis + 1 for axis in own), keepdims=True)
        result = c.apply(ops.HostOnly(f"pooling across channels ({kind})", shape, reduce), x)
    return result if keep else reshape(c, result, np.delete(x.shape, axes).tolist())


def _is_flattened_map(node: Node) -> bool:
    if not isinstance(node.op, ops.Reshape):
        return False
    return len(node.input.shape) == 3 and node.input.channels == node.channels


def softmax(c: Call, x: Value, axis: int) -> Value:
    return c.apply(ops.Softmax(c.axis(x, axis)), x)


def argmax(c: Call, axis: int, keep: bool) -> Operand:
    x = c.value()
    result = c.apply(ops.ArgMax(c.axis(x, axis)), x)
    return result if keep else reshape(c, result, np.delete(x.shape, axis).tolist())
