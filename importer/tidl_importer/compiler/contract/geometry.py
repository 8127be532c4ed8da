"""How pictures are resized and cropped to the input."""

from dataclasses import replace

import numpy as np

from tidl_importer.config.settings import Settings
from tidl_importer.config.values import ResizeType
from tidl_importer.frontends import ModelType
from tidl_importer.frontends.model import Recorded
from tidl_importer.samples.presets import IMAGENET, Preset
from tidl_proto.config import Config
from tidl_runtime.pictures import Geometry

# Caffe's ImageNet models crop a square of one of these sides from 256x256.
_IMAGENET_CROPS = range(224, 257)
# What the YOLO families pad with in training.
_YOLO_GREY = (114, 114, 114)


def choose_geometry(
    settings: Settings,
    preset: Preset | None,
    recorded: Recorded,
    shape: tuple[int, int, int],
    raw: bool,
    is_yolo: bool,
) -> Geometry:
    """The resize keys come first, then the preset, then what the model records."""
    config, key = settings.config, "preProcType"
    width, height = config.resize_width, config.resize_height
    is_open = not (width or height or config.resize_type or (preset and preset.geometry))
    if config.resize_type is ResizeType.LETTERBOX or (is_yolo and is_open):
        if width or height:
            raise config.error(
                "resizeWidth" if width else "resizeHeight",
                "does not go with a letterbox, which fits the picture to the input itself",
                "remove it; inWidth and inHeight change the input's size",
            )
        return Geometry(letterbox=config.pad_colour or _YOLO_GREY)
    if config.pad_colour:
        hint = "add inResizeType = letterbox, or remove it"
        raise config.error("inPadColour", "applies only to a letterbox", hint)
    if width or height or config.resize_type:
        key = "resizeWidth" if width else "resizeHeight"
        resize = (height or width or shape[1], width or height or shape[2])
        geometry = Geometry(resize, config.resize_type is ResizeType.SHORTER)
    else:
        geometry = (preset and preset.geometry) or _default_geometry(settings, recorded, shape)
    return covering(geometry, shape, config, key, raw)


def covering(
    geometry: Geometry, shape: tuple[int, int, int], config: Config, key: str, raw: bool = False
) -> Geometry:
    """A resize must leave enough to crop the input from. Raw frames are never resized."""
    if geometry.resize and (np.array(geometry.resize) < shape[1:]).any():
        if raw:
            return Geometry()
        raise config.error(
            key,
            f"resizes images to {geometry.resize[1]}x{geometry.resize[0]}, smaller than the"
            f" {shape[2]}x{shape[1]} input",
            "resize to at least the input's size; preProcType = 4 resizes to exactly that",
        )
    return geometry


def _default_geometry(
    settings: Settings, recorded: Recorded, shape: tuple[int, int, int]
) -> Geometry:
    size = shape[1:]
    if recorded.resize and recorded.crops and (np.array(recorded.resize) >= size).all():
        return Geometry(recorded.resize, spares_exact_size=True)
    imagenet = size[0] == size[1] in _IMAGENET_CROPS and shape[0] == 3
    if imagenet and settings.model_type is ModelType.CAFFE and not recorded.resize:
        return replace(IMAGENET, spares_exact_size=True)
    return Geometry()
