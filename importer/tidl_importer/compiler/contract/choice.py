"""Choosing the input contract: explicit keys first, then what the model records."""

from dataclasses import replace

import numpy as np

from tidl_importer.compiler.contract.normalisation import (
    USUAL_CHOICES,
    Sourced,
    choose_mean,
    choose_scale,
    has_ti_s_tensorflow_scale,
    prepares_its_own_pixels,
)
from tidl_importer.compiler.contract.opening import are_raw
from tidl_importer.config.settings import MAX_INPUT_SIDE, Settings, optional_size
from tidl_importer.frontends import ModelType
from tidl_importer.frontends.model import Model, Recorded
from tidl_importer.ir.base import as_map
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.samples.contract import SIGNED_MIDDLE, Contract
from tidl_importer.samples.geometry import Geometry
from tidl_importer.samples.listing import Entry, Kind
from tidl_importer.samples.presets import IMAGENET, PRESETS, Preset
from tidl_proto.config import INT32_MAX, Config
from tidl_proto.errors import InputError
from tidl_sim.fixed import Array

# TI's input Q for a TensorFlow model, by whether the input is signed.
_TENSORFLOW_Q = {True: 32640, False: 65280}
_IMAGENET_CROPS = range(224, 257)


def read_preset(config: Config) -> Preset | None:
    number = config.choice("preProcType", {str(number): number for number in PRESETS})
    return None if number is None else PRESETS[number]


def choose_contracts(
    settings: Settings, model: Model, graph: Graph, entries: list[Entry], warnings: list[str]
) -> list[Contract]:
    """One for each input. With no `entries`, the config says what kind the samples will be."""
    raw = are_raw(entries) if entries else _names_raw_samples(settings.config)
    return [choose_contract(settings, model, graph, node, raw, warnings) for node in graph.inputs]


def choose_contract(
    settings: Settings, model: Model, graph: Graph, node: Node, raw: bool, warnings: list[str]
) -> Contract:
    config, shape = settings.config, as_map(node.shape)
    preset, recorded = read_preset(config), model.recorded.get(node.name, Recorded(""))
    geometry = choose_geometry(
        config, preset, shape, _default_geometry(settings, recorded, shape), raw
    )
    q = optional_size(config, "inQuantFactor", INT32_MAX)
    found_mean = choose_mean(config, preset, recorded, shape, warnings)
    mean = found_mean or Sourced(np.zeros((1, 1, 1)), recorded.origin)
    scale = choose_scale(config, preset, recorded, shape[0], q, warnings)
    has_mean = found_mean is None or bool(mean.values.any())
    self_scaling = prepares_its_own_pixels(node, graph)
    declared = bool(scale.origin or mean.origin or preset or recorded.origin or self_scaling)

    stated_sign = config.choice("inElementType", {"unsigned": 0, "signed": 1})
    if stated_sign is not None:
        signed = bool(stated_sign)
    elif raw:
        # Raw frames are the board's bytes, which TI's tool takes as signed.
        signed = has_mean or not declared
    else:
        signed = has_mean and (bool(preset and preset.mean) or _signed_loses_less(mean.values))

    if not scale.origin and has_ti_s_tensorflow_scale(settings, preset, raw, self_scaling):
        q = _TENSORFLOW_Q[signed]
        scale = scale._replace(origin="TI's default for TensorFlow models")
    # A model that is checked on its own has no pre-processing to be wrong.
    if config.text("sampleInData"):
        if found_mean is None and not (raw and signed):
            raise _missing_mean_file(recorded)
        if not (scale.origin or recorded.origin or self_scaling):
            _require_scale_of_one(settings, node, declared, raw, warnings)

    factors = scale.values * 255 / (q or 255)
    origins = dict.fromkeys(origin for origin in (mean.origin, scale.origin) if origin)
    return Contract(
        node.name,
        shape,
        signed,
        q if q and (factors != 1).any() else 255,
        _colour_order(config, preset, model),
        geometry,
        mean.values,
        factors,
        recentred=signed and not has_mean and not raw,
        origin="from " + " and ".join(origins) if origins else "",
        unseen_mean_file=recorded.mean_file if found_mean is None else "",
        pixel_max=_pixel_max(config),
        mean_is_default=not (mean.origin or recorded.origin),
        # A data layer that records a mean and no scale was trained with 1.
        scale_is_default=not scale.origin and not _is_the_model_s_own(mean, recorded),
    )


def _is_the_model_s_own(mean: Sourced, recorded: Recorded) -> bool:
    return bool(recorded.origin) and mean.origin in ("", recorded.origin)


def _names_raw_samples(config: Config) -> bool:
    stated, path = config.flag("rawSampleInData"), config.path("sampleInData")
    if stated is not None:
        return stated
    return path is not None and path.suffix.lower() in Kind.RAW.value


def _signed_loses_less(mean: Array) -> bool:
    """A signed input clamps pixels far from the mean; an unsigned one flattens a mean image."""
    if mean.shape[1:] == (1, 1):
        return bool((mean == SIGNED_MIDDLE).all())
    # The mean squared errors, for pixels that are spread evenly over 0..255.
    clamping = (np.abs(mean - SIGNED_MIDDLE) ** 3 / (3 * 256)).mean()
    flattening = mean.var(axis=(1, 2)).mean()
    return bool(clamping <= flattening)


def _require_scale_of_one(
    settings: Settings, node: Node, declared: bool, raw: bool, warnings: list[str]
) -> None:
    """Nothing gives a scale. That means 1 only for Caffe, where it is the format's own default."""
    config = settings.config
    if settings.model_type is ModelType.CAFFE:
        if declared:
            return
        if raw or config.text("tidlStatsTool"):
            warnings.append(
                "no pre-processing is recorded or declared, so the model is fed the bytes as they"
                " are, as in TI's tool; inScale = 1 confirms that"
            )
            return
    raise config.error(
        "inScale",
        f'is not set, and the model does not record what range of values "{node.name}" takes',
        USUAL_CHOICES,
    )


def _missing_mean_file(recorded: Recorded) -> InputError:
    return InputError(
        recorded.origin,
        f"records the mean file {recorded.mean_file}, which cannot be found",
        "set inMeanFile to its path or inMean to the channels' means (inMean = 0 for none)",
    )


def _colour_order(config: Config, preset: Preset | None, model: Model) -> str:
    stated = config.choice("inDataFormat", {"bgr": 0, "rgb": 1})
    if stated is not None:
        return ("BGR", "RGB")[stated]
    return preset.order if preset and preset.order else model.colour_order


def _pixel_max(config: Config) -> float:
    values = config.numbers("inPixelMax")
    if len(values) > 1 or min(values, default=1) <= 0:
        raise config.error("inPixelMax", "is not one positive number", "give 4095 for 12 bits")
    return values[0] if values else 0.0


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
