"""The device's fixed-point arithmetic: real value = integer * 255 / Q."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Integers = NDArray[np.int64]
Whole = TypeVar("Whole", int, Integers)

INT32_MAX = 2**31 - 1
FLOAT32_EXACT = 2**24
SHIFT = 16


@dataclass
class Tensor:
    """Frames x channels x height x width bytes, and each frame's Q."""

    data: Array
    q: Integers

    def real(self) -> NDArray[np.float32]:
        unit = (255 / self.q).astype(np.float32)
        return np.multiply(self.data, unit.reshape(-1, 1, 1, 1), dtype=np.float32)


def byte_type(signed: int) -> type[np.int8] | type[np.uint8]:
    return np.int8 if signed else np.uint8


def top(signed: int) -> int:
    return 127 if signed else 255


def div(a: Whole, b: Whole | int) -> Whole:
    return (a + b // 2) // b


def shr(a: Whole, bits: int) -> Whole:
    return (a + (1 << (bits - 1))) >> bits


def relu6_limit(accumulator_q: Whole) -> Whole:
    """The accumulator at which a fused ReLU6 clips. Its real value is near 6 * 255 / 256."""
    return (6 * accumulator_q + 255) >> 8


def multiplier(peak: Integers, signed: int, shift: int = SHIFT) -> Integers:
    """K, which takes an accumulator of `peak` to the top of a byte."""
    return np.maximum(div(np.full_like(peak, top(signed) << shift), peak), 1)


def output_q(accumulator_q: Integers, peak: Integers, signed: int) -> Integers:
    return np.maximum(div(accumulator_q * top(signed), peak), 1)


def per_frame(values: Array, dtype: Any) -> Any:
    """Values that broadcast over frames: one scalar if they agree, since that is quicker."""
    if len(values) == 1 or (values == values[0]).all():
        return np.dtype(dtype).type(values[0])
    return values.astype(dtype).reshape(-1, 1, 1, 1)


def rescale(
    accumulator: Array,
    k: Integers,
    signed: int,
    shift: int = SHIFT,
    rectified: bool = False,
    ceiling: Integers | None = None,
) -> Array:
    """saturate(shr(accumulator * K, shift)), overwriting `accumulator`.

    The accumulator holds whole numbers as floats. A result that does not saturate has 8 whole
    and 16 fractional bits, so float32 computes it exactly. More of those take float64.
    """
    if shift > SHIFT and (k % (1 << (shift - SHIFT))).any():
        accumulator = accumulator.astype(np.float64, copy=False)
    dtype, zero = accumulator.dtype, 128 if signed else 0
    highest = dtype.type(255)
    if ceiling is not None:
        highest = per_frame(np.minimum(shr(ceiling * k, shift) + zero, 255), dtype)
    accumulator *= per_frame(k / (1 << shift), dtype)
    accumulator += dtype.type(zero + 0.5)
    accumulator.clip(dtype.type(zero if rectified else 0), highest, out=accumulator)
    result = accumulator.astype(np.uint8)
    if signed:
        result ^= 0x80
    return result.view(byte_type(signed))
