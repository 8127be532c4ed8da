"""How far a quantised model's answers are from the float model's, with 95% intervals.

A measure reduces each frame's outputs to an answer, and then compares two lists of answers. The
decoding here is the benchmarks' own, so that it also checks the runtime's.
"""

import cv2
import numpy as np

RESAMPLES = 1000
SAME_BOX, NMS, NEAR = 0.5, 0.45, 0.2


def interval(statistic, rows, digits):
    """The statistic of all the rows, and its range when they are drawn again at random."""
    rows, random = np.array(rows, float), np.random.default_rng(0)
    drawn = [statistic(random.choice(rows, len(rows))) for _ in range(RESAMPLES)]
    low, high = np.quantile(drawn, [0.025, 0.975])
    return f"{statistic(rows):.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def sigmoid(x):
    return 1 / (1 + np.exp(-np.clip(x, -60, 60)))


def divergences(ours, truth):
    """For each frame, the KL divergence between the probabilities of two sets of logits."""
    own, true = (x - np.logaddexp.reduce(x, axis=1, keepdims=True) for x in (ours, truth))
    return (np.exp(true) * (true - own)).sum(axis=1)


class Classes:
    """Flips, and the KL divergence of the probabilities, which every frame counts toward."""

    def answer(self, outputs):
        return outputs[0].ravel()

    def compare(self, ours, truth):
        ours, truth = np.array(ours), np.array(truth)
        divergence = interval(np.mean, divergences(ours, truth), 4)
        flipped = 100 * (ours.argmax(axis=1) != truth.argmax(axis=1))
        return f"flips {interval(np.mean, flipped, 2)}%; KL {divergence}"


class Boxes:
    """F1, with the float model's boxes as the truth; and the error of scores near the threshold.

    Every cell near it counts toward the second, which is far less noisy.
    """

    def __init__(self, decode, threshold):
        self.decode, self.threshold = decode, threshold

    def answer(self, outputs):
        centres, sides, scores, classes = self.decode(outputs[0])
        kept, every_score = scores > self.threshold, scores
        boxes = np.hstack([centres - sides / 2, sides])[kept].astype(float)
        scores, classes = scores[kept], classes[kept]
        best = cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores.tolist(), classes.tolist(), 0, NMS)
        return [(classes[i], boxes[i]) for i in best], every_score

    def compare(self, ours, truth):
        rows, errors = [], []
        for (found, scores), (wanted, true) in zip(ours, truth, strict=True):
            rows.append((2 * matches(found, wanted), len(found) + len(wanted)))
            if (near := np.abs(true - self.threshold) < NEAR).any():
                errors.append(np.abs(scores - true)[near].mean())
        f1 = interval(lambda x: x[:, 0].sum() / x[:, 1].sum(), rows, 3)
        return f"F1 {f1}; score error {interval(np.mean, errors, 4)}"


def matches(found, wanted):
    left = list(wanted)
    for label, box in found:
        overlaps = [overlap(box, other) if own == label else 0 for own, other in left]
        if overlaps and max(overlaps) >= SAME_BOX:
            del left[np.argmax(overlaps)]
    return len(wanted) - len(left)


def overlap(a, b):
    """The IoU of two boxes of left, top, width and height."""
    shared = np.prod((np.minimum(a[:2] + a[2:], b[:2] + b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
    return shared / (a[2:].prod() + b[2:].prod() - shared)


def yolov5(rows):
    rows = rows.astype(np.float32)
    scores = rows[:, 4] * rows[:, 5:].max(axis=1)
    return rows[:, :2], rows[:, 2:4], scores, rows[:, 5:].argmax(axis=1)


def fastest_det(maps):
    """In pixels of its 352 x 352 input."""
    rows, cells = maps.reshape(85, -1).T, np.indices((22, 22))[::-1].reshape(2, -1).T
    scores = rows[:, 0].clip(0) ** 0.6 * rows[:, 5:].max(axis=1) ** 0.4
    centres, sides = (cells + np.tanh(rows[:, 1:3])) * 16, sigmoid(rows[:, 3:5]) * 352
    return centres, sides, scores, rows[:, 5:].argmax(axis=1)


class Pose:
    """The landmarks' mean distance and the masks' IoU, where the float model sees a person."""

    def answer(self, outputs):
        points, presence, mask = outputs[:3]
        return points.reshape(-1, 5)[:33, :2], presence.item() > 0.5, mask.ravel() > 0

    def compare(self, ours, truth):
        pairs = [(own, true) for own, true in zip(ours, truth, strict=True) if true[1]]
        distances = [np.linalg.norm(own[0] - true[0], axis=1).mean() for own, true in pairs]
        areas = [((own[2] & true[2]).sum(), (own[2] | true[2]).sum()) for own, true in pairs]
        iou = interval(lambda x: x[:, 0].sum() / x[:, 1].sum(), areas, 2)
        return f"{interval(np.mean, distances, 1)} px; mask IoU {iou}"
