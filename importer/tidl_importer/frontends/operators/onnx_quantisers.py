"""ONNX's QuantizeLinear and DequantizeLinear.

Each is translated as the arithmetic that it is. Where the second undoes the first, the pair is
only a saturation.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tidl_importer.frontends.operators.arithmetic import binary, clip
from tidl_importer.frontends.operators.call import Call, Operand, Value
from tidl_importer.frontends.operators.quantisation import rounded, saturate
from tidl_importer.ir.base import describe
from tidl_proto.onnx import type_name
from tidl_proto.operators import NUMBER_TYPES, Quantisation
from tidl_runtime.arrays import floats
from tidl_sim.fixed import Array

_STORED_TYPES = ("uint8", "int8", "uint16", "int16")


def quantise(c: Call) -> Operand:
    x, (scale, zero) = c.operand(), _scale_and_zero(c)
    c.ignore("saturate")  # it applies only to 8-bit floats
    asked = c.get("output_dtype", 0)
    dtype = c.type_of(2) if c.has(2) else type_name(asked) if asked else "uint8"
    if dtype not in _STORED_TYPES:
        raise c.refuse(f"quantises to {dtype}, a type that we do not compute with")
    if not (np.isfinite(scale) & (scale > 0)).all():
        raise c.refuse("has a scale that is not a positive number")
    c.result_type, limits = dtype, np.iinfo(dtype)
    steps = rounded(c, binary(c, "quotient", x, scale))
    integers = clip(c, binary(c, "sum", steps, zero), limits.min, limits.max)
    if not isinstance(integers, Value):
        return integers.astype(dtype)
    if np.ptp(scale) or np.ptp(zero):
        return integers
    stored = Quantisation(float(scale.flat[0]), int(zero.flat[0]), limits.min, limits.max)
    real = saturate(c, x, stored)
    assert isinstance(real, Value)
    return replace(integers, stands_for=(real, stored))


def dequantise(c: Call) -> Operand:
    x, (scale, zero) = c.operand(), _scale_and_zero(c)
    asked = c.get("output_dtype", 0)
    c.result_type = type_name(asked) if asked else c.type_of(1)
    if c.result_type not in NUMBER_TYPES:
        raise c.refuse(f"gives {c.result_type}, a type that we do not compute with")
    if isinstance(x, Value) and x.stands_for:
        real, stored = x.stands_for
        if (scale == stored.scale).all() and (zero == stored.zero).all():
            return real
    return binary(c, "product", binary(c, "difference", x, zero), scale)


def passing_on(translate: Callable[[Call], Operand]) -> Callable[[Call], Operand]:
    """For an operator that only picks among integers, which stand for the same picks of reals."""

    def on_both(c: Call) -> Operand:
        x, result = c.input(), translate(c)
        if not isinstance(x, Value) or not x.stands_for or not isinstance(result, Value):
            return result
        real, stored = x.stands_for
        picked = translate(replace(c, inputs=[real, *c.inputs[1:]]))
        assert isinstance(picked, Value)
        return replace(result, stands_for=(picked, stored))

    return on_both


def _scale_and_zero(c: Call) -> tuple[Array, Array]:
    """Both as floats that broadcast against the input."""
    shape, axis = c.operand().shape, c.get("axis", 1)
    block = c.get("block_size", 0)

    def along_axis(values: Array) -> Array:
        if values.size == 1:
            return floats(values).reshape(())
        position = c.position(axis, len(shape))
        if block > 0:
            blocks = (*shape[:position], math.ceil(shape[position] / block), *shape[position + 1 :])
            if values.shape == blocks:
                return floats(values.take(np.arange(shape[position]) // block, position))
        if block or values.shape != (shape[position],) or not values.size:
            found = describe(values.shape)
            raise c.refuse(f"has {found} scales or zero points for an axis of {shape[position]}")
        return floats(values).reshape(-1, *[1] * (len(shape) - position - 1))

    return along_axis(c.constant(1)), along_axis(c.constant(2) if c.has(2) else floats(0))
