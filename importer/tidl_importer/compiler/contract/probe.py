"""What a trained model shows about how it is fed: by labels, BatchNorm, or its confidence.

The thresholds sit between what published classifiers and detectors give when they are fed rightly,
and with their colours swapped, which is the mildest mistake.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node, Output
from tidl_importer.ir.rounding import only_rounds
from tidl_runtime.reductions import softmax_along
from tidl_sim.fixed import Array

# Deeper layers forget how the input was prepared.
_BATCH_NORMS = 6
# Fewer scenes than this can have a colour or a brightness of their own.
_FEWEST_SCENES = 12
# A gain counts if it is this many standard errors, and this many nats a frame.
_SIGNIFICANT, _MATERIAL = 2.8, 0.08
# Keeps one hopeless frame from outweighing the rest.
_LEAST_PROBABILITY = 0.01
# With fewer classes, or less confidence, a model's certainty says little about its input.
_FEWEST_CLASSES, _CONFIDENT = 5, 0.25
# Misfits, in squared standard deviations: of a fit, of a rough one, and of a wrong scale.
_TIGHT, _ROUGH, _GROSS = 0.01, 1.0, 10.0
# Another feed must divide the misfit by this.
_CLEARLY_CLOSER = 3
# With few scenes, evidence leans one way if it has this many and reaches this many standard errors.
_FEWEST_TO_LEAN, _LEANING = 6, 1.0
# Trained classifiers' logits span less than the first, in nats; the second is far beyond them.
_USUAL_SPAN, _HUGE_SPAN = 60, 300
# A wrong mean costs under a tenth of the information in the answers; a wrong scale, over a third.
_FAR_MORE = 1.25


class Witness(Enum):
    LABELS = "top-1 accuracy on the labelled samples"
    BATCH_NORM = "the samples' distance from the statistics in its BatchNorm layers"
    CONFIDENCE = "its confidence (the nats of information in an answer)"
    LOGITS = "the span of its logits"


@dataclass(frozen=True)
class Evidence:
    witness: Witness
    before: float
    after: float
    # For choosing among feeds that all beat the same one.
    gain: float


@dataclass(frozen=True)
class Response:
    """What a model does with one feed of the frames."""

    scenes: int
    misfit: float | None
    # Views x scenes x classes. The first view of a scene is the sample itself.
    logits: Array | None

    @property
    def probabilities(self) -> Array | None:
        return None if self.logits is None else softmax_along(self.logits, 2)


class Probe:
    """The parts of a model that can tell one feed from another."""

    def __init__(self, graph: Graph, source: Node) -> None:
        runnable = _runnable(graph, source)
        self.batch_norms = [
            (node.input, node.op.statistics)
            for node in runnable
            if isinstance(node.op, ops.Affine) and node.op.statistics
        ][:_BATCH_NORMS]
        self.scores = _class_scores(graph, runnable)
        self.has_softmax = bool(self.scores and isinstance(self.scores.op, ops.Softmax))
        if self.scores and self.has_softmax:
            self.scores = self.scores.input
        self.trained = _looks_trained(runnable)
        ends = [node for node, _ in self.batch_norms] + ([self.scores] if self.scores else [])
        self.graph = Graph.of((Output(node.name, node) for node in ends), graph.nodes)

    @property
    def macs(self) -> int:
        return sum(
            node.op.weights.size * node.size // node.channels
            for node in self.graph.nodes
            if isinstance(node.op, ops.Weighted)
        )

    def respond(self, batches: Iterable[Array], scenes: int) -> Response:
        """`batches` go through the scenes once for each view."""
        moments: dict[Node, list[Array]] = {node: [] for node, _ in self.batch_norms}
        scores = []
        for batch in batches:
            for node, values in self.graph.walk([batch]):
                if node in moments:
                    moments[node].append(_moments(values))
                if node is self.scores:
                    scores.append(values.reshape(len(values), -1))
        misfits = [_misfit(np.concatenate(moments[node]), *own) for node, own in self.batch_norms]
        return Response(
            scenes,
            float(np.mean(misfits)) if misfits else None,
            np.concatenate(scores).reshape(-1, scenes, scores[0].shape[1]) if scores else None,
        )

    def prefers(
        self, other: Response, present: Response, labels: Array, leaning: bool = False
    ) -> Evidence | None:
        """Why `other` is clearly the better feed or, if `leaning` will do, probably.

        `labels` has -1 for a scene with none.
        """
        before, after = present.probabilities, other.probabilities
        enough = present.scenes >= (_FEWEST_TO_LEAN if leaning else _FEWEST_SCENES)
        errors = _LEANING if leaning else _SIGNIFICANT
        if before is not None and after is not None and _labels_fit(labels, before[0], after[0]):
            return _by_labels(before[0], after[0], labels, errors)
        if present.misfit is not None and other.misfit is not None:
            if evidence := self._by_batch_norm(present.misfit, other.misfit, enough):
                return evidence
            if other.misfit >= present.misfit:
                return None
        if before is not None and after is not None and self.trained and enough:
            return _by_confidence(before, after, errors)
        return None

    def mends(self, other: Response, present: Response) -> Evidence | None:
        """Why the model is plainly broken by the present feed, and sound with `other`."""
        if present.misfit is not None and other.misfit is not None:
            if evidence := self._by_batch_norm(present.misfit, other.misfit, enough=False):
                return evidence
            if other.misfit >= present.misfit:
                return None
        if present.logits is None or other.logits is None:
            return None
        was, now = (float(np.median(np.ptp(x, axis=2))) for x in (present.logits, other.logits))
        before, after = softmax_along(present.logits, 2), softmax_along(other.logits, 2)
        if now > _USUAL_SPAN or after.max(axis=2).mean() < _CONFIDENT:
            return None
        # Without a softmax, large outputs may be measurements.
        if self.has_softmax and was > _HUGE_SPAN:
            return Evidence(Witness.LOGITS, was, now, float(_information(after).mean()))
        if present.scenes < _FEWEST_TO_LEAN:
            return None
        evidence = _by_confidence(before, after, _SIGNIFICANT)
        return evidence if evidence and evidence.after > _FAR_MORE * evidence.before else None

    def _by_batch_norm(self, before: float, after: float, enough: bool) -> Evidence | None:
        """Without `enough` scenes, only a gross misfit counts."""
        # Made-up statistics fit some feed roughly, by chance.
        fits = after < (_ROUGH if self.trained else _TIGHT)
        closer = before > _CLEARLY_CLOSER * after and before - after > _TIGHT
        if fits and closer and (enough or before > _GROSS):
            return Evidence(Witness.BATCH_NORM, before, after, before - after)
        return None


def _runnable(graph: Graph, source: Node) -> list[Node]:
    """The nodes that can be computed from `source` alone."""
    known = {source: None}
    for node in graph.nodes:
        if node.inputs and node.is_computable and all(x in known for x in node.inputs):
            known[node] = None
    return list(known)


def _class_scores(graph: Graph, runnable: list[Node]) -> Node | None:
    """A classifier's probabilities or logits."""
    if len(graph.outputs) != 1:
        return None
    node = graph.outputs[0].node
    while isinstance(node.op, ops.ArgMax) or only_rounds(node):
        node = node.input
    return node if node in runnable and 1 < node.size == max(node.shape) else None


def _looks_trained(nodes: list[Node]) -> bool:
    """Training makes neighbouring taps of a kernel alike; in random weights they are unrelated."""
    alike = pairs = 0
    for node in nodes:
        if isinstance(node.op, ops.Conv):
            above = node.op.weights > node.op.weights.mean()
            alike += int(np.count_nonzero(above[..., 1:] == above[..., :-1]))
            pairs += above[..., 1:].size
    # Chance gives half the pairs, give or take half their root. Ask for six times that.
    return bool(alike > pairs / 2 + 3 * pairs**0.5)


def _moments(values: Array) -> Array:
    """Frames x (mean, mean square) x channels."""
    flat = values.reshape(*values.shape[:2], -1)
    with np.errstate(all="ignore"):
        squares = np.square(flat).mean(axis=2, dtype=np.float64)
        return np.stack([flat.mean(axis=2, dtype=np.float64), squares], axis=1)


def _misfit(moments: Array, mean: Array, variance: Array) -> float:
    """How far a BatchNorm's input is from what it was in training."""
    mean, variance = np.ravel(mean), np.ravel(variance)
    # A channel that died in training says nothing.
    live = variance > 1e-4 * max(float(np.median(variance)), 0)
    if not live.any():
        return 0.0
    seen, square = moments.mean(axis=0)[:, live]
    with np.errstate(all="ignore"):
        shift = (seen - mean[live]) ** 2 / variance[live]
        spread = np.log(np.maximum((square - seen**2) / variance[live], 1e-12)) ** 2 / 4
    # Contrast varies from set to set, so a spread within a factor of e is free.
    misfit = float(shift.mean() + max(spread.mean() - 1, 0))
    return misfit if np.isfinite(misfit) else np.inf


def _labels_fit(labels: Array, before: Array, after: Array) -> bool:
    """Whether some feed gets far more right than the commonest label would: they are its own."""
    given = labels[labels >= 0]
    if len(given) < _FEWEST_SCENES or given.max() >= before.shape[1]:
        return False
    right = max(int((p.argmax(axis=1) == labels).sum()) for p in (before, after))
    commonest = np.bincount(given).max()
    return bool(right > commonest + 2 * commonest**0.5)


def _by_labels(before: Array, after: Array, labels: Array, errors: float) -> Evidence | None:
    (rows,) = np.nonzero(labels >= 0)
    likely = [np.log(p[rows, labels[rows]] + _LEAST_PROBABILITY) for p in (before, after)]
    was, now = (float((p[rows].argmax(axis=1) == labels[rows]).mean()) for p in (before, after))
    gains = likely[1] - likely[0]
    if now >= was and _is_clear(gains, errors):
        return Evidence(Witness.LABELS, was, now, float(gains.mean()))
    return None


def _by_confidence(before: Array, after: Array, errors: float) -> Evidence | None:
    if before.shape[2] < _FEWEST_CLASSES:
        return None
    was, now = _information(before), _information(after)
    if after.max(axis=2).mean() > _CONFIDENT and _is_clear(now - was, errors):
        gain = float((now - was).mean())
        return Evidence(Witness.CONFIDENCE, float(was.mean()), float(now.mean()), gain)
    return None


def _information(probabilities: Array) -> Array:
    """How far each scene's answers are from the average. Always giving one class scores 0."""
    ratios = (probabilities + 1e-12) / (probabilities.mean(axis=(0, 1)) + 1e-12)
    return np.asarray((probabilities * np.log(ratios)).sum(axis=2).mean(axis=0))


def _is_clear(gains: Array, errors: float) -> bool:
    """Whether the mean gain is material, and more than this many standard errors."""
    error = gains.std(ddof=1) / len(gains) ** 0.5
    return bool(gains.mean() > max(_MATERIAL, errors * error))
