"""From a picture of any size to a model's input, and from the input's coordinates back.

Pictures are OpenCV's: height x width x BGR, or height x width for grey. Sizes are (height, width)
and points are (x, y), measured from the top left corner of the first pixel.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tidl_runtime.arrays import Array

if TYPE_CHECKING:
    from collections.abc import Mapping

    Size = tuple[int, int]

# A picture is first cropped to this ratio of its sides, so that a sliver cannot become a huge one.
_LONGEST_RATIO = 8


class Placement(NamedTuple):
    """Where a picture lies in the input: input point = picture point * scale + offset."""

    picture_size: Size
    input_size: Size
    scale: tuple[float, float] = (1.0, 1.0)
    offset: tuple[float, float] = (0.0, 0.0)

    def to_picture(self, points: Array) -> Array:
        """The last axis of `points` is x, y."""
        return np.asarray((points - np.array(self.offset)) / np.array(self.scale))

    def boxes_to_picture(self, boxes: Array) -> Array:
        """Rows of left, top, right, bottom, which are kept inside the picture."""
        corners = self.to_picture(boxes.reshape(-1, 2, 2))
        return np.asarray(corners.clip(0, self.picture_size[::-1]).reshape(-1, 4))

    def map_to_picture(self, plane: Array, outside: int) -> Array:
        """A plane of any size that covers the input, with its nearest value for each pixel."""
        rows, columns = (self._cells(axis, plane.shape[axis]) for axis in (0, 1))
        bordered = np.pad(plane, 1, "constant", constant_values=outside)
        return np.asarray(bordered.take(rows + 1, axis=0).take(columns + 1, axis=1))

    def _cells(self, axis: int, count: int) -> Array:
        """Along one axis, each pixel's cell: -1 before the first, and `count` after the last."""
        centres = np.arange(self.picture_size[axis]) + 0.5
        in_input = centres * self.scale[1 - axis] + self.offset[1 - axis]
        cells = np.floor(in_input * count / self.input_size[axis])
        return np.asarray(cells.clip(-1, count), np.intp)


@dataclass(frozen=True)
class Geometry:
    """Keep the centre `fraction`, resize, then crop the centre or, in a letterbox, pad it."""

    resize: Size | None = None
    keep_aspect: bool = False
    fraction: float = 1.0
    # A default must not enlarge and crop a picture that is already the net's size.
    spares_exact_size: bool = False
    # The blue, green and red of the bars that surround the whole picture; empty for no letterbox.
    letterbox: tuple[int, ...] = ()

    @classmethod
    def of(cls, info: Mapping[str, Any]) -> Geometry:
        """From an input's entry in the JSON."""
        return cls(
            (info["resize"][0], info["resize"][1]) if info["resize"] else None,
            info["keep_aspect"],
            info["centre_fraction"],
            info["spares_exact_size"],
            tuple(info.get("letterbox", ())),
        )

    def apply(self, picture: Array, size: Size) -> Array:
        import cv2

        kept, resized = self._sizes(picture.shape[:2], size)
        picture = _centre(picture, kept)
        if resized != kept:
            # Letterboxed models are trained with the linear kind, which is also the faster.
            method = cv2.INTER_LINEAR if self.letterbox else cv2.INTER_AREA
            picture = cv2.resize(picture, resized[::-1], interpolation=method)
        if not self.letterbox:
            return _centre(picture, size)
        top, left = _margins(size, resized)
        bottom, right = size[0] - resized[0] - top, size[1] - resized[1] - left
        return cv2.copyMakeBorder(
            picture, top, bottom, left, right, cv2.BORDER_CONSTANT, value=self.letterbox
        )

    def place(self, picture_size: Size, size: Size) -> Placement:
        """Where `apply` puts a picture of this size."""
        kept, resized = self._sizes(picture_size, size)
        scale = np.divide(resized, kept)
        offset = np.array(_margins(size, resized)) - scale * _margins(picture_size, kept)
        return Placement(picture_size, size, (scale[1], scale[0]), (offset[1], offset[0]))

    def describe(self, size: Size) -> str:
        height, width = self.resize or size
        steps = [f"keep the centre {self.fraction:.1%}"] if self.fraction < 1 else []
        if self.letterbox:
            blue, green, red = self.letterbox
            colour = f"grey {red}" if red == green == blue else f"RGB {red}, {green}, {blue}"
            steps.append(f"letterbox: fit the whole picture in {width}x{height}, on {colour}")
        elif self.keep_aspect:
            steps.append(f"resize, keeping its shape, until it just covers {width}x{height}")
        else:
            steps.append(f"resize to {width}x{height}")
        if self.keep_aspect or (height, width) != size:
            steps.append(f"crop the centre {size[1]}x{size[0]}")
        return ", ".join(steps)

    def _sizes(self, picture_size: Size, size: Size) -> tuple[Size, Size]:
        """The size of the centre that is kept, and what that is resized to."""
        if self.spares_exact_size and picture_size == size:
            return size, size
        height, width = (max(int(side * self.fraction), 1) for side in picture_size)
        target = self.resize or size
        if self.letterbox:
            factor = min(size[0] / height, size[1] / width)
        elif self.keep_aspect:
            longest = _LONGEST_RATIO * min(height, width)
            height, width = min(height, longest), min(width, longest)
            factor = max(target[0] / height, target[1] / width)
        else:
            return (height, width), target
        return (height, width), (max(round(height * factor), 1), max(round(width * factor), 1))


def _margins(whole: Size, part: Size) -> Size:
    return whole[0] // 2 - part[0] // 2, whole[1] // 2 - part[1] // 2


def _centre(picture: Array, size: Size) -> Array:
    top, left = _margins(picture.shape[:2], size)
    return picture[top : top + size[0], left : left + size[1]]


def to_planes(picture: Array, geometry: Geometry, shape: tuple[int, int, int], order: str) -> Array:
    """Channels x height x width pixels. A model of fewer than 3 channels gets grey in its first."""
    import cv2

    if shape[0] < 3:
        grey = picture if picture.ndim == 2 else cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)
        planes = np.zeros(shape, np.uint8)
        planes[0] = geometry.apply(grey, shape[1:])
        return planes
    fitted = geometry.apply(picture, shape[1:])
    if fitted.ndim == 2:
        return np.stack([fitted, fitted, fitted])
    blue, green, red = cv2.split(fitted)
    return np.stack([red, green, blue] if order == "RGB" else [blue, green, red])


def to_signed(pixels: Array, subtracted: Array) -> Array:
    """`subtracted` is int16."""
    return np.asarray((pixels - subtracted).clip(-128, 127).astype(np.int8))


class Preparer:
    """`info` is an input's entry in an import's JSON, and `folder` holds the import's files."""

    def __init__(self, info: Mapping[str, Any], folder: str | Path = ".") -> None:
        channels, height, width = info["shape"]
        self.shape: tuple[int, int, int] = (channels, height, width)
        self.geometry = Geometry.of(info)
        self._order, self._signed = info["colour_order"], info["signed"]
        self._subtracted = np.array(info["subtract"], np.int16).reshape(-1, 1, 1)
        if info["subtract_file"]:
            stored = (Path(folder) / Path(info["subtract_file"]).name).read_bytes()
            self._subtracted = np.frombuffer(stored, np.uint8).reshape(self.shape).astype(np.int16)

    def prepare(self, bgr: Array) -> tuple[Array, Placement]:
        """The input's bytes, as 1 x channels x height x width, and the way back to the picture."""
        is_picture = bgr.ndim == 2 or (bgr.ndim == 3 and bgr.shape[2] == 3)
        if bgr.dtype != np.uint8 or not is_picture or not bgr.size:
            raise ValueError(f"a picture is height x width x 3 uint8, not {bgr.shape} {bgr.dtype}")
        if self.shape[0] > 3:
            raise ValueError(f"a picture cannot fill an input of {self.shape[0]} channels")
        planes = to_planes(bgr, self.geometry, self.shape, self._order)
        if self._signed:
            planes = to_signed(planes, self._subtracted)
        return planes[None], self.geometry.place(bgr.shape[:2], self.shape[1:])
