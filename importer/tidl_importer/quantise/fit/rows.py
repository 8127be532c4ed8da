"""What a layer is fitted on: the bytes that it reads, and the float model's answers to them.

Arrays are groups x rows x inputs, or groups x rows x outputs.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.quantise.observe.statistics import unpooled_shape
from tidl_runtime.windows import Window, channels_last, window_view
from tidl_sim.fixed import Array, Tensor

# A mean of this many rows is good to about 3%.
_AVERAGED_ROWS = 1024


@dataclass(frozen=True)
class Rows:
    """Inputs and targets, less the means that all of the layer's rows have."""

    inputs: Array
    targets: Array

    def __len__(self) -> int:
        return int(self.inputs.shape[1])

    @cached_property
    def scatter(self) -> Array:
        return scatter(self.inputs)


@dataclass(frozen=True)
class Samples:
    fit: Rows
    held_out: Rows
    mean_input: Array
    mean_target: Array
    frames: int

    @classmethod
    def of(cls, inputs: Array, targets: Array, fitting: int, frames: int) -> "Samples":
        """With no frame to hold out, a quarter of the map has to do."""
        count = inputs.shape[1]
        first = count * fitting // frames if fitting < frames else ceil(count * 3 / 4)
        means = mean_row(inputs), mean_row(targets)
        parts = (np.split(x - m, [first], 1) for x, m in zip((inputs, targets), means, strict=True))
        fit, held_out = map(Rows, *parts)
        return cls(fit, held_out, *means, frames)

    def __len__(self) -> int:
        return len(self.fit) + len(self.held_out)


def mean_row(values: Array) -> Array:
    """As a product, which is many times quicker than numpy's mean when rows are short."""
    return np.asarray(np.ones((1, values.shape[1]), values.dtype) @ values / values.shape[1])


def thinned(values: Array) -> Array:
    """Evenly spaced rows, enough for an average."""
    return values[:, :: ceil(values.shape[1] / _AVERAGED_ROWS)]


def scatter(values: Array) -> Array:
    return np.asarray((values.transpose(0, 2, 1) @ values).astype(np.float64))


def patches(node: Node, inputs: list[Tensor], places: Array) -> Array:
    """The bytes that the output at each of these places is computed from."""
    op = node.op
    assert isinstance(op, ops.Weighted)
    window = op.window if isinstance(op, ops.Conv) else Window((1, 1))
    parts, start = [], 0
    for batch in inputs:
        frames = len(batch.data)
        if isinstance(op, ops.Dense):
            parts.append(batch.data.reshape(frames, 1, 1, -1))
        else:
            view = window_view(channels_last(batch.data), window, batch.data.dtype)
            where = np.divmod(places[start : start + frames], unpooled_shape(node)[2])
            parts.append(view[np.arange(frames)[:, None], *where].reshape(-1, *view.shape[3:]))
        start += frames
    taps = np.concatenate(parts)
    grouped = taps.reshape(*taps.shape[:3], op.groups, -1).transpose(3, 0, 4, 1, 2)
    return np.ascontiguousarray(grouped).reshape(op.groups, len(taps), -1).astype(np.float32)
