"""Whether a layer has a form that a record can hold, and where its windows then start."""

from tidl_importer.device import sizes
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node
from tidl_proto.net import MAX_LAYER_INPUTS
from tidl_runtime.windows import Window

# The widest window that the rewrites can split into the device's.
MAX_SPLIT_SPAN = 25
# The device's one deconvolution.
DOUBLING = Window((4, 4), (2, 2), before=(1, 1), after=(1, 1))


def window_fits(op: ops.Conv) -> bool:
    window = op.window
    return (
        window.stride in sizes.CONV_STRIDES
        and window.dilation[0] == window.dilation[1] in sizes.DILATIONS
        and max(window.span) <= sizes.MAX_SPAN
        and (op.centred or window.before == window.after)
        and 0 <= min(window.before) <= max(window.before) <= sizes.MAX_PAD
    )


def deconvolution_fits(op: ops.Deconv) -> bool:
    return op.window == DOUBLING and op.groups == op.inputs == op.outputs


def is_partition(slices: list[Node]) -> bool:
    """Whether one Slice record can write these, which come from one tensor."""
    bounds = sorted((x.op.start, x.op.stop) for x in slices if isinstance(x.op, ops.Slice))
    starts, stops = zip(*bounds, strict=True)
    whole = (*starts, slices[0].input.channels) == (0, *stops)
    return whole and len(slices) <= MAX_LAYER_INPUTS and len(slices[0].shape) == 3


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
