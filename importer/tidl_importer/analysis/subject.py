"""The model, binaries and samples that a convert.txt names, opened together."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tidl_importer.analysis.pairing import Pairing
from tidl_importer.binaries import load_binaries
from tidl_importer.pipeline import build, prepare_with_samples
from tidl_importer.progress import Progress
from tidl_importer.samples.opening import open_samples
from tidl_importer.samples.store import FrameStore
from tidl_importer.settings import Settings
from tidl_importer.writing import Destination
from tidl_proto.config import Overrides


@dataclass
class Subject:
    pairing: Pairing
    samples: FrameStore
    inputs: list[Path]
    notes: list[str]


@contextmanager
def open_subject(
    config: Path | str, overrides: Overrides | None, progress: Progress
) -> Iterator[Subject]:
    """If the binaries have not been written, they are made in memory."""
    settings = Settings.read(config, overrides)
    destination = Destination.of(settings.config)
    notes: list[str] = []
    prepared, entries = prepare_with_samples(settings, progress)
    inputs = [
        settings.config.file,
        settings.config.required_path("sampleInData"),
        *prepared.model.files,
    ]
    inputs += [*destination.binaries, *(entry.path for entry in entries)]
    with open_samples(settings.config, entries, prepared.contracts, progress) as samples:
        if destination.net.exists():
            pairing = Pairing(prepared, *load_binaries(*destination.binaries, notes))
        else:
            notes.append(f"{destination.net} does not exist, so the model was imported in memory")
            pairing = build(prepared, samples, destination, progress).pairing
        yield Subject(pairing, samples, inputs, notes)
