"""Changing a map's resolution without weights."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from tidl_runtime.arrays import Array, floats
from tidl_runtime.windows import (
    Pair,
    Window,
    channels_first,
    channels_last,
    max_pool,
    sum_pool,
    window_view,
)


def divisors(window: Window, counted: Sequence[Pair], size: tuple[int, ...]) -> list[Array]:
    """The factor of an average's divisor for each output row, and for each output column.

    `counted` is the padding, before and after, that counts as part of a window.
    """
    factors = []
    for axis, count in enumerate(window.output(size)):
        start = np.arange(count) * window.stride[axis] - window.before[axis]
        end = np.minimum(start + window.kernel[axis], size[axis] + counted[1][axis])
        factors.append(end - np.maximum(start, -counted[0][axis]))
    return factors


def pool(x: Array, *, window: Window, average: bool, counted: list[Pair] | None = None) -> Array:
    if not average:
        return max_pool(x, window)
    rows, columns = divisors(window, counted or [(0, 0), (0, 0)], x.shape[2:])
    return np.asarray(sum_pool(x, window, np.float32) / floats(np.outer(rows, columns)))


def global_pool(x: Array, *, average: bool, flat: bool) -> Array:
    reduce = np.mean if average else np.max
    return np.asarray(reduce(x, axis=(2, 3), keepdims=not flat))


def resize(x: Array, *, rows: Array, columns: Array) -> Array:
    """Linear interpolation at these positions on the input."""
    for axis, positions in ((2, rows), (3, columns)):
        last = x.shape[axis] - 1
        inside = positions.clip(0, last)
        low = np.floor(inside).astype(np.intp)
        share = floats(inside - low).reshape(-1, *[1] * (3 - axis))
        x = x.take(low, axis) * (1 - share) + x.take(np.minimum(low + 1, last), axis) * share
    return x


def window_argmax(x: Array, *, window: Window) -> Array:
    """Where each window's first largest value is, counting along the window's rows."""
    view = window_view(channels_last(x), window, x.dtype, -np.inf)
    return channels_first(view.reshape(*view.shape[:3], -1, view.shape[-1]).argmax(axis=3))


def map_argmax(x: Array, *, window: Window) -> Array:
    """Where each window's first largest value is, counting along the map's rows."""
    rows, columns = _on_map(window_argmax(x, window=window), window)
    return np.asarray(rows * x.shape[3] + columns)


def unpool(values: Array, places: Array, *, window: Window, size: Pair) -> Array:
    """Put each value back where `window_argmax` found it, among zeros."""
    rows, columns = _on_map(places, window)
    on_map = rows.clip(0, size[0] - 1) * size[1] + columns.clip(0, size[1] - 1)
    return scatter(values, on_map, size=size)


def scatter(values: Array, places: Array, *, size: Pair) -> Array:
    """Put each value back where `map_argmax` found it, among zeros."""
    frame, channel = np.indices(values.shape)[:2]
    result = np.zeros((*values.shape[:2], size[0] * size[1]), np.float32)
    result[frame, channel, places.astype(np.intp).clip(0, result.shape[2] - 1)] = values
    return result.reshape(*values.shape[:2], *size)


def _on_map(places: Array, window: Window) -> tuple[Array, Array]:
    """The rows and columns of places that are counted within their windows."""
    row, column = np.indices(places.shape[2:])
    down, across = np.divmod(places.astype(np.intp), window.kernel[1])
    return (
        row * window.stride[0] - window.before[0] + down,
        column * window.stride[1] - window.before[1] + across,
    )
