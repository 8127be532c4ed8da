"""One operator being translated, and the tensors that pass between operators."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from tidl_importer.frontends.model import RefusalError, make_node
from tidl_importer.ir import ops
from tidl_importer.ir.base import describe
from tidl_importer.ir.graph import Node, Source
from tidl_proto.errors import excerpt
from tidl_proto.net_checks import MAX_TENSOR_SIZE
from tidl_proto.operators import NUMBER_TYPES, Quantisation
from tidl_runtime.arrays import floats
from tidl_runtime.pointwise import BINARY, UNARY
from tidl_runtime.windows import Pair
from tidl_sim.fixed import Array

Order = tuple[int, ...]
CHANNELS_FIRST: Order = (0, 1, 2)
CHANNELS_LAST: Order = (1, 2, 0)
ACROSS_BATCH = "works across the batch, and the device takes one frame at a time"
# Half of what numpy allows, which leaves room for the axes that an operator adds.
MAX_AXES = 16


@dataclass(frozen=True)
class Value:
    """A tensor of the source model: the node's values with their axes in `order`.

    Transposes only change `order`, so a channels-last model becomes channels-first with no
    transpose left in it. A tensor with no axis but the batch has a node of one value.
    """

    node: Node
    order: Order
    # The length of the batch axis that the source puts in front, or 0 if it has none.
    frames: int = 1
    # The source's element type. Nodes hold every type's values as floats.
    dtype: str = "float32"
    # For integers straight from a quantiser: the real values that they stand for, and how.
    stands_for: "tuple[Value, Quantisation] | None" = None

    @classmethod
    def of(cls, node: Node, frames: int = 1) -> "Value":
        return cls(node, tuple(range(len(node.shape))), frames)

    @property
    def batched(self) -> bool:
        return self.frames > 0

    @property
    def shape(self) -> ops.Shape:
        own = tuple(self.node.shape[axis] for axis in self.order)
        return (self.frames, *own) if self.batched else own

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_transposed(self) -> bool:
        return list(self.order) != sorted(self.order)

    def holding(self, node: Node, order: Order | None = None) -> "Value":
        return Value(node, self.order if order is None else order, self.frames, self.dtype)


@dataclass(frozen=True)
class Dilated:
    """Between SpaceToBatchND and BatchToSpaceND: a convolution that waits for its cropping."""

    source: Value
    block: Pair
    pads: Array
    convolve: Callable[[Array], Value | Array] | None = None


@dataclass(frozen=True)
class Random:
    """Random numbers between these limits. They become a constant where the limits meet."""

    low: Array
    high: Array


Operand = Value | Array
Result = Operand | Dilated | Random


def is_whole(dtype: str) -> bool:
    """Whether this is one of numpy's types of integers, or bool."""
    return dtype in NUMBER_TYPES and np.dtype(dtype).kind != "f"


@dataclass
class Call:
    """Gives a translator the operator's inputs and attributes, checked, and notes which it read."""

    source: Source
    inputs: Sequence[Result | None]
    attributes: dict[str, Any]
    output_count: int = 1
    opset: int = 0
    native: Any = None
    # Set by a translator whose result has another element type than its first tensor.
    result_type: str = ""
    read: set[str] = field(default_factory=set)
    read_inputs: set[int] = field(default_factory=set)

    def get(self, name: str, default: Any) -> Any:
        """An attribute, which must be of the default's type."""
        self.read.add(name)
        value = self.attributes.get(name)
        if value is not None and not _is_like(value, default):
            raise self.refuse(f"has the wrong type of value for {name}: {excerpt(str(value))}")
        return default if value is None else value

    def require(self, name: str, like: Any) -> Any:
        if self.attributes.get(name) is None:
            raise self.refuse(f"lacks the attribute {name}")
        return self.get(name, like)

    def choice(self, name: str, default: Any, others: Collection[Any] = ()) -> Any:
        """An attribute of which we can follow only these values."""
        value = self.get(name, default)
        if value != default and value not in others:
            raise self.refuse(f"has {name} = {excerpt(str(value))}, which we do not compute")
        return value

    def ignore(self, *names: str) -> None:
        """Attributes that cannot change the result."""
        self.read.update(names)

    def has(self, index: int) -> bool:
        return 0 <= index < len(self.inputs) and self.inputs[index] is not None

    def input(self, index: int = 0) -> Result:
        found = self.inputs[index] if self.has(index) else None
        if found is None:
            raise self.refuse(f"lacks its input {max(index, 0) + 1}")
        self.read_inputs.add(index)
        return found

    def operand(self, index: int = 0) -> Operand:
        found = self.input(index)
        if isinstance(found, Dilated):
            raise self.refuse("follows SpaceToBatchND, but is not a plain dilated convolution")
        if isinstance(found, Random):
            raise self.refuse("reads random numbers", "export the model for inference")
        return found if isinstance(found, Value) or is_whole(found.dtype.name) else floats(found)

    def operands(self) -> list[Operand]:
        return [self.operand(index) for index in range(max(len(self.inputs), 1))]

    def type_of(self, index: int) -> str:
        found = self.input(index)
        if isinstance(found, Random):
            return "float32"
        return str((found.source if isinstance(found, Dilated) else found).dtype)

    def value(self, index: int = 0) -> Value:
        found = self.operand(index)
        if not isinstance(found, Value):
            raise self.refuse(f"has a constant as input {index + 1}, where a tensor is expected")
        return found

    def constant(self, index: int) -> Array:
        found = self.operand(index)
        if isinstance(found, Value):
            raise self.refuse(f"computes its input {index + 1}, which we need to be a constant")
        return found

    def optional(self, index: int) -> Array | None:
        return self.constant(index) if self.has(index) else None

    def weights(self, index: int, axes: int) -> Array:
        found = self.constant(index)
        if found.ndim != axes or not found.size:
            raise self.refuse(f"has weights of {describe(found.shape)}, where we need {axes} axes")
        return floats(found)

    def number(self, index: int) -> float:
        return float(self.counted(f"input {index + 1}", self.constant(index).ravel(), 1)[0])

    def integers(self, index: int, count: int | None = None) -> list[int]:
        found = self.constant(index).ravel()
        if found.size and found.dtype.kind not in "iu":
            raise self.refuse(
                f"has {found.dtype} as input {index + 1}, where integers are expected"
            )
        return list(self.counted(f"input {index + 1}", found.tolist(), count))

    def integer(self, index: int) -> int:
        return self.integers(index, 1)[0]

    def counted(self, what: str, values: Any, count: int | None) -> Any:
        if count is not None and len(values) != count:
            raise self.refuse(f"has {len(values)} values in {what}, where we expect {count}")
        return values

    def add(self, op: ops.Op, *inputs: Node) -> Node:
        """An op on lines is applied to their maps, so that a 1-D net stays a net of maps."""
        if inputs and all(map(is_line, inputs)) and _ignores_layout(op):
            result = make_node(self.source, op, *(x.input for x in inputs))
            return make_node(self.source, ops.Reshape(result.shape[::2]), result)
        return make_node(self.source, op, *inputs)

    def unbatched(self, x: Value) -> Value:
        """With a batch of one frame taken as an ordinary axis."""
        if x.frames > 1:
            raise self.refuse(ACROSS_BATCH, "export the model with a batch of 1")
        if not x.batched:
            return x
        whole = Value.of(self.add(ops.Reshape(x.shape), self.plain(x)), frames=0)
        return replace(whole, dtype=x.dtype)

    def as_tensor(self, constant: Array, beside: Value) -> Value:
        """A constant with as many axes as `beside`, as a tensor that is laid out like it."""
        values = self.frame_of(constant, beside)
        op = ops.HostOnly("constant", {"values": values}, values.shape, "a constant tensor")
        return beside.holding(self.add(op, beside.node))

    def frame_of(self, constant: Array, beside: Value) -> Array:
        """A constant with as many axes as `beside`, laid out as one frame of its node."""
        constant = floats(constant)
        if beside.batched:
            if len(constant) > 1 and (constant != constant[0]).any():
                raise self.refuse(ACROSS_BATCH)
            constant = np.asarray(constant[0])
        return np.atleast_1d(constant.transpose(np.argsort(beside.order)))

    def apply(self, op: ops.Op, x: Value) -> Value:
        """An op that keeps the axes where they are."""
        return x.holding(self.add(op, x.node))

    def refuse(self, cause: str, hint: str = "") -> RefusalError:
        return RefusalError(self.source, cause, hint)

    def check_size(self, shape: Sequence[int]) -> None:
        if len(shape) > MAX_AXES or min(shape, default=0) < 0:
            raise self.refuse(f"asks for a tensor of the shape {list(shape[:MAX_AXES])}")
        if math.prod(max(int(n), 1) for n in shape) > MAX_TENSOR_SIZE:
            raise self.refuse(f"makes a tensor of over {MAX_TENSOR_SIZE:,} values")

    def broadcast(self, *shapes: Sequence[int]) -> ops.Shape:
        result = []
        for lengths in zip_longest(*map(reversed, shapes), fillvalue=1):
            stretched = set(lengths) - {1}
            if len(stretched) > 1:
                listed = " and ".join(str(list(shape)) for shape in shapes)
                raise self.refuse(f"combines the shapes {listed}, which do not broadcast")
            result.append(stretched.pop() if stretched else 1)
        self.check_size(result)
        return tuple(reversed(result))

    def position(self, axis: int, ndim: int) -> int:
        """An axis that may be counted from the end, counted from the start."""
        if not -ndim <= axis < ndim:
            raise self.refuse(f"names axis {axis} of a {ndim}-axis tensor")
        return axis % ndim

    def axis(self, x: Value, axis: int) -> int:
        """The node's axis for one of the source's."""
        axis = self.position(axis, x.ndim)
        if x.batched and axis == 0:
            raise self.refuse(ACROSS_BATCH)
        return x.order[axis - 1 if x.batched else axis]

    def map(self, x: Value, layout: Order) -> Node:
        """The channels x height x width node of a batch of maps."""
        if x.ndim != 4:
            raise self.refuse(f"needs 4 axes, and its input has {x.ndim}")
        if not x.batched:
            raise self.refuse(ACROSS_BATCH)
        return self.arranged(x, layout)

    def arranged(self, x: Value, order: Order) -> Node:
        """A node that, with its axes in `order`, is `x`."""
        if len(order) != len(x.order):
            needed = x.ndim + len(order) - len(x.order)
            raise self.refuse(f"needs {needed} axes, and its input has {x.ndim}")
        if order == x.order:
            return x.node
        return self.add(ops.Transpose(tuple(x.order[i] for i in np.argsort(order))), x.node)

    def plain(self, x: Value) -> Node:
        """A node laid out as the source has it."""
        return self.arranged(x, tuple(range(len(x.order))))


def is_line(node: Node) -> bool:
    """Whether it is channels x length, and was a map of one row."""
    if not isinstance(node.op, ops.Reshape) or len(node.shape) != 2:
        return False
    return node.input.shape == (node.channels, 1, node.shape[1])


def _ignores_layout(op: ops.Op) -> bool:
    match op:
        case ops.Concat() | ops.Slice():
            return op.axis == 0
        case ops.HostOnly(kind="with constant"):
            return bool(op.attributes["constant"].size == 1)
        case ops.HostOnly():
            return op.kind in UNARY or op.kind in BINARY
    return isinstance(op, ops.Clip | ops.Affine | ops.Eltwise)


def _is_like(value: Any, default: Any) -> bool:
    """A list holds integers unless the default's items say otherwise."""
    if isinstance(default, list):
        item = default[0] if default else 0
        return isinstance(value, list) and all(_is_like(given, item) for given in value)
    if isinstance(default, float):
        return isinstance(value, int | float)
    return isinstance(value, int if isinstance(default, int) else type(default))
