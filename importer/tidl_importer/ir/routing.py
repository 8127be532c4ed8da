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
            shrinks = op.slopes is not None and np.abs(op.slopes).max() <= 1
            return own if shrinks and op.only_activates and node.input.signed else None
        case ops.Conv() | ops.Deconv():
            return _copied_channels(op, node)
    return None


def _is_pixels(node: Node) -> bool:
    """An unsigned input, or the two copies of one that a convolution needs."""
    sources = node.inputs if isinstance(node.op, ops.Concat) else (node,)
    return all(isinstance(source.op, ops.Input) and not source.signed for source in sources)


def _copied_channels(op: ops.Conv | ops.Deconv, node: Node) -> Array | None:
    if op.activation is not ops.Activation.NONE or op.weights[0].max() not in (0, 1):
        return None
    used = np.asarray(op.weights.any(axis=(2, 3)))
    # A channel that copies nothing is zero or, beside an input's own pixels, a whole number.
    constants = (0, 255) if _is_pixels(node.input) else (0,)
    if op.biases[used.any(axis=1)].any() or not np.isin(op.biases, constants).all():
        return None
    if not np.isin(op.weights, (0, 1)).all() or used.sum(axis=1).max() != 1:
        return None
    # Each output may see one input value: a deconvolution's phases do not overlap.
    phases = op.window.stride if isinstance(op, ops.Deconv) else (1, 1)
    for row, column in np.ndindex(*phases):
        if op.weights[:, :, row :: phases[0], column :: phases[1]].sum(axis=(1, 2, 3)).max() > 1:
            return None
    group = np.arange(op.outputs) // (op.outputs // op.groups)
    return np.asarray(group * op.weights.shape[1] + used.argmax(axis=1))
