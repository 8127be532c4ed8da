"""Running the float model on arrays, as the model's own runtime would take and give them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tidl_importer import frontends
from tidl_importer.config.keys import ImportConfig
from tidl_importer.config.settings import Settings
from tidl_importer.frontends import ModelType
from tidl_importer.frontends.formats import read_operators
from tidl_importer.frontends.model import Model, tensors_named
from tidl_importer.frontends.operators.call import CHANNELS_LAST, Value, is_whole
from tidl_importer.frontends.operators.driver import Dialect, translate
from tidl_importer.frontends.operators.ends import output_of
from tidl_importer.frontends.operators.inputs import input_value
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node
from tidl_proto.config import Overrides
from tidl_proto.errors import InputError
from tidl_proto.operators import NUMBER_TYPES, OperatorModel
from tidl_sim.fixed import Array

# The graph computes in float32, which holds every integer up to this.
_LARGEST_WHOLE = 1 << 24


class FloatModel(ABC):
    @abstractmethod
    def run(self, *arrays: ArrayLike) -> dict[str, Array]:
        """The outputs by name, from one array for each input, with no pre-processing."""


def load_model(path: Path | str, overrides: Overrides | None = None) -> FloatModel:
    """`path` is a model file, or a convert.txt that names one."""
    settings = Settings.of_model_or_config(Path(path), overrides)
    if settings.model_type is not ModelType.CAFFE:
        return _OperatorModel(settings, *read_operators(settings.model, settings.model_type))
    model = frontends.load_model(
        settings.model, settings.weights, settings.model_type, settings.size
    )
    if not settings.weights and any(isinstance(x.op, ops.Weighted) for x in model.graph.nodes):
        raise settings.config.missing("inputParamsFile")
    return _CaffeModel(settings, model)


@dataclass
class _CaffeModel(FloatModel):
    settings: Settings
    model: Model

    def run(self, *arrays: ArrayLike) -> dict[str, Array]:
        whole, where = self.model.graph, self.settings.model
        names = _cut_names(self.settings.config, self.model.tensors, self.model.layers)
        graph = computable(self.model.cut(names, where) if names else whole)
        feeds = {}
        given = _by_name([node.name for node in whole.inputs], arrays, where)
        for node, array in zip(whole.inputs, given.values(), strict=True):
            _check_shape(node.name, array, (0, *self._declared(node)), where)
            feeds[node] = array.reshape(len(array), *node.shape)
        if len({len(array) for array in feeds.values()}) > 1:
            raise InputError(where, "was given arrays with different batch sizes")
        return {
            output.name: _as_caffe_boxes(x) if isinstance(output.node.op, ops.Detection) else x
            for output, x in zip(graph.outputs, _run(graph, feeds), strict=True)
        }

    def _declared(self, node: Node) -> ops.Shape:
        """An input that is not a map is read as one, and then given its own shape."""
        for user in self.model.graph.users[node]:
            if isinstance(user.op, ops.Reshape) and user.sources == node.sources:
                return user.shape
        return node.shape


def _as_caffe_boxes(rows: Array) -> Array:
    """One list for the whole batch, by frame and then by label, each row led by its frame."""
    found = rows[:, :, 0] >= 0
    if not found.any():
        boxes = np.full((len(rows), rows.shape[2]), -1, np.float32)
        boxes[:, 0] = np.arange(len(rows))
        return boxes[None, None]
    boxes = rows[found]
    boxes[:, 0] = found.nonzero()[0]
    return np.asarray(boxes[np.lexsort((boxes[:, 1], boxes[:, 0]))][None, None])


@dataclass
class _OperatorModel(FloatModel):
    """Translated for each run, since the arrays settle the sizes that the model leaves open."""

    settings: Settings
    file: OperatorModel
    dialect: Dialect

    def run(self, *arrays: ArrayLike) -> dict[str, Array]:
        where = self.settings.model
        for name in self.file.inputs:
            if (dtype := self.file.types[name]) not in NUMBER_TYPES:
                raise InputError(
                    where, f'"{name}" has a type ({dtype}) that we do not compute with'
                )
        given = _by_name(list(self.file.inputs), arrays, where)
        real = {name: self._real(name, array) for name, array in given.items()}
        batches = {len(array) if array.ndim > 1 else 0 for array in real.values()}
        frames = batches.pop() if len(batches) == 1 else 0
        try:
            return self._run(real, frames)
        except InputError as first:
            if not frames:
                raise
            # The first axis may be no batch at all.
            try:
                return self._run(real, frames=0)
            except InputError:
                raise first from None

    def _run(self, arrays: dict[str, Array], frames: int) -> dict[str, Array]:
        """With no `frames`, each array is taken whole, as one frame."""
        inputs, feeds = {}, {}
        for name, array in arrays.items():
            is_last = frames and array.ndim == 4 and self.dialect.channels_last(self.file, name)
            feed = array if frames else np.atleast_1d(array)[None]
            feed = feed.transpose(0, 3, 1, 2) if is_last else feed
            value = input_value(self.file, name, feed.shape[1:], frames)
            order = CHANNELS_LAST if is_last else value.order[: array.ndim]
            inputs[name], feeds[value.node] = value.holding(value.node, order), feed
        found = translate(self.file, self.dialect, inputs)
        names = _cut_names(self.settings.config, found.values, found.layers) or self.file.outputs
        wanted = {name: found.values[name] for name in names}
        outputs = [output_of(name, x) for name, x in wanted.items() if isinstance(x, Value)]
        graph = computable(Graph.of(outputs))
        computed = dict(zip((out.name for out in outputs), _run(graph, feeds), strict=True))
        results = {}
        for name, x in wanted.items():
            if isinstance(x, Value):
                results[name] = self._stored(name, computed[name].reshape(x.shape), x.dtype)
            else:
                results[name] = np.array(x)
        return results

    def _real(self, name: str, array: Array) -> Array:
        """The values that an input's array stands for, once its shape and type are checked."""
        where, dtype = self.settings.model, self.file.types[name]
        dims = self._declared(name)
        _check_shape(name, array, (0,) * array.ndim if dims is None else dims, where)
        if is_whole(dtype):
            with np.errstate(invalid="ignore"):
                if (array.astype(dtype) != array).any():
                    cause = f'"{name}" takes {dtype}, and was given values that are not'
                    raise InputError(
                        where, cause, "give the integers that the model's runtime takes"
                    )
            _check_exact(name, array, where)
        if stored := self.file.quantised.get(name):
            return (array.astype(np.float32) - stored.zero) * stored.scale
        return array

    def _declared(self, name: str) -> ops.Shape | None:
        dims, size = self.file.inputs[name], self.settings.size
        match dims:
            case (batch, height, width, channels) if self.dialect.channels_last(self.file, name):
                channels, height, width = size.over(channels, height, width)
                return (batch, height, width, channels)
            case (batch, channels, height, width):
                return (batch, *size.over(channels, height, width))
            case (batch, height, width):
                return (batch, *size.over(1, height, width)[1:])
            case (batch, _) if size.width:
                return (batch, math.prod(size.over(1, 0, 0)))
        return dims

    def _stored(self, name: str, real: Array, dtype: str) -> Array:
        """An output in the model's own type."""
        if stored := self.file.quantised.get(name):
            integers = np.rint(real / stored.scale) + stored.zero
            return np.asarray(integers.clip(stored.lowest, stored.highest), self.file.types[name])
        if is_whole(dtype):
            _check_exact(name, real, self.settings.model)
        with np.errstate(all="ignore"):
            return real.astype(dtype)


def _cut_names(
    config: ImportConfig, tensors: Mapping[str, object], layers: dict[str, list[str]]
) -> list[str]:
    if not config.cut:
        return []
    names = config.cut.items({*tensors, *layers})
    return tensors_named(names, tensors, layers, config.cut.place)


def _by_name(names: list[str], arrays: Sequence[ArrayLike], where: Path) -> dict[str, Array]:
    if len(arrays) != len(names):
        cause = f"has {len(names)} input(s), and was given {len(arrays)} array(s)"
        raise InputError(where, cause, f"give one for each of: {', '.join(names)}")
    given = {}
    for name, values in zip(names, arrays, strict=True):
        try:
            given[name] = np.asarray(values)
        except ValueError:
            raise InputError(where, f'"{name}" was given rows of unequal length') from None
        if given[name].dtype.kind not in "fiub":
            cause = f'"{name}" was given {given[name].dtype}, a type that we do not compute with'
            raise InputError(where, cause)
    return given


def _check_shape(name: str, array: Array, dims: ops.Shape, where: Path) -> None:
    """A dimension below 1 is open."""
    fits = array.ndim == len(dims) and all(
        wanted < 1 or wanted == length for wanted, length in zip(dims, array.shape, strict=True)
    )
    if not fits:
        wanted = ", ".join(str(n) if n > 0 else "any" for n in dims)
        raise InputError(
            where, f'"{name}" has the shape [{wanted}], and was given {list(array.shape)}'
        )
    if not array.size:
        raise InputError(where, f'"{name}" was given an array with no values')


def _check_exact(name: str, integers: Array, where: Path) -> None:
    if not np.abs(integers.astype(np.float64)).max() < _LARGEST_WHOLE:
        cause = f'"{name}" holds integers of {_LARGEST_WHOLE:,} or more, which we cannot keep exact'
        raise InputError(where, cause)


def computable(graph: Graph) -> Graph:
    for node in graph.nodes:
        if isinstance(op := node.op, ops.Unread):
            hint = "outDataNamesList can end the model before it"
            raise op.fault or InputError(
                node.sources[0], f"is {op.what}, which we do not compute", hint
            )
    return graph


def _run(graph: Graph, feeds: dict[Node, Array]) -> list[Array]:
    results = graph.run(*(feeds[node] for node in graph.inputs))
    return [np.array(x, order="C") for x in results]
