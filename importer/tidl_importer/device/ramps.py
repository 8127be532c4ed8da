"""The two layers that a Curve becomes on the device.

The first copies each channel several times, each copy with its own slope and bias, and its ReLU6
makes ramps of the copies. The second adds each channel's ramps with weights. Both are grouped 1x1
convolutions whose other weights are zero or, for a vector, InnerProducts.
"""

import math
from dataclasses import replace

import numpy as np

from tidl_importer.device import sizes
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_runtime.arrays import floats
from tidl_sim import published
from tidl_sim.fixed import Array


def ramp_layers(node: Node) -> tuple[Node, Node]:
    """With a weight of 1 wherever the quantiser is to put one."""
    assert isinstance(node.op, ops.Curve)
    ones = np.ones((node.channels, node.op.ramps))
    copy, add = copying(node, ones), adding(node, ones)
    ramps = node.derive("ramps", replace(copy, activation=ops.Activation.RELU6), node.input)
    if node.signed:  # a negative bias is how a convolution shows that it can be negative
        return ramps, node.becomes(replace(add, bias=add.biases - 1), ramps)
    return ramps, node.becomes(replace(add, activation=ops.Activation.RELU), ramps)


def most_ramp_channels(node: Node) -> int:
    """The limit on its channels times its ramps."""
    return sizes.MAX_CHANNELS if len(node.shape) == 3 else sizes.MAX_DENSE_NODES


def copying(node: Node, slopes: Array) -> ops.Weighted:
    """The first layer, from channels x ramps of slopes."""
    own = _own_channel(node, math.ceil(published.LEAST_DENSE_OUTPUTS / slopes.shape[1]))
    return _layer(node, own, (slopes[:, :, None] * own[:, None]).reshape(slopes.size, -1))


def adding(node: Node, weights: Array) -> ops.Weighted:
    """The second layer, from channels x ramps of weights."""
    own = _own_channel(node, published.LEAST_GROUP_OUTPUTS)
    return _layer(node, own, (own[:, :, None] * weights[:, None]).reshape(len(weights), -1))


def _own_channel(node: Node, least: int) -> Array:
    """Channels x channels of a group: true at each channel's own place.

    A group has at least `least` channels, to be like those of TI's nets, and as few more as can be.
    """
    size = node.channels
    if len(node.shape) == 3:
        size = next((n for n in range(max(least, 2), size) if size % n == 0), size)
    return np.asarray(np.arange(node.channels)[:, None] % size == np.arange(size))


def _layer(node: Node, own: Array, matrix: Array) -> ops.Weighted:
    weights, bias = floats(matrix)[:, :, None, None], np.zeros(len(matrix), np.float32)
    if len(node.shape) == 1:
        return ops.Dense(weights, bias)
    return ops.Conv(weights, bias, groups=node.channels // own.shape[1])
