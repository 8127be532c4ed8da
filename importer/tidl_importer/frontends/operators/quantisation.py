"""What a quantised tensor does to its values: it saturates, and it rounds."""

import numpy as np

from tidl_importer.frontends.operators.call import Call, Operand, Value
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rounding import only_rounds
from tidl_proto.operators import Quantisation
from tidl_runtime.arrays import floats

# A range of this many steps (a byte, less one value for symmetry) may only have been measured.
_FINE_STEPS = 254
# Ops whose results lie between their inputs' values, or are zero.
_KEEP_RANGE = (
    ops.Reshape, ops.Transpose, ops.Slice, ops.Concat, ops.Pad, ops.Pool, ops.GlobalPool,
    ops.Resize,
)  # fmt: skip


def saturate(c: Call, x: Operand, stored: Quantisation) -> Operand:
    """`x` as this range holds it: within its limits, and rounded to its step."""
    (low, high), step = stored.limits, stored.scale
    if not isinstance(x, Value):
        return floats(np.floor((x.clip(low, high) - low) / step + 0.5) * step + low)
    if stored.highest - stored.lowest < _FINE_STEPS:
        return c.apply(ops.Clip(low, high, step, rounds=True), x)
    x = _limited(c, x, stored)
    # A layer of its own, so that the device can keep the limits without it.
    return c.apply(ops.Clip(-np.inf if x.node.signed else 0, np.inf, step, rounds=True), x)


def _limited(c: Call, x: Value, stored: Quantisation) -> Value:
    (low, high), step = stored.limits, stored.scale
    least, most = value_range(x.node)
    # To lose less than a step or so is rounding, as when a softmax's bytes end at 255/256.
    slack = 1.01 * step
    if least >= low - slack and most <= high + slack:
        return x
    if low == 0 and abs(high - 6) < step / 2:
        return c.apply(ops.Clip(0, 6), x)
    return c.apply(ops.Clip(low if x.node.signed else max(low, 0), high, step), x)


def rounded(c: Call, x: Operand) -> Operand:
    """To the nearest whole number, and to the even one of two."""
    if not isinstance(x, Value):
        return np.asarray(np.rint(x))
    return c.apply(ops.Clip(-np.inf, np.inf, step=1.0, rounds=True), x)


def value_range(node: Node) -> tuple[float, float]:
    """Limits that hold for any input, and that include zero."""
    ends, waiting, seen = [0.0], [node], {node}
    while waiting:
        current = waiting.pop()
        if isinstance(current.op, _KEEP_RANGE) or only_rounds(current):
            waiting += [x for x in current.inputs if x not in seen]
            seen.update(current.inputs)
        else:
            ends += _own_range(current)
    return min(ends), max(ends)


def _own_range(node: Node) -> tuple[float, float]:
    match op := node.op:
        case ops.Input():
            return op.limits
        case ops.Clip():
            return op.low, op.high
        case ops.ArgMax():
            return 0, node.input.shape[op.axis] - 1
        case ops.Softmax() | ops.HostOnly(kind="sigmoid"):
            return 0, 1
    return -np.inf, np.inf
