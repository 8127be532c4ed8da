"""Choosing the input contract: explicit keys first, then what the model records."""

import numpy as np

from tidl_importer.compiler.contract.geometry import choose_geometry
from tidl_importer.compiler.contract.normalisation import (
    Sourced,
    choose_mean,
    choose_scale,
    prepares_its_own_pixels,
    uses_tensorflow_default,
)
from tidl_importer.config.keys import ImportConfig
from tidl_importer.config.settings import Settings
from tidl_importer.config.values import USUAL_CHOICES
from tidl_importer.frontends import ModelType
from tidl_importer.frontends.model import Model, Recorded
from tidl_importer.ir.base import as_map
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.samples.contract import SIGNED_MIDDLE, Contract
from tidl_importer.samples.listing import Entry, Kind, are_raw
from tidl_importer.samples.presets import IMAGENET, PRESETS, Preset
from tidl_proto.errors import InputError
from tidl_sim.fixed import Array

# TI's input Q for a TensorFlow model, by whether the input is signed.
_TENSORFLOW_Q = {True: 32640, False: 65280}


def choose_contracts(
    settings: Settings,
    model: Model,
    graph: Graph,
    entries: list[Entry],
    warnings: list[str],
    is_yolo: bool = False,
) -> list[Contract]:
    """One for each input. With no `entries`, the config says what kind the samples will be."""
    raw = are_raw(entries) if entries else _names_raw_samples(settings.config)
    return [
        choose_contract(settings, model, graph, node, raw, warnings, is_yolo)
        for node in graph.inputs
    ]


def choose_contract(
    settings: Settings,
    model: Model,
    graph: Graph,
    node: Node,
    raw: bool,
    warnings: list[str],
    is_yolo: bool = False,
) -> Contract:
    config, shape = settings.config, as_map(node.shape)
    preset = None if config.preset is None else PRESETS[config.preset]
    recorded, q = model.recorded.get(node.name, Recorded("")), config.input_q
    geometry = choose_geometry(settings, preset, recorded, shape, raw, is_yolo)
    found_mean = choose_mean(config, preset, recorded, shape, warnings)
    mean = found_mean or Sourced(np.zeros((1, 1, 1)), recorded.origin)
    scale = choose_scale(config, preset, recorded, shape[0])
    has_mean = found_mean is None or bool(mean.values.any())
    self_scaling = prepares_its_own_pixels(node, graph)
    declared = bool(scale.origin or mean.origin or preset or recorded.origin or self_scaling)
    signed = _choose_sign(config, preset, mean.values if has_mean else None, raw, declared)

    if not scale.origin and uses_tensorflow_default(settings, preset, raw, self_scaling):
        q = _TENSORFLOW_Q[signed]
        scale = scale._replace(origin="TI's default for TensorFlow models")
    # A model that is checked on its own has no pre-processing to be wrong.
    if config.has("sampleInData"):
        if found_mean is None and not (raw and signed):
            raise _missing_mean_file(recorded)
        if not (scale.origin or recorded.origin or self_scaling):
            # TI's tool feeds raw frames as they are, and pictures as preProcType 0 does.
            as_in_ti = raw or (bool(config.stats_tool) and geometry.resize == IMAGENET.resize)
            _require_scale_of_one(settings, node, declared, as_in_ti, warnings)

    factors = scale.values * 255 / (q or 255)
    origins = dict.fromkeys(origin for origin in (mean.origin, scale.origin) if origin)
    return Contract(
        node.name,
        shape,
        signed,
        q if q and (factors != 1).any() else 255,
        config.colour_order or (preset and preset.order) or model.colour_order,
        geometry,
        mean.values,
        factors,
        recentred=signed and not has_mean and not raw,
        origin="from " + " and ".join(origins) if origins else "",
        unseen_mean_file=recorded.mean_file if found_mean is None else "",
        pixel_max=config.pixel_max or 0.0,
        mean_is_default=not (mean.origin or recorded.origin),
        # A data layer that records a mean and no scale was trained with 1.
        scale_is_default=not scale.origin and not _comes_from_the_model(mean, recorded),
        scale_is_stated=bool(config.scale or config.input_q),
    )


def _choose_sign(
    config: ImportConfig, preset: Preset | None, mean: Array | None, raw: bool, declared: bool
) -> bool:
    """Whether the board is fed signed bytes. `declared`: something gives the pre-processing."""
    if config.signed is not None:
        return config.signed
    if raw:
        # Raw frames are the board's bytes, which TI's tool takes as signed.
        return mean is not None or not declared
    return mean is not None and (bool(preset and preset.mean) or _signed_loses_less(mean))


def _comes_from_the_model(mean: Sourced, recorded: Recorded) -> bool:
    return bool(recorded.origin) and mean.origin in ("", recorded.origin)


def _names_raw_samples(config: ImportConfig) -> bool:
    if config.raw_samples is not None:
        return config.raw_samples
    return config.has("sampleInData") and config.samples.suffix.lower() in Kind.RAW.value


def _signed_loses_less(mean: Array) -> bool:
    """A signed input clamps pixels far from the mean; an unsigned one flattens a mean image."""
    if mean.shape[1:] == (1, 1):
        return bool((mean == SIGNED_MIDDLE).all())
    # The mean squared errors, for pixels that are spread evenly over 0..255.
    clamping = (np.abs(mean - SIGNED_MIDDLE) ** 3 / (3 * 256)).mean()
    flattening = mean.var(axis=(1, 2)).mean()
    return bool(clamping <= flattening)


def _require_scale_of_one(
    settings: Settings, node: Node, declared: bool, as_in_ti: bool, warnings: list[str]
) -> None:
    """Nothing gives a scale. That means 1 only for Caffe, where it is the format's own default."""
    config = settings.config
    if settings.model_type is ModelType.CAFFE:
        if declared:
            return
        if as_in_ti:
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
