"""SSD's box decoding and non-maximum suppression."""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from tidl_runtime.arrays import Array
from tidl_runtime.reductions import softmax_along
from tidl_runtime.windows import Pair

DETECTION_FLOATS = 7
# A box this many times e larger than its prior is nonsense; the limit keeps it finite.
MAX_LOG_SIZE = 30


class CodeType(IntEnum):
    CORNER = 1
    CENTER_SIZE = 2
    CORNER_SIZE = 3


def detect(
    offsets: Array,
    scores: Array,
    *,
    planar: bool,
    priors: Array,
    variances: Array,
    heads: list[Pair],
    background: int,
    code_type: int,
    confidence_threshold: float,
    nms_threshold: float,
    eta: float,
    top_k: int,
    keep_top_k: int,
) -> Array:
    """Per frame, rows of (index, label, score, xmin, ymin, xmax, ymax), best first.

    Rows that are left over have an index of -1; a full list has none. The inputs are each prior's
    offsets and probabilities or, if `planar`, offsets and logits in the device's order. `heads`
    has each feature map's number of priors, and how many of them share a cell.
    """
    offsets, scores = (x.reshape(len(x), len(priors), -1) for x in (offsets, scores))
    if planar:
        offsets, scores = by_prior(offsets, heads), softmax_along(by_prior(scores, heads), 2)
    result = np.zeros((len(scores), keep_top_k, DETECTION_FLOATS), np.float32)
    result[:, :, 0] = -1
    for rows, frame_offsets, frame_scores in zip(result, offsets, scores):
        boxes = _decoded(frame_offsets * variances, priors, CodeType(code_type))
        found = []
        for label, own in enumerate(frame_scores.T):
            if label != background:
                best = _best_first(own, confidence_threshold, top_k)
                kept = suppress(boxes, best, nms_threshold, keep_top_k, eta)
                found += [(0, label, own[prior], *boxes[prior]) for prior in kept]
        found = sorted(found, key=lambda row: -row[2])[:keep_top_k]
        rows[: len(found)] = np.reshape(found, (-1, DETECTION_FLOATS))
    return result


def by_prior(planar: Array, heads: list[Pair]) -> Array:
    """From the device's order, [head][prior][value][row][column], to frames x priors x values."""
    frames, _, values = planar.shape
    parts = np.split(planar, np.cumsum([count for count, _ in heads])[:-1], axis=1)
    cells = [
        part.reshape(frames, per_cell * values, -1).transpose(0, 2, 1)
        for (_, per_cell), part in zip(heads, parts)
    ]
    return np.concatenate([part.reshape(frames, -1, values) for part in cells], axis=1)


def _decoded(moves: Array, priors: Array, code_type: CodeType) -> Array:
    sizes = priors[:, 2:] - priors[:, :2]
    if code_type != CodeType.CENTER_SIZE:
        scale = np.tile(sizes, 2) if code_type == CodeType.CORNER_SIZE else 1
        return np.asarray(priors + moves * scale)
    centres = (priors[:, :2] + priors[:, 2:]) / 2 + moves[:, :2] * sizes
    half = np.exp(np.minimum(moves[:, 2:], MAX_LOG_SIZE)) * sizes / 2
    return np.concatenate([centres - half, centres + half], axis=1)


def _best_first(scores: Array, threshold: float, top_k: int) -> Array:
    passing = np.flatnonzero(scores > threshold)
    passing = passing[np.argsort(-scores[passing], kind="stable")]
    return passing[:top_k] if top_k >= 0 else passing


def suppress(
    boxes: Array, waiting: Array, threshold: float, most: int, eta: float = 1.0
) -> list[int]:
    """Of the indices in `waiting`, those whose boxes overlap no earlier one that was kept.

    An `eta` below 1 lowers the threshold after each box, as Caffe's adaptive NMS does.
    """
    kept: list[int] = []
    worst = np.zeros(len(waiting))
    while len(waiting) and len(kept) < most:
        kept.append(waiting[0])
        if eta < 1 and threshold > 0.5:
            threshold *= eta
        worst = np.maximum(worst[1:], overlap(boxes[waiting[0]], boxes[waiting[1:]]))
        waiting, worst = waiting[1:][worst <= threshold], worst[worst <= threshold]
    return kept


def overlap(box: Array, others: Array) -> Array:
    """Intersection over union of one box with each of the others."""
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(0).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - shared
    return np.asarray(shared / np.maximum(union, 1e-20))
