"""Boxes, masks, points and text on a BGR picture, in sizes that follow the picture's own."""

from __future__ import annotations

import colorsys
from typing import TYPE_CHECKING

import numpy as np

from tidl_runtime.arrays import Array

if TYPE_CHECKING:
    from collections.abc import Sequence

# Hues this far apart, the golden ratio, stay distinct however many classes there are.
_HUE_STEP, _FIRST_HUE = 0.618034, 0.13
# A picture of this longer side gets lines of one pixel.
_SIDE_FOR_ONE_PIXEL = 320
_MASK_OPACITY = 0.5
# A point that scores less is taken to be hidden.
VISIBLE = 0.3


def canvas(picture: Array) -> Array:
    """A copy in colour."""
    return np.dstack([picture, picture, picture]) if picture.ndim == 2 else picture.copy()


def colour_of(label: int) -> tuple[int, int, int]:
    """Light enough for black text."""
    red, green, blue = colorsys.hsv_to_rgb((_FIRST_HUE + label * _HUE_STEP) % 1, 0.65, 255)
    return int(blue), int(green), int(red)


def box(picture: Array, corners: Array, text: str, label: int) -> None:
    import cv2

    left, top, right, bottom = (round(float(value)) for value in corners)
    cv2.rectangle(picture, (left, top), (right, bottom), colour_of(label), _thickness(picture))
    _tag(picture, text, left, top, colour_of(label))


def points(picture: Array, rows: Array) -> None:
    import cv2

    height, width = picture.shape[:2]
    for index, (x, y, score) in enumerate(rows):
        if score >= VISIBLE and 0 <= x < width and 0 <= y < height:
            cv2.circle(picture, (int(x), int(y)), _thickness(picture), colour_of(index), -1)


def tinted(picture: Array, classes: Array) -> Array:
    """Class 0 is usually the background, and stays clear."""
    import cv2

    result = canvas(picture)
    palette = np.array([colour_of(label) for label in range(max(classes.max(), 0) + 1)], np.uint8)
    colours = np.where(classes[:, :, None] > 0, palette.take(classes, axis=0, mode="clip"), result)
    return cv2.addWeighted(result, 1 - _MASK_OPACITY, colours, _MASK_OPACITY, 0)


def captioned(picture: Array, lines: Sequence[str]) -> Array:
    result, bottom = canvas(picture), 0
    for line in lines:
        bottom += _tag(result, line.strip(), 0, bottom, colour_of(0), below=True)
    return result


def _thickness(picture: Array) -> int:
    return max(round(int(max(picture.shape[:2])) / _SIDE_FOR_ONE_PIXEL), 1)


def _tag(
    picture: Array, text: str, x: int, y: int, colour: tuple[int, int, int], below: bool = False
) -> int:
    """Text on a patch of colour beside a point, moved to fit the picture. Returns its height."""
    import cv2

    line = _thickness(picture)
    font, size, stroke = cv2.FONT_HERSHEY_SIMPLEX, 0.2 + 0.17 * line, max(line // 2, 1)
    (width, ascent), descent = cv2.getTextSize(text, font, size, stroke)
    width, height = width + 2 * line, ascent + descent + line
    left = max(min(x, picture.shape[1] - width), 0)
    top = y if below or y < height else y - height
    cv2.rectangle(picture, (left, top), (left + width, top + height), colour, -1)
    start = (left + line, top + line + ascent)
    cv2.putText(picture, text, start, font, size, (0, 0, 0), stroke, cv2.LINE_AA)
    return int(height)
