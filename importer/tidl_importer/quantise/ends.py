"""Where a net's real values end: at an output, or at a head that makes something else of them."""

from tidl_importer.ir.graph import Graph, Node, is_head


def real_ends(graph: Graph) -> list[Node]:
    """The last tensors that hold real values: the outputs, or what a head is given."""
    nodes = (output.node for output in graph.outputs)
    return list(
        dict.fromkeys(x for node in nodes for x in (node.inputs if is_head(node) else [node]))
    )
