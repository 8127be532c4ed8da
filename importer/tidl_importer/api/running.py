"""`tidl run`: the whole model, as the board would run it."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from tidl_importer.bundle.load import contract_of, load_bundle
from tidl_importer.bundle.subject import open_subject
from tidl_importer.ir.base import describe
from tidl_importer.present.sections import Result, Section, listed
from tidl_importer.progress import Progress, silent
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.listing import list_samples
from tidl_importer.samples.reading import Reader
from tidl_importer.verify.running import StagedMachine
from tidl_proto.config import Overrides
from tidl_proto.errors import InputError
from tidl_proto.manifest import net_beside
from tidl_proto.outputs import Outputs
from tidl_sim.fixed import Array


@dataclass(frozen=True)
class Runnable:
    staged: StagedMachine
    contracts: list[Contract]
    output_names: list[str]
    files: list[Path]
    notes: list[str]


@dataclass(frozen=True)
class RunResult(Result):
    # Float32, frames first, in the model's own order and layout.
    outputs: dict[str, Array]
    files: list[Path]
    notes: list[str]

    def sections(self) -> list[Section]:
        frames = len(next(iter(self.outputs.values())))
        lines = [
            f"{name}: {describe(x.shape)} float32, from {x.min():.4g} to {x.max():.4g}"
            for name, x in self.outputs.items()
        ]
        shapes = [{"name": name, "shape": x.shape} for name, x in self.outputs.items()]
        title = f"{frames:,} frame(s) on the simulator"
        return [
            Section(title, lines, {"frames": frames, "outputs": shapes}),
            listed("Notes", "notes", self.notes),
            listed("Written", "files", self.files),
        ]


def run_model(
    source: Path | str,
    data: Path | str,
    save: Path | str | None = None,
    overrides: Overrides | None = None,
    progress: Progress = silent,
) -> RunResult:
    """`source` is a convert.txt or an import's JSON. `data` is as for `sampleInData`."""
    notes: list[str] = []
    entries = list_samples(Path(data), notes=notes)
    model = open_runnable(Path(source), overrides, progress)
    read = [*model.files, Path(data), *(own.path for e in entries for own in (e, *e.others))]
    files = [Path(save)] if save else []
    Outputs(read).check(*files)
    reader, parts = Reader(model.contracts), []
    batches = reader.batches(reader.frames(entries), model.staged.long_batch_size)
    total = reader.count(entries)
    model.staged.expect(total or 0)
    with progress("Running", total) as advance:
        for ran in model.staged.stream(batch.data for batch in batches):
            parts.append(ran.outputs)
            advance(ran.frames)
    outputs = {name: np.concatenate([part[name] for part in parts]) for name in model.output_names}
    for path in files:
        with Outputs(read) as written, ZipFile(written.open(path), "w") as archive:
            for name, values in outputs.items():  # np.savez would take some names for its options
                with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                    np.lib.format.write_array(stream, values)
    return RunResult(outputs, files, [*model.notes, *notes, *reader.notes])


def open_runnable(source: Path, overrides: Overrides | None, progress: Progress) -> Runnable:
    if source.suffix.lower() != ".json":
        with open_subject(source, overrides, progress, as_asked=True) as subject:
            draft = subject.pairing.draft
            names = [output.name for output in draft.whole.outputs]
            staged = subject.pairing.staged
            return Runnable(staged, draft.job.contracts, names, subject.files, subject.notes)
    if overrides:
        raise InputError("--set", "does not apply to a JSON", "give the convert.txt instead")
    net = net_beside(source)
    staged, (manifest, *_) = load_bundle(net)
    program = manifest.program
    named = [name for stage in program.nets for name in (stage.net, stage.params)]
    files = [source, net, *(net.parent / name for name in [*named, program.arrays_file] if name)]
    contracts = [contract_of(info, net) for info in program.inputs]
    return Runnable(staged, contracts, staged.program.output_names, files, [])
