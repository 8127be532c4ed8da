"""Functions that look along whole axes. Axis 0 is the first after the batch."""

from __future__ import annotations

from typing import Callable

import numpy as np

from tidl_runtime.arrays import Array, floats
from tidl_runtime.windows import Window, per_channel, sum_pool

REDUCTIONS: dict[str, Callable[..., Array]] = {
    "mean": np.mean,
    "sum": np.sum,
    "max": np.max,
    "min": np.min,
    "prod": np.prod,
}
# The attribute checks know this name: it is a key of REDUCTIONS.
ReductionName = str


def reduce(x: Array, *, function: ReductionName, axes: list[int]) -> Array:
    return REDUCTIONS[function](x, axis=tuple(axis + 1 for axis in axes), keepdims=True)


def mean_of_copies(x: Array, *, counts: list[int]) -> Array:
    """Channel i of the result is the mean of the next counts[i] channels."""
    if sum(counts) != x.shape[1] or min(counts) < 1:
        raise ValueError(f"it has {x.shape[1]} channels")
    sums = np.add.reduceat(x, np.cumsum(counts) - counts, axis=1)
    return np.asarray(sums / per_channel(floats(counts), sums))


def argmax(x: Array, *, axis: int) -> Array:
    return np.expand_dims(x.argmax(axis=axis + 1), axis + 1)


def softmax_along(x: Array, axis: int) -> Array:
    """Along one of the array's own axes."""
    powers = np.exp(x - x.max(axis=axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis=axis, keepdims=True))


def softmax(x: Array, *, axis: int) -> Array:
    return softmax_along(x, axis + 1)


def log_softmax(x: Array, *, axis: int) -> Array:
    x = x - x.max(axis=axis + 1, keepdims=True)
    return np.asarray(x - np.log(np.exp(x).sum(axis=axis + 1, keepdims=True)))


def standardise(x: Array, *, axes: list[int], epsilon: float) -> Array:
    """Zero mean and unit variance along these axes."""
    x = x - reduce(x, function="mean", axes=axes)
    return np.asarray(x / np.sqrt(reduce(x * x, function="mean", axes=axes) + epsilon))


def l2_normalise(x: Array, *, axes: list[int], epsilon: float, least: float = 0.0) -> Array:
    """`epsilon` is added to the sum of squares, and `least` is a floor on its root."""
    length = np.sqrt(reduce(x * x, function="sum", axes=axes) + epsilon)
    return np.asarray(x / np.maximum(length, least))


def local_response_norm(
    x: Array, *, size: int, alpha: float, beta: float, k: float, across_channels: bool = True
) -> Array:
    before, after = (size - 1) // 2, size // 2
    if across_channels:
        window = Window((size, 1), before=(before, 0), after=(after, 0))
        squares = (x * x).reshape(len(x), 1, x.shape[1], -1)
        mean = sum_pool(squares, window, np.float32).reshape(x.shape) / size
    else:
        window = Window((size, size), before=(before, before), after=(after, after))
        mean = sum_pool(x * x, window, np.float32) / size**2
    return np.asarray(x * (k + alpha * mean) ** -beta)
