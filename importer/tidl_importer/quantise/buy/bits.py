"""Weights of over 8 bits. They rest on an assumed rule, so they are the last thing to buy."""

from tidl_importer.device.forms import has_depthwise
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph
from tidl_importer.quantise.buy.noise import Noise
from tidl_sim.fixed import INT32_MAX

# As in TI's MobileNets.
WIDE_BITS = 12
# The error that must be left after all other purchases: 10 dB, at which a verdict fails. TI's own
# depthwise layers all have wide weights, so a net with those loses no evidence, and needs 17 dB.
_FAILING_ERROR, _ERROR_IF_DEPTHWISE = 0.1, 0.02
# The share of it that must come from rounded weights.
_LEAST_SHARE = 0.25
# No sum of this many wide weights can overflow the accumulator.
_MOST_INPUTS = INT32_MAX // (255 * (2**WIDE_BITS - 1))


def needs_wide_weights(graph: Graph, left: Noise) -> bool:
    """`left` is the error with all else bought."""
    layers = (node.op for node in graph.nodes if isinstance(node.op, ops.Weighted))
    return (
        left.total > (_ERROR_IF_DEPTHWISE if has_depthwise(graph) else _FAILING_ERROR)
        and left.of_weights > _LEAST_SHARE * left.total
        and all(op.weights[0].size <= _MOST_INPUTS for op in layers)
    )
