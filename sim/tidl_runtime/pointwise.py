"""Functions that work value by value."""

from __future__ import annotations

from functools import reduce
from typing import Callable, Sequence

import numpy as np

from tidl_runtime.arrays import Array, floats

# Abramowitz and Stegun's formula 7.1.26, highest power first. Its error is under 1.5e-7.
_ERF_P = 0.3275911
_ERF_POLYNOMIAL = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0.0)
# From the paper that defines GELU (Hendrycks and Gimpel, 2016).
GELU_CUBIC = 0.044715


def sigmoid(x: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-x)))


def softplus(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


def erf(x: Array) -> Array:
    size = np.abs(x, dtype=np.float64)
    tail = np.polyval(_ERF_POLYNOMIAL, 1 / (1 + _ERF_P * size)) * np.exp(-size * size)
    return floats(np.sign(x) * (1 - tail))


def gelu(x: Array, *, approximate: bool = False) -> Array:
    if approximate:
        gate = np.tanh((2 / np.pi) ** 0.5 * x * (1 + GELU_CUBIC * x * x))
    else:
        gate = erf(x * 0.5**0.5)
    return np.asarray(0.5 * x * (1 + gate))


def elu(x: Array, *, alpha: float = 1.0, gain: float = 1.0, width: float = 1.0) -> Array:
    """ELU; SELU, which has a `gain`; and CELU, whose `width` is its `alpha`."""
    return np.asarray(gain * np.where(x > 0, x, alpha * np.expm1(x / width)))


def swish(x: Array, *, beta: float = 1.0) -> Array:
    return np.asarray(x * sigmoid(beta * x))


def clip(x: Array, *, low: float | None, high: float | None, step: float = 0.0) -> Array:
    """None is no limit. With a `step`, the result is rounded to a multiple of it."""
    lowest, highest = -np.inf if low is None else low, np.inf if high is None else high
    x = x.clip(np.float32(lowest), np.float32(highest))
    return np.rint(x / np.float32(step)) * np.float32(step) if step else x


def filled(x: Array, *, value: Array) -> Array:
    return np.full_like(x, value)


UNARY: dict[str, Callable[..., Array]] = {
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "hard-swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "swish": swish,
    "Mish": lambda x: x * np.tanh(softplus(x)),
    "GELU": gelu,
    "ELU": elu,
    "softplus": softplus,
    "softsign": lambda x: x / (1 + np.abs(x)),
    "erf": erf,
    "exp": np.exp,
    "log": np.log,
    "sine": np.sin,
    "cosine": np.cos,
    "square root": np.sqrt,
    "reciprocal square root": lambda x: 1 / np.sqrt(x),
    "sign": np.sign,
    "floor": np.floor,
    "ceiling": np.ceil,
    "rounding to even": np.rint,
    "rounding toward zero": np.trunc,
    "clip": clip,
    "filled": filled,
}
# These give 1 for true and 0 for false.
TESTS: dict[str, Callable[[Array, Array], Array]] = {
    "equal": np.equal,
    "unequal": np.not_equal,
    "greater": np.greater,
    "greater or equal": np.greater_equal,
    "less": np.less,
    "less or equal": np.less_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
}
# Functions of two arrays, which broadcast.
BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "sum": np.add,
    "difference": np.subtract,
    "product": np.multiply,
    "quotient": np.divide,
    "whole quotient": lambda a, b: (a - np.fmod(a, b)) // b,  # toward zero
    "maximum": np.maximum,
    "minimum": np.minimum,
    "power": np.power,
    "remainder": np.mod,  # with the divisor's sign
    "truncated remainder": np.fmod,
    "floor division": np.floor_divide,
    "squared difference": lambda a, b: np.square(a - b),
    "PReLU": lambda x, slopes: np.where(x < 0, x * slopes, x),
    **TESTS,
}
# The attribute checks know this name: it is a key of BINARY.
BinaryName = str

# The kinds that apply one function to every value of a channel of one tensor. The constant of a
# "with constant" is one value, or one for each channel; any other makes it a "with array".
POINTWISE = frozenset({*UNARY, "with constant"})


def with_constant(
    x: Array, *, function: BinaryName, constant: Array, constant_first: bool = False
) -> Array:
    return BINARY[function](constant, x) if constant_first else BINARY[function](x, constant)


def where(condition: Array, chosen: Array, other: Array) -> Array:
    return np.where(condition != 0, chosen, other)


def combine(inputs: Sequence[Array], function: str, coefficients: Sequence[float] = ()) -> Array:
    if coefficients:
        inputs = [x * coefficients[i] for i, x in enumerate(inputs)]
    return np.asarray(reduce(BINARY[function], inputs))
