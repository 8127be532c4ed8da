"""A float tensor in a graph, with Python's operators, so that a formula reads as one."""

from dataclasses import dataclass
from typing import Any, Union

import numpy as np

from tidl_sim.fixed import Array
from tidl_sim.onnx_form.builder import Builder, integers

# A number stands for a float32. An array keeps its type.
Other = Union["Float", float, Array]


@dataclass(frozen=True)
class Float:
    """`shape` starts with the one frame. It is known for an operation's inputs, not inside one."""

    graph: Builder
    name: str
    shape: tuple[int, ...] = ()

    def op(self, kind: str, *others: Other, **attributes: Any) -> "Float":
        """The operator `kind`, with this as its first input."""
        names = [self.like(other).name for other in others]
        return Float(self.graph, self.graph.add(kind, self.name, *names, **attributes))

    def like(self, other: Other) -> "Float":
        """`other` in this graph."""
        if isinstance(other, Float):
            return other
        values = other if isinstance(other, np.ndarray) else np.float32(other)
        return Float(self.graph, self.graph.constant(values), values.shape)

    def named(self, name: str) -> "Float":
        """Another tensor of this graph."""
        return Float(self.graph, name)

    def cast(self, dtype: Any) -> "Float":
        return self.named(self.graph.cast(self.name, dtype))

    def reshape(self, *dims: int) -> "Float":
        """To exactly this shape, the frame included."""
        return self.op("Reshape", integers(*dims))

    def slice(self, axis: int, start: int, stop: int) -> "Float":
        return self.named(self.graph.slice(self.name, axis, start, stop))

    def take(self, indices: Array, axis: int) -> "Float":
        return self.op("Gather", indices.astype(np.int64), axis=axis)

    def __add__(self, other: Other) -> "Float":
        return self.op("Add", other)

    def __sub__(self, other: Other) -> "Float":
        return self.op("Sub", other)

    def __mul__(self, other: Other) -> "Float":
        return self.op("Mul", other)

    def __truediv__(self, other: Other) -> "Float":
        return self.op("Div", other)

    def __lt__(self, other: float) -> "Float":
        return self.op("Less", other)

    def __gt__(self, other: float) -> "Float":
        return self.op("Greater", other)

    def __and__(self, other: "Float") -> "Float":
        return self.op("And", other)

    def __invert__(self) -> "Float":
        return self.op("Not")

    def choose(self, if_true: Other, if_false: Other) -> "Float":
        return self.op("Where", if_true, if_false)
