"""Operators with weights or windows, and reductions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tidl_importer.frontends.operators.call import (
    CHANNELS_LAST,
    Call,
    Operand,
    Order,
    Value,
    is_whole,
)
from tidl_importer.frontends.operators.movement import drop_axes, reshape
from tidl_importer.ir import ops
from tidl_importer.ir.base import describe
from tidl_importer.ir.graph import Node
from tidl_proto.errors import InputError
from tidl_runtime.arrays import floats
from tidl_runtime.reductions import REDUCTIONS
from tidl_runtime.windows import Pair, Window, pair
from tidl_sim.fixed import Array

# Far beyond any real layer; it keeps the arithmetic on a damaged file's sizes in range.
_MAX_WINDOW = 1 << 20


def window_of(
    c: Call, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int] = (1, 1)
) -> Window:
    if len(kernel) != 2:
        raise c.refuse(f"has {len(kernel)} spatial axes, and the device has two")
    for what, sizes in (("kernel", kernel), ("stride", stride), ("dilation", dilation)):
        if not all(1 <= size <= _MAX_WINDOW for size in c.counted(f"its {what}", sizes, 2)):
            cause = f"has a {what} of {describe(tuple(sizes))}"
            raise InputError(c.source, cause, "export the model again")
    return Window(pair(kernel), pair(stride), pair(dilation))


def padded(c: Call, window: Window, before: Sequence[int], after: Sequence[int]) -> Window:
    if max(map(abs, [*before, *after])) > _MAX_WINDOW:
        raise c.refuse(f"has a padding of {[*before, *after]}")
    return replace(window, before=pair(before), after=pair(after))


def map_size(c: Call, x: Value, layout: Order) -> Pair:
    return pair(c.map(x, layout).shape[1:])


def on_map(c: Call, op: ops.Op, x: Value, layout: Order) -> Value:
    return x.holding(c.add(op, c.map(x, layout)), layout)


def bias_of(c: Call, index: int, outputs: int) -> Array | None:
    bias = c.optional(index)
    return None if bias is None else floats(c.counted("its bias", bias.ravel(), outputs))


def dense(c: Call, x: Value, matrix: Array, bias: Array | None = None) -> Operand:
    """x @ matrix.T, along x's last axis."""
    if x.shape[-1:] != matrix.shape[1:]:
        raise c.refuse(
            f"has weights for rows of {matrix.shape[1]}, and an input of {list(x.shape)}"
        )
    if x.node.size == matrix.shape[1]:
        flat = c.plain(x)
        flat = c.add(ops.flatten(flat.shape), flat) if len(flat.shape) > 1 else flat
        result = x.holding(c.add(ops.Dense.of(matrix, bias), flat), (0,))
        return reshape(c, result, [*x.shape[:-1], len(matrix)])
    if len(x.order) != 3 or not x.batched:
        raise c.refuse("multiplies several rows at once, which the device cannot do")
    return on_map(c, ops.Conv(floats(matrix)[:, :, None, None], bias), x, CHANNELS_LAST)


def reduction(c: Call, kind: str, axes: Sequence[int], keep: bool) -> Operand:
    """A "mean", "sum", "max" or "prod" along these axes; along none, it changes nothing."""
    x, function = c.operand(), REDUCTIONS[kind]
    axes = sorted({c.position(axis, x.ndim) for axis in axes})
    if not isinstance(x, Value):
        if kind in ("max", "mean") and not x.size:
            raise c.refuse(f"takes the {kind} of no values")
        return np.asarray(function(x, axis=tuple(axes), keepdims=bool(keep))).astype(x.dtype)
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
        attributes, what = (
            {"function": kind, "axes": sorted(own)},
            f"pooling across channels ({kind})",
        )
        result = c.apply(ops.HostOnly("reduce", attributes, shape, what), x)
    return result if keep else drop_axes(c, result, axes)


def _is_flattened_map(node: Node) -> bool:
    if not isinstance(node.op, ops.Reshape):
        return False
    return len(node.input.shape) == 3 and node.input.channels == node.channels


def softmax(c: Call, x: Value, axis: int) -> Value:
    return c.apply(ops.Softmax(c.axis(x, axis)), x)


def argmax(c: Call, axis: int, keep: bool, dtype: str = "int64") -> Operand:
    x, c.result_type = c.value(), dtype
    if not is_whole(dtype):
        raise c.refuse(f"gives its positions as {dtype}")
    result = c.apply(ops.ArgMax(c.axis(x, axis)), x)
    return result if keep else drop_axes(c, result, [axis])
