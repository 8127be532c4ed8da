"""A model's inputs and outputs, and the float graph between them."""

import math
from dataclasses import replace

import numpy as np

from tidl_importer.frontends.model import InputSize, Model, Recorded, make_node
from tidl_importer.frontends.operators.call import CHANNELS_LAST, Operand, Value, is_whole
from tidl_importer.frontends.operators.driver import Dialect, refused, translate
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Output, Source, ancestors
from tidl_proto.errors import InputError, Place
from tidl_proto.operators import NUMBER_TYPES, OperatorModel, Quantisation


def build(file: OperatorModel, dialect: Dialect, size: InputSize) -> Model:
    """The model as the device takes it: one frame at a time, each input a map."""
    place = Place(str(file.files[0]))
    read = {name for operator in file.operators for name in operator.inputs} | set(file.outputs)
    shapes = {
        name: _open_map(file, dialect, name) if dims is None else dims
        for name, dims in file.inputs.items()
        if name in read and file.types[name] in NUMBER_TYPES
    }
    batches = {dims[0] for dims in shapes.values() if len(dims) > 1 and dims[0] > 0}
    if len(batches) > 1:
        cause = f"has inputs with different batch sizes, {sorted(batches)}"
        raise InputError(place, cause, "export it with a batch of 1")
    batch = max(batches, default=1)
    inputs = {
        name: _input(file, name, (batch, *dims[1:]), size, dialect.channels_last(file, name))
        for name, dims in shapes.items()
    }
    found = translate(file, dialect, inputs)
    tensors = {name: output_of(name, x) for name, x in found.values.items() if isinstance(x, Value)}
    if tensors.keys().isdisjoint(file.outputs):
        raise InputError(place, "has no output that depends on an input")
    outputs = [output_of(name, _computed(name, found.values[name], place)) for name in file.outputs]
    graph = Graph.of(outputs, ancestors(output.node for output in tensors.values()))
    recorded = {name: record for name in inputs if (record := _recorded(file, name))}
    return Model(graph, tensors, file.files, recorded=recorded, batch=batch, layers=found.layers)


def input_value(file: OperatorModel, name: str, shape: ops.Shape, frames: int) -> Value:
    """An input whose node has this shape. A quantised one is taken as its real values."""
    op, dtype = ops.Input(shape), file.types[name]
    if name in file.quantised:
        op, dtype = replace(op, limits=file.quantised[name].limits), "float32"
    elif is_whole(dtype):
        op = replace(op, limits=(0, 1) if dtype == "bool" else _integers(dtype).limits)
    return replace(Value.of(make_node(_source(file, name), op), frames), dtype=dtype)


def output_of(name: str, value: Value) -> Output:
    return Output(name, value.node, (ops.Transpose(value.order),) if value.is_transposed else ())


def _open_map(file: OperatorModel, dialect: Dialect, name: str) -> ops.Shape:
    channels = dialect.channels_of(file, name)
    return (0, 0, 0, channels) if dialect.channels_last(file, name) else (0, channels, 0, 0)


def _source(file: OperatorModel, name: str) -> Source:
    return Source(name, "Input", Place(str(file.files[0])))


def _input(file: OperatorModel, name: str, dims: ops.Shape, size: InputSize, last: bool) -> Value:
    source = _source(file, name)
    if len(dims) == 4:
        channels, height, width = (dims[3], *dims[1:3]) if last else dims[1:]
        x = input_value(file, name, size.resolve(source, channels, height, width), dims[0])
        return replace(x, order=CHANNELS_LAST) if last else x
    if len(dims) == 3:
        shape = size.resolve(source, 1, *dims[1:])
        own = shape[1:]
    elif len(dims) == 2:
        shape = size.resolve(source, 1, 0, 0) if size.width else size.resolve(source, dims[1], 1, 1)
        own = (math.prod(shape),)
    else:
        raise InputError(
            source, f"has {len(file.inputs[name] or ())} axes", "the device takes 2 to 4"
        )
    x = input_value(file, name, shape, dims[0])
    return x.holding(make_node(source, ops.Reshape(own), x.node), tuple(range(len(own))))


def _computed(name: str, x: Operand, place: Place) -> Value:
    if isinstance(x, Value):
        return x
    cause = "is a constant, and the device gives only what it computes from an input"
    hint = "keep it in the application, and name the other outputs in outDataNamesList"
    return refused(Source(name, "Output", place), cause, hint=hint)


def _integers(dtype: str) -> Quantisation:
    """Integers that stand for themselves."""
    return Quantisation(1.0, 0, np.iinfo(dtype).min, np.iinfo(dtype).max)


def _recorded(file: OperatorModel, name: str) -> Recorded | None:
    """An input of bytes takes pixels, less 128 if signed.

    A wider type does not say where in its range the pixels lie, so it records nothing.
    """
    if file.types[name] not in ("uint8", "int8"):
        return None
    stored = file.quantised.get(name) or _integers(file.types[name])
    return Recorded(str(file.files[0]), stored.scale, (stored.zero - stored.lowest,))
