"""Walking a model's operators, from its inputs to every tensor that they give."""

from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from tidl_importer.frontends.model import RefusalError, failed_node, unread_node
from tidl_importer.frontends.operators.call import (
    Call,
    Dilated,
    Operand,
    Random,
    Result,
    Value,
    is_whole,
)
from tidl_importer.frontends.operators.quantisation import saturate
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node, Source
from tidl_proto.errors import InputError, Place
from tidl_proto.operators import MAX_OPERATORS, NUMBER_TYPES, Operator, OperatorModel

# None is the output of a branch that is not taken. A model's operators are run in the operator's
# place: they see every tensor so far, and the model's inputs are names for the operator's.
Translated = Result | Sequence[Result | None] | OperatorModel
Translator = Callable[[Call], Translated]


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
    # The results of an operator on constants that has no translator, or whose translator refuses.
    evaluate: Callable[[Call], Sequence[Result] | None] = lambda c: None
    # The simpler operators that define one that has no translator.
    define: Callable[[Call], OperatorModel | None] = lambda c: None
    # The operator that passes on whichever of its inputs comes from a branch that was taken.
    merge: str = ""


@dataclass
class Translation:
    # By the name of each tensor and, where no tensor has that name, of the layer that gives it.
    values: dict[str, Operand]
    # The tensors of each layer that has several.
    layers: dict[str, list[str]]


def translate(file: OperatorModel, dialect: Dialect, inputs: dict[str, Value]) -> Translation:
    """Every declared output gets a value, which is a failed node if we cannot compute it."""
    place = Place(str(file.files[0]))
    values: dict[str, Result] = dict(inputs)
    outputs = _run(file, dialect, values, place)
    values.update(zip(file.outputs, outputs, strict=True))
    values.pop("", None)
    found = Translation({name: _finished(name, x, place) for name, x in values.items()}, {})
    for operator in file.operators:
        names = [name for name in operator.outputs if name in found.values]
        if operator.name in found.values:
            continue
        if len(names) == 1:
            found.values[operator.name] = found.values[names[0]]
        elif tensors := [name for name in names if isinstance(found.values[name], Value)]:
            found.layers[operator.name] = tensors
    return found


def _run(
    file: OperatorModel, dialect: Dialect, values: MutableMapping[str, Result], place: Place
) -> list[Result]:
    """Adds the file's tensors to `values`, and gives its outputs."""
    for name, constant in file.constants.items():
        if name not in file.inputs:
            values[name] = constant
    untaken: set[str] = set()
    for operator in _in_order(file, place):
        names = [name for name in operator.inputs if name not in untaken]
        if names != operator.inputs and (operator.kind != dialect.merge or not names):
            untaken.update(operator.outputs)
            continue
        source = Source(operator.name, operator.kind, place)
        given = [_find(file, values, name, source) if name else None for name in names]
        count = len(operator.outputs)
        call = Call(source, given, operator.attributes, count, file.opset, operator.native)
        call.ignore(*operator.defaulted)
        results = _results(call, operator, file, dialect)
        if isinstance(results, OperatorModel):
            bound = zip(results.inputs, given, strict=False)
            own = {name: x for name, x in bound if x is not None}
            results = _run(results, dialect, ChainMap(own, values), place)
        for name, result in zip(operator.outputs, results, strict=True):
            if result is None:
                untaken.add(name)
            else:
                values[name] = result
    return [_find(file, values, name, Source(name, "Output", place)) for name in file.outputs]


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
            place, f'the operators around "{name}" form a cycle', "we read no loops"
        ) from None


def _find(file: OperatorModel, values: Mapping[str, Result], name: str, reader: Source) -> Result:
    if name in values:
        return values[name]
    if (dtype := file.types.get(name, "float32")) not in NUMBER_TYPES:
        return refused(reader, f'reads "{name}", whose type ({dtype}) we do not compute with')
    return refused(reader, f'reads "{name}", which nothing that we can read provides')


def _finished(name: str, x: Result, place: Place) -> Operand:
    if isinstance(x, Dilated):
        cause = "works across the batch, other than to dilate a convolution"
        return refused(Source(name, "", place), cause, x.source.node)
    return refused(Source(name, "", place), "is random") if isinstance(x, Random) else x


def _results(
    c: Call, operator: Operator, file: OperatorModel, dialect: Dialect
) -> Sequence[Result | None] | OperatorModel:
    """One for each of the operator's outputs, or the operators that give them."""
    given = (x.source if isinstance(x, Dilated) else x for x in c.inputs)
    tensors = [x for x in given if isinstance(x, Value)]
    nodes = tuple(x.node for x in tensors)
    are_known = all(node.has_known_shape for node in nodes)
    if c.source.kind not in dialect.translators:
        found = (dialect.evaluate(c) or dialect.define(c)) if are_known else None
        return found or [Value.of(unread_node(c.source, "operator", *nodes))] * c.output_count
    fault = None
    try:
        if are_known:
            results = _translated(c, tensors, dialect)
            if isinstance(results, OperatorModel):
                return results
            for index in range(len(results), c.output_count):
                cause = f'has the output "{operator.outputs[index]}", which we do not compute'
                results.append(refused(c.source, cause, *nodes))
            named = zip(operator.outputs, results, strict=False)
            return [None if x is None else _as_stored(c, x, name, file) for name, x in named]
    except InputError as error:
        fault = error
    except ops.ShapeError as error:
        fault = c.refuse(str(error))
    return dialect.evaluate(c) or [Value.of(failed_node(c.source, fault, *nodes))] * c.output_count


def _translated(
    c: Call, tensors: list[Value], dialect: Dialect
) -> list[Result | None] | OperatorModel:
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
    if isinstance(result, OperatorModel):
        if len(result.outputs) != c.output_count:
            raise c.refuse(f"has {c.output_count} outputs, and computes {len(result.outputs)}")
        return result
    results: list[Result | None] = []
    for x in result if isinstance(result, Sequence) else [result]:
        if isinstance(x, Value):
            results.append(replace(_batched(c, x), dtype=c.result_type or tensors[0].dtype))
        else:
            results.append(np.asarray(x) if isinstance(x, np.generic) else x)
    return results


def _batched(c: Call, x: Value) -> Value:
    """A first axis of length 1 serves as the batch, which operators on maps need."""
    if x.batched or x.ndim < 2 or x.shape[0] != 1 or x.stands_for:
        return x
    return Value.of(c.add(ops.Reshape(x.shape[1:]), c.plain(x)))


def _as_stored(c: Call, x: Result, name: str, file: OperatorModel) -> Result:
    """Applies what the file says of the tensor itself: its type, and its range if quantised."""
    if (dtype := file.types.get(name, "float32")) not in NUMBER_TYPES:
        raise c.refuse(f"gives a type ({dtype}) that we do not compute with")
    if name not in file.quantised or isinstance(x, Dilated | Random):
        return x
    if isinstance(x, Value) and not x.node.has_known_shape:
        return x
    return saturate(c, x, file.quantised[name])
