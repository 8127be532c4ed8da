"""The one driver that applies rules to a graph."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tidl_importer.ir.frames import Frames, ranges
from tidl_importer.ir.graph import Graph, Node, Source
from tidl_sim.fixed import Array

# Far more than any model needs, so reaching it means that two rules undo each other.
MAX_PASSES = 200


class Context:
    """What a rule may know beyond its node. It stays true while a pass replaces nodes."""

    def __init__(
        self, graph: Graph, records: float = math.inf, frames: Frames | None = None
    ) -> None:
        self._users: dict[Node, list[Node | None]] = {n: list(u) for n, u in graph.users.items()}
        for output in graph.outputs:
            self._users[output.node].append(None)
        self._budget = records - len(graph.outputs)
        self.frames = frames
        # Results that several readers of one node should share, by what they asked for.
        self.shared: dict[object, Node] = {}

    @property
    def records_left(self) -> float:
        """Each node and each output takes one. Negative if the net is too long."""
        return self._budget - len(self._users)

    def range_of(self, node: Node) -> tuple[Array, Array] | None:
        """Each channel's least and greatest value on the samples, if the model has this tensor."""
        if self.frames is None or node.equals is None or node.equals.shape != node.shape:
            return None
        return self.frames.study(ranges).get(node.equals)

    def readers(self, node: Node) -> list[Node | None]:
        """None stands for an output."""
        return self._users.get(node, [])

    def read_once(self, node: Node) -> bool:
        return len(self.readers(node)) == 1

    def all_readers(self, node: Node, test: Callable[[Node], bool]) -> bool:
        return all(user is not None and test(user) for user in self.readers(node))

    def rewired(self, old: Node, new: Node) -> None:
        self._users[new] = self._users.pop(old, [])
        for source in new.inputs:
            users = self._users[source]
            users[users.index(old)] = new

    def replaced(self, old: Node, new: Node) -> None:
        self._add(new)
        self._users[new] += self._users[old]
        self._remove(old)

    def _add(self, node: Node) -> None:
        if node not in self._users:
            self._users[node] = []
            for source in node.inputs:
                self._add(source)
                self._users[source].append(node)

    def _remove(self, node: Node) -> None:
        del self._users[node]
        for source in node.inputs:
            self._users[source].remove(node)
            if not self._users[source]:
                self._remove(source)


Apply = Callable[[Node, Context], Node | None]


class Rule(NamedTuple):
    """Gives a node's replacement, or None. One with no `summary` is not worth telling the user."""

    apply: Apply
    summary: str
    exact: bool


def rule(summary: str = "", exact: bool = True) -> Callable[[Apply], Rule]:
    return lambda apply: Rule(apply, summary, exact)


class Rewrite(NamedTuple):
    summary: str
    source: Source
    exact: bool = True
    rule: Rule | None = None


def rewrite(
    graph: Graph, rules: Sequence[Rule], records: float = math.inf, frames: Frames | None = None
) -> tuple[Graph, list[Rewrite]]:
    """Apply the rules until none matches. Of those that match a node, the first wins."""
    log: list[Rewrite] = []
    for _ in range(MAX_PASSES):
        after = _one_pass(graph, rules, Context(graph, records, frames), log)
        if after.nodes == graph.nodes:
            return graph, list(dict.fromkeys(log))
        graph = after
    raise AssertionError("the rewrite rules do not settle")


def _one_pass(graph: Graph, rules: Sequence[Rule], context: Context, log: list[Rewrite]) -> Graph:
    def change(old: Node, node: Node) -> Node:
        if node is not old:
            context.rewired(old, node)
        for candidate in rules:
            if new := candidate.apply(node, context):
                assert new.shape == node.shape, (candidate.apply.__name__, node, new)
                context.replaced(node, new)
                if candidate.summary:
                    log.append(
                        Rewrite(candidate.summary, node.sources[0], candidate.exact, candidate)
                    )
                return new
        return node

    return graph.map(change)
