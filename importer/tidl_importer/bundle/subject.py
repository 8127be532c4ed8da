"""The model, binaries and samples that a convert.txt names, opened together."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tidl_importer.bundle.destination import Destination
from tidl_importer.bundle.load import Bundle, load_binaries, load_bundle
from tidl_importer.bundle.manifest import make_bundle
from tidl_importer.compiler.binaries import make_binaries
from tidl_importer.compiler.draft import Draft, make_draft
from tidl_importer.compiler.job import Job, read_job
from tidl_importer.compiler.program import ProgramWriter
from tidl_importer.config.settings import Settings
from tidl_importer.progress import Progress
from tidl_importer.samples.store import FrameStore
from tidl_importer.verify.pairing import Pairing, unlike_error
from tidl_importer.verify.running import StagedMachine
from tidl_proto.config import Overrides, Role
from tidl_proto.manifest import Manifest, beside
from tidl_sim.machine import Machine


@dataclass(frozen=True)
class Subject:
    net: Path
    pairing: Pairing
    samples: FrameStore
    # The samples that the binaries may have been fitted on.
    fitted: Collection[int]
    # Whether these very frames set the binaries' ranges.
    calibrated_on_samples: bool
    files: list[Path]
    notes: list[str]


@contextmanager
def open_subject(
    config: Path | str, overrides: Overrides | None, progress: Progress, as_asked: bool = False
) -> Iterator[Subject]:
    """The written binaries or, if there are none, ones made in memory.

    With `as_asked`, they are also made in memory if `overrides` asks for other binaries.
    """
    settings = Settings.read(config, overrides)
    to, job = Destination.of(settings.config), read_job(settings, progress)
    files, notes = [*job.files, *to.binaries, beside(to.net)], list[str]()
    with job.open_samples(progress) as samples:
        frames = samples.digest()
        machine, manifest = load_binaries(*to.binaries, []) if to.net.exists() else (None, None)
        changed = changes_since(job, frames, manifest) if manifest else []
        # Binaries that do not record what they came from may differ from any override.
        may_differ = changed or not (manifest and manifest.samples_sha256)
        keys = {key.strip().lower() for key in overrides or {}}
        keys -= {setting.key.lower() for setting in settings.config.given(Role.TASK)}
        if machine and not (
            as_asked and may_differ and keys - {"outputnetfile", "outputparamsfile"}
        ):
            if changed:
                since = f"was imported before {', '.join(changed)} changed"
                notes.append(f"{to.net} {since}; import again to bring it up to date")
            same = manifest is not None and manifest.samples_sha256 == frames
            as_written = replace(job, tail=frozenset(manifest.host_tail if manifest else ()))
            draft = make_draft(as_written, samples)
            bundle = load_bundle(*to.binaries, notes) if manifest else _bare(draft, machine)
            pairing = Pairing(draft, *bundle)
            yield Subject(to.net, pairing, samples, range(len(samples)), same, files, notes)
            return
        reason = "was imported with other settings" if machine else "does not exist"
        notes.append(f"{to.net} {reason}, so the model was imported in memory")
        binaries = make_binaries(make_draft(job, samples), samples, progress)
        pairing = Pairing(binaries.draft, *make_bundle(binaries, samples, to.net))
        yield Subject(to.net, pairing, samples, binaries.fitted, True, files, notes)


def _bare(draft: Draft, machine: Machine) -> Bundle:
    """Another tool's net, taken to be the whole model."""
    (net, *others), writer = draft.nets, ProgramWriter(draft.whole)
    shapes = [net.lowered.tensor[node].size for node in net.graph.output_nodes]
    fits = sorted(shapes) == sorted(tensor.size for tensor in machine.outputs)
    if (
        others
        or not fits
        or net.sources != draft.whole.inputs
        or len(machine.inputs) != len(net.sources)
    ):
        raise unlike_error(machine, draft)
    for part in draft.parts:
        if part.on_device:
            writer.add_net(net, machine, {})
        else:
            writer.add_host(part)
    writer.finish()
    return Bundle(StagedMachine(writer.program(), [machine]), [])


def changes_since(job: Job, frames: str, manifest: Manifest) -> list[str]:
    differing = job.settings.deciding().items() ^ manifest.settings.items()
    changed = sorted({key for key, _ in differing})
    if manifest.samples_sha256 not in ("", frames):
        changed.append("the samples")
    return changed if job.model_digest() == manifest.model_sha256 else [*changed, "the model"]
