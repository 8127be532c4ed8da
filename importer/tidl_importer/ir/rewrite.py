"""The one driver that applies rules to a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tidl_importer.ir.graph import Graph, Node, Source

MAX_PASSES = 200


class Uses:
    """Who reads each node, kept true while a pass replaces nodes. None stands for an output."""

    def __init__(self, graph: Graph) -> None:
        self._users: dict[Node, list[Node | None]] = {n: list(u) for n, u in graph.users.items()}
        for output in graph.outputs:
            self._users[output.node].append(None)
        # Results that several readers of one node should share, by what they asked for.
        self.shared: dict[object, Node] = {}

    def of(self, node: Node) -> list[Node | None]:
        return self._users.get(node, [])

    def only_one(self, node: Node) -> bool:
        return len(self.of(node)) == 1

    def all(self, node: Node, test: Callable[[Node], bool]) -> bool:
        return all(user is not None and test(user) for user in self.of(node))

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


@dataclass(frozen=True)
class Rule:
    """Gives a node's replacement, or None. One with no `summary` is not worth telling the user."""

    apply: Callable[[Node, Uses], Node | None]
    summary: str
    exact: bool


def rule(
    summary: str = "", exact: bool = True
) -> Callable[[Callable[[Node, Uses], Node | None]], Rule]:
    return lambda apply: Rule(apply, summary, exact)


class Rewrite(NamedTuple):
    summary: str
    source: Source
    exact: bool = True


def rewrite(graph: Graph, rules: Sequence[Rule], log: list[Rewrite] | None = None) -> Graph:
    """Apply the rules until none matches. Of those that match a node, the first wins."""
    for _ in range(MAX_PASSES):
        after = _one_pass(graph, rules, [] if log is None else log)
        if after.nodes == graph.nodes:
            return graph
        graph = after
    raise AssertionError("the rewrite rules do not settle")


def _one_pass(graph: Graph, rules: Sequence[Rule], log: list[Rewrite]) -> Graph:
    uses = Uses(graph)

    def change(old: Node, node: Node) -> Node:
        if node is not old:
            uses.rewired(old, node)
        for candidate in rules:
            if new := candidate.apply(node, uses):
                assert new.shape == node.shape, (candidate.apply.__name__, node, new)
                uses.replaced(node, new)
                entry = Rewrite(candidate.summary, node.sources[0], candidate.exact)
                if candidate.summary and entry not in log:
                    log.append(entry)
                return new
        return node

    return graph.map(change)
