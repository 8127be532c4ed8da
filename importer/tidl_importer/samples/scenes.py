"""Telling frames of different scenes from repeats of one."""

from collections.abc import Iterable

import numpy as np

from tidl_sim.fixed import Array

# Frames whose thumbnails correlate more than this show one scene.
_SAME_SCENE = 0.95
# Small enough that noise and slight motion average out.
_THUMBNAIL_SIDE = 16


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
