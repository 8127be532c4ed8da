"""Moving values without changing them. Axis 0 is the first after the batch."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidl_runtime.arrays import Array
from tidl_runtime.windows import Pair, channels_first, channels_last, padded, pair

PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
# The attribute checks know this name: it is one of PAD_MODES, which are numpy's.
PadMode = Any


def reshape(x: Array, *, dims: list[int]) -> Array:
    return x.reshape(len(x), *dims)


def transpose(x: Array, *, order: list[int]) -> Array:
    return x.transpose(0, *(axis + 1 for axis in order))


def concat(*inputs: Array, axis: int) -> Array:
    return np.concatenate(inputs, axis=axis + 1)


def slice_(x: Array, *, start: int, stop: int, axis: int) -> Array:
    """A view of `x`."""
    return np.split(x, [start, stop], axis=axis + 1)[1]


def gather(x: Array, *, indices: Array, axis: int) -> Array:
    return np.asarray(x.take(indices.astype(np.intp), axis + 1))


def tile(x: Array, *, repeats: list[int]) -> Array:
    return np.tile(x, (1, *repeats))


def constant(x: Array, *, values: Array) -> Array:
    """The same values for each frame of `x`."""
    return np.repeat(values[None], len(x), axis=0)


def pad(x: Array, *, amounts: list[Pair], mode: PadMode, value: Array) -> Array:
    """`amounts` has (before, after) for each axis."""
    options: dict[str, Any] = {"constant_values": value} if mode == "constant" else {}
    return np.pad(x, [(0, 0), *amounts], mode, **options)


def pad_map(x: Array, *, before: Pair, after: Pair) -> Array:
    """Zeros around a map. A negative amount crops."""
    size = pair(np.add(x.shape[2:], before) + after)
    return channels_first(padded(channels_last(x), before, size, x.dtype))


def add_planes(x: Array, *, channels: int) -> Array:
    """Planes of zeros, up to this many channels."""
    missing = channels - x.shape[1]
    return np.pad(x, ((0, 0), (0, missing), (0, 0), (0, 0)), "constant") if missing else x
