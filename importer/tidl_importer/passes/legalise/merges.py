"""Concat and EltWise with too many inputs, or with inputs of both signs."""

from dataclasses import replace

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.passes.tracing import is_flatten
from tidl_proto.net import MAX_LAYER_INPUTS


@rule(f"Concat of over {MAX_LAYER_INPUTS} inputs nested")
def split_wide_concat(node: Node, context: Context) -> Node | None:
    """Nest a Concat that has more inputs than a record has slots.

    Before:  y = Concat(x1, ..., x20)
    After:   y = Concat(Concat(x1, ..., x16), x17, ..., x20)
    """
    if not isinstance(node.op, ops.Concat) or len(node.inputs) <= MAX_LAYER_INPUTS:
        return None
    head, tail = node.inputs[:MAX_LAYER_INPUTS], node.inputs[MAX_LAYER_INPUTS:]
    return node.becomes(node.op, node.derive(f"part{len(tail)}", node.op, *head), *tail)


@rule()
def extend_earlier_concat(node: Node, context: Context) -> Node | None:
    """Let a Concat with too many inputs start from one that has all but the last, as in DenseNet.

    Before:  a = Concat(x1, ..., x16), y = Concat(x1, ..., x17)
    After:   y = Concat(a, x17)
    """
    if not isinstance(op := node.op, ops.Concat):
        return None
    earlier = context.shared.get((op.axis, node.inputs[:-1]))
    result = None
    if earlier and len(node.inputs) > MAX_LAYER_INPUTS:
        result = node.becomes(op, earlier, node.inputs[-1])
    context.shared[op.axis, node.inputs] = result or node
    return result


@rule("EltWise of over 2 inputs done in pairs")
def split_wide_eltwise(node: Node, context: Context) -> Node | None:
    """Combine inputs two at a time.

    Before:  y = Eltwise(a, b, c, d)
    After:   y = Eltwise(Eltwise(a, b), Eltwise(c, d))
    """
    if not isinstance(op := node.op, ops.Eltwise) or len(node.inputs) <= 2:
        return None
    middle, inner = len(node.inputs) // 2, ops.Eltwise(op.combine)
    halves = (
        node.derive(f"part{i}", inner, *half) if half[1:] else half[0]
        for i, half in enumerate((node.inputs[:middle], node.inputs[middle:]))
    )
    return node.becomes(op, *halves)


def requantised(x: Node, owner: Node) -> Node:
    """The same values through a BatchNorm record, which gives them a sign and a scale anew."""
    if is_flatten(x):
        return x.becomes(x.op, requantised(x.input, owner))
    return replace(owner.derive("rescale", ops.Affine.of(x.channels), x), equals=x.equals)


@rule("unsigned input of a signed Concat made signed")
def sign_concat_inputs(node: Node, context: Context) -> Node | None:
    """Give a Concat's inputs one sign, since it only copies their bytes.

    Before:  y = Concat(unsigned a, signed b)
    After:   y = Concat(signed copy of a, b)
    """
    if not isinstance(node.op, ops.Concat) or len({x.signed for x in node.inputs}) == 1:
        return None
    signed = (
        x if x.signed else context.shared.setdefault(("signed", x), requantised(x, node))
        for x in node.inputs
    )
    return node.becomes(node.op, *signed)
