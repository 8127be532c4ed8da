"""`tidl evaluate`: scoring the float model and the binaries on a data set."""

from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from pathlib import Path

from tidl_importer.bundle.subject import open_subject
from tidl_importer.present import comparisons
from tidl_importer.present.sections import Result, Section, listed
from tidl_importer.progress import Advance, Progress, silent
from tidl_importer.samples.labels import read_labels, with_folder_labels
from tidl_importer.samples.listing import list_samples
from tidl_importer.samples.reading import Batch, Frame, Reader
from tidl_importer.samples.texture import is_blank
from tidl_importer.verify.outputs import score_for
from tidl_importer.verify.pairing import Pairing
from tidl_importer.verify.running import Ran
from tidl_importer.verify.scores import Labels, Score
from tidl_importer.verify.verdict import Compared, compare_batch
from tidl_proto.config import Overrides
from tidl_proto.errors import InputError
from tidl_sim.ranges import FROZEN, History


@dataclass(frozen=True)
class Evaluation(Result):
    net: str
    frames: int
    scores: list[Score]
    history: History
    cores: int
    notes: list[str]

    def sections(self) -> list[Section]:
        ranges = self.history.describe(self.cores)
        title = f"{self.net}: {self.frames:,} frame(s) on the simulator, ranges {ranges}"
        run = {"net": self.net, "frames": self.frames, "cores": self.cores}
        return [
            Section(fields=run | {"history": list(astuple(self.history))}),
            comparisons.scores(title, self.scores, "outputs"),
            comparisons.accuracy(self.scores),
            listed("Notes", "notes", self.notes),
        ]


def evaluate(
    config: Path | str,
    data: Path | str,
    labels: Path | str | None = None,
    overrides: Overrides | None = None,
    history: History = FROZEN,
    cores: int = 1,
    progress: Progress = silent,
) -> Evaluation:
    """`data` is anything that `sampleInData` takes. Frames go to the `cores` in turn."""
    data = Path(data)
    notes: list[str] = []
    entries = list_samples(data, notes=notes)
    known = None if labels is None else read_labels(Path(labels))
    with open_subject(config, overrides, progress, as_asked=True) as subject:
        pairing, notes = subject.pairing, subject.notes + notes
    reader = Reader(pairing.draft.job.contracts, len(known) if known else None)
    total = reader.count(entries)
    if known is not None and total not in (None, len(known)):
        raise InputError(
            labels,
            f"holds {len(known):,} labels for {total:,} frames",
            "give one for each frame, and no other column",
        )
    outputs = pairing.draft.outputs
    scores = [score_for(output, varied=total != 1) for output in outputs]
    classes = [out.node.size for out in outputs if out.node.size == out.node.channels > 1]
    if known is None and classes:
        entries = with_folder_labels(data, entries, max(classes), notes)
    frames = _labelled(
        reader.frames(entries), known, max(classes, default=0), labels or data, notes
    )
    with progress("Evaluating", total) as advance:
        batches = reader.batches(frames, pairing.staged.batch_size)
        count = score_batches(pairing, scores, batches, history, cores, advance)
    return Evaluation(str(subject.net), count, scores, history, cores, notes + reader.notes)


def score_batches(
    pairing: Pairing,
    scores: list[Score],
    batches: Iterable[Batch],
    history: History,
    cores: int,
    advance: Advance,
) -> int:
    def compare(batch: Batch, ran: Ran) -> tuple[Compared, Labels]:
        return compare_batch(pairing, batch, ran), batch.labels

    frames, machine = 0, pairing.staged
    for compared, labels in machine.map(compare, batches, lambda batch: batch.data, history, cores):
        for score, (own, truth) in zip(scores, compared.outputs, strict=True):
            score.add(own, truth, labels)
        frames += len(labels)
        advance(len(labels))
    return frames


def _labelled(
    frames: Iterable[Frame], labels: list[int] | None, classes: int, where: object, notes: list[str]
) -> Iterator[Frame]:
    count = blank = unlabelled = 0
    for index, frame in enumerate(frames):
        label = frame.label if labels is None else labels[index]
        if label is not None and classes and not 0 <= label < classes:
            cause = f"gives frame {index + 1} the label {label}, and the net has {classes} classes"
            raise InputError(where, cause, f"number the classes from 0 to {classes - 1}")
        count, unlabelled = count + 1, unlabelled + (label is None)
        blank += all(map(is_blank, frame.planes))
        yield frame._replace(label=label)
    if blank:
        notes.append(f"{blank:,} of the frames are blank")
    if 0 < unlabelled < count:
        notes.append(f"{unlabelled:,} of the frames have no label, and do not count for accuracy")
