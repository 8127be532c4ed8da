"""Operators that work value by value. On constants they are computed here and now."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from tidl_importer.frontends.operators.call import Call, Operand, Value, is_whole
from tidl_importer.frontends.operators.movement import alike, expand
from tidl_importer.frontends.operators.quantisation import value_range
from tidl_importer.ir import ops
from tidl_proto.operators import NUMBER_TYPES
from tidl_runtime.arrays import floats
from tidl_runtime.pointwise import BINARY, TESTS
from tidl_sim.fixed import Array

# Integers that a model's sums and products are not expected to overflow.
_WIDE_INTEGERS = ("int32", "int64")
# From the paper that defines SELU (Klambauer et al., 2017).
SELU_ALPHA, SELU_GAIN = 1.6732632423543772, 1.0507009873554805


def folding(name: str) -> Callable[[Call], Operand]:
    """The translator of an operator that combines all of its inputs."""
    return lambda c: _fold(c, name)


def _fold(c: Call, name: str) -> Operand:
    operands, dtype = c.operands(), c.type_of(0)
    if name in TESTS:
        c.result_type = "bool"
    elif is_whole(dtype) and name not in ("maximum", "minimum"):
        computed = any(isinstance(x, Value) for x in operands)
        if dtype == "bool" or (computed and dtype not in _WIDE_INTEGERS):
            raise c.refuse(f"takes a {name} of {dtype} values, which can wrap around")
        name = "whole quotient" if name == "quotient" else name
    return reduce(lambda a, b: binary(c, name, a, b), operands)


def binary(c: Call, name: str, a: Operand, b: Operand) -> Operand:
    shape = c.broadcast(a.shape, b.shape)
    if isinstance(a, Value) and isinstance(b, Value):
        return _of_tensors(c, name, a, b)
    x, constant = (a, b) if isinstance(a, Value) else (b, a)
    assert not isinstance(constant, Value)
    if not isinstance(x, Value):
        if name == "power":  # numpy refuses an integer's negative powers
            return np.asarray(np.power(constant, x, dtype=np.float64)).astype(constant.dtype)
        return np.asarray(BINARY[name](constant, x))
    first = x is a
    if shape != x.shape:
        x = expand(c, x, shape)
        assert isinstance(x, Value)
    aligned = _align(c, x, constant)
    per_channel = aligned.size == aligned.shape[1]
    channels, values = x.node.channels, aligned.ravel()
    op: ops.Op | None = None
    if name == "sum" and per_channel:
        op = ops.Affine.of(channels, shift=values)
    elif name == "difference" and per_channel:
        op = ops.Affine.of(channels, 1, -values) if first else ops.Affine.of(channels, -1, values)
    elif per_channel and (name == "product" or (name == "quotient" and first)):
        op = ops.Affine.of(channels, values if name == "product" else 1 / values)
    elif name == "PReLU" and per_channel and first:
        op = ops.Affine.of(channels, slopes=values)
    elif name in ("maximum", "minimum") and aligned.size == 1:
        limit = float(values[0])
        op = ops.Clip(limit, np.inf) if name == "maximum" else ops.Clip(-np.inf, limit)
    what = f"{_called(name)} with a constant" + (
        "" if per_channel else " that varies across the map"
    )
    attributes = {"function": name, "constant": aligned, "constant_first": not first}
    kind = "with constant" if per_channel else "with array"
    return c.apply(op or ops.HostOnly(kind, attributes, what=what), x)


def _align(c: Call, x: Value, constant: Array) -> Array:
    """A constant that broadcasts against `x`, laid out for `x`'s node, and as small as can be."""
    constant = c.frame_of(constant.reshape((1,) * (x.ndim - constant.ndim) + constant.shape), x)[
        None
    ]
    for axis in range(constant.ndim):
        if (constant == (first := constant.take([0], axis))).all():
            constant = first
    return constant


def _of_tensors(c: Call, name: str, a: Value, b: Value) -> Value:
    a, b = alike(c, [a, b])
    if name == "product" and a.shape == b.shape and a.order == b.order:
        a, b = (a, _unspread(b)) if _unspread(a) is a else (_unspread(a), b)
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
        what = f"{_called(name)} of tensors" + (
            " of different shapes" if a.shape != b.shape else ""
        )
        op = ops.HostOnly(name, what=what)
    return layout.holding(c.add(op, first, second))


def _unspread(x: Value) -> Value:
    """The single pixel that `x` repeats, as a gate does after expand_as; or else `x` itself."""
    is_spread = isinstance(x.node.op, ops.Resize) and x.node.input.shape[1:] == (1, 1)
    return x.holding(x.node.input) if is_spread else x


def _called(name: str) -> str:
    return f'the test "{name}"' if name in TESTS else f"a {name}"


def unary(name: str, **attributes: object) -> Callable[[Call], Operand]:
    return lambda c: function_of(c, name, c.operand(), **attributes)


def function_of(c: Call, name: str, x: Operand, **attributes: object) -> Operand:
    op = ops.HostOnly(name, attributes)
    if isinstance(x, Value):
        return c.apply(op, x)
    result = op.run(floats(x))
    return result.astype(x.dtype) if is_whole(x.dtype.name) else result


def square(c: Call) -> Operand:
    return binary(c, "product", c.operand(), c.operand())


def reciprocal(c: Call) -> Operand:
    return binary(c, "quotient", floats(1), c.operand())


def logical_not(c: Call) -> Operand:
    return binary(c, "equal", c.operand(), np.array(False))


def where(c: Call) -> Operand:
    """Inputs: the condition, and the values for where it holds and where it does not."""
    operands, c.result_type = [c.operand(index) for index in range(3)], c.type_of(1)
    c.broadcast(*(x.shape for x in operands))
    tensors = [x for x in operands if isinstance(x, Value)]
    if not tensors:
        return np.where(c.constant(0), c.constant(1), c.constant(2))
    for index, x in enumerate(operands):
        if not isinstance(x, Value) and x.shape == ():
            operands[index] = function_of(c, "filled", tensors[0], value=floats(x))
    tensors = alike(c, operands)
    nodes = (c.arranged(x, tensors[0].order) for x in tensors)
    return tensors[0].holding(c.add(ops.HostOnly("where", what="a choice of values"), *nodes))


def select(c: Call) -> Operand:
    """TensorFlow's older `where`, whose condition does not broadcast from the last axis."""
    if c.operand().shape not in ((), c.operand(1).shape):
        raise c.refuse("chooses whole rows, which we do not compute")
    return where(c)


def clip(c: Call, x: Operand, low: float = 0, high: float = np.inf) -> Operand:
    if isinstance(x, Value):
        return c.apply(ops.Clip(low, high), x)
    return np.asarray(np.clip(x, float(low), float(high))).astype(x.dtype)


def negate(c: Call) -> Operand:
    return binary(c, "product", c.operand(), np.array(-1))


def prelu(c: Call, slopes: Array) -> Operand:
    return binary(c, "PReLU", c.operand(), slopes)


def batch_norm(c: Call, axis: int, epsilon: float) -> Operand:
    """Inputs: the tensor, scale, shift, mean and variance."""
    x = c.value()
    if c.axis(x, axis) != 0:
        raise c.refuse("normalises along an axis other than the channels")
    scale, shift, mean, variance = (
        c.counted(f"input {i + 1}", c.constant(i).astype(np.float64).ravel(), x.node.channels)
        for i in range(1, 5)
    )
    gain = scale / np.sqrt(variance + epsilon)
    op = ops.Affine.of(x.node.channels, gain, shift - mean * gain)
    return c.apply(replace(op, statistics=(mean, variance)), x)


def cast(c: Call, dtype: str) -> Operand:
    """A tensor's rounding to a narrower float is noise, and is left out."""
    x, c.result_type = c.operand(), dtype
    if dtype not in NUMBER_TYPES:
        raise c.refuse(f"casts to {dtype}, a type that we do not compute with")
    if not isinstance(x, Value):
        return x.astype(dtype)
    if not is_whole(dtype) or x.dtype in (dtype, "bool"):
        return x
    if dtype == "bool":
        return binary(c, "unequal", x, floats(0))
    if not is_whole(x.dtype):
        return function_of(c, "rounding toward zero", x)
    least, most = value_range(x.node)
    fits = np.iinfo(dtype).min <= least and most <= np.iinfo(dtype).max
    if not (fits or dtype in _WIDE_INTEGERS or np.can_cast(x.dtype, dtype)):
        raise c.refuse(f"casts {x.dtype} to {dtype}, which can wrap around")
    return x
