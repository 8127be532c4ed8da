"""`tidl evaluate`: scoring the binaries on a data set, against the float model and labels."""

from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, field
from pathlib import Path

from tidl_importer.bundle.runnable import Runnable, open_runnable
from tidl_importer.present import comparisons
from tidl_importer.present.sections import Result, Section, listed
from tidl_importer.progress import Advance, Progress, silent
from tidl_importer.samples import annotations
from tidl_importer.samples.labels import read_labels, with_folder_labels
from tidl_importer.samples.listing import Entry, Kind, are_raw, list_samples
from tidl_importer.samples.reading import Batch, Frame, Reader
from tidl_importer.samples.texture import is_blank
from tidl_importer.verify import accuracy
from tidl_importer.verify.outputs import Scoring
from tidl_importer.verify.running import Ran
from tidl_importer.verify.scores import Score
from tidl_importer.verify.verdict import compare_batch
from tidl_proto.config import Overrides
from tidl_proto.errors import InputError
from tidl_runtime.yolo import FAMILIES
from tidl_sim.fixed import Array
from tidl_sim.ranges import FROZEN, History

# "binaries" and, if there is a source model, "float".
Sides = dict[str, accuracy.Accuracy]


@dataclass(frozen=True)
class Evaluation(Result):
    net: str
    frames: int
    # Against the float model.
    scores: list[Score]
    history: History
    cores: int
    notes: list[str]
    # The task's figures against the labels, for "binaries" and "float".
    accuracy: dict[str, dict[str, float]] = field(default_factory=dict)

    def sections(self) -> list[Section]:
        ranges = self.history.describe(self.cores)
        title = f"{self.net}: {self.frames:,} frame(s) on the simulator, ranges {ranges}"
        run = {"net": self.net, "frames": self.frames, "cores": self.cores}
        return [
            Section(lines=[] if self.scores else [title], style="heading"),
            Section(fields=run | {"history": list(astuple(self.history))}),
            comparisons.scores(title, self.scores, "outputs"),
            comparisons.accuracy([] if self.accuracy else self.scores),
            comparisons.against_labels(self.accuracy),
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
    """`config` is a convert.txt or, given labels, an import's JSON or an inference config.

    `data` is anything that `sampleInData` takes. Frames go to the `cores` in turn.
    """
    data, labels = Path(data), None if labels is None else Path(labels)
    notes: list[str] = []
    entries = list_samples(data, notes=notes)
    model = open_runnable(Path(config), overrides, progress, are_raw(entries))
    names = ["float", "binaries"] if model.pairing else ["binaries"]
    reader, sides = Reader(model.contracts), Sides()
    total = reader.count(entries)
    if model.task.info.kind in ("classify", "values"):
        seen: list[int | None] = []
        frames = _with_classes(model, reader, data, entries, labels, seen, notes)
        if model.task.info.kind == "classify":
            sides = {name: accuracy.TopClasses(model.task, seen) for name in names}
    else:
        frames = reader.frames(entries)
        if labels:
            sides = _against(labels, model, entries, total, names, notes)
    if not model.pairing and not sides:
        raise _nothing_to_compare(config, model)
    scoring = Scoring(model.pairing.draft, varied=total != 1) if model.pairing else None
    with progress("Evaluating", total) as advance:
        batches = reader.batches(_noting_blanks(frames, notes), model.staged.batch_size)
        count = _score(model, scoring, sides, batches, (history, cores), advance)
    figures = {name: found for name, side in sides.items() if (found := side.figures())}
    if not scoring and not figures:
        raise _nothing_to_compare(config, model)
    scores, notes = scoring.scores if scoring else [], model.notes + notes + reader.notes
    return Evaluation(str(model.net), count, scores, history, cores, notes, figures)


def _nothing_to_compare(config: object, model: Runnable) -> InputError:
    hint = "give labels with --labels"
    if model.task.info.kind == "values":
        hint = " ".join(model.notes[:1]) or "say what they do with --set task=KIND, and give labels"
    cause = "names only the binaries, so there is nothing to compare their answers with"
    return InputError(config, cause, f"{hint}; or give the convert.txt")


def _score(
    model: Runnable,
    scoring: Scoring | None,
    sides: Sides,
    batches: Iterable[Batch],
    ranges: tuple[History, int],
    advance: Advance,
) -> int:
    def outputs_of(batch: Batch, ran: Ran) -> tuple[Batch, dict[str, dict[str, Array]]]:
        if not model.pairing:
            return batch, {"binaries": ran.outputs}
        compared = compare_batch(model.pairing, batch, ran)
        return batch, {"binaries": compared.own, "float": compared.truth}

    count = 0
    for batch, outputs in model.staged.map(outputs_of, batches, lambda batch: batch.data, *ranges):
        if scoring:
            scoring.add(outputs["binaries"], outputs["float"], batch.labels)
        for name, side in sides.items():
            for row, origin in enumerate(batch.origins):
                frame = {output: values[row] for output, values in outputs[name].items()}
                side.add(count + row, frame, model.contracts[0].placement(origin.size))
        count += len(batch.labels)
        advance(len(batch.labels))
    return count


def _against(
    labels: Path,
    model: Runnable,
    entries: list[Entry],
    total: int | None,
    names: list[str],
    notes: list[str],
) -> Sides:
    """For the labels of a detector, a segmenter or a keypoint model."""
    task, pictures = model.task, [entry.path for entry in entries]
    if task.info.kind == "keypoints" and task.info.decoder not in FAMILIES:
        points = annotations.read_points(labels)
        if len(points) != total:
            hint = "give points for each frame, and no video"
            raise InputError(labels, f"holds points for {len(points):,} frames", hint)
        return {name: accuracy.PointError(task, points, labels) for name in names}
    for entry in entries:
        if entry.kind is not Kind.IMAGE:
            hint = "give pictures, since boxes and masks are found by a picture's name"
            raise InputError(entry.path, "is not a picture", hint)
    if task.info.kind == "segment":
        masks = annotations.find_masks(labels, pictures)
        return {name: accuracy.MaskOverlap(task, masks) for name in names}
    objects = annotations.read_objects(labels, pictures, task.info, notes)
    return {name: accuracy.MeanPrecision(task, objects) for name in names}


def _with_classes(
    model: Runnable,
    reader: Reader,
    data: Path,
    entries: list[Entry],
    labels: Path | None,
    seen: list[int | None],
    notes: list[str],
) -> Iterator[Frame]:
    """The frames, each with its class if it has one. Those are also added to `seen`."""
    known = read_labels(labels) if labels else None
    nodes = [output.node for output in model.pairing.draft.outputs] if model.pairing else []
    sizes = [node.size for node in nodes if node.size == node.channels > 1]
    classes = model.task.info.classes or max(sizes, default=0)
    if known is None and classes:
        entries = with_folder_labels(data, entries, classes, notes)
    total, reader.limit = reader.count(entries), len(known) if known else None
    if known is not None and total not in (None, len(known)):
        cause = f"holds {len(known):,} labels for {total:,} frames"
        raise InputError(labels, cause, "give one for each frame, and no other column")
    for index, frame in enumerate(reader.frames(entries)):
        label = frame.label if known is None else known[index]
        if label is not None and classes and not 0 <= label < classes:
            cause = f"gives frame {index + 1} the label {label}, and the net has {classes} classes"
            raise InputError(labels or data, cause, f"number the classes from 0 to {classes - 1}")
        seen.append(label)
        yield frame._replace(label=label)
    if 0 < (unlabelled := seen.count(None)) < len(seen):
        notes.append(f"{unlabelled:,} of the frames have no label, and do not count for accuracy")


def _noting_blanks(frames: Iterable[Frame], notes: list[str]) -> Iterator[Frame]:
    blank = 0
    for frame in frames:
        blank += all(map(is_blank, frame.planes))
        yield frame
    if blank:
        notes.append(f"{blank:,} of the frames are blank")
