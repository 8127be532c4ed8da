"""What the float model and the binaries answer on a few of the samples."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tidl_importer.bundle.subject import Subject
from tidl_importer.present.page.pictures import as_jpeg, feature_maps
from tidl_importer.samples.contract import SIGNED_MIDDLE
from tidl_importer.samples.listing import Kind
from tidl_importer.samples.reading import Batch
from tidl_importer.samples.store import FrameStore
from tidl_importer.verify.pairing import Pairing
from tidl_proto.manifest import TaskInfo
from tidl_runtime.answers import Answer, Boxes, Classes, Mask, Points, Values, name_of
from tidl_runtime.pictures import Placement
from tidl_sim import parallel
from tidl_sim.fixed import Array

_SAMPLES = 6
# The longer side of a picture on the page: the least that is drawn on with lines of two pixels.
_SIDE = 480
# A longer list of classes or boxes, or of outputs to draw, is cut short.
_MOST_LISTED, _MOST_DRAWN = 5, 2
# The order of classes less likely than this says nothing: as bytes, they are all 0.
_LEAST_PROBABILITY = 0.001
# A map that is narrower than this is taken for a table.
_LEAST_PICTURE_SIDE = 4


@dataclass
class Side:
    """One answer: the float model's, or the binaries'."""

    pictures: list[str] = field(default_factory=list)
    # A class's name, with its probability, its box's score or its share of the mask.
    scored: list[tuple[str, float]] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)


@dataclass
class Sample:
    title: str
    # What the net sees, unless the answers are drawn on it.
    picture: str | None
    reference: Side
    fixed: Side
    # How the two answers compare.
    remark: str
    differs: bool
    # False if nothing says what the outputs mean.
    decoded: bool


def sample_answers(subject: Subject) -> list[Sample]:
    samples, job = subject.samples, subject.pairing.draft.job
    task, contract = job.task, job.contracts[0]
    indexes = samples.spread(_SAMPLES)
    batches = [samples.batch([index]) for index in indexes]
    outputs = list(parallel.ordered_map(partial(_outputs, subject.pairing), batches))
    found = []
    for index, batch, (exact, fixed) in zip(indexes, batches, outputs, strict=True):
        pixels = batch.pixels[0][0]
        if batch.raw and contract.signed and not contract.subtracted.any():
            pixels = pixels + SIGNED_MIDDLE  # they are centred on a mean that we were not given
        picture = _for_the_page(pixels, contract.order)
        (height, width), size = picture.shape[:2], contract.shape[1:]
        placement = Placement((height, width), size, (size[1] / width, size[0] / height))
        answers = task.answer(exact, placement), task.answer(fixed, placement)
        sides = _side(answers[0], picture), _side(answers[1], picture)
        seen = None if sides[0].pictures else as_jpeg(picture)
        if isinstance(answers[0], Values) and isinstance(answers[1], Values):
            _draw_maps(answers[0], answers[1], sides, contract.order)
        title = _title(samples, index, task.info)
        remark, differs = _compared(*answers, placement)
        decoded = task.info.decoder != "values"
        found.append(Sample(title, seen, *sides, remark, differs, decoded))
    return found


def _outputs(pairing: Pairing, batch: Batch) -> tuple[dict[str, Array], dict[str, Array]]:
    """The float model's outputs on one frame, and the binaries'."""
    ran = pairing.staged.run(batch.data)
    _, truths = pairing.references(batch, ran, [])
    exact, fixed = {}, {}
    for output, truth in zip(pairing.draft.job.graph.outputs, truths, strict=True):
        fixed[output.name] = ran.outputs[output.name][0]
        exact[output.name] = truth.reshape(fixed[output.name].shape)
    return exact, fixed


def _title(samples: FrameStore, index: int, task: TaskInfo) -> str:
    reader, label = samples.reader, samples.labels[index]
    frame_for_each_file = all(entry.kind is Kind.IMAGE for entry in samples.entries) and not (
        reader.crops or reader.mirror
    )
    name = samples.entries[index].path.name if frame_for_each_file else f"frame {index}"
    if label is None or task.kind != "classify":
        return name
    return f"{name}, labelled {name_of(task.class_names, label)}"


def _for_the_page(planes: Array, order: str) -> Array:
    """From channels x height x width pixels to a BGR picture of the page's size."""
    import cv2

    channels = [0, 0, 0]
    if len(planes) >= 3:
        channels = [2, 1, 0] if order == "RGB" else [0, 1, 2]
    picture = np.nan_to_num(planes[channels]).clip(0, 255).astype(np.uint8).transpose(1, 2, 0)
    scale = _SIDE / max(picture.shape[:2])
    height, width = (max(round(side * scale), 1) for side in picture.shape[:2])
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_NEAREST
    return cv2.resize(picture, (width, height), interpolation=method)


def _side(answer: Answer, picture: Array) -> Side:
    if isinstance(answer, Values):
        return Side(lines=answer.lines())
    side = Side([] if isinstance(answer, Classes) else [as_jpeg(answer.draw(picture))])
    if isinstance(answer, Classes | Boxes | Mask):
        pairs = (
            answer.shares()
            if isinstance(answer, Mask)
            else list(zip(answer.labels.tolist(), answer.scores.tolist(), strict=True))
        )
        if isinstance(answer, Classes):
            pairs = pairs[:1] + [pair for pair in pairs[1:] if pair[1] >= _LEAST_PROBABILITY]
        side.scored = [(name_of(answer.names, label), x) for label, x in pairs[:_MOST_LISTED]]
        if len(pairs) > _MOST_LISTED:
            side.lines = [f"and {len(pairs) - _MOST_LISTED} more"]
        elif not pairs:
            side.lines = ["nothing found"]
    return side


def _draw_maps(exact: Values, fixed: Values, sides: tuple[Side, Side], order: str) -> None:
    """An output of one or three planes is a picture. Of any other map, some channels are shown."""
    for name, values in exact.arrays.items():
        reference, own = _planes(values), _planes(fixed.arrays.get(name, np.empty(0)))
        if reference is None or own is None or own.shape != reference.shape:
            continue
        if len(reference) in (1, 3):
            low, span = reference.min(), max(np.ptp(reference), 1e-20)
            drawn = [
                as_jpeg(_for_the_page((x - low) / span * 255, order)) for x in (reference, own)
            ]
        else:
            maps = feature_maps(own, reference)
            drawn = [maps.reference, maps.fixed]
        for side, picture in zip(sides, drawn, strict=True):
            side.pictures.append(picture)
        if len(sides[0].pictures) == _MOST_DRAWN:
            return


def _planes(values: Array) -> Array | None:
    """A map as channels x height x width, or None for anything else."""
    if values.ndim != 3:
        return None
    if values.shape[2] in (1, 3) and values.shape[0] not in (1, 3):
        values = values.transpose(2, 0, 1)
    return values if min(values.shape[1:]) >= _LEAST_PICTURE_SIDE else None


def _compared(exact: Answer, fixed: Answer, placement: Placement) -> tuple[str, bool]:
    """A few words, and whether they tell of a different answer."""
    match exact, fixed:
        case Classes(), Classes():
            same = exact.labels[0] == fixed.labels[0]
            return ("the same class", False) if same else ("a different class", True)
        case Boxes(), Boxes():
            differs = sorted(exact.labels) != sorted(fixed.labels)
            return (
                f"boxes: {len(exact.labels)} in float, {len(fixed.labels)} in fixed point",
                differs,
            )
        case Mask(), Mask() if exact.plane.shape == fixed.plane.shape:
            return f"{np.mean(exact.plane != fixed.plane):.2%} of the mask differs", False
        case Points(), Points() if len(exact.points) == len(fixed.points) > 0:
            moves = (exact.points - fixed.points)[:, :2] * placement.scale
            distance = np.hypot(*moves.T).mean()
            return f"points move by {distance:.2f} of the input's pixels, on average", False
    return "", False
