"""Walking a model's operators, from its inputs to every tensor that they give."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from tidl_importer.frontends.model import RefusalError, failed_node
from tidl_importer.frontends.operators.call import Call, Dilated, Operand, Result, Value, is_whole
from tidl_importer.frontends.operators.quantisation import saturate
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node, Source
from tidl_proto.errors import InputError, Place
from tidl_proto.operators import MAX_OPERATORS, NUMBER_TYPES, Operator, OperatorModel

Translator = Callable[[Call], Result | Sequence[Result]]


@dataclass(frozen=True)
class Dialect:
    translators: Mapping[str, Translator]
    channels_last: Callable[[OperatorModel, str], bool]
    # The operators whose translators are right for tensors of integers too.
    take_integers: Collection[str]
    # Whether an attribute cannot change any operator's result. All others must be read.
    is_inert: Callable[[str, object], bool] = lambda name, value: False
    # The channels of an input whose shape the file does not give, or 0 if nothing shows them.
    channels_of: Callable[[OperatorModel, str], int] = lambda file, name: 0


@dataclass
class Translation:
    # By the name of each tensor and, where no tensor has that name, of the layer that gives it.
    values: dict[str, Operand]
    # The tensors of each layer that has several.
    layers: dict[str, list[str]]


def translate(file: OperatorModel, dialect: Dialect, inputs: dict[str, Value]) -> Translation:
    """Every declared output gets a value, which is a failed node if we cannot compute it."""
    place = Place(str(file.files[0]))
    values: dict[str, Result] = {**file.constants, **inputs}
    for operator in _in_order(file, place):
        source = Source(operator.name, operator.kind, place)
        given = [_find(file, values, name, source) if name else None for name in operator.inputs]
        call = Call(source, given, operator.attributes, len(operator.outputs), file.opset)
        call.ignore(*operator.defaulted)
        results = _results(call, operator, file, dialect)
        values.update(zip(operator.outputs, results, strict=True))
    values.pop("", None)
    for name in file.outputs:
        values[name] = _find(file, values, name, Source(name, "Output", place))
    found = Translation({name: _finished(name, x, place) for name, x in values.items()}, {})
    for operator in file.operators:
        outputs = [name for name in operator.outputs if name]
        if operator.name in found.values:
            continue
        if len(outputs) == 1:
            found.values[operator.name] = found.values[outputs[0]]
        elif tensors := [name for name in outputs if isinstance(found.values[name], Value)]:
            found.layers[operator.name] = tensors
    return found


def refused(source: Source, cause: str, *inputs: Node, hint: str = "") -> Value:
    return Value.of(failed_node(source, RefusalError(source, cause, hint), *inputs))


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


def _find(file: OperatorModel, values: dict[str, Result], name: str, reader: Source) -> Result:
    if name in values:
        return values[name]
    if (dtype := file.types.get(name, "float32")) not in NUMBER_TYPES:
        return refused(reader, f'reads "{name}", whose type ({dtype}) we do not compute with')
    return refused(reader, f'reads "{name}", which nothing that we can read provides')


def _finished(name: str, x: Result, place: Place) -> Operand:
    if isinstance(x, Dilated):
        cause = "works across the batch, other than to dilate a convolution"
        return refused(Source(name, "", place), cause, x.source.node)
    return x


def _results(c: Call, operator: Operator, file: OperatorModel, dialect: Dialect) -> list[Result]:
    """One for each of the operator's outputs."""
    given = (x.source if isinstance(x, Dilated) else x for x in c.inputs)
    tensors = [x for x in given if isinstance(x, Value)]
    nodes = tuple(x.node for x in tensors)
    if c.source.kind not in dialect.translators:
        op = ops.Unread(f"a {c.source.kind} operator")
        return [Value.of(Node(c.source.layer, op, nodes, (c.source,)))] * c.output_count
    fault = None
    try:
        if all(node.has_known_shape for node in nodes):
            results = _translated(c, tensors, dialect)
            for index in range(len(results), c.output_count):
                cause = f'has the output "{operator.outputs[index]}", which we do not compute'
                results.append(refused(c.source, cause, *nodes))
            named = zip(operator.outputs, results, strict=False)
            return [_as_stored(c, x, name, file) for name, x in named]
    except InputError as error:
        fault = error
    except ops.ShapeError as error:
        fault = c.refuse(str(error))
    return [Value.of(failed_node(c.source, fault, *nodes))] * c.output_count


def _translated(c: Call, tensors: list[Value], dialect: Dialect) -> list[Result]:
    """Refuses an operator that has a type, an attribute or an input that we did not follow."""
    for tensor in tensors:
        if is_whole(tensor.dtype) and c.source.kind not in dialect.take_integers:
            raise c.refuse(f"works on {tensor.dtype} values, and we compute it only on floats")
    with np.errstate(all="ignore"):
        result = dialect.translators[c.source.kind](c)
    for name, value in sorted(c.attributes.items()):
        if name not in c.read and not dialect.is_inert(name, value):
            raise c.refuse(f"has the attribute {name}, which we do not know")
    for index in range(len(c.inputs)):
        if c.has(index) and index not in c.read_inputs:
            raise c.refuse(f"has an input {index + 1}, which we do not know")
    results: list[Result] = []
    for x in result if isinstance(result, Sequence) else [result]:
        if isinstance(x, Value):
            results.append(replace(x, dtype=c.result_type or tensors[0].dtype))
        else:
            results.append(x if isinstance(x, Dilated) else np.asarray(x))
    return results


def _as_stored(c: Call, x: Result, name: str, file: OperatorModel) -> Result:
    """Applies what the file says of the tensor itself: its type, and its range if quantised."""
    if (dtype := file.types.get(name, "float32")) not in NUMBER_TYPES:
        raise c.refuse(f"gives a type ({dtype}) that we do not compute with")
    if name not in file.quantised or isinstance(x, Dilated):
        return x
    if isinstance(x, Value) and not x.node.has_known_shape:
        return x
    return saturate(c, x, file.quantised[name])
