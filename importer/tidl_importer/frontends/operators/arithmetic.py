"""Operators that work value by value. On constants they are computed here and now."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from tidl_importer.frontends.operators.call import Call, Operand, Value
from tidl_importer.ir import host_functions, ops
from tidl_importer.ir.base import floats
from tidl_sim.fixed import Array


def _divide(a: Array, b: Array) -> Array:
    whole = a.dtype.kind in "iu" and b.dtype.kind in "iu"
    return np.trunc(a / b).astype(np.int64) if whole else np.asarray(a / b)


BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "sum": np.add,
    "difference": np.subtract,
    "product": np.multiply,
    "quotient": _divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "power": np.power,
    "remainder": np.mod,
    "floor division": np.floor_divide,
    "comparison": np.equal,
}


def folding(name: str) -> Callable[[Call], Operand]:
    """The translator of an operator that combines all of its inputs."""
    return lambda c: reduce(lambda a, b: binary(c, name, a, b), c.operands())


def binary(c: Call, name: str, a: Operand, b: Operand) -> Operand:
    shape = np.broadcast_shapes(a.shape, b.shape)
    if isinstance(a, Value) and isinstance(b, Value):
        return _of_tensors(c, name, a, b)
    x, constant = (a, b) if isinstance(a, Value) else (b, a)
    assert not isinstance(constant, Value)
    if not isinstance(x, Value):
        c.check_size(shape)
        return np.asarray(BINARY[name](constant, x))
    if shape != x.shape:
        raise c.refuse(f"stretches its input to the shape of a constant, {list(shape)}")
    aligned, first = align(x, constant), x is a
    per_channel = aligned.size == aligned.shape[1]
    channels, values = x.node.channels, aligned.ravel()
    op: ops.Op | None = None
    if name == "sum" and per_channel:
        op = ops.Affine.of(channels, shift=values)
    elif name == "difference" and per_channel:
        op = ops.Affine.of(channels, 1, -values) if first else ops.Affine.of(channels, -1, values)
    elif per_channel and (name == "product" or (name == "quotient" and first)):
        op = ops.Affine.of(channels, values if name == "product" else 1 / values)
    elif name in ("maximum", "minimum") and aligned.size == 1:
        limit = float(values[0])
        op = ops.Clip(limit, np.inf) if name == "maximum" else ops.Clip(-np.inf, limit)
    function = BINARY[name]
    return c.apply(
        op
        or ops.HostOnly(
            f"a {name} with a constant" + ("" if per_channel else " that varies across the map"),
            x.node.shape,
            lambda data: function(data, aligned) if first else function(aligned, data),
        ),
        x,
    )


def align(x: Value, constant: Array) -> Array:
    """A constant that broadcasts against `x`, laid out for `x`'s node, and as small as can be."""
    constant = floats(constant).reshape((1,) * (x.ndim - constant.ndim) + constant.shape)
    constant = (constant[0] if x.batched else constant).transpose(np.argsort(x.order))[None]
    for axis in range(constant.ndim):
        if (constant == (first := constant.take([0], axis))).all():
            constant = first
    return constant


def _of_tensors(c: Call, name: str, a: Value, b: Value) -> Value:
    if a.ndim != b.ndim or a.batched != b.batched:
        raise c.refuse(f"combines tensors of {a.ndim} and {b.ndim} axes")
    layout = a if a.node.size >= b.node.size else b
    first, second = c.arranged(a, layout.order), c.arranged(b, layout.order)
    op: ops.Op
    if a.shape == b.shape and name == "minimum":
        negate = ops.Affine.of(first.channels, -1)
        negated = c.add(ops.Eltwise(ops.Combine.MAX), c.add(negate, first), c.add(negate, second))
        return layout.holding(c.add(negate, negated))
    if a.shape == b.shape and name in ("sum", "difference"):
        op = ops.Eltwise(coefficients=(1, -1) if name == "difference" else ())
    elif a.shape == b.shape and name in ("product", "maximum"):
        op = ops.Eltwise(ops.Combine.PRODUCT if name == "product" else ops.Combine.MAX)
    else:
        what = f"a {name} of tensors" + (" of different shapes" if a.shape != b.shape else "")
        op = ops.HostOnly(what, np.broadcast_shapes(first.shape, second.shape), BINARY[name])
    return layout.holding(c.add(op, first, second))


def unary(name: str) -> Callable[[Call], Operand]:
    return lambda c: function_of(c, name, c.operand())


def function_of(c: Call, name: str, x: Operand) -> Operand:
    function = host_functions.UNARY[name]
    if isinstance(x, Value):
        return c.apply(ops.HostOnly(name, x.node.shape, function), x)
    return np.asarray(function(x))


def clip(c: Call, x: Operand, low: float = 0, high: float = np.inf) -> Operand:
    return c.apply(ops.Clip(low, high), x) if isinstance(x, Value) else np.clip(x, low, high)


def negate(c: Call) -> Operand:
    return binary(c, "product", c.operand(), np.array(-1))


def prelu(c: Call, slopes: Array) -> Operand:
    x = c.operand()
    if not isinstance(x, Value):
        return np.where(x < 0, x * slopes, x)
    aligned = align(x, slopes)
    if aligned.size != aligned.shape[1]:
        what = "a PReLU whose slope varies across the map"
        op = ops.HostOnly(what, x.node.shape, lambda data: np.where(data < 0, data * aligned, data))
        return c.apply(op, x)
    return c.apply(ops.Affine.of(x.node.channels, slopes=aligned.ravel()), x)


def batch_norm(c: Call, axis: int, epsilon: float) -> Operand:
    """Inputs: the tensor, scale, shift, mean and variance."""
    x = c.value()
    scale, shift, mean, variance = (c.constant(i).astype(np.float64).ravel() for i in range(1, 5))
    if c.axis(x, axis) != 0:
        raise c.refuse("normalises along an axis other than the channels")
    gain = scale / np.sqrt(variance + epsilon)
    op = ops.Affine.of(x.node.channels, gain, shift - mean * gain)
    return c.apply(replace(op, statistics=(mean, variance)), x)


def implied_activation(
    c: Call, x: Operand, scale: float, zero: int, low: int, high: int
) -> Operand:
    """Quantisers drop a ReLU or a clip that the integers' own range performs.

    A range that a clip set is a whole number wide. Any other was measured, and is not a limit.
    """
    if not isinstance(x, Value):
        return x
    if zero == low and abs((high - zero) * scale - 6) < 0.01:
        return clip(c, x, 0, 6)
    if isinstance(x.node.op, ops.Weighted | ops.Eltwise):
        for steps in (high - low, high - low - 1):  # a symmetric range leaves out the lowest value
            if (width := round(steps * scale)) and abs(steps * scale / width - 1) < 1e-5:
                top = width if zero == low else round(2 * (high - zero) * scale) / 2
                if abs(top - (high - zero) * scale) <= scale:
                    return clip(c, x, top - width, top)
    return clip(c, x) if zero == low and x.node.signed else x


def cast(c: Call, dtype: np.dtype[Any]) -> Operand:
    x = c.operand()
    if not isinstance(x, Value):
        return x.astype(np.float32 if dtype.kind == "f" else dtype)
    if dtype.kind == "f" or isinstance(x.node.op, ops.ArgMax):
        return x
    return c.apply(ops.HostOnly("rounding to whole numbers", x.node.shape, np.trunc), x)
