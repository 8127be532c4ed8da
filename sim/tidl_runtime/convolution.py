"""Convolution as matrix products, with the weights prepared once."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import product

import numpy as np

from tidl_runtime.arrays import Array
from tidl_runtime.windows import (
    Pair,
    Window,
    as_runs,
    channels_first,
    channels_last,
    new_maps,
    pair,
    window_view,
)

_TILE_BYTES = 512 << 10
_MIN_TILE_ROWS = 512  # below this, BLAS spends its time packing the weights


class Convolver:
    """Weights are outputs x inputs of a group x height x width; results have their dtype."""

    def __init__(self, weights: Array, groups: int, window: Window) -> None:
        weights, self.window = _without_zero_border(weights, window)
        self.outputs, inputs = weights.shape[:2]
        self.groups, self.dtype = groups, weights.dtype
        self.depthwise = inputs == 1 and groups > 1
        if self.depthwise:
            self.matrix = np.ascontiguousarray(weights[:, 0].transpose(1, 2, 0))
        else:
            filters = np.ascontiguousarray(channels_last(weights))
            self.matrix = filters.reshape(groups, self.outputs // groups, -1).transpose(0, 2, 1)

    def weights(self) -> Array:
        """Those that go with `self.window`, in the layout that they were given in."""
        if self.depthwise:
            return self.matrix.transpose(2, 0, 1)[:, None]
        filters = self.matrix.transpose(0, 2, 1).reshape(self.outputs, *self.window.kernel, -1)
        return channels_first(filters)

    def __call__(self, x: Array) -> Array:
        x = channels_last(x)
        if self.depthwise:
            return channels_first(self._depthwise(x))
        is_pointwise = self.groups > 1 and self.window == Window((1, 1))
        return channels_first(self._pointwise_groups(x) if is_pointwise else self._grouped(x))

    def _pointwise_groups(self, x: Array) -> Array:
        """All groups in one call, since there may be hundreds of small ones."""
        pixels = x.reshape(-1, self.groups, self.matrix.shape[1])
        result = np.empty((len(pixels), self.groups, self.matrix.shape[2]), self.dtype)
        matrix = np.ascontiguousarray(self.matrix)
        tile = max(_TILE_BYTES // max(pixels[0].size, self.outputs) // self.dtype.itemsize, 1)
        for start in range(0, len(pixels), tile):
            part = pixels[start : start + tile].astype(self.dtype, copy=False).swapaxes(0, 1)
            np.matmul(part, matrix, out=result[start : start + tile].swapaxes(0, 1))
        return result.reshape(*x.shape[:3], self.outputs)

    def _depthwise(self, x: Array) -> Array:
        if self.outputs > self.groups:
            x = x.repeat(self.outputs // self.groups, axis=-1)
        view = window_view(x, self.window, self.dtype)
        frames, rows, columns, kernel_h, kernel_w, channels = view.shape
        if view.strides[2] != channels * view.itemsize:
            return np.einsum("nhwijc,ijc->nhwc", view, self.matrix)  # type: ignore[no-any-return]
        # Neighbouring windows are adjacent in memory, so a whole row is one inner loop.
        lines = view.transpose(0, 1, 3, 4, 2, 5).reshape(frames, rows, kernel_h, kernel_w, -1)
        result: Array = np.einsum("nhijx,ijx->nhx", lines, np.tile(self.matrix, columns))
        return result.reshape(frames, rows, columns, channels)

    def _grouped(self, x: Array) -> Array:
        by_group = x.reshape(*x.shape[:3], self.groups, -1).transpose(3, 0, 1, 2, 4)
        view = window_view(by_group, self.window, x.dtype)
        frames, rows, columns = view.shape[1:4]
        depth = self.matrix.shape[1]
        result = np.empty((frames, rows, columns, self.outputs), self.dtype)
        flat, width = result.reshape(-1, self.outputs), self.outputs // self.groups
        wanted = max(_TILE_BYTES // (depth * self.dtype.itemsize), _MIN_TILE_ROWS)
        tile = math.ceil(len(flat) / math.ceil(len(flat) / wanted))
        converted = None if x.dtype == self.dtype else np.empty((tile, depth), self.dtype)
        # Bytes are gathered several tiles at a time, since they take a quarter of the room.
        lines = max(tile * self.dtype.itemsize**2 // x.itemsize**2 // columns, 1)
        row_step, frame_step = math.ceil(rows / math.ceil(rows / lines)), max(lines // rows, 1)
        for frame, row, group in product(
            range(0, frames, frame_step), range(0, rows, row_step), range(self.groups)
        ):
            patches = _gather(view[group, frame : frame + frame_step, row : row + row_step])
            patches = patches.reshape(-1, depth)
            out = flat[(frame * rows + row) * columns :, group * width : (group + 1) * width]
            if converted is None:
                np.matmul(patches, self.matrix[group], out=out[: len(patches)])
                continue
            for start in range(0, len(patches), tile):
                part = converted[: len(patches) - start]
                part[...] = patches[start : start + tile]
                np.matmul(part, self.matrix[group], out=out[start : start + len(part)])
        return result


class Deconvolver:
    """A transposed convolution, run as one small convolution for each output phase.

    The weights are laid out as a Convolver's, unflipped; `window.before` crops the output.
    """

    def __init__(
        self, weights: Array, groups: int, window: Window, size: Pair, output: Pair
    ) -> None:
        weights = undilated(weights, window.dilation)
        self.shape, self.dtype, self.stride = (len(weights), *output), weights.dtype, window.stride
        self.phases: dict[Pair, Convolver] = {}
        for phase in product(*(range(min(s, n)) for s, n in zip(self.stride, output))):
            skipped, first = np.divmod(np.add(phase, window.before), self.stride)
            taps = weights[:, :, first[0] :: self.stride[0], first[1] :: self.stride[1]]
            if taps.size:
                kernel = pair(taps.shape[2:])
                count = pair(np.ceil(np.subtract(output, phase) / self.stride))
                part = Window(kernel, before=pair(np.subtract(kernel, skipped) - 1))
                self.phases[pair(phase)] = Convolver(
                    taps[:, :, ::-1, ::-1], groups, part.giving(size, count)
                )

    def __call__(self, x: Array) -> Array:
        result = new_maps((len(x), *self.shape), self.dtype)
        if len(self.phases) < self.stride[0] * self.stride[1]:
            result[...] = 0
        for (row, column), convolve in self.phases.items():
            result[:, :, row :: self.stride[0], column :: self.stride[1]] = convolve(x)
        return result


def undilated(weights: Array, dilation: Pair) -> Array:
    """The same filter with its gaps written out as zeros."""
    if dilation == (1, 1):
        return weights
    span = Window(pair(weights.shape[2:]), dilation=dilation).span
    result = np.zeros((*weights.shape[:2], *span), weights.dtype)
    result[:, :, :: dilation[0], :: dilation[1]] = weights
    return result


def _gather(view: Array) -> Array:
    """A contiguous copy of windows."""
    if view.flags.c_contiguous:
        return view
    if view.strides[-2] == view.shape[-1] * view.itemsize:
        view = view.reshape(*view.shape[:-2], -1)
    runs = as_runs(view) if view.strides[-1] == view.itemsize else view
    return np.ascontiguousarray(runs).view(view.dtype)


def _without_zero_border(weights: Array, window: Window) -> tuple[Array, Window]:
    """Kernels are padded with zeros to suit the device; the host need not multiply by them."""
    if window.kernel == (1, 1):
        return weights, window
    rows, columns = np.nonzero(weights.any(axis=(0, 1)))
    first = np.array([rows.min(), columns.min()] if rows.size else [0, 0])
    end = np.array([rows.max(), columns.max()] if rows.size else [0, 0]) + 1
    return weights[:, :, first[0] : end[0], first[1] : end[1]], replace(
        window,
        kernel=pair(end - first),
        before=pair(window.before - first * window.dilation),
        after=pair(window.after - (window.kernel - end) * window.dilation),
    )
