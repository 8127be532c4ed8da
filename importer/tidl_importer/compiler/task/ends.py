"""What can be told of a model's outputs, whether from its graph or from its binaries."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.base import as_map, describe
from tidl_importer.ir.graph import Graph, Output
from tidl_sim.fixed import Array

# So few logits may all lie in 0..1 by chance.
_FEW_VALUES = 8


class Last(Enum):
    """The last layer before an output, where that says what the output means."""

    SOFTMAX = auto()
    ARGMAX = auto()
    DETECTION = auto()
    RESIZE = auto()
    OTHER = auto()


class End(NamedTuple):
    name: str
    # In the model's own layout, without the frames.
    shape: tuple[int, ...]
    last: Last = Last.OTHER
    # Among how many classes an ArgMax or a DetectionOutput chooses.
    classes: int = 0
    signed: bool = False

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def is_vector(self) -> bool:
        return self.size == max(self.shape, default=1)


@dataclass
class Ends:
    outputs: list[End]
    # The first input's height and width.
    size: tuple[int, int]
    # Gives each output for one blank frame. It is called only if the shapes leave a doubt.
    run_blank: Callable[[], dict[str, Array]]

    @cached_property
    def blank(self) -> dict[str, Array]:
        return self.run_blank()

    def are_logits(self, end: End) -> bool:
        if end.last is Last.SOFTMAX:
            return False
        return (end.signed and end.size <= _FEW_VALUES) or not are_shares(self.blank[end.name])

    def describe(self) -> str:
        return ", ".join(f'"{end.name}" ({describe(end.shape)})' for end in self.outputs)


def are_shares(values: Array) -> bool:
    """Whether all lie in 0..1, give or take a byte's rounding."""
    return bool(((values >= 0) & (values <= 1.01)).all())


def ends_of(graph: Graph) -> Ends:
    def run_blank() -> dict[str, Array]:
        results = graph.run(*(np.zeros((1, *node.shape), np.float32) for node in graph.inputs))
        return {output.name: x[0] for output, x in zip(graph.outputs, results, strict=True)}

    return Ends(list(map(_end, graph.outputs)), as_map(graph.inputs[0].shape)[1:], run_blank)


def _end(output: Output) -> End:
    node = output.node
    shape = reduce(lambda shape, op: op.shape(shape), output.view, node.shape)
    end = End(output.name, tuple(map(int, shape)), signed=node.signed)
    while isinstance(node.op, ops.Reshape | ops.Transpose):
        node = node.input
    match node.op:
        case ops.Softmax() if end.is_vector or (node.op.axis == 0 and len(node.shape) == 3):
            return end._replace(last=Last.SOFTMAX)
        case ops.ArgMax():
            return end._replace(last=Last.ARGMAX, classes=node.input.shape[node.op.axis])
        case ops.Detection():
            return end._replace(last=Last.DETECTION, classes=node.op.decoder.classes)
        case ops.Resize():
            return end._replace(last=Last.RESIZE)
    return end
