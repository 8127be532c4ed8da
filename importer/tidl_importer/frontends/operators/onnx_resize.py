"""ONNX's Resize and Upsample."""

from collections.abc import Callable

import numpy as np

from tidl_importer.frontends.operators import layers
from tidl_importer.frontends.operators.call import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    Call,
    Value,
    is_whole,
)
from tidl_importer.ir import ops
from tidl_sim.fixed import Array

_GRIDS = ("half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "asymmetric", "align_corners")
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}
# Scales are stored as float32, so a whole length can come out this much too short, relatively.
_SCALE_ERROR = 1e-7


def resize(c: Call) -> Value:
    x, legacy = c.value(), c.source.kind == "Upsample" or c.opset < 11
    # These, and the region in input 2, apply only to the cubic and cropping modes.
    c.ignore("cubic_coeff_a", "exclude_outside", "extrapolation_value")
    c.read_inputs.add(1)
    given = _scales(c, x, legacy)
    is_last = (
        x.ndim == 4
        and given[3] == 1
        and (given[1] != 1 or (x.order == CHANNELS_LAST and given[2] != 1))
    )
    layout = CHANNELS_LAST if is_last else CHANNELS_FIRST
    size = layers.map_size(c, x, layout)
    scales = given[[0, 3, 1, 2]] if is_last else given
    mode = c.choice("mode", "nearest", ["linear", "bilinear", "cubic"])
    grid = c.choice(
        "coordinate_transformation_mode", "asymmetric" if legacy else "half_pixel", _GRIDS
    )
    rounding = c.choice("nearest_mode", "floor" if legacy else "round_prefer_floor", _ROUNDINGS)
    stretches = c.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if mode == "cubic" or not stretches or (c.get("antialias", 0) and scales.min() < 1):
        raise c.refuse("is cubic, antialiased or aspect-keeping resizing, which we do not compute")
    if (scales[:2] != 1).any():
        raise c.refuse("resizes across the batch or the channels")
    if mode != "nearest" and is_whole(x.dtype):
        raise c.refuse(f"interpolates {x.dtype} values, and we compute that only on floats")
    c.check_size([x.shape[3 if is_last else 1], *(int(length) for length in size * scales[2:])])
    positions = [_positions(c, grid, n, scale) for n, scale in zip(size, scales[2:], strict=True)]
    if mode == "nearest":
        positions = [_ROUNDINGS[rounding](np.round(axis, 6)) for axis in positions]
    return layers.on_map(c, ops.Resize(*positions), x, layout)


def _scales(c: Call, x: Value, legacy: bool) -> Array:
    axes = [c.position(axis, x.ndim) for axis in c.get("axes", list(range(x.ndim)))]
    given, scales = c.optional(1 if legacy else 2), np.ones(x.ndim)
    if c.has(3) and c.constant(3).size:
        scales[axes] = np.divide(c.integers(3, len(axes)), [x.shape[axis] for axis in axes])
    else:
        listed = c.require("scales", [1.0]) if given is None else given.ravel()
        scales[axes] = c.counted("its scales", listed, len(axes))
    if not (np.isfinite(scales) & (scales > 0)).all():
        raise c.refuse(f"has the scales {scales.tolist()}")
    return scales


def _positions(c: Call, grid: str, size: int, scale: float) -> Array:
    length = size * scale
    index = np.arange(int(length * (1 + _SCALE_ERROR)))
    if grid == "align_corners":
        if not np.isclose(length, len(index)):
            cause = f"aligns corners on a length of {length:g}, where ONNX's runtimes disagree"
            raise c.refuse(cause, "export it with the output's size in place of a scale")
        return ops.Grid.ALIGN_CORNERS.positions(size, len(index))
    if grid == "asymmetric" or (grid == "pytorch_half_pixel" and len(index) == 1):
        return index / scale
    centred = (index + 0.5) / scale
    return centred if grid == "tf_half_pixel_for_nn" else centred - 0.5
