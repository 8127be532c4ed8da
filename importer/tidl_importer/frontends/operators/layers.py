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
from tidl_importer.frontends.operators.movement import (
    alike,
    drop_axes,
    reshape,
    reshaped,
    transpose,
    unsqueeze,
)
from tidl_importer.frontends.operators.tracing import is_view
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
# Real models use 3 to 9; this bounds the memory that a damaged file can ask for.
_MAX_LRN_SIZE = 4096


def window_of(
    c: Call, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int] = (1, 1)
) -> Window:
    if len(kernel) != 2:
        raise c.refuse(f"has {len(kernel)} spatial axes, and we read one or two")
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
    op = ops.Conv(floats(matrix)[:, :, None, None], bias)
    if len(x.order) == 3 and x.batched:
        return on_map(c, op, x, CHANNELS_LAST)
    pixels = reshaped(c, x, [max(x.frames, 1), *_rows_as_map(x), x.shape[-1]])
    return reshape(c, on_map(c, op, pixels, CHANNELS_LAST), [*x.shape[:-1], len(matrix)])


def _rows_as_map(x: Value) -> Pair:
    """The size of the map whose pixels are these rows, or else of a map of one line."""
    first = x.node
    while is_view(first):
        first = first.input
    is_map = len(first.shape) == 3 and first.channels == x.shape[-1]
    return pair(first.shape[1:]) if is_map else (1, x.node.size // x.shape[-1])


def matrix_product(c: Call, swap_first: bool = False, swap_second: bool = False) -> Operand:
    """numpy's matmul of the first two inputs, either of which may have its last axes swapped."""
    a, b = (_swapped(c, c.operand(i), swap) for i, swap in enumerate((swap_first, swap_second)))
    if not a.ndim or not b.ndim or 0 in (*a.shape, *b.shape):
        raise c.refuse(f"multiplies {list(a.shape)} by {list(b.shape)}")
    if isinstance(a, Value) and not isinstance(b, Value) and b.ndim == 2:
        return dense(c, a, floats(b).T)
    added = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
    a = a if a.ndim > 1 else unsqueeze(c, a, [0])
    b = b if b.ndim > 1 else unsqueeze(c, b, [1])
    if a.shape[-1] != b.shape[-2]:
        raise c.refuse(f"multiplies {list(a.shape)} by {list(b.shape)}")
    shape = (*c.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    c.check_size(shape)
    if not isinstance(a, Value) and not isinstance(b, Value):
        return drop_axes(c, np.matmul(a, b), added)
    first, second = alike(c, [a, b])
    if len(shape) == 2:  # the first axis is one of the matrix's
        first, second = c.unbatched(first), c.unbatched(second)
    op = ops.HostOnly(
        "matrix product", {}, shape[1:] if first.batched else shape, "a product of matrices"
    )
    return drop_axes(c, Value.of(c.add(op, c.plain(first), c.plain(second)), first.frames), added)


def _swapped(c: Call, x: Operand, swap: bool) -> Operand:
    return transpose(c, x, [*range(x.ndim - 2), -1, -2]) if swap else x


def reduction(c: Call, x: Operand, kind: str, axes: Sequence[int], keep: bool) -> Operand:
    """One of REDUCTIONS along these axes; along none, it changes nothing."""
    function = REDUCTIONS[kind]
    axes = sorted({c.position(axis, x.ndim) for axis in axes})
    if not isinstance(x, Value):
        if kind in ("max", "min", "mean") and not x.size:
            raise c.refuse(f"takes the {kind} of no values")
        return np.asarray(function(x, axis=tuple(axes), keepdims=bool(keep))).astype(x.dtype)
    own = {c.axis(x, axis) for axis in axes if x.shape[axis] > 1}
    node = x.node
    result = x
    if own == {1} and len(node.shape) == 2 and _is_flattened_map(node) and kind in ("mean", "max"):
        pooled = c.add(ops.GlobalPool(kind == "mean"), node.input)
        result = x.holding(c.add(ops.Reshape((node.channels, 1)), pooled))
    elif own and 0 not in own and len(node.shape) == 3 and kind in ("mean", "sum", "max"):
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
            f"a {kind} across channels, or of a tensor that is no map",
        )
        result = c.apply(ops.HostOnly("reduce", attributes, shape, what), x)
    return result if keep else drop_axes(c, result, axes)


def _is_flattened_map(node: Node) -> bool:
    if not isinstance(node.op, ops.Reshape):
        return False
    return len(node.input.shape) == 3 and node.input.channels == node.channels


def softmax(c: Call, x: Value, axis: int, logarithm: bool = False) -> Value:
    own = c.axis(x, axis)
    return c.apply(ops.HostOnly("log-softmax", {"axis": own}) if logarithm else ops.Softmax(own), x)


def standardise(c: Call, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    attributes = {"axes": sorted(c.axis(x, axis) for axis in axes), "epsilon": epsilon}
    what = "normalisation by each frame's own statistics"
    return c.apply(ops.HostOnly("standardise", attributes, what=what), x)


def l2_normalise(c: Call, x: Value, axis: int, least: float) -> Value:
    attributes = {"axes": [c.axis(x, axis)], "epsilon": 0.0, "least": least}
    return c.apply(ops.HostOnly("L2 normalisation", attributes), x)


def local_response_norm(c: Call, layout: Order, size: int, **settings: float) -> Value:
    if not 1 <= size <= _MAX_LRN_SIZE:
        raise c.refuse(f"has a size of {size}")
    op = ops.HostOnly("local response normalisation", {"size": size, **settings})
    return on_map(c, op, c.value(), layout)


def argmax(c: Call, axis: int, keep: bool, dtype: str = "int64") -> Operand:
    x, c.result_type = c.value(), dtype
    if not is_whole(dtype):
        raise c.refuse(f"gives its positions as {dtype}")
    result = c.apply(ops.ArgMax(c.axis(x, axis)), x)
    return result if keep else drop_axes(c, result, [axis])
