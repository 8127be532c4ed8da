"""Where a strided window starts: strideOffsetMethod 0 at its padding, and 1 as TensorFlow's SAME.

The older net.bin holds one method for the whole net, and the newer one for each record.
"""

from dataclasses import replace

import numpy as np

from tidl_importer.device import sizes
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.ir.rewrite import Uses, rule
from tidl_importer.passes.convolutions import window_fits
from tidl_sim.windows import Window


def is_centred(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and node.op.centred


def has_depthwise(graph: Graph) -> bool:
    return any(isinstance(node.op, ops.Conv) and node.op.is_depthwise for node in graph.nodes)


def pads_as_same(window: Window, size: ops.Shape) -> bool:
    same = window.same(size)
    return same.before == window.before and same.output(size) == window.output(size)


def allows_centring(node: Node) -> bool:
    """Whether method 1 gives this node's values, in a form that TI's nets have under it."""
    op = node.op
    if isinstance(op, ops.Deconv):
        return False
    if not isinstance(op, ops.Conv | ops.Pool):
        return True
    window, size = op.window, node.input.shape[1:]
    if window.stride == (1, 1):
        odd = all(span % 2 for span in window.span)
        return window.before == (0, 0) or (odd and pads_as_same(window, size))
    return window.stride == (2, 2) and min(window.kernel) > 1 and pads_as_same(window, size)


def mixes_methods(graph: Graph) -> bool:
    return any(map(is_centred, graph.nodes)) and not all(map(allows_centring, graph.nodes))


def centres_every_window(graph: Graph) -> bool:
    """Whether the whole net takes method 1, as all of TI's nets with depthwise layers do."""
    wanted = any(map(is_centred, graph.nodes)) or has_depthwise(graph)
    return wanted and all(map(allows_centring, graph.nodes))


@rule("uneven padding stored as TensorFlow's SAME")
def centre_window(node: Node, uses: Uses) -> Node | None:
    if not isinstance(op := node.op, ops.Conv) or window_fits(op):
        return None
    return _centred(node)


@rule("even kernel padded with zeros to an odd one, placed as TensorFlow's SAME")
def centre_even_kernel(node: Node, uses: Uses) -> Node | None:
    """Method 0 has as small a form, so this serves only to keep a net to one method."""
    if not isinstance(op := node.op, ops.Conv) or all(length % 2 for length in op.window.kernel):
        return None
    return _centred(node)


def _centred(node: Node) -> Node | None:
    """A kernel that is even or oblong is first filled with zeros to the next odd square."""
    op = node.op
    if not isinstance(op, ops.Conv) or op.window.stride != (2, 2) or op.window.dilation != (1, 1):
        return None
    window, size = op.window, node.input.shape[1:]
    length = max(window.kernel) // 2 * 2 + 1
    if not 1 < length <= sizes.MAX_KERNEL:
        return None
    same = replace(window, kernel=(length, length)).same(size)
    leading = np.subtract(same.before, window.before)
    trailing = np.subtract(same.kernel, window.kernel) - leading
    if min(*leading, *trailing) < 0 or same.output(size) != window.output(size):
        return None
    weights = np.pad(op.weights, ((0, 0), (0, 0), *zip(leading, trailing, strict=True)))
    return node.becomes(replace(op, weights=weights, window=same, centred=True), node.input)
