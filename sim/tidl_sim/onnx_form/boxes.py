"""The ONNX form of `tidl_runtime.boxes.detect`."""

import numpy as np

from tidl_runtime.arrays import floats
from tidl_runtime.boxes import DETECTION_FLOATS, MAX_LOG_SIZE, CodeType, by_prior
from tidl_runtime.windows import Pair
from tidl_sim.fixed import Array
from tidl_sim.onnx_form.builder import integers
from tidl_sim.onnx_form.floats import Float

# The score of a box that is out of the running, and a threshold that only such a box fails.
_OUT, _IN = -np.inf, float(np.finfo(np.float32).min)


def detect(
    offsets: Float,
    scores: Float,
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
) -> Float:
    count = len(priors)
    classes = int(np.prod(scores.shape)) // count
    labels = np.array([label for label in range(classes) if label != background])
    best = count if top_k < 0 else min(top_k, count)
    empty = floats(np.array([-1] + [0] * (DETECTION_FLOATS - 1)))
    if not labels.size or not best:
        return scores.like(np.tile(empty, (1, keep_top_k, 1)))
    offsets = _rows(offsets, count, 4, heads if planar else None)
    scores = _rows(scores, count, classes, heads if planar else None)
    if planar:
        scores = scores.op("Softmax", axis=1)
    # From here on, each label has a row of its best priors.
    scores, order = _largest(scores.op("Transpose").take(labels, axis=0), best)
    boxes = _decoded(offsets * floats(variances), priors, CodeType(code_type)).op("Gather", order)
    waiting = scores > confidence_threshold
    shape = (len(labels), best)
    kept = _suppressed(boxes, scores, waiting, shape, nms_threshold, eta, keep_top_k)
    names = np.zeros((*shape, 2), np.float32)
    names[:, :, 1] = labels[:, None]
    rows = scores.like(names).op("Concat", scores.reshape(*shape, 1), boxes, axis=2)
    ranked = kept.choose(scores, _OUT).reshape(-1).op("Pad", integers(0, keep_top_k), _OUT)
    ranked, order = _largest(ranked, keep_top_k)
    rows = rows.reshape(-1, DETECTION_FLOATS).op("Pad", integers(0, 0, keep_top_k, 0))
    found = (ranked > _OUT).reshape(-1, 1).choose(rows.op("Gather", order), empty)
    return found.reshape(1, keep_top_k, DETECTION_FLOATS)


def _rows(x: Float, count: int, values: int, planar_heads: list[Pair] | None) -> Float:
    """Priors x values."""
    if planar_heads is None:
        return x.reshape(count, values)
    places = by_prior(np.arange(count * values).reshape(1, count, values), planar_heads)
    return x.reshape(-1).take(places[0], axis=0)


def _largest(x: Float, count: int) -> tuple[Float, Float]:
    """Along the last axis, with their places. Of equal values, the earlier comes first."""
    values, places = x.graph.add_several("TopK", 2, x.name, integers(count))
    return x.named(values), x.named(places)


def _decoded(moves: Float, priors: Array, code_type: CodeType) -> Float:
    sizes = floats(priors[:, 2:] - priors[:, :2])
    if code_type == CodeType.CORNER:
        return moves + floats(priors)
    if code_type == CodeType.CORNER_SIZE:
        return moves * np.tile(sizes, 2) + floats(priors)
    centres = moves.slice(1, 0, 2) * sizes + floats((priors[:, :2] + priors[:, 2:]) / 2)
    half = moves.slice(1, 2, 4).op("Min", MAX_LOG_SIZE).op("Exp") * (sizes / 2)
    return (centres - half).op("Concat", centres + half, axis=1)


def _suppressed(
    boxes: Float, scores: Float, waiting: Float, shape: Pair, limit: float, eta: float, most: int
) -> Float:
    """Which boxes are kept. While `eta` still lowers the limit, they are taken one by one."""
    kept, worst = scores.like(np.zeros(shape, np.bool_)), scores.like(0)
    for _ in range(most):
        if eta >= 1 or limit <= 0.5:
            break
        first = waiting.cast(np.float32).op("ArgMax", axis=1)
        taken = first.op("Equal", np.arange(shape[1], dtype=np.int64)) & waiting
        box = boxes.op("GatherND", first, batch_dims=1).reshape(-1, 1, 4)
        kept, limit = kept.op("Or", taken), limit * eta
        worst = worst.op("Max", _overlap(box, boxes).reshape(*shape))
        waiting = waiting & ~taken & ~(worst > limit)
    # The operator would put a box with swapped corners right. Such a box overlaps nothing.
    low, high = boxes.slice(2, 0, 2), boxes.slice(2, 2, 4)
    upright = low.op("Concat", high.op("Max", low), axis=2)
    entered = waiting.choose(scores, _OUT).reshape(shape[0], 1, shape[1])
    limits = floats(np.array([limit]).clip(0, 1)), floats(np.array([_IN]))
    chosen = upright.op("NonMaxSuppression", entered, integers(most), *limits)
    marks = scores.like(1).op("Expand", chosen.op("Shape", end=1))
    unmarked = scores.like(0).op("Expand", integers(shape[0], 1, shape[1]))
    return kept.op("Or", unmarked.op("ScatterND", chosen, marks).reshape(*shape) > 0)


def _overlap(box: Float, others: Float) -> Float:
    """Intersection over union."""
    (low, high), (lows, highs) = ((x.slice(2, 0, 2), x.slice(2, 2, 4)) for x in (box, others))
    sides = (high.op("Min", highs) - low.op("Max", lows)).op("Relu")
    shared, own, theirs = (
        x.op("ReduceProd", integers(2)) for x in (sides, high - low, highs - lows)
    )
    return shared / (own + theirs - shared).op("Max", 1e-20)
