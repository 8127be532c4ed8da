"""Small pictures of tensors, as data that a page can hold."""

import base64
import math
from dataclasses import dataclass

import numpy as np

from tidl_sim.fixed import Array

_BINS = 64
# All of a page's sheets of feature maps share this many pixels, which make about 2 MB.
_PAGE_PIXELS = 5_000_000
_LARGEST_SHEET = 192
# A sheet shows 3 x 3 channels if each can be this wide, and otherwise 2 x 2.
_LEAST_TILE = 48
# Beside a tile this wide, a line of one pixel is thin.
_ENLARGED_TILE = 32
# The eye needs no more greys in a thumbnail, and they take half the room of 256.
_GREYS = 32
_JPEG_QUALITY = 85


@dataclass(frozen=True)
class FeatureMaps:
    reference: str
    fixed: str
    # Empty if the pictures show all of the values.
    channels: list[int]


@dataclass(frozen=True)
class Histogram:
    title: str
    low: int
    high: int
    counts: list[int]


def sheet_side(layers: int) -> int:
    """How wide each layer's two sheets may be."""
    return min(math.isqrt(_PAGE_PIXELS // (2 * layers)), _LARGEST_SHEET)


def feature_maps(fixed: Array, reference: Array, side: int = _LARGEST_SHEET) -> FeatureMaps:
    """The liveliest channels of one frame, both drawn with the float values' grey scale."""
    if reference.ndim != 3 or reference[0].size == 1:
        fixed, reference = _squared(fixed), _squared(reference)
    across = 3 if side >= 3 * min(_LEAST_TILE, max(reference.shape[1:])) else 2
    chosen = np.sort(np.argsort(-reference.std(axis=(1, 2)), kind="stable")[: across**2])
    low = reference[chosen].min(axis=(1, 2), keepdims=True)
    span = np.maximum(reference[chosen].max(axis=(1, 2), keepdims=True) - low, 1e-20)
    float_sheet, fixed_sheet = (_sheet((x[chosen] - low) / span, side) for x in (reference, fixed))
    channels = chosen.tolist() if len(reference) > 1 else []
    return FeatureMaps(as_png(float_sheet), as_png(fixed_sheet), channels)


def histogram(data: Array, title: str, levels: int = 256) -> Histogram:
    low = -128 if data.dtype == np.int8 else 0
    counts = np.bincount((data.ravel().astype(np.int32) - low) * _BINS // levels, minlength=_BINS)
    return Histogram(title, low, low + levels - 1, counts[:_BINS].tolist())


def as_png(picture: Array) -> str:
    import cv2

    return _data_address("png", cv2.imencode(".png", picture, [cv2.IMWRITE_PNG_COMPRESSION, 6])[1])


def as_jpeg(picture: Array) -> str:
    import cv2

    options = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY]
    return _data_address("jpeg", cv2.imencode(".jpg", picture, options)[1])


def _data_address(kind: str, data: Array) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data.tobytes()).decode()}"


def _squared(values: Array) -> Array:
    """Values that are no map, row after row in one square plane."""
    side = math.ceil(math.sqrt(values.size))
    return np.pad(values.ravel(), (0, side * side - values.size)).reshape(1, side, side)


def _sheet(maps: Array, side: int) -> Array:
    """Planes of 0..1 in rows and columns, with white lines between them."""
    import cv2

    across = math.ceil(math.sqrt(len(maps)))
    # A tiny map is enlarged, or the lines would be as wide as its cells.
    repeats = max(_ENLARGED_TILE // max(maps.shape[1:]), 1)
    maps = maps.repeat(repeats, axis=1).repeat(repeats, axis=2)
    shrink = min(side / across / max(maps.shape[1:]), 1)
    height, width = (max(round(length * shrink), 1) for length in maps.shape[1:])
    sheet = np.full((math.ceil(len(maps) / across), height + 1, across, width + 1), 255, np.uint8)
    for index, plane in enumerate(np.nan_to_num(maps).clip(0, 1).astype(np.float32)):
        tile = cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA)
        greys = np.rint(tile * (_GREYS - 1)) * 255 / (_GREYS - 1)
        sheet[index // across, :height, index % across, :width] = greys
    return sheet.reshape(len(sheet) * (height + 1), -1)[:-1, :-1]
