"""TI's preProcType table."""

from typing import NamedTuple

from tidl_runtime.pictures import Geometry


class Preset(NamedTuple):
    order: str | None
    geometry: Geometry | None
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()


IMAGENET = Geometry((256, 256))

PRESETS = {
    0: Preset("BGR", IMAGENET),
    1: Preset("BGR", IMAGENET, (104, 117, 123)),
    2: Preset("RGB", Geometry(fraction=0.875), (128,)),
    3: Preset("RGB", Geometry((32, 32))),
    4: Preset("BGR", Geometry()),
    5: Preset("RGB", Geometry(), (128,)),
    6: Preset("RGB", None, (123.68, 116.28, 103.53), (1 / 58.395, 1 / 57.12, 1 / 57.375)),
    256: Preset(None, None),
}
# Those that tidl-api's own image code knows.
TIDL_API_PRESETS = range(5)
