"""A model's inputs and outputs, and the float graph between them."""

import numpy as np

from tidl_importer.frontends.model import InputSize, Model, Recorded, make_node
from tidl_importer.frontends.operators.call import Operand, Value
from tidl_importer.frontends.operators.driver import Dialect
from tidl_importer.frontends.operators.inputs import integers, translate_on_maps
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node, Output, Source, ancestors
from tidl_proto.errors import InputError, Place
from tidl_proto.operators import OperatorModel
from tidl_runtime.arrays import floats


def build(file: OperatorModel, dialect: Dialect, size: InputSize) -> Model:
    """The model as the device takes it: one frame at a time, each input a map."""
    place = Place(str(file.files[0]))
    inputs, found = translate_on_maps(file, dialect, size)
    tensors = {name: output_of(name, x) for name, x in found.values.items() if isinstance(x, Value)}
    if tensors.keys().isdisjoint(file.outputs):
        raise InputError(place, "has no output that depends on an input")
    if not inputs:
        raise InputError(place, "has no input of a type that we compute with")
    first = next(ancestors(x.node for x in inputs.values()))
    outputs = [
        output_of(name, _computed(name, found.values[name], first, place)) for name in file.outputs
    ]
    graph = Graph.of(outputs, ancestors(output.node for output in tensors.values()))
    batch = max([1, *(x.frames for x in inputs.values())])
    recorded = {name: record for name in inputs if (record := _recorded(file, name))}
    return Model(
        graph,
        tensors,
        file.files,
        recorded=recorded,
        batch=batch,
        layers=found.layers,
        metadata=file.metadata,
    )


def output_of(name: str, value: Value) -> Output:
    return Output(name, value.node, (ops.Transpose(value.order),) if value.is_transposed else ())


def _computed(name: str, x: Operand, first: Node, place: Place) -> Value:
    """An output that is a constant is given by the host, once for each frame of `first`."""
    if isinstance(x, Value):
        return x
    values = np.atleast_1d(floats(x[0] if x.ndim > 1 and len(x) == 1 else x))
    op = ops.HostOnly("constant", {"values": values}, values.shape, "a constant output")
    return Value.of(make_node(Source(name, "Output", place), op, first))


def _recorded(file: OperatorModel, name: str) -> Recorded | None:
    """An input of bytes takes pixels, less 128 if signed.

    A wider type does not say where in its range the pixels lie, so it records nothing.
    """
    if file.types[name] not in ("uint8", "int8"):
        return None
    stored = file.quantised.get(name) or integers(file.types[name])
    return Recorded(str(file.files[0]), stored.scale, (stored.zero - stored.lowest,))
