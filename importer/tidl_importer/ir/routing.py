"""Nodes that pass their input's values on, so that the device need not round them again."""

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_sim.fixed import Array


def routed_from(node: Node) -> Array | None:
    """For each channel, the channel it comes from among the inputs' laid end to end."""
    op, own = node.op, np.arange(node.channels)
    match op:
        case ops.Reshape():
            return own // (node.channels // node.input.channels)
        case ops.Slice():
            return own + op.start
        case ops.Concat():
            return own
        case ops.Pool() | ops.GlobalPool():
            return None if op.average else own
        case ops.Affine():
            return own if op.slopes is not None and op.only_activates and node.input.signed else None
        case ops.Conv() | ops.Deconv():
            return _copied_channels(op, node)
    return None


def _copied_channels(op: ops.Conv | ops.Deconv, node: Node) -> Array | None:
    if op.bias is not None or op.activation is not ops.Activation.NONE:
        return None
    first = op.weights[0]
    if first.max() != 1 or not np.isin(op.weights, (0, 1)).all():
        return None
    # Each output may see one input value: a deconvolution's phases do not overlap.
    phases = op.window.stride if isinstance(op, ops.Deconv) else (1, 1)
    for row, column in np.ndindex(*phases):
        if op.weights[:, :, row :: phases[0], column :: phases[1]].sum(axis=(1, 2, 3)).max() > 1:
            return None
    used = op.weights.any(axis=(2, 3))
    if (used.sum(axis=1) != 1).any():
        return None
    group = np.arange(op.outputs) // (op.outputs // op.groups)
    return np.asarray(group * op.weights.shape[1] + used.argmax(axis=1))
