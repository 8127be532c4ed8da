"""Making dim, flat, tinted or grey samples look like input that uses the whole byte.

Ranges that only hold such samples would clip ordinary frames, and weights fitted to them would
spend their errors on the colours that the samples leave out.
"""

from dataclasses import dataclass

import numpy as np

from tidl_sim.fixed import Array

# The percentage of values at each end that does not count: a lamp or a caption lights no scene.
_OUTLIERS = 0.3
# Ordinary photographs span more than this, even with a mean subtracted and the result clamped.
_FULL_SPAN = 216
# Bytes that span less are codes or masks, which will not grow with the light.
LEAST_SPAN = 12
# If more than this share of the values are the lowest one, that is the background.
_BACKGROUND = 0.3
# A plane with fewer values than this is a feature, not a picture with a range of its own.
_LEAST_AREA = 16
# How far a channel strays from the mean of the three, in levels: below the first the samples
# count as grey, and the second is what a colourful photograph has.
_GREY, _COLOURFUL = 6, 36
# A tint changes this many times from black to white.
_TONES = 4
# Values that are enough to find a percentile.
_VALUES = 1 << 16


@dataclass(frozen=True)
class Widening:
    """What one input's frames lack. Each channel's `low` and `high` become the byte's limits."""

    low: Array
    high: Array
    grey: bool

    @classmethod
    def of(cls, frames: Array, margin: float) -> "Widening":
        """Ranges will get a `margin` for unseen content, half of which can go to unseen light."""
        limits, channels = np.iinfo(frames.dtype), frames.shape[1]
        is_picture = frames[0, 0].size >= _LEAST_AREA
        values = frames.swapaxes(0, 1).reshape(channels if is_picture else 1, -1)
        if values.shape[1] > _VALUES:
            values = values[:, np.random.default_rng(0).integers(values.shape[1], size=_VALUES)]
        low, high = np.percentile(values, [_OUTLIERS, 100 - _OUTLIERS], axis=1, keepdims=True)
        span = high - low
        narrow = (span >= LEAST_SPAN) & (span * margin**0.5 < _FULL_SPAN)
        if limits.min < 0:
            # A black background shows where a small mean puts pixel 0, and nothing lies below it.
            on_black = (values == low).mean(axis=1, keepdims=True) > _BACKGROUND
            narrow &= ~(on_black & (low <= 0) & (high == limits.max))
        low, high = np.where(narrow, low, limits.min), np.where(narrow, high, limits.max)
        grey = False
        if is_picture and channels == 3 and span.max() >= LEAST_SPAN:
            levels = 255 * (values - low) / (high - low)
            grey = (levels - levels.mean(axis=0)).std(axis=1).max() < _GREY
        return cls(low[:, :, None], high[:, :, None], bool(grey))

    @property
    def is_needed(self) -> bool:
        return self.grey or bool((self.high - self.low < 255).any())

    def apply(self, frame: Array, seed: int | None = None) -> Array:
        """One frame, stretched. Given a seed, a grey frame also gets colours."""
        if not self.is_needed:
            return frame
        levels = ((frame - self.low) * (255 / (self.high - self.low))).clip(0, 255)
        if self.grey and seed is not None:
            levels += _colours(levels.mean(axis=0), np.random.default_rng(seed))
        return np.asarray(levels.round().clip(0, 255) + np.iinfo(frame.dtype).min, frame.dtype)


def _colours(brightness: Array, random: np.random.Generator) -> Array:
    """A random tint for each tone, so that colours change at edges as real ones do."""
    tints = random.normal(0, _COLOURFUL, (3, _TONES))
    tints -= tints.mean(axis=0)
    tones = np.linspace(0, 255, _TONES)
    return np.array([np.interp(brightness, tones, tint) for tint in tints])
