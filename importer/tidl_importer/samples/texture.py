"""Signs that bytes are being misread: pictures are smooth, and stop being so when they are."""

import numpy as np

from tidl_sim.fixed import Array

TINY_RANGE = 4
_SMOOTHER = 1.5
_WRAP = 200


def is_blank(planes: Array) -> bool:
    flat = planes.reshape(len(planes) if planes[0].size > 1 else 1, -1)
    return bool(flat.size > 1 and (flat == flat[:, :1]).all()) or not planes.any()


def has_tiny_range(data: Array) -> bool:
    return int(data.max()) - int(data.min()) <= TINY_RANGE


def looks_interleaved(data: Array) -> bool:
    """The last three axes are channels, height and width."""
    *frames, channels, height, width = data.shape
    planar = np.moveaxis(data.reshape(*frames, height, width, channels), -1, -3)
    return channels > 1 and _SMOOTHER * _roughness(planar) < _roughness(data)


def looks_wrongly_signed(data: Array) -> bool:
    """It jumps across the whole range, where with the other sign it is a picture that does not."""
    other = data.view(np.uint8 if data.dtype == np.int8 else np.int8)
    own_jumps, other_jumps = (
        sum((d > _WRAP).sum() for d in _differences(x)) for x in (data, other)
    )
    smoother = _SMOOTHER * _roughness(other) < _roughness(data)
    return bool(smoother and own_jumps > 8 * other_jumps and not has_tiny_range(other))


def has_black_background(data: Array) -> bool:
    """Bytes that are mostly 0, as pixels can be and pixels less a mean are not."""
    return bool((data == 0).mean() > 0.3 and (data.view(np.uint8) > 127).any())


def looks_like_floats(data: Array) -> bool:
    words = np.frombuffer(data.tobytes()[: data.size // 4 * 4], "<f4")
    sizes = np.abs(words[words.view(np.uint32) != 0])
    with np.errstate(invalid="ignore"):
        return len(sizes) > 64 and bool(((sizes > 1e-6) & (sizes < 1e3)).mean() > 0.99)


def _differences(data: Array) -> list[Array]:
    return [np.abs(np.diff(data.astype(np.float32), axis=axis)) for axis in (-1, -2)]


def _roughness(data: Array) -> float:
    return float(sum(np.square(difference).sum() for difference in _differences(data)))
