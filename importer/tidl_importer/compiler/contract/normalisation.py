"""The mean and scale of an input: from keys, a preset or the model's files, and never a guess."""

from typing import NamedTuple

import numpy as np

from tidl_importer.config.keys import ImportConfig
from tidl_importer.config.settings import Settings
from tidl_importer.frontends import ModelType
from tidl_importer.frontends.model import Recorded
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.ir.rounding import only_rounds
from tidl_importer.samples.presets import PRESETS, Preset
from tidl_proto.caffe import read_mean
from tidl_proto.errors import InputError
from tidl_sim.fixed import Array

# A first layer that subtracts this much, or shrinks by this much, was made for 0..255.
_PIXEL_MEANS = (16, 240)
_PIXEL_SCALE = 1 / 16


class Sourced(NamedTuple):
    """Values for each channel, and the key or file that gave them; a default has no origin."""

    values: Array
    origin: str = ""


def choose_mean(
    config: ImportConfig,
    preset: Preset | None,
    recorded: Recorded,
    shape: tuple[int, int, int],
    warnings: list[str],
) -> Sourced | None:
    """None for a mean image that is recorded and missing."""
    file = config.mean_file
    if values := config.mean:
        if file:
            raise config.error("inMean", "is set as well as inMeanFile", "keep one")
        return Sourced(_per_channel(config, "inMean", values, shape[0]), "inMean")
    if file:
        return Sourced(_fitted(read_mean(file), str(file), shape, warnings), "inMeanFile")
    if preset and preset.mean:
        return Sourced(_per_channel(config, "preProcType", preset.mean, shape[0]), "preProcType")
    if recorded.mean_image is not None:
        image = _fitted(recorded.mean_image, recorded.mean_file, shape, warnings)
        return Sourced(image, recorded.origin)
    if recorded.mean_file:
        return None
    if any(recorded.mean):
        means = _per_channel(config, "the recorded mean_value", recorded.mean, shape[0])
        return Sourced(means, recorded.origin)
    return Sourced(np.zeros((1, 1, 1)))


def choose_scale(
    config: ImportConfig, preset: Preset | None, recorded: Recorded, channels: int
) -> Sourced:
    """The factor before the 255 / Q that inQuantFactor adds."""
    if values := config.scale:
        return Sourced(_per_channel(config, "inScale", values, channels), "inScale")
    if preset and preset.scale:
        return Sourced(_per_channel(config, "preProcType", preset.scale, channels), "preProcType")
    if q := config.input_q:
        differs = recorded.scale != 1 and not np.isclose(255 / q, recorded.scale, rtol=0.01)
        if differs and config.sample_checks:
            raise config.error(
                "inQuantFactor",
                f"gives a scale of {255 / q:g} in place of the {recorded.scale:g} that"
                f" {recorded.origin} records",
                "remove it; or, to replace the recorded scale, add inScale = 1",
            )
        return Sourced(np.ones((1, 1, 1)), "inQuantFactor")
    if recorded.scale != 1:
        return Sourced(np.full((1, 1, 1), recorded.scale), recorded.origin)
    return Sourced(np.ones((1, 1, 1)))


def uses_tensorflow_default(
    settings: Settings, preset: Preset | None, raw: bool, takes_pixels: bool
) -> bool:
    """Whether the config has a form in which TI's tool divides by 128, or 256 if unsigned."""
    config, kind = settings.config, settings.model_type
    if config.mean or config.mean_file:
        return False
    if preset in (PRESETS[2], PRESETS[5]):
        return kind in (ModelType.TENSORFLOW, ModelType.TFLITE)
    return kind is ModelType.TENSORFLOW and raw and not takes_pixels


def prepares_its_own_pixels(node: Node, graph: Graph) -> bool:
    """Whether the first layers centre or shrink 0..255, as caffe-jacinto's Bias of -128 does."""
    scale, shift = np.ones(1), np.zeros(1)
    while len(graph.users[node]) == 1:
        (node,) = graph.users[node]
        if only_rounds(node):
            continue
        if not (isinstance(node.op, ops.Affine) and node.op.is_linear and node.op.scale.all()):
            break
        scale, shift = scale * node.op.scale, shift * node.op.scale + node.op.biases
        means = -shift / scale
        centres = ((means > _PIXEL_MEANS[0]) & (means < _PIXEL_MEANS[1])).all()
        if centres or (np.abs(scale) < _PIXEL_SCALE).all():
            return True
    return False


def _per_channel(
    config: ImportConfig, key: str, values: tuple[float, ...] | list[float], channels: int
) -> Array:
    if len(values) not in (1, channels) and key == "preProcType":
        raise config.error(key, "is a preset for colour images", "use inMean and inScale instead")
    if len(values) not in (1, channels):
        raise config.error(
            key,
            f"gives {len(values)} values, and the input has {channels} channel(s)",
            "give one value, or one for each channel",
        )
    return np.array(values, np.float64).reshape(-1, 1, 1)


def _fitted(image: Array, file: str, shape: tuple[int, int, int], warnings: list[str]) -> Array:
    """The centre of a mean image, as Caffe crops it."""
    if len(image) != shape[0]:
        raise InputError(file, f"has {len(image)} channel(s), and the input has {shape[0]}")
    top, left = (np.subtract(image.shape, shape) // 2)[1:]
    if min(top, left) < 0:
        warnings.append(f"{file} is smaller than the input, so each channel's average is used")
        return np.asarray(image.mean(axis=(1, 2), keepdims=True))
    return image[:, top : top + shape[1], left : left + shape[2]]
