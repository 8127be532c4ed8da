"""One operator being translated, and the tensors that pass between operators."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tidl_importer.frontends.model import RefusalError, make_node
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node, Source
from tidl_proto.net_checks import MAX_TENSOR_SIZE
from tidl_sim.fixed import Array
from tidl_sim.windows import Pair

Order = tuple[int, ...]
CHANNELS_FIRST: Order = (0, 1, 2)
CHANNELS_LAST: Order = (1, 2, 0)


@dataclass(frozen=True)
class Value:
    """A tensor of the source model: the node's values with their axes in `order`.

    Transposes only change `order`, so a channels-last model becomes channels-first with no
    transpose left in it. `batched` says whether the source puts a batch axis in front.
    """

    node: Node
    order: Order
    batched: bool = True

    @classmethod
    def of(cls, node: Node, batched: bool = True) -> "Value":
        return cls(node, tuple(range(len(node.shape))), batched)

    @property
    def shape(self) -> ops.Shape:
        return (1,) * self.batched + tuple(self.node.shape[axis] for axis in self.order)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_transposed(self) -> bool:
        return list(self.order) != sorted(self.order)

    def holding(self, node: Node) -> "Value":
        return Value(node, self.order, self.batched)


@dataclass(frozen=True)
class Dilated:
    """Between SpaceToBatchND and BatchToSpaceND: a convolution that waits for its cropping."""

    source: Value
    block: Pair
    pads: Array
    convolve: Callable[[Array], Value | Array] | None = None


Operand = Value | Array
Result = Operand | Dilated


@dataclass
class Call:
    source: Source
    inputs: Sequence[Result | None]
    attributes: dict[str, Any]
    output_count: int = 1
    opset: int = 0
    batch: int = 1
    read: set[str] = field(default_factory=set)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        value = self.attributes.get(name)
        return default if value is None else value

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def operand(self, index: int = 0) -> Operand:
        found = self.inputs[index] if self.has(index) else None
        if not isinstance(found, Value | np.ndarray):
            raise self.refuse(f"lacks a usable input {index + 1}")
        return found

    def operands(self) -> list[Operand]:
        return [self.operand(index) for index in range(len(self.inputs))]

    def value(self, index: int = 0) -> Value:
        found = self.operand(index)
        if not isinstance(found, Value):
            raise self.refuse(f"has a constant as input {index + 1}, where a tensor is expected")
        return found

    def constant(self, index: int) -> Array:
        found = self.operand(index)
        if isinstance(found, Value):
            raise self.refuse(f"computes its input {index + 1}, which the device needs constant")
        return found

    def optional(self, index: int) -> Array | None:
        return self.constant(index) if self.has(index) else None

    def integers(self, index: int) -> list[int]:
        return [int(n) for n in self.constant(index).ravel()]

    def add(self, op: ops.Op, *inputs: Node) -> Node:
        return make_node(self.source, op, *inputs)

    def apply(self, op: ops.Op, x: Value) -> Value:
        """An op that keeps the axes where they are."""
        return x.holding(self.add(op, x.node))

    def refuse(self, cause: str, hint: str = "") -> RefusalError:
        return RefusalError(self.source, cause, hint)

    def check_size(self, shape: Sequence[int]) -> None:
        if math.prod(map(int, shape)) > MAX_TENSOR_SIZE:
            raise self.refuse(f"makes a tensor of over {MAX_TENSOR_SIZE:,} values")

    def axis(self, x: Value, axis: int) -> int:
        """The node's axis for one of the source's."""
        if not -x.ndim <= axis < x.ndim:
            raise self.refuse(f"names axis {axis} of a {x.ndim}-axis tensor")
        if axis % x.ndim < x.batched:
            raise self.refuse("works across the batch, and the device takes one frame at a time")
        return x.order[axis % x.ndim - x.batched]

    def arranged(self, x: Value, order: Order) -> Node:
        """A node that, with its axes in `order`, is `x`."""
        if len(order) != len(x.order):
            raise self.refuse(f"needs {len(order) + 1} axes, and its input has {x.ndim}")
        if order == x.order:
            return x.node
        return self.add(ops.Transpose(tuple(x.order[i] for i in np.argsort(order))), x.node)

    def plain(self, x: Value) -> Node:
        """A node laid out as the source has it."""
        return self.arranged(x, tuple(range(len(x.order))))
