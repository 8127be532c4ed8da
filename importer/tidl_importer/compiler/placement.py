"""Which layers run on the device, and in which stage.

Stages alternate: even turns are the host's, and odd turns the device's. Each layer takes the
earliest turn that it can, which gives the fewest stages.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from tidl_importer.device.cost import HANDOVER_MS
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node
from tidl_proto.net import MAX_LAYER_INPUTS

# A core holds one net, and a BeagleBone AI has four EVEs and two DSPs.
MAX_NETS = 6
# Guesses for numpy on the board's Cortex-A15, for which TI gives no figure.
_HOST_NS_PER_MAC, _HOST_NS_PER_VALUE = 2.0, 10.0
# Stages that are quicker on the host go there, up to this share of the arithmetic.
_SMALL_SHARE = 0.02
# Room for the records that an input or an output of a net can need: itself, and a rescaling.
_RECORDS_AT_AN_END = 2


@dataclass(frozen=True, eq=False)
class Part:
    """The nodes of one stage, in an order that can be run."""

    nodes: tuple[Node, ...]
    on_device: bool

    @property
    def sources(self) -> list[Node]:
        """The nodes of earlier stages that it reads."""
        own = set(self.nodes)
        return list(dict.fromkeys(x for node in self.nodes for x in node.inputs if x not in own))


def macs(nodes: Iterable[Node]) -> int:
    """Multiply-accumulates. Zeros do not count, so a convolution that only copies is cheap."""
    total = 0
    for node in nodes:
        if isinstance(op := node.op, ops.Conv | ops.Deconv | ops.Dense):
            places = node.input if isinstance(op, ops.Deconv) else node
            total += max(int(np.count_nonzero(op.weights)), 1) * places.size // places.channels
        elif isinstance(op, ops.HostOnly) and op.kind == "matrix product":
            total += node.size * node.input.shape[-1]
    return total


def host_milliseconds(nodes: Collection[Node], fetched: Collection[Node] = ()) -> float:
    """`fetched` are tensors that the host must first turn from bytes into floats."""
    values = sum(node.size for node in nodes if not isinstance(node.op, ops.Reshape))
    values += sum(node.size for node in fetched)
    return float(macs(nodes) * _HOST_NS_PER_MAC + values * _HOST_NS_PER_VALUE) / 1e6


def layers_and_later(graph: Graph, layers: Collection[str]) -> set[Node]:
    """The nodes that these of the model's layers became, and all that depend on them."""
    found: set[Node] = set()
    for node in graph.nodes:
        if node.inputs and (node.sources[0].layer in layers or not found.isdisjoint(node.inputs)):
            found.add(node)
    return found


def place(
    graph: Graph, refused: Collection[Node], records: Mapping[Node, int], capacity: int
) -> list[Part]:
    """`records` are those that each node needs, of which a net holds `capacity`."""
    on_host, spare = set(refused), _SMALL_SHARE * macs(graph.nodes)
    while True:
        turns = _turns(graph, on_host)
        parts = []
        for turn in sorted(set(turns.values())):
            nodes = [node for node in graph.nodes if turns[node] == turn and node.inputs]
            if turn % 2:
                parts += _split(nodes, graph, records, capacity)
            elif nodes:
                parts.append(Part(tuple(nodes), on_device=False))
        nets = sorted((part for part in parts if part.on_device), key=lambda p: macs(p.nodes))
        if not nets[1:]:
            return parts
        least = nets[0].nodes
        quicker = macs(least) <= spare and host_milliseconds(least) < 2 * HANDOVER_MS
        if len(nets) <= MAX_NETS and not quicker:
            return parts
        spare -= macs(least)
        on_host.update(least)


def ends_in_a_curve(graph: Graph) -> bool:
    """Whether an activation that the device would approximate has no heavy layer after it."""
    turns = _earliest(graph, set())
    return any(isinstance(node.op, ops.Curve) for node in _tails(graph, turns))


def is_heavy(node: Node) -> bool:
    return isinstance(node.op, ops.Conv | ops.Deconv | ops.Dense)


def _earliest(graph: Graph, on_host: set[Node]) -> dict[Node, int]:
    """Only a heavy layer opens a turn of the device. A light one stays with its latest input."""
    turns: dict[Node, int] = {}
    for node in graph.nodes:
        turn = max((turns[source] for source in node.inputs), default=0)
        if node in on_host:
            turn += turn % 2
        elif is_heavy(node):
            turn += 1 - turn % 2
        turns[node] = turn
    return turns


def _tails(graph: Graph, turns: dict[Node, int]) -> list[Node]:
    """The device's light layers that no heavy layer of the same turn waits for."""
    needed: set[Node] = set()
    for node in reversed(graph.nodes):
        if is_heavy(node) or any(
            u in needed and turns[u] == turns[node] for u in graph.users[node]
        ):
            needed.add(node)
    return [node for node in graph.nodes if turns[node] % 2 and node not in needed]


def _turns(graph: Graph, on_host: set[Node]) -> dict[Node, int]:
    turns = _earliest(graph, on_host)
    # The host computes a tail exactly, so the device keeps only what it fuses, shrinks or finishes.
    tails, finishes = _tails(graph, turns), set[Node]()
    for node in reversed(tails):
        if not isinstance(node.op, ops.Curve | ops.Resize) and finishes >= set(graph.users[node]):
            finishes.add(node)
    for node in tails:
        kept = node in finishes or _is_cheap(node)
        if not kept or any(turns[source] > turns[node] for source in node.inputs):
            turns[node] += 1
    # What leads into a net joins it, so that pixels arrive as they are, and a scale costs nothing.
    pixels = set(graph.inputs)
    for node in graph.nodes:
        if node not in on_host and not turns[node] and pixels >= set(node.inputs):
            pixels.add(node)
    for node in reversed(graph.nodes):
        joins = node in pixels or isinstance(node.op, ops.Pad) or _is_linear(node)
        readers = {turns[user] for user in graph.users[node]}
        may_move = node.inputs and node not in on_host and node not in graph.output_nodes
        if joins and may_move and turns[node] % 2 == 0 and readers == {turns[node] + 1}:
            turns[node] += 1
    return turns


def _is_linear(node: Node) -> bool:
    return isinstance(node.op, ops.Affine) and node.op.is_linear and len(node.shape) in (1, 3)


def _is_cheap(node: Node) -> bool:
    """Whether it fuses into the layer before, or leaves the host less to fetch."""
    if isinstance(node.op, ops.Eltwise):
        return node.op.combine is not ops.Combine.PRODUCT
    return isinstance(node.op, ops.Affine | ops.Clip | ops.Pool | ops.GlobalPool)


def _split(
    nodes: list[Node], graph: Graph, records: Mapping[Node, int], capacity: int
) -> list[Part]:
    """The fewest nets that hold these nodes, cut where the fewest values cross."""
    position = {node: index for index, node in enumerate(nodes)}
    last_read = [max((position.get(u, -1) for u in graph.users[x]), default=-1) for x in nodes]
    crossing = [
        [node for index, node in enumerate(nodes[:cut]) if last_read[index] >= cut]
        for cut in range(len(nodes) + 1)
    ]
    before = [0, *accumulate(records[node] for node in nodes)]
    # For the nodes before each cut: the least (nets, values crossing), and the cuts that give it.
    best: dict[int, tuple[int, int, list[int]]] = {0: (0, 0, [0])}
    for end in range(1, len(nodes) + 1):
        values = sum(node.size for node in crossing[end])
        options = [
            (count + 1, crossed + values, [*cuts, end])
            for start, (count, crossed, cuts) in best.items()
            if before[end] - before[start] + _room_for(crossing[start], crossing[end]) <= capacity
        ]
        if options and len(crossing[end]) <= MAX_LAYER_INPUTS // 2:
            best[end] = min(options)
    cuts = best[len(nodes)][2] if len(nodes) in best else [0, len(nodes)]
    return [Part(tuple(nodes[a:b]), on_device=True) for a, b in pairwise(cuts)]


def _room_for(entering: list[Node], leaving: list[Node]) -> int:
    return _RECORDS_AT_AN_END * (max(len(entering), 1) + max(len(leaving), 1))
