"""The layers of a quantised model that round a tensor to its step."""

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node


def only_rounds(node: Node) -> bool:
    """Whether it rounds, and has no limit that a value could reach."""
    if not isinstance(op := node.op, ops.Clip) or not op.rounds:
        return False
    return op.high == np.inf and op.low <= (-np.inf if node.input.signed else 0)
