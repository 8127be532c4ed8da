"""Sliding windows over batches of maps, for the integer kernels and the float graph alike.

Arrays are indexed frames x channels x height x width, but the results keep channels last in
memory: a window's row is then one contiguous run, and a 1x1 convolution one matrix product.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Tuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tidl_runtime.arrays import Array

Pair = Tuple[int, int]

# Before version 1.23, numpy changes an array's item size only if all of it is contiguous.
_VIEWS_STRIDED_ARRAYS = np.lib.NumpyVersion(np.__version__) >= "1.23.0"


@dataclass(frozen=True)
class Window:
    """Pairs are (height, width). A negative pad crops."""

    kernel: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    before: Pair = (0, 0)
    after: Pair = (0, 0)

    @property
    def span(self) -> Pair:
        return pair([(self.kernel[i] - 1) * self.dilation[i] + 1 for i in (0, 1)])

    def output(self, size: tuple[int, ...]) -> Pair:
        return pair(
            [
                (size[i] + self.before[i] + self.after[i] - self.span[i]) // self.stride[i] + 1
                for i in (0, 1)
            ]
        )

    def reach(self, output: tuple[int, ...]) -> Pair:
        """How much of the padded map the windows read."""
        return pair([(output[i] - 1) * self.stride[i] + self.span[i] for i in (0, 1)])

    def transposed_output(self, size: tuple[int, ...]) -> Pair:
        """The size that a transposed convolution gives, once the pads are cropped from it."""
        reach = self.reach(size)
        return pair([reach[i] - self.before[i] - self.after[i] for i in (0, 1)])

    def giving(self, size: tuple[int, ...], output: tuple[int, ...]) -> Window:
        """With the least bottom and right padding that gives this output size."""
        reach = self.reach(output)
        return replace(self, after=pair([reach[i] - size[i] - self.before[i] for i in (0, 1)]))

    def rounded_up(self, size: tuple[int, ...]) -> Window:
        """Also taking a last, partial window, if that starts inside the map."""
        overhang = replace(self, after=pair(np.add(self.after, self.stride) - 1)).output(size)
        inside = np.ceil(np.add(size, self.before) / self.stride)
        return self.giving(size, pair(np.minimum(overhang, inside)))

    def same(self, size: tuple[int, ...], odd_pad_first: bool = False) -> Window:
        """Padded as TensorFlow's SAME pads."""
        reach = self.reach(pair(np.ceil(np.divide(size, self.stride))))
        total = [max(reach[i] - size[i], 0) for i in (0, 1)]
        before = pair([pad - pad // 2 if odd_pad_first else pad // 2 for pad in total])
        return replace(self, before=before, after=pair([total[i] - before[i] for i in (0, 1)]))


def pair(values: Any) -> Pair:
    first, second = values
    return int(first), int(second)


def channels_last(x: Array) -> Array:
    return x.transpose(0, 2, 3, 1)


def channels_first(x: Array) -> Array:
    return x.transpose(0, 3, 1, 2)


def new_maps(shape: tuple[int, ...], dtype: Any) -> Array:
    frames, channels, height, width = shape
    return channels_first(np.empty((frames, height, width, channels), dtype))


def along_rows(values: Array, like: Array) -> Array:
    """Per-channel values, repeated across a row so that numpy's inner loop is long."""
    channels, _, width = like.shape[1:]
    rows = values.reshape(-1, 1, 1, channels).astype(like.dtype, copy=False)
    if like.strides[1] == like.itemsize and width > 1:
        rows = rows.repeat(width, axis=2)
    return channels_first(rows)


def per_channel(values: Array, like: Array) -> Array:
    """One value for each channel, laid out to broadcast against `like`."""
    if like.ndim == 4:
        return along_rows(values, like)
    return values.reshape(-1, *[1] * (like.ndim - 2))


def as_runs(x: Array) -> Array:
    """The contiguous last axis as one opaque item, which numpy copies much faster if short."""
    if not _VIEWS_STRIDED_ARRAYS:
        return x
    return x.view(np.dtype((np.void, x.shape[-1] * x.itemsize)))[..., 0]


def padded(x: Array, before: Pair, size: Pair, dtype: Any, fill: Any = 0) -> Array:
    """`x`, whose axes are (..., height, width, channels), placed in a map of `size`."""
    (top, left), (height, width) = before, size
    x = x[..., max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0), :]
    if x.shape[-3:-1] == size and x.dtype == dtype and x.strides[-1] == x.itemsize:
        return x
    result = np.empty((*x.shape[:-3], height, width, x.shape[-1]), dtype)
    top, left = max(top, 0), max(left, 0)
    bottom, right = top + x.shape[-3], left + x.shape[-2]
    inside = result[..., top:bottom, left:right, :]
    if x.dtype == dtype and x.strides[-1] == x.itemsize and x.strides[-2] != inside.strides[-2]:
        inside, x = as_runs(inside), as_runs(x)
    inside[...] = x
    if (bottom - top, right - left) != size:
        result[..., :top, :, :] = result[..., bottom:, :, :] = fill
        result[..., :left, :] = result[..., right:, :] = fill
    return result


def window_view(x: Array, window: Window, dtype: Any, fill: Any = 0) -> Array:
    """(..., height, width, channels) -> (..., rows, columns, kernel_h, kernel_w, channels)."""
    output = window.output(x.shape[-3:-1])
    source = padded(x, window.before, window.reach(output), dtype, fill)
    *outer, down, across, channel = source.strides
    (stride_h, stride_w), (dilation_h, dilation_w) = window.stride, window.dilation
    return as_strided(
        source,
        (*source.shape[:-3], *output, *window.kernel, source.shape[-1]),
        (
            *outer,
            down * stride_h,
            across * stride_w,
            down * dilation_h,
            across * dilation_w,
            channel,
        ),
        writeable=False,
    )


def pool(x: Array, window: Window, combine: np.ufunc, dtype: Any, fill: Any) -> Array:
    """Reduce each window with `combine`, down the columns and then along the rows."""
    output = window.output(x.shape[2:])
    result = padded(channels_last(x), window.before, window.reach(output), dtype, fill)
    for axis in (0, 1):
        stride = window.stride[axis]
        lead = (slice(None),) * (axis + 1)
        first, *others = (
            result[(*lead, slice(tap, tap + (output[axis] - 1) * stride + 1, stride))]
            for tap in range(window.kernel[axis])
        )
        result = combine(first, others[0]) if others else first
        for tap in others[1:]:
            combine(result, tap, out=result)
    return channels_first(result)


def max_pool(x: Array, window: Window) -> Array:
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return pool(x, window, np.maximum, x.dtype, lowest)


def sum_pool(x: Array, window: Window, dtype: Any) -> Array:
    return pool(x, window, np.add, dtype, 0)
