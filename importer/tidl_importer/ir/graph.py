"""Nodes, graphs, and running them in float."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.base import Op, Shape
from tidl_proto.errors import InputError, Place
from tidl_sim.fixed import Array

NO_LIMITS = (-math.inf, math.inf)


class Source(NamedTuple):
    """A layer of the user's model."""

    layer: str
    kind: str = ""
    place: Place = Place("model")

    def __str__(self) -> str:
        return f'{self.place}: layer "{self.layer}"' + (f" ({self.kind})" if self.kind else "")


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    name: str
    op: Op
    inputs: tuple["Node", ...] = ()
    # The user's layers that this node computes all or part of.
    sources: tuple[Source, ...] = ()
    # The node of the untouched model whose values, flattened, are this node's leading values.
    equals: "Node | None" = None
    shape: Shape = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", self.op.shape(*(x.shape for x in self.inputs)))
        if not self.sources:
            object.__setattr__(self, "sources", (Source(self.name),))

    def __repr__(self) -> str:
        return f"Node({self.name!r}, {type(self.op).__name__}, {self.shape})"

    @property
    def input(self) -> "Node":
        return self.inputs[0]

    @property
    def channels(self) -> int:
        return self.shape[0]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def signed(self) -> bool:
        """Whether it can be negative. Graphs ask in order, which keeps the recursion shallow."""
        return self.op.can_be_negative(*(x.signed for x in self.inputs))

    @property
    def is_computable(self) -> bool:
        return not isinstance(self.op, ops.Unread)

    @property
    def has_known_shape(self) -> bool:
        return not isinstance(self.op, ops.Unread) or self.op.dims is not None

    @property
    def fault(self) -> InputError | None:
        """What is wrong with the way that the layer is written, if anything is."""
        return self.op.fault if isinstance(self.op, ops.Unread) else None

    def becomes(self, op: Op, *inputs: "Node") -> "Node":
        """A node of the same name that computes the same values with another op."""
        return replace(self, op=op, inputs=inputs)

    def derive(self, role: str, op: Op, *inputs: "Node") -> "Node":
        """A new node that helps to compute this one, named after it."""
        return Node(f"{self.name}/{role}", op, inputs, self.sources)

    def absorbing(self, producer: "Node", op: Op) -> "Node":
        """This node and its producer as one, under the producer's name."""
        sources = tuple(dict.fromkeys(producer.sources + self.sources))
        return Node(producer.name, op, producer.inputs, sources, self.equals)


def is_head(node: Node) -> bool:
    """Whether it makes something else of a net's last real values."""
    return isinstance(node.op, ops.Softmax | ops.ArgMax | ops.Detection)


class Output(NamedTuple):
    name: str
    node: Node
    # Reshapes and transposes that take the node's values to the model's own layout.
    view: tuple[Op, ...] = ()
    # For a net's output: whatever reads it cannot tell apart the values beyond these.
    limits: tuple[float, float] = NO_LIMITS
    # Whether the host can take several copies of a channel, and average them.
    may_have_copies: bool = False
    # Whether the host can also undo a gain and an offset for each channel.
    may_have_gains: bool = False


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order that can be run, which is the model's own wherever it has one."""

    nodes: tuple[Node, ...]
    outputs: tuple[Output, ...]

    @classmethod
    def of(cls, outputs: Iterable[Output], order: Iterable[Node] = ()) -> "Graph":
        outputs = tuple(outputs)
        live = dict.fromkeys(ancestors(output.node for output in outputs))
        nodes = tuple(node for node in ancestors([*order, *live]) if node in live)
        for node in nodes:
            _ = node.signed
        return cls(nodes, outputs)

    @property
    def inputs(self) -> list[Node]:
        return [node for node in self.nodes if isinstance(node.op, ops.Input)]

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for source in node.inputs:
                users[source].append(node)
        return users

    @cached_property
    def output_nodes(self) -> set[Node]:
        return {output.node for output in self.outputs}

    def map(self, change: Callable[[Node, Node], Node]) -> "Graph":
        """Replace each node, in order, by `change(old, rewired)`.

        `rewired` is the old node reading the replacements of its inputs.
        """
        new: dict[Node, Node] = {}
        for node in self.nodes:
            inputs = tuple(new[source] for source in node.inputs)
            new[node] = change(
                node, node if inputs == node.inputs else replace(node, inputs=inputs)
            )
            _ = new[node].signed
        outputs = (output._replace(node=new[output.node]) for output in self.outputs)
        return Graph.of(outputs, new.values())

    def walk(
        self,
        inputs: Sequence[Array],
        before_activation: Callable[[Node, Array], None] | None = None,
    ) -> Iterator[tuple[Node, Array]]:
        """Each node's values for a batch, holding only those that are still needed."""
        given: Mapping[Node, Array] = dict(zip(self.inputs, inputs, strict=True))
        waiting = Counter(source for node in self.nodes for source in node.inputs)
        values: dict[Node, Array] = {}
        for node in self.nodes:
            arguments = [values[source] for source in node.inputs]
            with np.errstate(all="ignore"):  # callers test the results for NaN and infinity
                if node in given:
                    result = node.op.run(np.asarray(given[node], np.float32))
                elif before_activation and isinstance(node.op, ops.Rescaled):
                    result = node.op.linear(*arguments)
                    before_activation(node, result)
                    result = node.op.finish(result)
                else:
                    result = node.op.run(*arguments)
            values[node] = result
            for source in node.inputs:
                waiting[source] -= 1
                if not waiting[source]:
                    del values[source]
            yield node, result

    def run(self, *inputs: Array) -> list[Array]:
        """The outputs, in the model's own layout."""
        values = {node: x for node, x in self.walk(inputs) if node in self.output_nodes}
        return [viewed(output, values[output.node]) for output in self.outputs]


def viewed(output: Output, values: Array) -> Array:
    """Its node's values in the model's own layout."""
    for op in output.view:
        values = op.run(values)
    return values


def ancestors(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes and all they depend on, inputs first."""
    seen: set[Node] = set()
    for root in nodes:
        stack = [(root, False)]
        while stack:
            node, ready = stack.pop()
            if ready:
                yield node
            elif node not in seen:
                seen.add(node)
                stack += [(node, True), *((source, False) for source in reversed(node.inputs))]
