"""SSD box decoding and non-maximum suppression, in floating point."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from tidl_proto.priors import PriorHead
from tidl_sim.fixed import Array

DETECTION_FLOATS = 7


class CodeType(IntEnum):
    CORNER = 1
    CENTER_SIZE = 2
    CORNER_SIZE = 3


@dataclass(frozen=True)
class Decoder:
    heads: tuple[PriorHead, ...]
    classes: int
    background: int
    code_type: int
    confidence_threshold: float
    nms_threshold: float
    eta: float
    top_k: int
    keep_top_k: int
    variance_encoded: bool = False
    clip_priors: bool = False

    @property
    def prior_count(self) -> int:
        return sum(head.count for head in self.heads)

    def interleaved(self, planar: Array, per_prior: int) -> Array:
        """The device's [head][prior][value][row][column] as frames x priors x values."""
        ends = np.cumsum([head.count * per_prior for head in self.heads])
        parts = np.split(planar.reshape(len(planar), -1), ends[:-1], axis=1)
        cells = [
            part.reshape(len(part), len(head.sizes) * per_prior, -1).transpose(0, 2, 1)
            for head, part in zip(self.heads, parts, strict=True)
        ]
        return np.concatenate([c.reshape(len(c), -1, per_prior) for c in cells], axis=1)

    def detect_planar(self, offsets: Array, logits: Array) -> Array:
        scores = softmax(self.interleaved(logits, self.classes), axis=2)
        return self.detect(self.interleaved(offsets, 4), scores)

    def detect(self, offsets: Array, scores: Array) -> Array:
        """Per frame, rows of (index, label, score, xmin, ymin, xmax, ymax), best first.

        Rows that are left over have an index of -1; a full list has none.
        """
        result = np.zeros((len(scores), self.keep_top_k, DETECTION_FLOATS), np.float32)
        result[:, :, 0] = -1
        for rows, frame_offsets, frame_scores in zip(result, offsets, scores, strict=True):
            boxes = self._boxes(frame_offsets)
            found = [
                (0, label, frame_scores[prior, label], *boxes[prior])
                for label in range(self.classes)
                if label != self.background
                for prior in self._survivors(boxes, frame_scores[:, label])
            ]
            found = sorted(found, key=lambda row: -row[2])[: self.keep_top_k]
            rows[: len(found)] = np.reshape(found, (-1, DETECTION_FLOATS))
        return result

    @cached_property
    def _priors(self) -> tuple[Array, Array]:
        return prior_boxes(self.heads, self.clip_priors)

    def _boxes(self, offsets: Array) -> Array:
        priors, variances = self._priors
        moves = offsets if self.variance_encoded else offsets * variances
        sizes = priors[:, 2:] - priors[:, :2]
        if self.code_type != CodeType.CENTER_SIZE:
            scale = np.tile(sizes, 2) if self.code_type == CodeType.CORNER_SIZE else 1
            return np.asarray(priors + moves * scale)
        centres = (priors[:, :2] + priors[:, 2:]) / 2 + moves[:, :2] * sizes
        half = np.exp(np.minimum(moves[:, 2:], 30)) * sizes / 2
        return np.concatenate([centres - half, centres + half], axis=1)

    def _survivors(self, boxes: Array, scores: Array) -> Sequence[int]:
        waiting = np.flatnonzero(scores > self.confidence_threshold)
        waiting = waiting[np.argsort(-scores[waiting], kind="stable")]
        waiting = waiting[: self.top_k] if self.top_k >= 0 else waiting
        kept: list[int] = []
        threshold, worst = self.nms_threshold, np.zeros(len(waiting))
        while len(waiting) and len(kept) < self.keep_top_k:
            kept.append(waiting[0])
            if self.eta < 1 and threshold > 0.5:
                threshold *= self.eta
            worst = np.maximum(worst[1:], overlap(boxes[waiting[0]], boxes[waiting[1:]]))
            waiting, worst = waiting[1:][worst <= threshold], worst[worst <= threshold]
        return kept


def prior_boxes(heads: Sequence[PriorHead], clip: bool) -> tuple[Array, Array]:
    """Each prior's corners, and its variances."""
    corners, variances = [], []
    for head in heads:
        grid = np.stack(np.meshgrid(*map(np.arange, head.cells)), axis=-1).reshape(-1, 1, 2)
        centres, half = (grid + head.offset) * head.step, np.array(head.sizes) / 2
        box = np.concatenate([centres - half, centres + half], axis=-1).reshape(-1, 4)
        corners.append(box / np.tile(head.image, 2))
        variances.append(np.tile(head.variances, (head.count, 1)))
    boxes = np.concatenate(corners)
    return boxes.clip(0, 1) if clip else boxes, np.concatenate(variances)


def overlap(box: Array, others: Array) -> Array:
    """Intersection over union of one box with each of the others."""
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(0).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - shared
    return np.asarray(shared / np.maximum(union, 1e-20))


def softmax(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis=axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis=axis, keepdims=True))
