"""The ONNX forms of `tidl_runtime.layers` and `tidl_runtime.pooling`."""

from dataclasses import replace
from functools import reduce

import numpy as np

from tidl_runtime.arrays import floats
from tidl_runtime.pooling import divisors
from tidl_runtime.windows import Pair, Window, channels_last, pair, window_view
from tidl_sim.fixed import Array
from tidl_sim.onnx_form.builder import integers
from tidl_sim.onnx_form.floats import Float
from tidl_sim.onnx_form.pointwise import BINARY


def activate(x: Float, activation: str) -> Float:
    if activation == "none":
        return x
    return x.op("Clip", 0, 6) if activation == "ReLU6" else x.op("Relu")


def _per_channel(values: Array, rank: int) -> Array:
    return floats(values).reshape(-1, *[1] * (rank - 2))


def convolution(
    x: Float,
    *,
    weights: Array,
    bias: Array | None,
    groups: int,
    activation: str,
    window: Window,
    pool_window: Window | None = None,
    pool_average: bool = False,
    pool_counted: list[Pair] | None = None,
) -> Float:
    source, attributes = x.graph.windowed(x.name, window, "")
    stored = [floats(values) for values in (weights, bias) if values is not None]
    y = activate(x.named(source).op("Conv", *stored, group=groups, **attributes), activation)
    if pool_window is None:
        return y
    y = replace(y, shape=(1, len(weights), *window.output(x.shape[2:])))
    return pool(y, window=pool_window, average=pool_average, counted=pool_counted)


def deconvolution(
    x: Float, *, weights: Array, bias: Array | None, groups: int, activation: str, window: Window
) -> Float:
    by_group = weights.reshape(groups, -1, *weights.shape[1:])
    by_input = by_group.swapaxes(1, 2).reshape(x.shape[1], -1, *window.kernel)
    crops = np.array([window.before, window.after])
    y = x.op(
        "ConvTranspose",
        floats(by_input),
        group=groups,
        kernel_shape=list(window.kernel),
        strides=list(window.stride),
        dilations=list(window.dilation),
        pads=crops.clip(0).ravel().tolist(),
    )
    before, after = (-crops).clip(0)
    y = y.named(y.graph.pad_map(y.name, pair(before), pair(after), ""))
    return activate(y if bias is None else y + _per_channel(bias, 4), activation)


def dense(x: Float, *, matrix: Array, bias: Array | None, activation: str) -> Float:
    y = x.op("MatMul", floats(matrix.T))
    return activate(y if bias is None else y + _per_channel(bias, len(x.shape)), activation)


def affine(
    x: Float, *, scale: Array, shift: Array | None, activation: str, slopes: Array | None
) -> Float:
    rank = len(x.shape)
    y = x * _per_channel(scale, rank)
    if shift is not None:
        y += _per_channel(shift, rank)
    if slopes is not None:
        y = y.op("PRelu", _per_channel(slopes, rank))
    return activate(y, activation)


def eltwise(*inputs: Float, function: str, coefficients: list[float], activation: str) -> Float:
    factors = coefficients or [1] * len(inputs)
    terms = [x if factor == 1 else x * factor for x, factor in zip(inputs, factors, strict=True)]
    return activate(reduce(BINARY[function], terms), activation)


def pool(x: Float, *, window: Window, average: bool, counted: list[Pair] | None = None) -> Float:
    if not average:
        source, attributes = x.graph.windowed(x.name, window, np.float32(-np.inf))
        return x.named(source).op("MaxPool", **attributes)
    source, attributes = x.graph.windowed(x.name, window, "")
    y = x.named(source).op("AveragePool", count_include_pad=1, **attributes)
    rows, columns = divisors(window, counted or [(0, 0), (0, 0)], x.shape[2:])
    correction = np.prod(window.kernel) / np.outer(rows, columns)
    return y if (correction == 1).all() else y * floats(correction)


def global_pool(x: Float, *, average: bool, flat: bool) -> Float:
    y = x.op("GlobalAveragePool" if average else "GlobalMaxPool")
    return y.op("Flatten") if flat else y


def resize(x: Float, *, rows: Array, columns: Array) -> Float:
    y = x
    for axis, positions in ((2, rows), (3, columns)):
        last = x.shape[axis] - 1
        inside = positions.clip(0, last)
        low = np.floor(inside)
        share = floats(inside - low).reshape(-1, *[1] * (3 - axis))
        y = y.take(low, axis) * (1 - share) + y.take(np.minimum(low + 1, last), axis) * share
    return y


def window_argmax(x: Float, *, window: Window) -> Float:
    _, channels, height, width = x.shape
    # Where each window's values are in a plane, with a last place that stands for the padding.
    places = channels_last(np.arange(height * width).reshape(1, 1, height, width))
    view = window_view(places, window, np.int64, height * width)
    planes = x.reshape(1, channels, -1).op("Pad", integers(0, 0, 0, 0, 0, 1), -np.inf)
    windows = planes.take(view.reshape(*view.shape[1:3], -1), axis=2)
    return windows.op("ArgMax", axis=4, keepdims=0).cast(np.float32)


def map_argmax(x: Float, *, window: Window) -> Float:
    rows, columns = _on_map(window_argmax(x, window=window), window, window.output(x.shape[2:]))
    return rows * x.shape[3] + columns


def unpool(values: Float, places: Float, *, window: Window, size: Pair) -> Float:
    rows, columns = _on_map(places, window, pair(places.shape[2:]))
    on_map = rows.op("Clip", 0, size[0] - 1) * size[1] + columns.op("Clip", 0, size[1] - 1)
    return scatter(values, on_map, size=size)


def scatter(values: Float, places: Float, *, size: Pair) -> Float:
    channels, area = values.shape[1], size[0] * size[1]
    zeros = values.like(0).op("Expand", integers(1, channels, area))
    indices = places.op("Clip", 0, area - 1).cast(np.int64).reshape(1, channels, -1)
    filled = zeros.op("ScatterElements", indices, values.reshape(1, channels, -1), axis=2)
    return filled.reshape(1, channels, *size)


def _on_map(places: Float, window: Window, size: Pair) -> tuple[Float, Float]:
    row, column = np.indices(size)
    whole = places.op("Floor")
    down = (whole / window.kernel[1]).op("Floor")
    return (
        down + floats(row * window.stride[0] - window.before[0]),
        whole - down * window.kernel[1] + floats(column * window.stride[1] - window.before[1]),
    )
