"""Whether the samples are what the contract takes them for, and are like ordinary frames."""

from pathlib import Path

import numpy as np

from tidl_importer.ir.base import describe
from tidl_importer.samples import texture
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.scenes import distinct_scenes
from tidl_importer.samples.store import FEW_FRAMES, FrameStore
from tidl_proto.errors import InputError
from tidl_sim.fixed import Array

_INSIST = "if the samples are right as they are, set sampleChecks = 0"
# The share of clamped pixels that starts to show in a net's output.
_MATERIAL_SATURATION = 0.001
# Nearly every set of photographs has highlights above this.
_DARK = 160
# JPEG leaves this much colour in a grey picture.
_GREY = 2
# Covers the advised 50 to 100 frames whole, and bounds the time that a long video takes.
_FRAMES_COMPARED = 256
# By the number of bytes that each pixel seems to take.
_ROW_CAUSES: dict[float, str] = {
    2: "16-bit values or frames of twice the width",
    3: "interleaved RGB",
    4: "interleaved RGBA or 32-bit values",
}


def refuse_misread(store: FrameStore, where: Path) -> None:
    """Stop at samples that look saved in another way than they are being read."""
    indexes = store.spread(FEW_FRAMES)
    batch, raw = store.batch(indexes), [store.is_raw(index) for index in indexes]
    for data, pixels in zip(batch.data, batch.pixels, strict=True):
        if any(raw):
            _check_layout(where, data[raw])
            _check_sign(where, data[raw])
        if texture.has_tiny_range(pixels):
            raise _misread(
                where,
                f"span only the tiny range {pixels.min()}..{pixels.max()}",
                "save plain pixels, 0..255, and leave any scaling to inScale",
            )


def signs_are_hidden(store: FrameStore) -> bool:
    """Whether raw frames that are read as signed would be the same if read as unsigned."""
    raw = [index for index in store.spread(FEW_FRAMES) if store.is_raw(index)]
    inputs = store.batch(raw).data if raw else []
    return any(data.dtype != np.uint8 and data.min() >= 0 for data in inputs)


def oddities(store: FrameStore) -> list[str]:
    """Warnings about samples that are read rightly, but are unlike ordinary frames."""
    batch, warnings = store.batch(store.spread(FEW_FRAMES)), _few_scenes(store)
    for contract, data, pixels in zip(
        store.reader.contracts, batch.data, batch.pixels, strict=True
    ):
        warnings += _oddities(contract, data, pixels, batch.raw)
    return warnings


def _few_scenes(store: FrameStore) -> list[str]:
    frames = (store.batch([index]).pixels[0][0] for index in store.spread(_FRAMES_COMPARED))
    scenes = len(distinct_scenes(frames))
    if scenes >= FEW_FRAMES:
        return []
    count = "1 sample frame" if scenes == 1 else f"{scenes} sample frames"
    if scenes < len(store):
        count = f"{scenes} distinct scene(s) in the {len(store)} sample frames"
    advice = "give 50 to 100 varied frames like those that the board will see"
    return [f"only {count}; more would help: {advice}"]


def _misread(where: Path, cause: str, remedy: str) -> InputError:
    return InputError(where, f"the samples {cause}", f"{remedy}; {_INSIST}")


def _check_layout(where: Path, data: Array) -> None:
    if number_type := texture.wider_type(data):
        raise _misread(
            where,
            f"look like {number_type}, and a raw frame is one byte for each value",
            "bring the values to 0..255 and save them as uint8, or save a .npy and set inPixelMax",
        )
    channels, _, width = data.shape[-3:]
    row = texture.other_row_length(data)
    if row in (None, channels * width) and texture.looks_interleaved(data):
        raise _misread(
            where,
            "look interleaved, and a raw frame is one whole plane after another",
            "save them as channels x height x width, with transpose(2, 0, 1)",
        )
    if row:
        likely = _ROW_CAUSES.get(row / width, "frames of another size")
        raise _misread(
            where,
            f"seem to have rows of {row} bytes, as {likely} would, and the input's rows have"
            f" {width}",
            f"save each frame as {describe(data.shape[-3:])} bytes, plane after plane",
        )


def _check_sign(where: Path, data: Array) -> None:
    wrong = texture.looks_wrongly_signed(data) and not texture.has_flat_extremes(data)
    if data.dtype == np.uint8:
        if wrong:
            raise _misread(
                where,
                "look like signed values (-56 is read as 200), and the input is unsigned",
                "set inElementType = 1",
            )
        return
    if wrong or (texture.has_black_background(data) and not texture.crosses_zero_smoothly(data)):
        raise _misread(
            where,
            "look like unsigned pixels (200 is read as -56), and the input is signed",
            "set inElementType = 0",
        )


def _oddities(contract: Contract, data: Array, pixels: Array, raw: bool) -> list[str]:
    warnings = []
    # Signed raw bytes are not pixels unless we know what was subtracted.
    known = not (raw and contract.signed and not contract.subtracted.any())
    if known and (brightest := int(pixels.max())) < _DARK:
        warnings.append(
            f"the samples are dark: their brightest pixel is {brightest} of 255; add brighter"
            " frames if the board will see any"
        )
    if contract.shape[0] == 3 and np.ptp(pixels, axis=1).max() <= _GREY:
        warnings.append(
            f'the samples are grey, and "{contract.name}" takes colour; add colour frames if the'
            " board will see any"
        )
    if texture.looks_like_noise(pixels):
        warnings.append(
            "the samples look like random noise, so the ranges and the check may not hold for"
            " real frames; give frames like those that the board will see"
        )
    if contract.signed:
        lost = float((np.abs(pixels - contract.subtracted - data) > 1).mean())
        if lost > _MATERIAL_SATURATION:
            warnings.append(
                f"{lost:.1%} of the pixels do not fit -128..127 once the mean is subtracted;"
                " inElementType = 0 feeds plain pixels and loses none"
            )
    return warnings
