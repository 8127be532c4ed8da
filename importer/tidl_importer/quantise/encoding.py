"""How a tensor on the device relates to the user's model."""

from dataclasses import dataclass

import numpy as np

from tidl_importer.ir.base import Shape, floats
from tidl_importer.ir.weighted import per_channel
from tidl_sim.fixed import Array, Tensor


@dataclass(frozen=True)
class Encoding:
    """The model's value = byte * 255 / Q * gain + offset, with a gain and offset per channel.

    A network's outputs have a gain of 1 and no offset. Logits that only a softmax reads may be
    `centred`, which takes each frame's mean from them, and `floored` where they cannot matter.
    """

    gain: Array
    offset: Array
    centred: bool = False
    floored: bool = False

    @classmethod
    def plain(cls, channels: int, gain: float = 1.0) -> "Encoding":
        return cls(np.full(channels, gain), np.zeros(channels))

    def step(self, q: int) -> Array:
        """What one unit of a byte is worth in the model."""
        return np.asarray(self.gain * 255 / q)

    def decode(self, tensor: Tensor, shape: Shape) -> Array:
        values = tensor.real().reshape(-1, *shape)
        if (self.gain != 1).any():
            values *= per_channel(floats(self.gain), values)
        if self.offset.any():
            values += per_channel(floats(self.offset), values)
        return values
