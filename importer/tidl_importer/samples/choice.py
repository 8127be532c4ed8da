"""Choosing the input contract: explicit keys first, then what the model records."""

from dataclasses import replace

import numpy as np

from tidl_importer.frontends import ModelType
from tidl_importer.frontends.model import Model, Recorded
from tidl_importer.ir import ops
from tidl_importer.ir.base import as_map
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.geometry import Geometry
from tidl_importer.samples.listing import Entry
from tidl_importer.samples.opening import are_raw
from tidl_importer.samples.presets import IMAGENET, PRESETS, Preset
from tidl_importer.settings import MAX_INPUT_SIDE, Settings, optional_size
from tidl_proto.config import INT32_MAX, Config
from tidl_proto.errors import InputError
from tidl_sim.fixed import Array

_TENSORFLOW_Q = {True: 32640, False: 65280}
_IMAGENET_CROPS = range(224, 257)


def read_preset(config: Config) -> Preset | None:
    number = config.choice("preProcType", {str(number): number for number in PRESETS})
    return None if number is None else PRESETS[number]


def choose_contracts(
    settings: Settings, model: Model, graph: Graph, entries: list[Entry], warnings: list[str]
) -> list[Contract]:
    """One for each input. With no `entries`, as for pictures."""
    raw = bool(entries) and are_raw(entries)
    return [choose_contract(settings, model, graph, node, raw, warnings) for node in graph.inputs]


def choose_contract(
    settings: Settings, model: Model, graph: Graph, node: Node, raw: bool, warnings: list[str]
) -> Contract:
    config, shape = settings.config, as_map(node.shape)
    preset, recorded = read_preset(config), model.recorded.get(node.name, Recorded(""))
    element_type = config.choice("inElementType", {"unsigned": 0, "signed": 1})
    mean, mean_origin = _mean(config, preset, recorded, shape, warnings)
    scale, scale_origin = _scale(config, preset, recorded, shape[0])
    q = optional_size(config, "inQuantFactor", INT32_MAX)
    if q and scale_origin == recorded.origin != "":
        if not np.isclose(255 / q, recorded.scale, rtol=0.01):
            warnings.append(
                f"inQuantFactor = {q} replaces the scale of {recorded.scale:g} that"
                f" {recorded.origin} records; remove it unless that is what you want"
            )
        scale, scale_origin = np.ones((1, 1, 1)), ""
    has_mean = mean is None or bool(mean.any())
    declared = bool(scale_origin or mean_origin or preset or model.recorded)
    takes_pixels = declared or not raw or _subtracts_its_own_mean(node, graph)
    signed = bool(element_type) if element_type is not None else has_mean or not takes_pixels
    if mean is None and not (raw and signed):
        raise InputError(
            recorded.origin,
            f"records the mean file {recorded.mean_file}, which cannot be found",
            "set inMeanFile to its path or inMean to the channels' means (inMean = 0 for none)",
        )
    from_tensorflow = settings.model_type is ModelType.TENSORFLOW or (
        settings.model_type is ModelType.TFLITE and preset in (PRESETS[2], PRESETS[5])
    )
    if q is None and from_tensorflow and not scale_origin and mean_origin != "inMean":
        q, scale_origin = _TENSORFLOW_Q[signed], "TI's default for TensorFlow models"
    elif q:
        scale_origin = scale_origin or "inQuantFactor"
    elif not declared and not _subtracts_its_own_mean(node, graph):
        warnings.append(
            "the model records no pre-processing and the config declares none, so it is fed the"
            " bytes as they are; if it was trained on scaled pixels, set inScale (and inMean)"
            + "; they are read as signed, so for plain pixels set inElementType = 0"
            * signed
        )
    scale = scale * 255 / (q or 255)
    order = config.choice("inDataFormat", {"bgr": 0, "rgb": 1})
    origins = dict.fromkeys(origin for origin in (mean_origin, scale_origin) if origin)
    return Contract(
        node.name,
        shape,
        signed,
        q if q and (scale != 1).any() else 255,
        ("BGR", "RGB")[order]
        if order is not None
        else (preset and preset.order) or model.colour_order,
        choose_geometry(config, preset, shape, _default_geometry(settings, recorded, shape), raw),
        np.zeros((1, 1, 1)) if mean is None else mean,
        scale,
        recentred=signed and not has_mean and not raw,
        origin="from " + " and ".join(origins) if origins else "",
        unseen_mean_file=recorded.mean_file if mean is None else "",
    )


def per_channel(
    config: Config, key: str, values: tuple[float, ...] | list[float], channels: int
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


def _mean(
    config: Config,
    preset: Preset | None,
    recorded: Recorded,
    shape: tuple[int, int, int],
    warnings: list[str],
) -> tuple[Array | None, str]:
    """None for a mean image that is recorded and missing."""
    if values := config.numbers("inMean"):
        if config.text("inMeanFile"):
            raise config.error("inMean", "is set as well as inMeanFile", "keep one")
        if not all(abs(value) <= 1024 for value in values):
            raise config.error("inMean", "is far outside 0..255", "give it in pixel units")
        if 0 < max(values) < 1:
            warnings.append(
                "inMean is in pixel units, 0..255; a mean for 0..1 data must be multiplied by 255"
            )
        return per_channel(config, "inMean", values, shape[0]), "inMean"
    if preset and preset.mean and not config.text("inMeanFile"):
        return per_channel(config, "preProcType", preset.mean, shape[0]), "preProcType"
    origin = "inMeanFile" if config.text("inMeanFile") else recorded.origin
    if (image := recorded.mean_image) is not None:
        if len(image) != shape[0]:
            raise InputError(
                recorded.mean_file, f"has {len(image)} channel(s), and the input has {shape[0]}"
            )
        top, left = (np.subtract(image.shape, shape) // 2)[1:]
        if min(top, left) < 0:
            warnings.append(
                f"{recorded.mean_file} is smaller than the input, so each channel's average is used"
            )
            return image.mean(axis=(1, 2), keepdims=True), origin
        return image[:, top : top + shape[1], left : left + shape[2]], origin
    if recorded.mean_file:
        return None, origin
    if any(recorded.mean):
        return per_channel(config, "the recorded mean_value", recorded.mean, shape[0]), origin
    return np.zeros((1, 1, 1)), ""


def _scale(
    config: Config, preset: Preset | None, recorded: Recorded, channels: int
) -> tuple[Array, str]:
    if values := config.numbers("inScale"):
        if not all(values):
            raise config.error(
                "inScale", "is 0", "give a factor such as 1/255 or 0.0039, with a decimal point"
            )
        return per_channel(config, "inScale", values, channels), "inScale"
    if preset and preset.scale:
        return per_channel(config, "preProcType", preset.scale, channels), "preProcType"
    return np.full((1, 1, 1), recorded.scale), recorded.origin if recorded.scale != 1 else ""


def _subtracts_its_own_mean(node: Node, graph: Graph) -> bool:
    """A first layer like caffe-jacinto's Bias of -128 shows that the model takes plain pixels."""
    for user in graph.users[node]:
        if isinstance(user.op, ops.Affine) and user.op.is_linear and user.op.scale.all():
            means = -user.op.biases / user.op.scale
            return bool(((means > 16) & (means < 240)).all())
    return False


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


def choose_geometry(
    config: Config,
    preset: Preset | None,
    shape: tuple[int, int, int],
    default: Geometry,
    raw: bool = False,
) -> Geometry:
    geometry, key = (preset and preset.geometry) or default, "preProcType"
    if (
        "resizeWidth" in config.settings
        or "resizeHeight" in config.settings
        or "inResizeType" in config.settings
    ):
        width, height = (
            config.integer(name, 1, MAX_INPUT_SIDE) for name in ("resizeWidth", "resizeHeight")
        )
        key = "resizeWidth" if width else "resizeHeight"
        keep_aspect = bool(config.choice("inResizeType", {"exact": 0, "shorter": 1}))
        resize = (height or width or shape[1], width or height or shape[2])
        geometry = Geometry(resize, keep_aspect)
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
