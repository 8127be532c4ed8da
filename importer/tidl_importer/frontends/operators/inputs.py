"""A model's inputs as the device takes them: each a map of channels x height x width."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tidl_importer.frontends.model import InputSize, make_node
from tidl_importer.frontends.operators.call import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    Call,
    Order,
    Value,
    is_whole,
)
from tidl_importer.frontends.operators.driver import Dialect, Translation, translate
from tidl_importer.frontends.operators.movement import reshaped
from tidl_importer.frontends.operators.tracing import is_view, places
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node, Source, ancestors
from tidl_proto.errors import InputError, Place
from tidl_proto.operators import NUMBER_TYPES, OperatorModel, Quantisation

# Grey, colour, and colour with transparency or depth.
_PICTURE_CHANNELS = (1, 3, 4)


class _Arrangement(NamedTuple):
    """An input of the shape `dims` holds the values of a `picture`, with its axes in `order`."""

    dims: ops.Shape
    # The length of its batch axis, or 0 if it has none.
    frames: int
    picture: ops.Shape
    order: Order = CHANNELS_FIRST


def translate_on_maps(
    file: OperatorModel, dialect: Dialect, size: InputSize
) -> tuple[dict[str, Value], Translation]:
    """The inputs, and the model translated on them.

    An input of under four axes does not show whether its first is a batch, nor what picture it
    holds. So a model with one is translated on trial, and its first layers settle both.
    """
    read = file.names_read()
    shapes = {
        name: _open_map(file, dialect, name) if dims is None else dims
        for name, dims in file.inputs.items()
        if name in read and file.types[name] in NUMBER_TYPES
    }

    def on(arranged: dict[str, _Arrangement]) -> tuple[dict[str, Value], Translation]:
        inputs = {name: _arranged_input(file, name, how) for name, how in arranged.items()}
        return inputs, translate(file, dialect, inputs)

    trials, errors = [], []
    for batched in (True, False):
        try:
            arranged = dict(_arrangements(file, dialect, shapes, size, batched))
        except InputError as error:
            errors.append(error)
            continue
        inputs, found = on(arranged)
        if all(len(dims) == 4 for dims in shapes.values()):
            return inputs, found
        nodes = list(ancestors(x.node for x in found.values.values() if isinstance(x, Value)))
        trials.append((sum(not node.is_computable for node in nodes), arranged, nodes))
        if not trials[-1][0]:
            break
    if not trials:
        raise errors[0]
    _, arranged, nodes = min(trials, key=lambda trial: trial[0])
    return on({name: _as_first_used(name, how, nodes) for name, how in arranged.items()})


def input_value(file: OperatorModel, name: str, shape: ops.Shape, frames: int) -> Value:
    """An input whose node has this shape. A quantised one is taken as its real values."""
    op, dtype = ops.Input(shape), file.types[name]
    if name in file.quantised:
        op, dtype = replace(op, limits=file.quantised[name].limits), "float32"
    elif is_whole(dtype):
        op = replace(op, limits=(0, 1) if dtype == "bool" else integers(dtype).limits)
    return replace(Value.of(make_node(_source(file, name), op), frames), dtype=dtype)


def integers(dtype: str) -> Quantisation:
    """Integers that stand for themselves."""
    return Quantisation(1.0, 0, np.iinfo(dtype).min, np.iinfo(dtype).max)


def _open_map(file: OperatorModel, dialect: Dialect, name: str) -> ops.Shape:
    channels = dialect.channels_of(file, name)
    return (0, 0, 0, channels) if dialect.channels_last(file, name) else (0, channels, 0, 0)


def _source(file: OperatorModel, name: str) -> Source:
    return Source(name, "Input", Place(str(file.files[0])))


def _arrangements(
    file: OperatorModel,
    dialect: Dialect,
    shapes: dict[str, ops.Shape],
    size: InputSize,
    batched: bool,
) -> Iterator[tuple[str, _Arrangement]]:
    """`batched` says whether inputs of two or three axes start with a batch."""
    in_batch = {
        name for name, dims in shapes.items() if len(dims) == 4 or (batched and len(dims) > 1)
    }
    batches = {shapes[name][0] for name in in_batch if shapes[name][0] > 0}
    if len(batches) > 1:
        cause = f"has inputs with different batch sizes, {sorted(batches)}"
        raise InputError(file.files[0], cause, "export it with a batch of 1")
    for name, dims in shapes.items():
        source, frames = _source(file, name), max(batches, default=1) if name in in_batch else 0
        if not 1 <= len(dims) <= 4:
            raise InputError(source, f"has {len(dims)} axes", "we take 1 to 4")
        own = dims[1:] if frames else dims
        if frames:
            is_last = len(own) == 3 and dialect.channels_last(file, name)
        else:
            is_last = (
                len(own) == 3 and own[2] in _PICTURE_CHANNELS and own[0] not in _PICTURE_CHANNELS
            )
        yield name, _as_declared(source, own, frames, size, is_last)


def _as_declared(
    source: Source, own: ops.Shape, frames: int, size: InputSize, is_last: bool
) -> _Arrangement:
    order = CHANNELS_LAST if is_last else CHANNELS_FIRST
    if len(own) == 3:
        picture = size.resolve(source, *(own[axis] for axis in np.argsort(order)))
        own = tuple(picture[axis] for axis in order)
    elif len(own) == 2:
        picture = size.resolve(source, 1, *own)
        own = picture[1:]
    else:
        picture = (
            size.resolve(source, 1, 0, 0) if size.width else size.resolve(source, own[0], 1, 1)
        )
        own = (math.prod(picture),)
    return _Arrangement((frames, *own) if frames else own, frames, picture, order)


def _arranged_input(file: OperatorModel, name: str, how: _Arrangement) -> Value:
    x = replace(input_value(file, name, how.picture, how.frames), order=how.order)
    c = Call(_source(file, name), [], {})
    if how.frames:
        return replace(reshaped(c, x, how.dims), dtype=x.dtype)
    if x.shape == how.dims:
        return x
    return x.holding(c.add(ops.Reshape(how.dims), c.plain(x)), tuple(range(len(how.dims))))


def _as_first_used(name: str, how: _Arrangement, nodes: list[Node]) -> _Arrangement:
    """With the picture that the input's first convolution or pooling takes it for."""
    if len(how.dims) == 4:
        return how
    for node in nodes:
        if not _needs_a_map(node):
            continue
        steps: list[Node] = []
        first = node.input
        while is_view(first) or isinstance(first.op, ops.Affine | ops.Clip):
            steps.insert(0, first)
            first = first.input
        if not isinstance(first.op, ops.Input) or first.name != name:
            continue
        stored = places(first, []).transpose(how.order).ravel()
        used = places(first, [step for step in steps if is_view(step)])
        for order in (CHANNELS_FIRST, CHANNELS_LAST):
            if np.array_equal(used.transpose(order).ravel(), stored):
                return how._replace(picture=used.shape, order=order)
    return how


def _needs_a_map(node: Node) -> bool:
    if isinstance(node.op, ops.HostOnly):
        return node.op.kind == "pad" and len(node.shape) == 3
    return isinstance(node.op, ops.Conv | ops.Deconv | ops.Pool | ops.Pad | ops.Resize)
