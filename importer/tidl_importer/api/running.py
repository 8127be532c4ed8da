"""`tidl run`: the whole model as the board would run it, and its answers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

import numpy as np

from tidl_importer.api.loading import computable
from tidl_importer.bundle.runnable import names_binaries, open_runnable
from tidl_importer.compiler.job import read_job
from tidl_importer.compiler.task.choose import ChosenTask
from tidl_importer.config.settings import Settings
from tidl_importer.present.drawings import Drawings
from tidl_importer.present.sections import Result, Section, listed
from tidl_importer.progress import Progress, silent
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.listing import Entry, Kind, are_raw, list_samples
from tidl_importer.samples.reading import Batch, Reader
from tidl_proto.config import Overrides
from tidl_proto.errors import InputError
from tidl_proto.outputs import Outputs
from tidl_runtime.answers import Answer
from tidl_runtime.shortcut import Shortcut
from tidl_sim import parallel
from tidl_sim.fixed import Array

# Each batch with its outputs by name.
Results = Iterator[tuple[Batch, dict[str, Array]]]


class FrameAnswer(NamedTuple):
    file: Path
    # From 0, in a file that may hold several frames; None for a picture.
    frame: int | None
    answer: Answer

    def lines(self) -> list[str]:
        title = f"{self.file}" if self.frame is None else f"{self.file}, frame {self.frame + 1}"
        return [title, *(f"  {line}" for line in self.answer.lines())]

    def to_json(self) -> dict[str, Any]:
        return {"file": str(self.file), "frame": self.frame or 0, **self.answer.to_json()}


@dataclass
class RunResult(Result):
    task: str
    in_float: bool
    frames: int = 0
    # None if they were handed to `each` instead.
    answers: list[FrameAnswer] | None = None
    # Float32, frames first, in the model's own order and layout. With `each`, only if saved.
    outputs: dict[str, Array] = field(default_factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def sections(self) -> list[Section]:
        where = "through the float model" if self.in_float else "on the simulator"
        shapes = [{"name": name, "shape": [self.frames, *x]} for name, x in self.shapes.items()]
        fields = {"task": self.task, "float": self.in_float, "frames": self.frames}
        return [
            Section(lines=[line for found in self.answers or [] for line in found.lines()]),
            Section(
                lines=[f"{self.frames:,} frame(s) {where}"], fields=fields | {"outputs": shapes}
            ),
            listed("Notes", "notes", self.notes),
            Section("Written", _summarised(self.files), {"files": list(map(str, self.files))}),
        ]

    def to_json(self) -> dict[str, Any]:
        if self.answers is None:
            return super().to_json()
        return super().to_json() | {"answers": [found.to_json() for found in self.answers]}


def _summarised(files: list[Path]) -> list[str]:
    if len(files) <= 3:
        return list(map(str, files))
    return [str(files[0]), f"{len(files) - 2:,} more", str(files[-1])]


class _Engine(NamedTuple):
    """The binaries or the float model."""

    run: Callable[[Iterable[Batch]], Results]
    batch_size: int
    contracts: list[Contract]
    task: ChosenTask
    files: list[Path]
    notes: list[str]
    # With one, `run` gives what it reads, and not the model's outputs.
    shortcut: Shortcut | None = None


def run_model(
    source: Path | str,
    data: Path | str,
    save: Path | str | None = None,
    overrides: Overrides | None = None,
    progress: Progress = silent,
    *,
    draw: Path | str | None = None,
    in_float: bool = False,
    each: Callable[[FrameAnswer], None] | None = None,
) -> RunResult:
    """`source` is a convert.txt, an import's JSON or an inference config.

    `data` is as for `sampleInData`. `each` is given the answers as they come; the result then
    keeps none, so that a video of any length fits in memory.
    """
    notes: list[str] = []
    entries = list_samples(Path(data), notes=notes)
    keeps_outputs = bool(save) or not each
    if in_float:
        engine = _float_model(Path(source), overrides, progress)
    else:
        engine = _binaries(Path(source), entries, overrides, progress, keeps_outputs)
    read = [*engine.files, Path(data), *(own.path for e in entries for own in (e, *e.others))]
    reader, contract = Reader(engine.contracts), engine.contracts[0]
    pictures = {entry.path for entry in entries if entry.kind is Kind.IMAGE}
    result, answers, parts = RunResult(engine.task.info.kind, in_float), list[FrameAnswer](), []
    deliver = each or answers.append
    with Outputs(read) as written, ExitStack() as stack:
        written.check(*([Path(save)] if save else []))
        drawings = Drawings(Path(draw), entries, contract, written) if draw else None
        if drawings:
            stack.enter_context(closing(drawings))
        advance = stack.enter_context(
            (silent if each else progress)("Running", reader.count(entries))
        )
        for batch, outputs in engine.run(reader.batches(reader.frames(entries), engine.batch_size)):
            for row, origin in enumerate(batch.origins):
                own = {name: values[row] for name, values in outputs.items()}
                answer = (engine.shortcut or engine.task).answer(
                    own, contract.placement(origin.size)
                )
                number = None if origin.path in pictures else origin.number
                deliver(FrameAnswer(origin.path, number, answer))
                if drawings:
                    drawings.add(origin, batch.pixels[0][row], answer)
            if keeps_outputs:
                parts.append(outputs)
            result.frames += len(batch.origins)
            advance(len(batch.origins))
        result.shapes = {name: values.shape[1:] for name, values in outputs.items()}
        if engine.shortcut:
            result.shapes = engine.shortcut.shapes
        if parts:
            result.outputs = {name: np.concatenate([x[name] for x in parts]) for name in outputs}
        result.files = list(drawings.written) if drawings else []
        if save:
            _save(written, Path(save), result.outputs)
            result.files.append(Path(save))
    result.answers = None if each else answers
    result.notes = [*engine.notes, *notes, *reader.notes]
    return result


def _save(written: Outputs, path: Path, outputs: dict[str, Array]) -> None:
    with ZipFile(written.open(path), "w") as archive:
        for name, values in outputs.items():  # np.savez would take some names for its options
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, values)


def _binaries(
    source: Path,
    entries: list[Entry],
    overrides: Overrides | None,
    progress: Progress,
    keeps_outputs: bool,
) -> _Engine:
    model = open_runnable(source, overrides, progress, are_raw(entries))
    staged, names, shortcut = model.staged, model.output_names, None
    if not keeps_outputs:
        shortcut = model.task.shortcut(staged.program, model.contracts[0].placement().input_size)
    if shortcut:
        staged, names = replace(staged, program=shortcut.program), shortcut.program.output_names

    def run(batches: Iterable[Batch]) -> Results:
        return staged.map(
            lambda batch, ran: (batch, {name: ran.outputs[name] for name in names}),
            batches,
            lambda batch: batch.data,
        )

    model.staged.expect(Reader(model.contracts).count(entries) or 0)
    size = model.staged.long_batch_size
    return _Engine(run, size, model.contracts, model.task, model.files, model.notes, shortcut)


def _float_model(source: Path, overrides: Overrides | None, progress: Progress) -> _Engine:
    if names_binaries(source):
        hint = "for the float model, give the convert.txt"
        raise InputError(source, "names only the binaries", hint)
    job = read_job(Settings.read(source, overrides), progress)
    graph = computable(job.graph)
    names = [output.name for output in graph.outputs]

    def work(batch: Batch) -> tuple[Batch, dict[str, Array]]:
        return batch, dict(zip(names, graph.run(*batch.exact(job.contracts)), strict=True))

    def run(batches: Iterable[Batch]) -> Results:
        return parallel.ordered_map(work, batches)

    size = parallel.batch_size(max(node.size for node in graph.nodes))
    return _Engine(run, size, job.contracts, job.task, job.files, job.warnings)
