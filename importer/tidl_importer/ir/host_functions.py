"""Float functions that the device lacks, so that a whole model can still be run and compared."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tidl_sim.fixed import Array
from tidl_sim.windows import Pair, Window, channels_first, channels_last, sum_pool, window_view


def sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))


def hard_swish(x: Array) -> Array:
    return np.asarray(x * np.clip(x + 3, 0, 6) / 6)


UNARY: dict[str, Callable[[Array], Array]] = {
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "hard-swish": hard_swish,
    "exp": np.exp,
    "log": np.log,
    "square root": np.sqrt,
    "reciprocal square root": lambda x: 1 / np.sqrt(x),
    "floor": np.floor,
    "rounding to whole numbers": np.trunc,
    "a test for zero": lambda x: x != 0,
}
BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "sum": np.add,
    "difference": np.subtract,
    "product": np.multiply,
    "quotient": np.divide,
    "whole quotient": lambda a, b: (a - np.fmod(a, b)) // b,  # toward zero
    "maximum": np.maximum,
    "minimum": np.minimum,
    "power": np.power,
    "remainder": np.mod,
    "floor division": np.floor_divide,
    "comparison": np.equal,
    "PReLU": lambda x, slopes: np.where(x < 0, x * slopes, x),
}
REDUCTIONS: dict[str, Callable[..., Array]] = {
    "mean": np.mean, "sum": np.sum, "max": np.max, "prod": np.prod,
}  # fmt: skip


def with_constant(x: Array, function: str, constant: Array, constant_first: bool = False) -> Array:
    return BINARY[function](constant, x) if constant_first else BINARY[function](x, constant)


def pad(x: Array, amounts: Sequence[Pair], mode: Any, value: Array) -> Array:
    options: dict[str, Any] = {"constant_values": value} if mode == "constant" else {}
    return np.pad(x, [(0, 0), *amounts], mode, **options)


def local_response_norm(
    x: Array, size: int, alpha: float, beta: float, k: float, across_channels: bool = True
) -> Array:
    before, after = (size - 1) // 2, size // 2
    if across_channels:
        squares = np.pad(x * x, ((0, 0), (before, after), (0, 0), (0, 0)))
        mean = sliding_window_view(squares, size, axis=1).mean(axis=-1)
    else:
        window = Window((size, size), before=(before, before), after=(after, after))
        mean = sum_pool(x * x, window, np.float32) / size**2
    return np.asarray(x * (k + alpha * mean) ** -beta)


def l2_normalise(x: Array, scale: Array, epsilon: float, across_space: bool) -> Array:
    squares = (x * x).sum(axis=(1, 2, 3) if across_space else 1, keepdims=True)
    return np.asarray(x / np.sqrt(squares + epsilon) * scale.reshape(-1, 1, 1))


def window_argmax(x: Array, **window: Pair) -> Array:
    """Where each window's first largest value is, counting along the window's rows."""
    view = window_view(channels_last(x), Window(**window), x.dtype, -np.inf)
    return channels_first(view.reshape(*view.shape[:3], -1, view.shape[-1]).argmax(axis=3))


def unpool(values: Array, places: Array, size: Pair, **geometry: Pair) -> Array:
    """Put each value back where `window_argmax` found it, among zeros."""
    window = Window(**geometry)
    frame, channel, row, column = np.ix_(*map(np.arange, values.shape))
    down, across = np.divmod(places.astype(int), window.kernel[1])
    rows = row * window.stride[0] - window.before[0] + down
    columns = column * window.stride[1] - window.before[1] + across
    result = np.zeros((*values.shape[:2], *size), np.float32)
    result[frame, channel, rows.clip(0, size[0] - 1), columns.clip(0, size[1] - 1)] = values
    return result


FUNCTIONS: dict[str, Callable[..., Array]] = {
    **UNARY,
    **BINARY,
    "with constant": with_constant,
    "constant": lambda x, values: np.broadcast_to(values, (len(x), *values.shape)),
    "gather": lambda x, indices, axis: x.take(indices, axis + 1),
    "pad": pad,
    "reduce": lambda x, function, axes: REDUCTIONS[function](
        x, axis=tuple(axis + 1 for axis in axes), keepdims=True
    ),
    "local response normalisation": local_response_norm,
    "L2 normalisation": l2_normalise,
    "window argmax": window_argmax,
    "max unpooling": unpool,
}
