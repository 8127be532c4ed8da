"""Telling frames of different scenes from repeats of one, and making more views of a scene."""

from collections.abc import Iterable, Iterator

import numpy as np

from tidl_sim.fixed import Array

# Frames whose thumbnails correlate more than this show one scene.
_SAME_SCENE = 0.95
# Small enough that noise and slight motion average out.
_THUMBNAIL_SIDE = 16
# A view is moved by this share of a side, about as far as training's random crops are.
_SHIFT = 1 / 12


def distinct_scenes(pixels: Iterable[Array]) -> list[int]:
    """The index of the first frame of each scene."""
    import cv2

    size = (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE)
    greys = (frame.mean(axis=0, dtype=np.float32) for frame in pixels)
    small = np.array([cv2.resize(x, size, interpolation=cv2.INTER_AREA).ravel() for x in greys])
    small -= small.mean(axis=1, keepdims=True)
    small /= np.linalg.norm(small, axis=1, keepdims=True) + 1e-9
    alike = small @ small.T > _SAME_SCENE
    return [index for index in range(len(small)) if not alike[index, :index].any()]


def views(frames: Array) -> Iterator[Array]:
    """The frames as they are, then moved toward each corner; and the mirror image of each."""
    height, width = frames.shape[-2:]
    rows, columns = int(height * _SHIFT), int(width * _SHIFT)
    padded = np.pad(frames, ((0, 0), (0, 0), (rows, rows), (columns, columns)), mode="reflect")
    for down, across in ((1, 1), (0, 0), (2, 2), (0, 2), (2, 0)):
        top, left = down * rows, across * columns
        view = padded[..., top : top + height, left : left + width]
        yield view
        yield view[..., ::-1]
