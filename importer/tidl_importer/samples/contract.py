"""The input contract: what the application does to a pixel, and what the net does after."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tidl_runtime.arrays import floats
from tidl_runtime.pictures import Geometry, Placement, to_planes, to_signed
from tidl_sim.fixed import Array

# The one mean that puts every pixel, 0..255, inside -128..127.
SIGNED_MIDDLE = 128


@dataclass(frozen=True, eq=False)
class Contract:
    """The model sees (pixel - mean) * scale, and the board is fed pixel - `subtracted`."""

    name: str
    # The model's channels, height and width. The board may need a second plane.
    shape: tuple[int, int, int]
    signed: bool = False
    q: int = 255
    order: str = "BGR"
    geometry: Geometry = field(default_factory=Geometry)
    # Each is channels x 1 x 1; a mean image is channels x height x width.
    mean: Array = field(default_factory=lambda: np.zeros((1, 1, 1)))
    scale: Array = field(default_factory=lambda: np.ones((1, 1, 1)))
    # Whether a signed input with no mean is made of pixels, which must then be moved to fit.
    recentred: bool = False
    origin: str = ""
    # The mean file of a signed raw input, when we were not given it and did not need it.
    unseen_mean_file: str = ""
    # In samples of more than 8 bits, the value that becomes the pixel 255; 0 if it is not known.
    pixel_max: float = 0.0
    # Whether no key, preset or record gave them.
    mean_is_default: bool = False
    scale_is_default: bool = False
    # Whether inScale or inQuantFactor gave the scale.
    scale_is_stated: bool = False

    @cached_property
    def subtracted(self) -> Array:
        if self.recentred:
            return np.full((1, 1, 1), SIGNED_MIDDLE, np.int16)
        return (np.floor(self.mean + 0.5) * self.signed).astype(np.int16)

    @property
    def has_mean_image(self) -> bool:
        return self.mean.shape[1:] != (1, 1)

    @property
    def net_shift(self) -> Array:
        """What the net adds to a byte before it scales it, for each channel."""
        if self.signed and not self.recentred:
            return np.zeros(1)
        return np.asarray((self.subtracted - self.mean).mean(axis=(1, 2)))

    def planes_of(self, picture: Array) -> Array:
        """From OpenCV's height x width (x BGR) to channels x height x width pixels."""
        return to_planes(picture, self.geometry, self.shape, self.order)

    def placement(self, picture_size: tuple[int, int] | None = None) -> Placement:
        """Where a picture lies in the input. Frames that are no pictures fill it as they are."""
        size = self.shape[1:]
        return self.geometry.place(picture_size, size) if picture_size else Placement(size, size)

    def to_bytes(self, pixels: Array) -> Array:
        return to_signed(pixels, self.subtracted) if self.signed else pixels

    def exact(self, pixels: Array, raw: bool) -> Array:
        """What the float model sees: for a picture, with no rounding or saturation."""
        mean = self.subtracted if raw and self.signed and not self.recentred else self.mean
        return floats((pixels - floats(mean)) * floats(self.scale))

    def pixels_of(self, raw: Array) -> Array:
        """The pixels that give these bytes of a raw frame."""
        if not self.signed:
            return raw.view(np.uint8)
        return np.asarray(raw.view(np.int8) + self.subtracted)

    def describe_feed(self, mean_file: str = "") -> str:
        """What the application does to a pixel."""
        if self.has_mean_image and self.signed:
            return f"subtract the mean image ({mean_file}) from the pixels and clamp to -128..127"
        if self.unseen_mean_file:
            return f"subtract the mean image ({self.unseen_mean_file}) and clamp to -128..127"
        if self.subtracted.any():
            return f"subtract {_listed(self.subtracted)} from each pixel and clamp to -128..127"
        if self.signed:
            return "signed values, -128..127, with any mean already subtracted"
        return "plain pixels, 0..255: subtract nothing, scale nothing"

    def describe(self, planes: int, mean_file: str = "") -> list[str]:
        channels, height, width = self.shape
        size = f"{width}x{height} (width x height)"
        layout = (
            f"{planes} planes of {size}, one after another" if planes > 1 else f"1 plane of {size}"
        )
        layout += ", int8" if self.signed else ", uint8"
        if channels == 3:
            layout += f", in the order {', '.join(self.order)}"
        elif planes > channels:
            layout += "; the picture is the first, and the second is ignored"
        inside = [f"subtracts {_listed(-self.net_shift)}"] if self.net_shift.any() else []
        if (self.scale != 1).any():
            inside.append(f"multiplies by {_listed(self.scale, fractions=True)}")
        images = self.geometry.describe((height, width))
        if self.pixel_max:
            images = f"bring 0..{self.pixel_max:g} to 0..255, {images}"
        net = " and ".join(inside) or "uses the bytes as they are"
        return [
            f"layout: {layout}",
            f"images: {images}",
            f"feed:   {self.describe_feed(mean_file)}",
            f"net:    {net}" + (f" ({self.origin})" if self.origin else ""),
        ]


def _listed(values: Array, fractions: bool = False) -> str:
    numbers = values.ravel().tolist()
    numbers = numbers[:1] if len(set(numbers)) == 1 else numbers
    return ", ".join(f"1/{1 / n:.6g}" if fractions and 0 < n < 0.5 else f"{n:.6g}" for n in numbers)
