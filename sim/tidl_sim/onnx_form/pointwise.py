"""The ONNX forms of `tidl_runtime.pointwise`."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tidl_runtime.arrays import floats
from tidl_runtime.pointwise import GELU_CUBIC
from tidl_sim.fixed import Array
from tidl_sim.onnx_form.builder import integers
from tidl_sim.onnx_form.floats import Float

Form = Callable[..., Float]


def _plain(kind: str, *inputs: Float) -> Float:
    return inputs[0].op(kind, *inputs[1:])


def _test(kind: str, a: Float, b: Float) -> Float:
    return a.op(kind, b).cast(np.float32)


def _logic(kind: str, a: Float, b: Float) -> Float:
    return _test(kind, a.cast(np.bool_), b.cast(np.bool_))


def _gelu(x: Float, *, approximate: bool) -> Float:
    if approximate:
        gate = (x * math.sqrt(2 / math.pi) * (x * x * GELU_CUBIC + 1)).op("Tanh")
    else:
        gate = (x * math.sqrt(0.5)).op("Erf")
    return x * 0.5 * (gate + 1)


def _elu(x: Float, *, alpha: float, gain: float, width: float) -> Float:
    return (x > 0).choose(x, ((x / width).op("Exp") - 1) * alpha) * gain


def _swish(x: Float, *, beta: float) -> Float:
    return x * (x if beta == 1 else x * beta).op("Sigmoid")


def _clip(x: Float, *, low: float | None, high: float | None, step: float) -> Float:
    x = x.op("Clip", -np.inf if low is None else low, np.inf if high is None else high)
    return (x / step).op("Round") * step if step else x


def _filled(x: Float, *, value: Array) -> Float:
    return x.like(floats(value)).op("Expand", integers(*x.shape))


def _truncated_remainder(a: Float, b: Float) -> Float:
    return a.op("Mod", b, fmod=1)


def _remainder(a: Float, b: Float) -> Float:
    rest = _truncated_remainder(a, b)
    return (rest.op("Sign") * b < 0).choose(rest + b, rest)


def _squared_difference(a: Float, b: Float) -> Float:
    difference = a - b
    return difference * difference


UNARY: dict[str, Form] = {
    "sigmoid": partial(_plain, "Sigmoid"),
    "tanh": partial(_plain, "Tanh"),
    "hard-swish": partial(_plain, "HardSwish"),
    "swish": _swish,
    "Mish": lambda x: x * x.op("Softplus").op("Tanh"),
    "GELU": _gelu,
    "ELU": _elu,
    "softplus": partial(_plain, "Softplus"),
    "softsign": partial(_plain, "Softsign"),
    "erf": partial(_plain, "Erf"),
    "exp": partial(_plain, "Exp"),
    "log": partial(_plain, "Log"),
    "sine": partial(_plain, "Sin"),
    "cosine": partial(_plain, "Cos"),
    "square root": partial(_plain, "Sqrt"),
    "reciprocal square root": lambda x: x.op("Sqrt").op("Reciprocal"),
    "sign": partial(_plain, "Sign"),
    "floor": partial(_plain, "Floor"),
    "ceiling": partial(_plain, "Ceil"),
    "rounding to even": partial(_plain, "Round"),
    "rounding toward zero": lambda x: x.op("Abs").op("Floor") * x.op("Sign"),
    "clip": _clip,
    "filled": _filled,
}
BINARY: dict[str, Form] = {
    "sum": partial(_plain, "Add"),
    "difference": partial(_plain, "Sub"),
    "product": partial(_plain, "Mul"),
    "quotient": partial(_plain, "Div"),
    "whole quotient": lambda a, b: ((a - _truncated_remainder(a, b)) / b).op("Round"),
    "maximum": partial(_plain, "Max"),
    "minimum": partial(_plain, "Min"),
    "power": partial(_plain, "Pow"),
    "remainder": _remainder,
    "truncated remainder": _truncated_remainder,
    "floor division": lambda a, b: ((a - _remainder(a, b)) / b).op("Round"),
    "squared difference": _squared_difference,
    "PReLU": lambda x, slopes: (x < 0).choose(x * slopes, x),
    "equal": partial(_test, "Equal"),
    "unequal": lambda a, b: (~a.op("Equal", b)).cast(np.float32),
    "greater": partial(_test, "Greater"),
    "greater or equal": partial(_test, "GreaterOrEqual"),
    "less": partial(_test, "Less"),
    "less or equal": partial(_test, "LessOrEqual"),
    "and": partial(_logic, "And"),
    "or": partial(_logic, "Or"),
    "xor": partial(_logic, "Xor"),
}


def with_constant(x: Float, *, function: str, constant: Array, constant_first: bool) -> Float:
    other = x.like(floats(constant))
    return BINARY[function](other, x) if constant_first else BINARY[function](x, other)


def where(condition: Float, chosen: Float, other: Float) -> Float:
    return condition.cast(np.bool_).choose(chosen, other)
