"""Products of two tensors, as in squeeze-and-excite, and the broadcasts that they need."""

from collections import deque
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np

from tidl_importer.device import sizes
from tidl_importer.ir import ops
from tidl_importer.ir.elementwise import is_product
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.ir.routing import routed_from
from tidl_importer.passes.legalise.merges import requantised
from tidl_importer.passes.legalise.upsampling import REPEAT, doubling
from tidl_runtime.windows import Pair, Window, pair

_COMBINES = {
    "sum": ops.Eltwise(),
    "difference": ops.Eltwise(coefficients=(1, -1)),
    "product": ops.Eltwise(ops.Combine.PRODUCT),
    "maximum": ops.Eltwise(ops.Combine.MAX),
}


@rule("smaller input repeated to the size of the other")
def broadcast_as_copies(node: Node, context: Context) -> Node | None:
    """Before:  y = x * g, where g is Cx1x1, 1xHxW or 1x1x1
    After:   y = x * (g resized to HxW, or copied to C channels)
    """
    op = node.op
    if not isinstance(op, ops.HostOnly) or op.kind not in _COMBINES or len(node.shape) != 3:
        return None
    if any(x.shape[1:] not in ((1, 1), node.shape[1:]) for x in node.inputs):
        return None
    inputs = []
    for x in node.inputs:
        if x.channels != node.channels:
            x = node.derive("channels", ops.Conv.selecting(np.zeros(node.channels), 1), x)
        if x.shape != node.shape:
            x = node.derive("repeat", ops.Resize(*map(np.zeros, node.shape[1:])), x)
        inputs.append(x)
    return node.becomes(_COMBINES[op.kind], *inputs)


@rule()
def scale_after_product(node: Node, context: Context) -> Node | None:
    """The sixth that ends a hard-sigmoid can then be folded into the next layer.

    Before:  y = x * (a * g), perhaps with reshapes or copies after the a
    After:   y = a * (x * g)
    """
    if not is_product(node.op) or node.op.activation is not ops.Activation.NONE:
        return None
    for position, x in enumerate(node.inputs):
        between = []
        while isinstance(x.op, ops.Reshape | ops.Resize) or _copies_one_channel(x):
            between.append(x)
            x = x.input
        op = x.op
        if (
            not isinstance(op, ops.Affine)
            or not op.is_linear
            or op.biases.any()
            or np.ptp(op.scale)
        ):
            continue
        bare = x.input
        for step in reversed(between):
            bare = replace(step, inputs=(bare,), equals=None)
        inputs = (*node.inputs[:position], bare, *node.inputs[position + 1 :])
        unscaled = node.derive("unscaled", node.op, *inputs)
        return node.becomes(ops.Affine.of(node.channels, op.scale[0]), unscaled)
    return None


def _copies_one_channel(node: Node) -> bool:
    op = node.op
    return isinstance(op, ops.Conv) and op.bias is None and routed_from(node) is not None


@rule("one pixel repeated over the map by deconvolutions")
def repeat_pixel(node: Node, context: Context) -> Node | None:
    """Max pooling crops the map between doublings, since all its values are equal.

    Before:  y = Resize(x), from 1x1 to 14x14
    After:   y = x doubled to 8x8, cropped to 7x7, and doubled again
    """
    if not isinstance(node.op, ops.Resize) or node.input.shape[1:] != (1, 1):
        return None
    x = node.input
    for size in _sizes_up_to(pair(node.shape[1:])):
        op: ops.Op = doubling(node.channels, REPEAT)
        if size != (2 * x.shape[1], 2 * x.shape[2]):
            op = ops.Pool(Window(pair(np.subtract(x.shape[1:], size) + 1)))
        x = node.derive("x".join(map(str, size)), op, x)
    return x if x is node.input else node.becomes(x.op, *x.inputs)


@cache
def _sizes_up_to(target: Pair) -> tuple[Pair, ...]:
    """The shortest way from 1x1 by doubling and cropping, found by searching back from the end."""
    after: dict[Pair, tuple[Pair, ...]] = {target: ()}
    queue = deque([target])
    while (1, 1) not in after:
        height, width = size = queue.popleft()
        earlier = [(height // 2, width // 2)] if height % 2 == width % 2 == 0 else []
        # A crop is of a map that was just doubled, so of even sides. The smallest is tried first.
        rows, columns = (range(n + n % 2, n + sizes.MAX_SPAN, 2) for n in size)
        for source in [*earlier, *product(rows, columns)]:
            if source not in after:
                after[source] = (size, *after[size])
                queue.append(source)
    return after[1, 1]


@rule("layer added to restore the scale of a product, to which the device gives a wrong Q")
def rescale_product(node: Node, context: Context) -> Node | None:
    """Needless where every reader has weights, which undo the error as they would any gain.

    Before:  y = a * b + c
    After:   y = BatchNorm(a * b) + c
    """
    if not is_product(op := node.op):
        return None
    if op.activation is ops.Activation.RELU6:  # the device finds the 6 from the Q
        plain = node.derive("product", replace(op, activation=ops.Activation.NONE), *node.inputs)
        return node.becomes(ops.Affine.of(node.channels, activation=op.activation), plain)

    def takes_any_gain(user: Node) -> bool:
        passes_on = routed_from(user) is not None or isinstance(user.op, ops.GlobalPool)
        if passes_on:
            return len(user.inputs) == 1 and context.all_readers(user, takes_any_gain)
        return isinstance(user.op, ops.Weighted | ops.Curve) or is_product(user.op)

    if context.all_readers(node, takes_any_gain):
        return None
    return requantised(node.becomes(op, *node.inputs), node)


@rule()
def signed_factor_first(node: Node, context: Context) -> Node | None:
    """TI's one EltWise of mixed types has them in this order.

    Before:  y = unsigned * signed
    After:   y = signed * unsigned
    """
    if not is_product(node.op) or [x.signed for x in node.inputs] != [False, True]:
        return None
    return node.becomes(node.op, *reversed(node.inputs))
