"""The model, binaries and samples that a convert.txt names, opened together."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tidl_importer.bundle.load import load_binaries
from tidl_importer.bundle.write import Destination
from tidl_importer.compiler.contract.opening import open_samples
from tidl_importer.compiler.draft import Prepared
from tidl_importer.compiler.pipeline import build, input_files, prepare_with_samples, samples_line
from tidl_importer.config.settings import Settings
from tidl_importer.progress import Progress
from tidl_importer.samples.store import FrameStore
from tidl_importer.verify.pairing import Pairing
from tidl_proto.config import Overrides
from tidl_proto.manifest import Manifest, beside

COMPANIONS = ("tidl.json", "infer.txt", "input.y", "mean.y", "output.bin")


@dataclass
class Subject:
    pairing: Pairing
    samples: FrameStore
    # The samples that the binaries may have been fitted on.
    fitted: Collection[int]
    # Whether these very frames set the binaries' ranges.
    calibrated_on_samples: bool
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
    inputs = [*input_files(prepared, entries), *destination.binaries]
    inputs += [beside(destination.net, end) for end in COMPANIONS]
    notes: list[str] = []
    written = load_binaries(*destination.binaries, notes) if destination.net.exists() else None
    manifest = written[1] if written else None
    with open_samples(settings, prepared.model, entries, prepared.contracts, progress) as samples:
        line = samples_line(samples)
        changed = _changes(prepared, line, manifest) if manifest else []
        if written and not (as_asked and _asks_for_others(overrides, manifest, changed)):
            if changed:
                notes.append(
                    f"{destination.net} was imported before {', '.join(changed)} changed; import"
                    " again to bring it up to date"
                )
            same = manifest is not None and line in manifest.settings
            fitted = range(len(samples))
            yield Subject(Pairing(prepared, *written), samples, fitted, same, inputs, notes)
            return
        reason = "was imported with other settings" if written else "does not exist"
        notes.append(f"{destination.net} {reason}, so the model was imported in memory")
        built = build(prepared, samples, destination, progress)
        yield Subject(built.pairing, samples, built.quantised.fitted, True, inputs, notes)


def _records_samples(manifest: Manifest | None) -> bool:
    return manifest is not None and any(x.startswith("sampleInData") for x in manifest.settings)


def _changes(prepared: Prepared, samples: str, manifest: Manifest) -> list[str]:
    lines = set(prepared.settings.deciding())
    if _records_samples(manifest):
        lines.add(samples)
    keys = sorted({line.partition(" =")[0] for line in lines ^ set(manifest.settings)})
    return keys if prepared.model_digest == manifest.model_sha256 else [*keys, "the model"]


def _asks_for_others(
    overrides: Overrides | None, manifest: Manifest | None, changed: list[str]
) -> bool:
    """Binaries that do not record what they came from are taken to differ from any override."""
    keys = {key.strip().lower() for key in overrides or {}} - {"outputnetfile", "outputparamsfile"}
    return bool(keys) and (bool(changed) or not _records_samples(manifest))
