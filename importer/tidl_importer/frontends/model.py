"""What a front end is asked for, and what it gives."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.base import MAX_MAGNITUDE, describe
from tidl_importer.ir.graph import Graph, Node, Output, Source
from tidl_proto.errors import InputError, nearest
from tidl_proto.net_checks import MAX_TENSOR_SIZE
from tidl_sim.fixed import Array

MAX_RANK = 6


@dataclass(frozen=True)
class InputSize:
    """inNumChannels, inHeight and inWidth, each of which overrides the model's own."""

    channels: int | None = None
    height: int | None = None
    width: int | None = None

    def over(self, channels: int, height: int, width: int) -> ops.Shape:
        # TI's configs count the second plane that the device needs for a grey model.
        channels = channels if (channels, self.channels) == (1, 2) else self.channels or channels
        return (channels, self.height or height, self.width or width)

    def resolve(self, source: Source, channels: int, height: int, width: int) -> ops.Shape:
        """Dimensions below 1 are those that the model leaves open."""
        shape = self.over(channels, height, width)
        keys = ("inNumChannels", "inHeight", "inWidth")
        if missing := [key for key, size in zip(keys, shape, strict=True) if size < 1]:
            raise InputError(
                source.place,
                f'no input shape: the model does not give the size of "{source.layer}"',
                f"set {' and '.join(missing)} in the config, or with --set {missing[0]}=N",
            )
        return shape


@dataclass(frozen=True)
class Recorded:
    """The pre-processing that a model's files record: (pixel - mean) * scale."""

    origin: str
    scale: float = 1.0
    mean: tuple[float, ...] = ()
    mean_file: str = ""
    # None if the mean file could not be found.
    mean_image: Array | None = None
    # Images were resized to this, if given, and then cropped if `crops`.
    resize: tuple[int, int] | None = None
    crops: bool = False


@dataclass
class Model:
    graph: Graph
    # Every name at which the model can be cut.
    tensors: dict[str, Output]
    files: list[Path]
    colour_order: str = "RGB"
    # By the name of each input that has any.
    recorded: dict[str, Recorded] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    batch: int = 1
    # The tensors of each layer that has several.
    layers: dict[str, list[str]] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)

    def cut(self, names: list[str], where: object) -> Graph:
        names = tensors_named(names, self.tensors, self.layers, where)
        return Graph.of((self.tensors[name] for name in names), self.graph.nodes)


def tensors_named(
    names: list[str], tensors: Collection[str], layers: dict[str, list[str]], where: object
) -> list[str]:
    """The tensors that the user means by these names of tensors and layers."""
    for name in names:
        if name not in tensors and name not in layers:
            hint = f'did you mean "{nearest(name, [*tensors, *layers])}"?'
            raise InputError(where, f'the model has no tensor "{name}"', hint)
    return list(dict.fromkeys(tensor for name in names for tensor in layers.get(name, [name])))


class RefusalError(InputError):
    """A layer that we cannot translate, in a model that may be sound."""


def make_node(source: Source, op: ops.Op, *inputs: Node, name: str = "") -> Node:
    """A node whose weights and shape have been checked."""
    if isinstance(op, ops.Weighted):
        arrays = [op.weights, op.bias, op.slopes if isinstance(op, ops.Affine) else None]
        if not all(array is None or array.size for array in arrays):
            raise InputError(source, "has no outputs or no weights")
        largest = [max(array.max(), -array.min()) for array in arrays if array is not None]
        if not all(value < MAX_MAGNITUDE for value in largest):
            kind = f"over {MAX_MAGNITUDE:g}" if np.isfinite(largest).all() else "NaN or infinite"
            raise InputError(
                source,
                f"has weights that are {kind}",
                "training diverged or the file is damaged; use an earlier snapshot",
            )
    if isinstance(op, ops.Conv | ops.Deconv | ops.Pool):
        w = op.window
        for what, sizes in (("kernel", w.kernel), ("stride", w.stride), ("dilation", w.dilation)):
            if not 1 <= min(sizes) <= max(sizes) <= 4096:
                raise InputError(source, f"has a {what} of {describe(sizes)}", "give 1 to 4,096")
    try:
        node = Node(name or source.layer, op, inputs, (source,))
    except ops.ShapeError as error:
        raise RefusalError(source, str(error), "check the input's size and this layer") from None
    if min(node.shape, default=0) < 1 or node.size > MAX_TENSOR_SIZE or len(node.shape) > MAX_RANK:
        raise RefusalError(
            source,
            f"has an output of {describe(node.shape[:8])}",
            f"a tensor holds 1 to {MAX_TENSOR_SIZE:,} values in up to {MAX_RANK} axes",
        )
    _ = node.signed
    return node


def failed_node(source: Source, fault: InputError | None, *inputs: Node) -> Node:
    """Stands in for a layer that could not be read or, with no fault, not checked.

    Reading goes on, so that one report lists every fault and a cut can leave them out.
    """
    op = ops.Unread(fault.cause if fault else "", fault=fault)
    node = Node(source.layer, op, inputs, (source,))
    _ = node.signed
    return node


def unread_node(source: Source, noun: str, *inputs: Node, dims: ops.Shape | None = None) -> Node:
    """Stands in for a layer or operator of a type that we have no translator for."""
    what = f"{'an' if source.kind[:1] in 'AEIOU' else 'a'} {source.kind} {noun}"
    hint = "end the model before it with outDataNamesList, or export the model without it"
    fault = RefusalError(source, f"is {what}, which we do not read", hint)
    return Node(source.layer, ops.Unread(what, dims, fault), inputs, (source,))
