"""Where a strided window starts: strideOffsetMethod 0 at its padding, and 1 as TensorFlow's SAME.

The older net.bin holds one method for the whole net, and the newer one for each record.
"""

from dataclasses import replace

import numpy as np

from tidl_importer.device import sizes
from tidl_importer.device.forms import window_fits
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule


@rule("uneven padding stored as TensorFlow's SAME")
def centre_window(node: Node, context: Context) -> Node | None:
    """Store uneven padding as method 1, where it is TensorFlow's SAME.

    Before:  3x3, stride 2, padded by 1 at the bottom and right
    After:   the same window, centred
    """
    if not isinstance(op := node.op, ops.Conv) or window_fits(op):
        return None
    return _centred(node)


@rule("even kernel padded with zeros to an odd one, placed as TensorFlow's SAME")
def centre_even_kernel(node: Node, context: Context) -> Node | None:
    """Store an even kernel as an odd one under method 1.

    Before:  2x2, stride 2, not padded
    After:   3x3, stride 2, centred, with zeros in its last row and column

    Method 0 has as small a form, so this serves only to keep a net to one method.
    """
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
