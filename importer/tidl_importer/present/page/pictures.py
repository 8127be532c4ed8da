"""Small pictures of tensors, as data that a page can hold."""

import base64
import math

import numpy as np

from tidl_sim.fixed import Array

_CHANNELS = 9
_TILE = 56
_BINS = 64


def feature_maps(fixed: Array, reference: Array) -> dict[str, object]:
    """The liveliest channels of one frame, both drawn with the float values' grey scale."""
    if reference.ndim != 3 or reference[0].size == 1:
        side = math.ceil(math.sqrt(reference.size))
        fixed, reference = (
            np.pad(x.ravel(), (0, side * side - x.size)).reshape(1, side, side)
            for x in (fixed, reference)
        )
    chosen = np.sort(np.argsort(-reference.std(axis=(1, 2)), kind="stable")[:_CHANNELS])
    low, high = (
        extreme(reference[chosen], axis=(1, 2), keepdims=True) for extreme in (np.min, np.max)
    )
    float_png, fixed_png = (
        _mosaic((x[chosen] - low) / np.maximum(high - low, 1e-20)) for x in (reference, fixed)
    )
    return {
        "float": float_png,
        "fixed": fixed_png,
        "channels": chosen.tolist() if len(reference) > 1 else [],
    }


def histogram(data: Array, title: str, levels: int = 256) -> dict[str, object]:
    low = -128 if data.dtype == np.int8 else 0
    counts = np.bincount((data.ravel().astype(np.int32) - low) * _BINS // levels, minlength=_BINS)
    return {"title": title, "low": low, "high": low + levels - 1, "counts": counts[:_BINS].tolist()}


def _mosaic(maps: Array) -> str:
    import cv2

    across = math.ceil(math.sqrt(len(maps)))
    shrink = min(_TILE * math.sqrt(_CHANNELS) / across / max(maps.shape[1:]), 1)
    height, width = (max(round(side * shrink), 1) for side in maps.shape[1:])
    sheet = np.full((math.ceil(len(maps) / across), height + 1, across, width + 1), 255, np.uint8)
    for index, plane in enumerate(np.nan_to_num(maps).clip(0, 1).astype(np.float32)):
        tile = cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA)
        sheet[index // across, :height, index % across, :width] = tile * 255
    picture = sheet.reshape(len(sheet) * (height + 1), -1)[:-1, :-1]
    return (
        "data:image/png;base64,"
        + base64.b64encode(cv2.imencode(".png", picture)[1].tobytes()).decode()
    )
