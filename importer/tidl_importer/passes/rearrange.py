"""Reshapes and transposes, which the device has only as Flatten."""

from dataclasses import replace

import numpy as np

from tidl_importer.device import sizes
from tidl_importer.ir import ops
from tidl_importer.ir.base import floats
from tidl_importer.ir.graph import Graph, Node, Output
from tidl_importer.ir.rewrite import Uses, rule
from tidl_proto.net_checks import MAX_TENSOR_SIZE
from tidl_sim.fixed import Array
from tidl_sim.windows import Window, pair


def rearranges(node: Node) -> bool:
    return isinstance(node.op, ops.Reshape | ops.Transpose)


def is_flatten(node: Node) -> bool:
    return isinstance(node.op, ops.Reshape) and len(node.shape) == 1


def traced(node: Node) -> tuple[Node, Array]:
    """The node before any rearranging, and where in it each of `node`'s values comes from."""
    steps = []
    while rearranges(node):
        steps.append(node.op)
        node = node.input
    index = np.arange(node.size, dtype=np.int32).reshape(1, *node.shape)
    for op in reversed(steps):
        index = op.run(index)
    return node, index[0]


def joined_parts(vector: Node) -> list[Node]:
    """The vectors that Concats, however nested, lay end to end to make this one."""
    if not isinstance(vector.op, ops.Concat):
        return [vector]
    return [part for source in vector.inputs for part in joined_parts(source)]


def in_order(index: Array) -> bool:
    return bool((np.diff(index.ravel()) == 1).all())


def flattened(node: Node, owner: Node) -> Node:
    if len(node.shape) == 1:
        return node
    return owner.derive("flatten", ops.flatten(node.shape), node)


@rule()
def merge_rearrangements(node: Node, uses: Uses) -> Node | None:
    if not rearranges(node) or (isinstance(node.op, ops.Reshape) and not rearranges(node.input)):
        return None
    source, index = traced(node)
    return node.becomes(ops.Reshape(node.shape), source) if in_order(index) else None


@rule("weights reordered to the device's channel-first flattening")
def reorder_dense_inputs(node: Node, uses: Uses) -> Node | None:
    if not isinstance(op := node.op, ops.Dense):
        return None
    parts = joined_parts(node.input)
    sources, indexes = zip(*map(traced, parts), strict=True)
    if all(map(in_order, indexes)):
        return None
    starts = np.cumsum([0, *(part.size for part in parts[:-1])])
    index = np.concatenate([own + start for own, start in zip(indexes, starts, strict=True)])
    flat = tuple(map(flattened, sources, parts))
    joined = replace(node.input, inputs=flat, equals=None) if flat[1:] else flat[0]
    return node.becomes(replace(op, weights=op.weights[:, np.argsort(index)]), joined)


@rule("channel shuffle or space-to-depth written as a convolution")
def shuffle_as_convolution(node: Node, uses: Uses) -> Node | None:
    """Each output channel must be one input channel, sampled on a regular grid."""
    if not rearranges(node) or len(node.shape) != 3:
        return None
    source, index = traced(node)
    if len(source.shape) != 3 or in_order(index) or node.channels > sizes.MAX_CHANNELS:
        return None
    block, left = np.divmod(source.shape[1:], node.shape[1:])
    if left.any():
        return None
    channel, row, column = np.unravel_index(index[:, 0, 0], source.shape)
    if row.max() >= block[0] or column.max() >= block[1]:
        return None
    grid = np.arange(source.size // source.channels).reshape(source.shape[1:])
    if not (index - index[:, :1, :1] == grid[:: block[0], :: block[1]]).all():
        return None
    weights = np.zeros((node.channels, source.channels, *block), np.float32)
    weights[np.arange(node.channels), channel, row, column] = 1
    return node.becomes(ops.Conv(weights, window=Window(pair(block), pair(block))), source)


@rule("depth-to-space written as a deconvolution")
def depth_to_space_as_deconvolution(node: Node, uses: Uses) -> Node | None:
    if not rearranges(node) or len(node.shape) != 3:
        return None
    source, index = traced(node)
    if len(source.shape) != 3 or node.channels >= source.channels:
        return None
    if source.channels**2 > MAX_TENSOR_SIZE:  # the count of the weights below
        return None
    block, left = np.divmod(node.shape[1:], source.shape[1:])
    if left.any():
        return None
    area = source.size // source.channels
    grid = np.arange(area).reshape(source.shape[1:]).repeat(block[0], 0).repeat(block[1], 1)
    channel = index[:, : block[0], : block[1]] // area
    if not (index == np.tile(channel, (1, *source.shape[1:])) * area + grid).all():
        return None
    weights = floats(channel[:, None] == np.arange(source.channels).reshape(-1, 1, 1))
    return node.becomes(ops.Deconv(weights, window=Window(pair(block), pair(block))), source)


@rule("InnerProduct written as a convolution, since a map must follow")
def dense_as_convolution(node: Node, uses: Uses) -> Node | None:
    if not isinstance(node.op, ops.Reshape) or node.shape[1:] != (1, 1):
        return None
    if not isinstance(dense := node.input.op, ops.Dense):
        return None
    source = node.input.input
    if is_flatten(source) and len(source.input.shape) == 3:
        source = source.input
    else:
        source = node.derive("column", ops.Reshape((source.size, 1, 1)), source)
    conv = ops.Conv(
        dense.weights.reshape(-1, *source.shape),
        dense.bias,
        activation=dense.activation,
        window=Window(pair(source.shape[1:])),
    )
    return replace(node.absorbing(node.input, dense), op=conv, inputs=(source,))


@rule("convolution over the whole map written as an InnerProduct")
def convolution_as_dense(node: Node, uses: Uses) -> Node | None:
    if not is_flatten(node) or not isinstance(conv := node.input.op, ops.Conv):
        return None
    source = node.input.input
    whole = conv.window.kernel == conv.window.span == source.shape[1:]
    if not whole or conv.groups > 1 or node.input.shape[1:] != (1, 1):
        return None
    if any(conv.window.before) or not uses.only_one(node.input):
        return None
    dense = ops.Dense.of(conv.weights.reshape(conv.outputs, -1), conv.bias)
    dense = replace(dense, activation=conv.activation)
    return replace(node.absorbing(node.input, conv), op=dense, inputs=(flattened(source, node),))


@rule("SSD heads fed to DetectionOutput as planar logits")
def planar_detection(node: Node, uses: Uses) -> Node | None:
    """The device does the heads' transposes and the softmax itself."""
    if not isinstance(op := node.op, ops.Detection) or op.planar:
        return None
    scores, index = traced(node.inputs[1])
    if not isinstance(scores.op, ops.Softmax) or not in_order(index):
        return None
    if scores.shape[scores.op.axis :] != (op.decoder.classes,):
        return None
    joined = [_planar_heads(x, op) for x in (node.inputs[0], scores.input)]
    if joined[0] is None or joined[1] is None:
        return None
    return node.becomes(replace(op, planar=True), joined[0], joined[1])


def _planar_heads(node: Node, detection: ops.Detection) -> Node | None:
    joined, index = traced(node)
    is_list = isinstance(joined.op, ops.Concat) and joined.op.axis == 0 and len(joined.shape) < 3
    parts = joined.inputs if is_list and in_order(index) else (node,)
    if len(parts) != len(detection.decoder.heads):
        return None
    flat = []
    for part, head in zip(parts, detection.decoder.heads, strict=True):
        source, index = traced(part)
        if source.shape[1:] != head.cells[::-1] or source.size * detection.decoder.prior_count != (
            node.size * head.count
        ):
            return None
        if not in_order(index.reshape(*source.shape[1:], -1).transpose(2, 0, 1)):
            return None
        flat.append(
            Node(part.name, ops.flatten(source.shape), (source,), part.sources, source.equals)
        )
    return Node(joined.name, ops.Concat(), tuple(flat), joined.sources) if flat[1:] else flat[0]


def leave_views_to_host(graph: Graph) -> Graph:
    """Reshapes and transposes at the very end only say how the host reads an output."""

    def stripped(output: Output) -> Output:
        while rearranges(output.node):
            output = Output(output.name, output.node.input, (output.node.op, *output.view))
        return output

    return Graph.of(map(stripped, graph.outputs), graph.nodes)
