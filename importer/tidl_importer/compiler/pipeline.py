"""The whole import: config, model, samples, binaries, proof."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from tidl_importer.api.importing import ImportResult, written_view
from tidl_importer.bundle.manifest import manifest_of
from tidl_importer.bundle.write import Destination, write_import
from tidl_importer.compiler.contract.opening import open_samples, sample_entries
from tidl_importer.compiler.draft import Prepared, prepare
from tidl_importer.config.settings import Settings
from tidl_importer.device.cores import assign_cores
from tidl_importer.frontends import ModelType
from tidl_importer.progress import Progress, silent
from tidl_importer.quantise import accurate, plain
from tidl_importer.quantise.fit import Quantised
from tidl_importer.samples.listing import Entry
from tidl_importer.samples.store import FrameStore
from tidl_importer.verify.cautions import cautions, inexact_rewrites
from tidl_importer.verify.pairing import Pairing
from tidl_importer.verify.verdict import measure
from tidl_proto.config import Overrides
from tidl_proto.net import encode_net
from tidl_proto.params import encode_params
from tidl_proto.params_layout import weight_densities
from tidl_sim.machine import Machine


@dataclass
class Built:
    quantised: Quantised
    binaries: tuple[bytes, bytes]
    pairing: Pairing


def import_model(
    config: Path | str, overrides: Overrides | None = None, progress: Progress = silent
) -> ImportResult:
    """Import as a convert.txt says. Binaries that fail their check go to tempDir/rejected."""
    settings = Settings.read(config, overrides)
    destination = Destination.of(settings.config)
    prepared, entries = prepare_with_samples(settings, progress)
    inputs = input_files(prepared, entries)
    destination.check(inputs)
    with open_samples(settings, prepared.model, entries, prepared.contracts, progress) as samples:
        built = build(prepared, samples, destination, progress)
        fitted = built.quantised.fitted
        measurement = measure(built.pairing, samples, fitted, progress)
        if not measurement.matches:
            measurement = measure(built.pairing, samples, fitted, progress, detailed=True)
            destination = destination.rejected()
        files = write_import(destination, built.binaries, built.pairing, samples, inputs, progress)
        warnings = prepared.warnings + samples.warnings + cautions(measurement)
        inexact = inexact_rewrites(prepared, samples)
    view = written_view(built.pairing, prepared.names, built.binaries[1])
    return ImportResult(built.quantised, measurement, view, len(samples), files, inexact, warnings)


def prepare_with_samples(settings: Settings, progress: Progress) -> tuple[Prepared, list[Entry]]:
    """A model that fits the device, and the files of its samples."""
    if settings.model_type is ModelType.CAFFE:
        settings.config.required_path("inputParamsFile")
    entries = sample_entries(settings.config)
    with progress("Reading the model", None):
        prepared = prepare(settings, entries)
        _ = prepared.lowered
    return prepared, entries


def samples_line(samples: FrameStore) -> str:
    """A setting that stands for the frames themselves, wherever their files are."""
    frames = hashlib.sha256()
    for index in range(len(samples)):
        for data in samples.data([index]):
            frames.update(data.tobytes())
    return f"sampleInData = {frames.hexdigest()}"


def input_files(prepared: Prepared, entries: list[Entry]) -> list[Path]:
    config = prepared.settings.config
    samples = [own.path for entry in entries for own in (entry, *entry.others)]
    return [config.file, *prepared.model_files, config.required_path("sampleInData"), *samples]


def build(
    prepared: Prepared, samples: FrameStore, destination: Destination, progress: Progress
) -> Built:
    """Quantise, then load the simulator from the bytes, so that the bytes are what is checked."""
    settings, frames = prepared.settings, (samples.data, len(samples))
    if settings.ti_method:
        quantised = plain.quantise(
            prepared.lowered, *frames, settings.round_add, settings.bits, progress
        )
    else:
        quantised = accurate.quantise(
            prepared.lowered, *frames, settings.steps, settings.bits, progress
        )
    params = encode_params(quantised.params, quantised.net)
    densities = weight_densities(quantised.net, params)
    assign_cores(quantised.net, densities, prepared.names, settings.config)
    binaries = encode_net(quantised.net), params
    machine = Machine.from_bytes(*binaries, destination.binaries)
    manifest = manifest_of(prepared, quantised, machine, binaries, destination.binaries)
    manifest.settings.append(samples_line(samples))
    return Built(quantised, binaries, Pairing(prepared, machine, manifest))
