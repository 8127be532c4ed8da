"""Leaving out a quantised model's rounding, and the limits that its data does not reach.

Most such limits were only measured, and each costs the device up to two more layers.
"""

from dataclasses import replace

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.frames import Frames
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.ir.rounding import only_rounds
from tidl_sim.fixed import Array


def is_saturation(node: Node) -> bool:
    return isinstance(node.op, ops.Clip) and node.op.step > 0 and not node.op.rounds


@rule()
def drop_idle_limits(node: Node, context: Context) -> Node | None:
    """Drop a quantised tensor's limits if, on every frame, they change it less than rounding does.

    Before:  y = Clip(x, -12.8, 12.7, step 0.1), where the samples keep x within 3 of zero
    After:   y = x

    Without samples, every limit stays.
    """
    if not isinstance(op := node.op, ops.Clip) or not is_saturation(node) or not context.frames:
        return None
    # By op, since a Clip's `equals` changes when the one after it is dropped.
    low_works, high_works = context.frames.study(_working_limits).get(op, (True, True))
    if high_works or (low_works and op.low != 0):
        return None
    if op.low == 0:  # a ReLU costs nothing, so a limit at zero stays
        return node.becomes(ops.Clip(), node.input)
    return _skipped(node, context)


@rule()
def drop_rounding(node: Node, context: Context) -> Node | None:
    """Leave out the model's rounding, since the device has only its own.

    Before:  y = x rounded to steps of 0.1
    After:   y = x

    The result is still judged against the model that rounds, so a coarse step shows as error.
    """
    return _skipped(node, context) if only_rounds(node) else None


def _skipped(node: Node, context: Context) -> Node:
    """The node's input, which now stands for the model's values after the node."""
    return replace(node.input, equals=node.equals) if context.read_once(node.input) else node.input


def _working_limits(frames: Frames) -> dict[ops.Op, tuple[bool, bool]]:
    """For each saturation, whether its lower limit and its upper one do any work."""
    found: dict[ops.Op, tuple[bool, bool]] = {}
    for source, x in frames.walk():
        for node in frames.model.users[source]:
            if isinstance(op := node.op, ops.Clip) and is_saturation(node):
                low, high = found.get(op, (False, False))
                low |= _exceeds_rounding(op.low - x, op.step)
                found[op] = low, high or _exceeds_rounding(x - op.high, op.step)
    return found


def _exceeds_rounding(excess: Array, step: float) -> bool:
    """Rounding to a step leaves a mean square error of step² / 12."""
    by_frame = np.square(excess.clip(0)).reshape(len(excess), -1).mean(axis=1)
    return bool(by_frame.max() > step**2 / 12)
