"""Reshapes and transposes, which the device has only as Flatten."""

from dataclasses import replace

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node, Output
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.passes.tracing import (
    flattened,
    in_order,
    joined_parts,
    rearranges,
    traced,
)
from tidl_proto.net_checks import MAX_TENSOR_SIZE
from tidl_runtime.arrays import floats
from tidl_runtime.windows import Window, pair


@rule()
def merge_rearrangements(node: Node, context: Context) -> Node | None:
    """Make one Reshape of rearrangements that leave the values in their order.

    Before:  y = Reshape(Transpose(Transpose(x, to HWC), to CHW))
    After:   y = Reshape(x)
    """
    if not rearranges(node) or (isinstance(node.op, ops.Reshape) and not rearranges(node.input)):
        return None
    source, index = traced(node)
    return node.becomes(ops.Reshape(node.shape), source) if in_order(index) else None


@rule("weights reordered to the device's channel-first flattening")
def reorder_dense_inputs(node: Node, context: Context) -> Node | None:
    """Reorder an InnerProduct's weights in place of its input.

    Before:  y = Dense(Flatten(Transpose(x, to HWC)), W)
    After:   y = Dense(Flatten(x), W with its columns in CHW order)
    """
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


@rule("depth-to-space written as a deconvolution")
def depth_to_space_as_deconvolution(node: Node, context: Context) -> Node | None:
    """Write a rearrangement that spreads channels over blocks of pixels as a deconvolution.

    Before:  y = Reshape(Transpose(Reshape(x))), depth-to-space by b
    After:   y = Deconv(x, b x b, stride b), with weights of 0 and 1
    """
    if not rearranges(node) or len(node.shape) != 3:
        return None
    source, index = traced(node)
    if len(source.shape) != 3 or node.channels >= source.channels:
        return None
    if source.channels**2 > MAX_TENSOR_SIZE:  # the count of the weights below
        return None
    block, left = np.divmod(node.shape[1:], source.shape[1:])
    if left.any() or block[0] != block[1] or int(block[0]).bit_count() != 1:
        return None  # the device has no such deconvolution, and the host would rather reshape
    area = source.size // source.channels
    grid = np.arange(area).reshape(source.shape[1:]).repeat(block[0], 0).repeat(block[1], 1)
    channel = index[:, : block[0], : block[1]] // area
    if not (index == np.tile(channel, (1, *source.shape[1:])) * area + grid).all():
        return None
    weights = floats(channel[:, None] == np.arange(source.channels).reshape(-1, 1, 1))
    return node.becomes(ops.Deconv(weights, window=Window(pair(block), pair(block))), source)


def leave_views_to_host(graph: Graph) -> Graph:
    """Reshapes and transposes at the very end only say how the host reads an output."""

    def stripped(output: Output) -> Output:
        while rearranges(output.node):
            output = Output(output.name, output.node.input, (output.node.op, *output.view))
        return output

    return Graph.of(map(stripped, graph.outputs), graph.nodes)
