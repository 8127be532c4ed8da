"""From an image, video or .npy file to pixels of 8 bits."""

from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError

import numpy as np

from tidl_importer.ir.base import describe
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes, unreadable
from tidl_sim.fixed import Array


def decode_image(path: Path) -> Array:
    """Height x width x BGR, at the file's own depth."""
    import cv2

    data = np.frombuffer(read_bytes(path), np.uint8)
    try:
        picture = cv2.imdecode(data, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    except cv2.error:
        picture = None
    if picture is None:
        raise InputError(
            path,
            "cannot be decoded as an image",
            "remove it or save it as PNG; for raw planar frames, set rawSampleInData = 1",
        )
    return picture


def decode_video(path: Path, count: int | None, rate: float | None) -> Iterator[Array]:
    import cv2

    capture = cv2.VideoCapture(str(path.absolute()))
    try:
        total, own_rate = capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
        gap = max(own_rate / rate if rate else total / count if count else 1, 1)
        number = taken = 0
        while capture.grab() and taken != count:
            if number >= taken * gap - 1e-6 and (found := capture.retrieve())[0]:
                taken += 1
                yield found[1]
            number += 1
    finally:
        capture.release()
    if not taken:
        raise InputError(path, "cannot be decoded as a video", "convert it, or give images")


def load_array(path: Path) -> Array:
    """Mapped, so that a large file is read a frame at a time."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise unreadable(path, error) from None
    except (ValueError, SyntaxError, TokenError):
        raise InputError(path, "is not a .npy file of numbers", "write it with np.save") from None
    if array.dtype.kind not in "biuf" or not array.size:
        raise InputError(path, "holds no numbers", "write an array of numbers with np.save")
    return np.asarray(array)


def array_frames(path: Path, shape: tuple[int, int, int]) -> Array:
    """Frames x channels x height x width, from one frame or many, with channels first or last."""
    array = load_array(path)
    channels, height, width = shape
    if array.ndim <= 4 and array.shape[-3:] == shape:
        return array.reshape(-1, *shape)
    if array.ndim <= 4 and array.shape[-3:] == (height, width, channels):
        return array.reshape(-1, height, width, channels).transpose(0, 3, 1, 2)
    if array.ndim <= 3 and channels == 1 and array.shape[-2:] == (height, width):
        return array.reshape(-1, *shape)
    raise InputError(
        path,
        f"holds an array of {describe(array.shape)}, and the input is {describe(shape)}",
        "save frames of the input's size, with their channels first or last",
    )


def eight_bit_picture(values: Array, pixel_max: float, path: Path) -> Array:
    """A deeper picture's range is never guessed: 12-bit data is often saved in 16 bits."""
    if values.dtype == np.uint8:
        return values
    low, high = float(values.min()), float(values.max())
    depth = f"{8 * values.itemsize}-bit {'float ' if values.dtype.kind == 'f' else ''}values"
    found = f"holds {depth}, {low:g} to {high:g}"
    if not (low >= 0 and np.isfinite(high)):
        hint = "save plain pixels, and leave the mean and scale to inMean and inScale"
        raise InputError(path, f"{found}, which are not pixels", hint)
    if not pixel_max:
        raise InputError(
            path,
            f"{found}, and the board takes 8 bits",
            "set inPixelMax to the value that becomes the pixel 255: 4095 for 12-bit data, 65535"
            " for 16-bit, 1 for 0..1. inMean and inScale then apply to 0..255",
        )
    if high > pixel_max:
        cause = f"{found}, and inPixelMax is {pixel_max:g}"
        raise InputError(path, cause, "raise inPixelMax, or clamp the samples as the board will")
    return np.asarray(np.rint(values * (255 / pixel_max)), np.uint8)


def eight_bit_array(values: Array, pixel_max: float, path: Path) -> Array:
    """Arrays of any type often hold plain pixels, which needs no key."""
    whole = (values >= 0) & (values <= 255) & (values == np.rint(values))
    if not pixel_max and whole.all():
        return values.astype(np.uint8)
    return eight_bit_picture(values, pixel_max, path)
