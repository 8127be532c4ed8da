"""How a tensor on the device relates to the user's model."""

from dataclasses import dataclass

import numpy as np

from tidl_importer.ir.base import Shape
from tidl_runtime.arrays import floats
from tidl_runtime.reductions import mean_of_copies
from tidl_runtime.windows import per_channel
from tidl_sim.fixed import Array, Tensor


@dataclass(frozen=True)
class Copied:
    """Channels that are each stored `counts` times in a row. The rest is for each stored one."""

    counts: Array

    @property
    def among(self) -> Array:
        """How many copies its channel has."""
        return np.repeat(self.counts, self.counts)

    @property
    def lasts(self) -> Array:
        """Where its channel's last copy is."""
        return np.repeat(self.counts.cumsum() - 1, self.counts)

    @property
    def ranks(self) -> Array:
        """How many copies of its channel come before it."""
        return np.asarray(np.arange(self.counts.sum()) - self.lasts + self.among - 1)

    def means(self, values: Array) -> Array:
        """Along the first axis, each copy gets the mean of its channel's."""
        means = mean_of_copies(values[None], counts=list(self.counts))[0]
        return np.repeat(means, self.counts, axis=0)


@dataclass(frozen=True)
class Encoding:
    """The model's value = byte * 255 / Q * gain + offset, with a gain and offset per channel.

    A network's outputs have a gain of 1 and no offset. Logits that only a softmax reads may be
    `centred`, which takes each frame's mean from them. A tensor is `floored` if it leaves out low
    values that cannot matter. With a `mixing`, the model's channels are that matrix times these.
    With `copies`, each channel is stored that many times in a row, and is the mean of those; there
    is then a gain and an offset for each copy.
    """

    gain: Array
    offset: Array
    centred: bool = False
    floored: bool = False
    mixing: Array | None = None
    copies: Array | None = None

    @classmethod
    def plain(cls, channels: int, gain: float = 1.0) -> "Encoding":
        return cls(np.full(channels, gain), np.zeros(channels))

    def step(self, q: int) -> Array:
        """What one unit of a byte is worth in the model."""
        return np.asarray(self.gain * 255 / q)

    def model_step(self, q: int) -> Array:
        """For each of the model's own channels, the step that matches its rounding noise."""
        step = self.averaged(self.step(q)[None])[0]
        return np.asarray(step if self.mixing is None else np.sqrt(self.mixing**2 @ step**2))

    def averaged(self, values: Array) -> Array:
        """From frames x stored channels x anything, to the mean of each channel's copies."""
        return values if self.copies is None else mean_of_copies(values, counts=list(self.copies))

    def decode(self, tensor: Tensor, shape: Shape) -> Array:
        values = tensor.real().reshape(-1, len(self.gain), *shape[1:])
        if (self.gain != 1).any():
            values *= per_channel(floats(self.gain), values)
        if self.offset.any():
            values += per_channel(floats(self.offset), values)
        values = self.averaged(values)
        if self.mixing is not None:
            values = np.moveaxis(np.moveaxis(values, 1, -1) @ floats(self.mixing).T, -1, 1)
        return values
