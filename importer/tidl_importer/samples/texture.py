"""Signs that bytes are being misread: pictures are smooth, and stop being so when they are."""

import numpy as np

from tidl_sim.fixed import Array

# Pixels that were scaled to 0..1 or -2..2 and then saved as bytes span no more than this.
TINY_RANGE = 4
# Another reading must be this much smoother, so that noise does not tip the choice.
_SMOOTHER = 1.5
# A step between neighbours this large is more often a byte wrapping round than an edge.
_WRAP = 200
# Fewer could fit a pattern by chance.
_FEWEST_WORDS = 64
# A plane with a shorter side than this is too small to show its rows, or may be no picture.
_LEAST_SIDE = 16
# Rows are looked for in this many of each frame's, at up to this many times the input's width.
_ROWS_EXAMINED, _WIDEST = 96, 8
# As float16, 16-bit words below this would all be under 0.008.
_DEEP_PIXELS = 1 << 13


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


def other_row_length(data: Array) -> int | None:
    """The bytes from one row to the next, if that is plainly not the input's width."""
    height, width = data.shape[-2:]
    if min(height, width) < _LEAST_SIDE:
        return None
    flat = data.reshape(len(data), -1)
    start = max(flat.shape[1] - _ROWS_EXAMINED * width, 0) // 2
    shortest, longest = max(width // 2, _LEAST_SIDE), min(_WIDEST, height // 2) * width
    change = _change_by_distance(flat[:, start : start + _ROWS_EXAMINED * width], longest)
    best = shortest + int(change[shortest:].argmin())
    # The rows of a colour mosaic alternate, yet each is still like the next.
    if best == 2 * width and change[width] < change[width // 2 | 1]:
        return None
    rivals = min(change[width - 1 : width + 2].min(), np.median(change[best // 2 : best]))
    return best if _SMOOTHER**2 * change[best] + 1 < rivals else None


def _change_by_distance(rows: Array, longest: int) -> Array:
    """The mean squared difference of values that are 0, 1, ... `longest` apart in a row."""
    rows, length = rows.astype(np.float64), rows.shape[1]
    power = np.square(np.abs(np.fft.rfft(rows, 2 * length))).mean(axis=0)
    distances = np.arange(longest + 1)
    products = np.fft.irfft(power)[distances]
    squares = np.square(rows).mean(axis=0)
    ends = (squares.cumsum() + squares[::-1].cumsum())[length - 1 - distances]
    return np.asarray((ends - 2 * products) / (length - distances))


def looks_like_noise(data: Array) -> bool:
    """Neighbours differ about as much as any two values of a plane do."""
    if min(data.shape[-2:]) < _LEAST_SIDE:
        return False
    unrelated = 2 * data.var(axis=(-2, -1)).mean()
    return all(np.square(difference).mean() > 0.9 * unrelated for difference in _differences(data))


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


def crosses_zero_smoothly(data: Array) -> bool:
    """Whether neighbours that are not 0 are far more alike as signed bytes than as pixels."""
    both = (data[..., 1:] != 0) & (data[..., :-1] != 0)
    signed, unsigned = (
        np.square(_differences(data.view(kind))[0][both]).sum() for kind in (np.int8, np.uint8)
    )
    return bool(_SMOOTHER**2 * signed < unsigned)


def has_flat_extremes(data: Array) -> bool:
    """Mostly pure black or white, as print is: its edges jump as wrongly signed bytes do."""
    ends = np.iinfo(data.dtype)
    return bool(np.isin(data, (ends.min, ends.max)).mean() > 0.3)


def wider_type(data: Array) -> str | None:
    """The type of number, wider than a byte, that the bytes seem to spell."""
    spelled = data.tobytes()[: data.size // 8 * 8]
    for name in ("int64", "int32", "uint16", "int16"):
        words = np.frombuffer(spelled, name)
        # Pixels, with or without their mean, leave nothing but a sign in the higher bytes.
        fit = np.count_nonzero(words) > _FEWEST_WORDS and words.min() >= -255 and words.max() <= 255
        # A mask of 0 and 255 spells a few such words too.
        if fit and (words.min() >= 0 or len(np.unique(words)) > TINY_RANGE):
            return name
    words = np.frombuffer(spelled, "uint16")
    if np.count_nonzero(words) > _FEWEST_WORDS and words.max() < _DEEP_PIXELS:
        return "uint16" if _has_period(spelled, 2) else None
    for name, size in (("float64", 8), ("float32", 4), ("float16", 2)):
        words = np.frombuffer(spelled, name)
        sizes = np.abs(words[words.view(f"u{size}") != 0])
        with np.errstate(invalid="ignore"):
            ordinary = (sizes > 1e-6) & (sizes < 1e3)
        if len(sizes) > _FEWEST_WORDS and ordinary.mean() > 0.99 and _has_period(spelled, size):
            return name
    return None


def _has_period(spelled: bytes, size: int) -> bool:
    """Whether a word's last byte is far more like the next word's than like its neighbour.

    Dim pixels also spell ordinary floats, but each is most like the pixel beside it.
    """
    words = np.frombuffer(spelled, np.uint8).reshape(-1, size).astype(np.int16)
    # The top bit is a float's sign.
    last, beside = words[:, -1] & 127, words[:, -2] & 127
    return bool(_SMOOTHER * np.abs(np.diff(last)).mean() < np.abs(last - beside).mean())


def _differences(data: Array) -> list[Array]:
    return [np.abs(np.diff(data.astype(np.float32), axis=axis)) for axis in (-1, -2)]


def _roughness(data: Array) -> float:
    return float(sum(np.square(difference).sum() for difference in _differences(data)))
