"""Walking a model's operators into a graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import numpy as np

from tidl_importer.frontends.model import (
    InputSize,
    Model,
    RefusalError,
    failed_node,
    is_unknown,
    make_node,
)
from tidl_importer.frontends.operators.arithmetic import implied_activation
from tidl_importer.frontends.operators.call import CHANNELS_LAST, Call, Dilated, Result, Value
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node, Output, Source, ancestors
from tidl_proto.errors import InputError, Place
from tidl_proto.operators import MAX_OPERATORS, Operator, OperatorModel

Translator = Callable[[Call], Result | Sequence[Result]]


@dataclass(frozen=True)
class Dialect:
    translators: Mapping[str, Translator]
    channels_last: Callable[[OperatorModel, str], bool]
    # Whether an attribute that no translator read refuses the operator.
    strict: bool = False


def build(file: OperatorModel, dialect: Dialect, size: InputSize) -> Model:
    place = Place(str(file.files[0]))
    values: dict[str, Result] = dict(file.constants)
    batch = 1
    read = {name for operator in file.operators for name in operator.inputs}
    for name, dims in file.inputs.items():
        if name in read:
            source = Source(name, "Input", place)
            values[name] = _input(source, dims, size, dialect.channels_last(file, name))
            batch = max(batch, *(dims or (1,))[:1])
    for operator in _in_order(file, place):
        source = Source(operator.name, operator.kind, place)
        inputs = [_find(values, name, source) for name in operator.inputs]
        call = Call(source, inputs, operator.attributes, len(operator.outputs), file.opset, batch)
        results = _translate(call, dialect)
        # TensorFlow names an operator's later outputs only where they are read.
        names = [*operator.outputs, *(f"{operator.name}:{i}" for i in range(1, len(results)))]
        for name, result in zip(names, results, strict=False):
            if name in file.quantised and isinstance(result, Value) and not is_unknown(result.node):
                result = implied_activation(call, result, *file.quantised[name])
            values[name] = result
    tensors = {name: _output(name, v) for name, v in values.items() if isinstance(v, Value)}
    outputs = [tensors[name] for name in file.outputs if name in tensors]
    if not outputs:
        raise InputError(place, "has no output that depends on an input")
    graph = Graph.of(outputs, ancestors(output.node for output in tensors.values()))
    return Model(graph, tensors, file.files, batch=batch)


def _input(source: Source, dims: tuple[int, ...] | None, size: InputSize, last: bool) -> Value:
    dims = dims or (0, 0, 0, 0)
    if len(dims) == 4:
        channels, height, width = (dims[3], *dims[1:3]) if last else dims[1:]
        node = make_node(source, ops.Input(size.resolve(source, channels, height, width)))
        return Value(node, CHANNELS_LAST) if last else Value.of(node)
    if len(dims) == 3:
        shape = size.resolve(source, 1, *dims[1:])
        return Value.of(
            make_node(source, ops.Reshape(shape[1:]), make_node(source, ops.Input(shape)))
        )
    if len(dims) != 2:
        raise InputError(source, f"has {len(dims)} axes", "the device takes 2 to 4")
    shape = size.resolve(source, 1, 0, 0) if size.width else size.resolve(source, dims[1], 1, 1)
    return Value.of(make_node(source, ops.flatten(shape), make_node(source, ops.Input(shape))))


def _in_order(file: OperatorModel, place: Place) -> Iterator[Operator]:
    if len(file.operators) > MAX_OPERATORS:
        raise InputError(place, f"has over {MAX_OPERATORS:,} operators")
    writers: dict[str, int] = {}
    for index, operator in enumerate(file.operators):
        for name in filter(None, operator.outputs):
            if name in file.inputs or writers.setdefault(name, index) != index:
                raise InputError(place, f'two operators write "{name}"', "export the model again")
    needs = {
        index: {
            writer
            for name in operator.inputs
            if (writer := writers.get(name, writers.get(name.rpartition(":")[0]))) is not None
        }
        for index, operator in enumerate(file.operators)
    }
    if all(writer < index for index, before in needs.items() for writer in before):
        return iter(file.operators)
    try:
        return (file.operators[index] for index in list(TopologicalSorter(needs).static_order()))
    except CycleError as error:
        name = file.operators[error.args[1][0]].name
        raise InputError(
            place, f'the operators around "{name}" form a cycle', "the device runs no loops"
        ) from None


def _find(values: dict[str, Result], name: str, source: Source) -> Result | None:
    if not name or name in values:
        return values.get(name)
    fault = RefusalError(source, f'reads "{name}", which nothing that we can read provides')
    return Value.of(failed_node(source, fault))


def _translate(c: Call, dialect: Dialect) -> Sequence[Result]:
    tensors = [x.source if isinstance(x, Dilated) else x for x in c.inputs]
    nodes = [x.node for x in tensors if isinstance(x, Value)]
    translate = dialect.translators.get(c.source.kind)
    if translate is None:
        op = ops.HostOnly(f"a {c.source.kind} operator")
        return [Value.of(Node(c.source.layer, op, tuple(nodes), (c.source,)))] * c.output_count
    fault = None
    try:
        if not any(map(is_unknown, nodes)):
            with np.errstate(all="ignore"):
                result = translate(c)
            for name in c.attributes.keys() - c.read if dialect.strict else ():
                raise c.refuse(f"has the attribute {name}, which we do not know")
            results = result if isinstance(result, Sequence) else [result]
            return [x if isinstance(x, Value | Dilated) else np.asarray(x) for x in results]
    except InputError as error:
        fault = error
    # Shapes and attributes come from the file, so any of these can be its doing.
    except (ops.ShapeError, ValueError, TypeError, LookupError, ArithmeticError) as error:
        fault = c.refuse(f"has inputs or attributes that do not fit: {error}")
    return [Value.of(failed_node(c.source, fault, *nodes))] * c.output_count


def _output(name: str, value: Value) -> Output:
    return Output(name, value.node, (ops.Transpose(value.order),) if value.is_transposed else ())
