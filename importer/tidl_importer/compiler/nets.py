"""One device stage as a net of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tidl_importer.compiler.job import Job
from tidl_importer.compiler.placement import Part, layers_and_later
from tidl_importer.compiler.readers import (
    is_cheap_to_average,
    limits_read,
    weights_after,
)
from tidl_importer.device.cores import assign_cores
from tidl_importer.device.limits import Violation, violations
from tidl_importer.device.lowering import Lowered, lower
from tidl_importer.ir import ops
from tidl_importer.ir.graph import NO_LIMITS, Graph, Node, Output
from tidl_importer.ir.rewrite import Rewrite
from tidl_importer.passes.schedule import legalise

# Stands in until the samples give a step. It is not 1, which would fold away without a trace.
_UNKNOWN_STEP = 1 / 64
# Nor may a real step be exactly 1, or `check` would count fewer records than the import writes.
_NEARLY_ONE = 1 + 2**-20


@dataclass(frozen=True, eq=False)
class NetGraph:
    """A stage in the device's own layers, which may still break its limits."""

    part: Part
    # For each input: the whole model's node that feeds it, and what a byte of it is worth.
    sources: list[Node]
    steps: list[float]
    # For each output: the whole model's node that it gives, or the place of the model's output.
    results: list[Node | int]
    graph: Graph
    rewrites: list[Rewrite]

    def violations(self) -> list[Violation]:
        return violations(self.graph)


@dataclass(frozen=True, eq=False)
class NetDraft(NetGraph):
    lowered: Lowered
    warnings: list[str]


def net_graph(job: Job, whole: Graph, part: Part, steps: Mapping[Node, float]) -> NetGraph:
    """`steps` are those known for the stage's inputs. The model's own arrive as bytes."""
    by_name: dict[str, tuple[Node, float]] = {}
    for source in net_sources(whole, part):
        name = f"{source.name}#{len(by_name)}" if source.name in by_name else source.name
        by_name[name] = source, steps.get(source, _UNKNOWN_STEP) if source.inputs else 1.0
    twins = {source: _fed(source, step, name) for name, (source, step) in by_name.items()}
    for node in part.nodes:
        twins[node] = replace(node, inputs=tuple(twins[source] for source in node.inputs))
    own = set(part.nodes)
    is_whole = all(node in own for node in whole.nodes if node.inputs)
    outputs: dict[Node | int, Output] = {
        place: output._replace(node=twins[output.node])
        for place, output in enumerate(whole.outputs)
        if output.node in own or is_whole
    }
    for node in part.nodes:
        if not own.issuperset(whole.users[node]):
            outputs[node] = Output(node.name, twins[node])
    graph, rewrites = legalise(Graph.of(outputs.values(), twins.values()), job.options)
    moved = layers_and_later(whole, job.tail or ())
    ends = (
        _as_read(output, result, whole, moved, may_average=not is_whole)
        for result, output in zip(outputs, graph.outputs, strict=True)
    )
    graph = Graph(graph.nodes, tuple(ends))
    # A rewrite may leave an input unread, or reach the inputs in another order.
    fed = [by_name[node.name] for node in graph.inputs]
    return NetGraph(part, [x for x, _ in fed], [s for _, s in fed], list(outputs), graph, rewrites)


def _as_read(
    output: Output, result: Node | int, whole: Graph, moved: set[Node], may_average: bool
) -> Output:
    limits = NO_LIMITS if isinstance(result, int) else limits_read(result, whole)
    # A later net would round the mean to one byte again.
    is_last = isinstance(result, int) or weights_after(result, whole) <= moved
    copied = may_average and is_last and is_cheap_to_average(output.node)
    return output._replace(limits=limits, may_have_copies=copied)


def net_sources(whole: Graph, part: Part) -> list[Node]:
    read = set(part.sources) | (whole.output_nodes & set(whole.inputs))
    return [node for node in whole.nodes if node in read]


def draft_net(job: Job, net: NetGraph) -> NetDraft:
    settings = job.settings
    takes_pixels = not any(source.inputs for source in net.sources)
    q = job.contracts[0].q if takes_pixels else 255
    lowered = lower(net.graph, q, settings.bits, settings.layout)
    # Assigned again after quantising. Here it shows the groups, and finds a wrong list early.
    records, notes = assign_cores(lowered.net, lowered.densities(), lowered.names, settings.cores)
    return NetDraft(**vars(net), lowered=replace(lowered, net=records), warnings=notes)


def _fed(source: Node, step: float, name: str) -> Node:
    """The node's values, from a map of bytes."""
    if not source.inputs:
        return source
    shape = source.shape if len(source.shape) == 3 else (source.size, 1, 1)
    data = Node(name, ops.Input(shape, source.signed), (), source.sources)
    scale = ops.Affine.of(shape[0], _NEARLY_ONE if step == 1 else step)
    values = data.derive("scale", scale, data)
    if shape != source.shape:
        values = data.derive("reshape", ops.Reshape(source.shape), values)
    return replace(values, equals=source.equals)
