"""New frames made from a sample, for when there are too few to fit weights on."""

import numpy as np

from tidl_importer.quantise.observe.widening import LEAST_SPAN
from tidl_sim.fixed import Array

# The smallest crop, as a share of each side. Smaller ones are too blurred to be like photographs.
_LEAST_CROP = 0.4


def variant(frame: Array, seed: int) -> Array:
    """A crop at full contrast, with its directions, colours and polarity drawn at random.

    It has a picture's edges and textures, but the model sees other things in it.
    """
    random = np.random.default_rng(seed)
    values: Array = frame.astype(np.float32)
    share = random.uniform(_LEAST_CROP, 1)
    for axis in (1, 2):
        values = _enlarged(values, axis, share, random.random())
        if random.random() < 0.5:
            values = np.flip(values, axis)
    if frame.shape[1] == frame.shape[2] and random.random() < 0.5:
        values = values.swapaxes(1, 2)
    values = values[random.permutation(len(values))]
    low, high = np.percentile(values, [1, 99])
    limits = np.iinfo(frame.dtype)
    if high - low >= LEAST_SPAN:
        ends = [limits.min, limits.max] if random.random() < 0.5 else [limits.max, limits.min]
        values = np.interp(values, [low, high], ends)
    return np.asarray(values.round(), frame.dtype)


def _enlarged(values: Array, axis: int, share: float, position: float) -> Array:
    """That share of an axis, interpolated back to its whole length."""
    last = values.shape[axis] - 1
    places = np.arange(last + 1) * share + last * (1 - share) * position
    before = places.astype(int)
    first, second = (
        np.moveaxis(values, axis, -1)[..., i.clip(0, last)] for i in (before, before + 1)
    )
    return np.asarray(np.moveaxis(first + (second - first) * (places - before), -1, axis))
