"""Small float graphs. Weights are seeded by their shape, so no test changes another's."""

import numpy as np

from support.common import assert_close
from tidl_importer.device.limits import violations
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node, Output
from tidl_importer.passes.schedule import legalise
from tidl_runtime.windows import Window


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def source(*shape, signed=True):
    return Node("data", ops.Input(shape, signed))


def then(x, *steps):
    for op in steps:
        x = Node(type(op).__name__, op, x if isinstance(x, tuple) else (x,))
    return x


def conv(inputs, outputs, window=Window((1, 1)), groups=1):  # noqa: B008
    return ops.Conv(
        normal(outputs, inputs // groups, *window.kernel),
        normal(outputs),
        groups=groups,
        window=window,
    )


def dense(inputs, outputs):
    return ops.Dense.of(normal(outputs, inputs), normal(outputs))


def legal(node, options=None):
    before = graph_of(node)
    after, log = legalise(before, options)
    frames = frames_for(before)
    assert violations(after) == []
    assert all(rewrite.exact for rewrite in log)
    assert after.run(*frames)[0].shape == before.run(*frames)[0].shape
    assert_close(after.run(*frames)[0], before.run(*frames)[0])
    return after


def kinds(graph):
    return " ".join(type(node.op).__name__ for node in graph.nodes[1:])


def graph_of(*nodes):
    return Graph.of(Output(f"y{i}", node) for i, node in enumerate(nodes))


def frames_for(graph):
    return [normal(2, *x.shape) if x.signed else np.abs(normal(2, *x.shape)) for x in graph.inputs]


def square(kernel, stride=1, pad=0, dilation=1):
    return Window((kernel, kernel), (stride, stride), (dilation, dilation), (pad, pad), (pad, pad))


def gather(x, indices, axis):
    shape = (*x.shape[:axis], len(indices), *x.shape[axis + 1 :])
    return then(x, ops.HostOnly("gather", {"indices": np.array(indices), "axis": axis}, shape))


def host_pad(x, mode, value=0):
    """One line on every side of a map."""
    attributes = {"amounts": [[0, 0], [1, 1], [1, 1]], "mode": mode, "value": np.array(value, "f")}
    return then(x, ops.HostOnly("pad", attributes, (x.channels, x.shape[1] + 2, x.shape[2] + 2)))
