"""Where a net's real values end: at an output, or at a head that makes something else of them."""

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node, is_head
from tidl_sim.fixed import Array

# A sigmoid makes 5% of this.
_PLAINLY_NO = -3


def real_ends(graph: Graph) -> list[Node]:
    """The last tensors that hold real values: the outputs, or what a head is given."""
    nodes = (output.node for output in graph.outputs)
    return list(
        dict.fromkeys(x for node in nodes for x in (node.inputs if is_head(node) else [node]))
    )


def true_ends(graph: Graph) -> list[Node]:
    """The real ends that must keep the model's own scale. The host decodes the others."""
    kept = tuple(output for output in graph.outputs if not output.may_have_gains)
    return real_ends(Graph(graph.nodes, kept))


def only_feeds_softmax(node: Node, graph: Graph) -> bool:
    users = graph.users[node]
    return node not in graph.output_nodes and all(isinstance(u.op, ops.Softmax) for u in users)


def looks_like_logits(values: Array) -> bool:
    """Whether most lie far below zero, as where a mask or a detector's scores show nothing."""
    return bool(np.median(values) < _PLAINLY_NO)
