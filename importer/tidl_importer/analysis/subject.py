"""The model, binaries and samples that a convert.txt names, opened together."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tidl_importer.analysis.pairing import Pairing
from tidl_importer.binaries import load_binaries
from tidl_importer.pipeline import build, input_files, prepare_with_samples
from tidl_importer.preparation import Prepared
from tidl_importer.progress import Progress
from tidl_importer.samples.opening import open_samples
from tidl_importer.samples.store import FrameStore
from tidl_importer.settings import Settings
from tidl_importer.writing import Destination
from tidl_proto.config import Overrides
from tidl_proto.manifest import Manifest, beside


@dataclass
class Subject:
    pairing: Pairing
    samples: FrameStore
    inputs: list[Path]
    notes: list[str]


@contextmanager
def open_subject(
    config: Path | str, overrides: Overrides | None, progress: Progress, as_asked: bool = False
) -> Iterator[Subject]:
    """The written binaries or, if there are none, ones made in memory.

    With `as_asked`, they are also made in memory if `overrides` asks for other binaries.
    """
    settings = Settings.read(config, overrides)
    destination = Destination.of(settings.config)
    prepared, entries = prepare_with_samples(settings, progress)
    inputs = [*input_files(prepared, entries), *destination.binaries, beside(destination.net)]
    notes: list[str] = []
    written = load_binaries(*destination.binaries, notes) if destination.net.exists() else None
    changed = _changes(prepared, written[1]) if written and written[1] else []
    asked = {key.lower() for key in overrides or {}} & {key.lower() for key in changed}
    with open_samples(settings, prepared.model, entries, prepared.contracts, progress) as samples:
        if written and not (as_asked and asked):
            pairing = Pairing(prepared, *written)
            notes += [
                f"{destination.net} was imported before {', '.join(changed)} changed; import"
                " again to bring it up to date"
            ] * bool(changed)
        else:
            reason = "was imported with other settings" if written else "does not exist"
            notes.append(f"{destination.net} {reason}, so the model was imported in memory")
            pairing = build(prepared, samples, destination, progress).pairing
        yield Subject(pairing, samples, inputs, notes)


def _changes(prepared: Prepared, manifest: Manifest) -> list[str]:
    lines = set(prepared.settings.deciding()) ^ set(manifest.settings)
    keys = sorted({line.partition(" =")[0] for line in lines})
    return keys + ["the model"] * (prepared.model_digest != manifest.model_sha256)
