"""A whole model as stages that run in turn, each on the host or as one net on a core.

Tensors are numbered, and held as arrays with the frames first. The first numbers are the model's
inputs, as the bytes that the contract asks for.
"""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tidl_runtime.operations import operation

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Mapping, Sequence

    from numpy.typing import NDArray

    Array = NDArray[Any]
    Tensors = dict[int, Array]
    # Runs one net: for each of its inputs and outputs, frames x channels x height x width bytes.
    Device = Callable[[list[Array]], list[Array]]


class Port(NamedTuple):
    """One input or output of a net. A byte is worth `step`, unless `type` is float32."""

    tensor: int
    # The values' own shape, and that of the bytes in the net.
    shape: Sequence[int]
    stored_shape: Sequence[int]
    type: str
    step: float

    def encode(self, values: Array) -> Array:
        """Planes that only the device needs are zeros."""
        if values.dtype != self.type:
            limits = np.iinfo(self.type)
            rounded = np.rint(np.nan_to_num(values) * np.float32(1 / self.step))
            values = rounded.clip(limits.min, limits.max).astype(self.type)
        planes = values.reshape((len(values), -1, *self.stored_shape[1:]))
        missing = self.stored_shape[0] - planes.shape[1]
        if missing:
            planes = np.pad(planes, ((0, 0), (0, missing), (0, 0), (0, 0)), "constant")
        return planes

    def decode(self, data: Array) -> Array:
        if self.type == "float32":
            values = np.ascontiguousarray(data).view("<f4")
        else:
            values = np.multiply(data.view(self.type), np.float32(self.step), dtype=np.float32)
        return values.reshape((len(data), *self.shape))


class DeviceStage:
    def __init__(self, description: Mapping[str, Any]) -> None:
        self.net: str = description["net"]
        self.params: str = description["params"]
        self.inputs = [Port(**port) for port in description["inputs"]]
        self.outputs = [Port(**port) for port in description["outputs"]]
        # The outputs that are left as whole numbers, in units of their ports' steps.
        self.as_bytes: Collection[int] = ()

    def encode(self, tensors: Tensors) -> list[Array]:
        return [port.encode(tensors[port.tensor]) for port in self.inputs]

    def decode(self, outputs: Sequence[Array], tensors: Tensors) -> None:
        for port, data in zip(self.outputs, outputs):
            if port.tensor in self.as_bytes:
                tensors[port.tensor] = data.view(port.type).reshape((len(data), *port.shape))
            else:
                tensors[port.tensor] = port.decode(data)


class Step(NamedTuple):
    kind: str
    function: Callable[..., Array]
    inputs: Sequence[int]
    output: int


class HostStage:
    def __init__(self, description: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        self.steps: list[Step] = []
        for step in description["steps"]:
            stored = {name: arrays[key] for name, key in step["arrays"].items()}
            function = operation(step["operation"], {**step["attributes"], **stored})
            self.steps.append(Step(step["operation"], function, step["inputs"], step["output"]))

    def run(self, tensors: Tensors) -> None:
        with np.errstate(all="ignore"):  # as in the model's own runtime, overflow gives infinity
            for _, function, inputs, output in self.steps:
                tensors[output] = function(*(np.asarray(tensors[i], np.float32) for i in inputs))


class Program:
    """`description` is the "program" of an import's JSON, and `arrays` its file of weights."""

    def __init__(self, description: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        self.stages: list[DeviceStage | HostStage] = [
            DeviceStage(stage) if stage["net"] else HostStage(stage, arrays)
            for stage in description["stages"]
        ]
        self.nets = [stage for stage in self.stages if isinstance(stage, DeviceStage)]
        self.output_tensors = {own["name"]: own["tensor"] for own in description["outputs"]}
        self.output_shapes = {own["name"]: own["shape"] for own in description["outputs"]}

    @property
    def output_names(self) -> list[str]:
        return list(self.output_tensors)

    def ending_with(
        self, steps: list[Step], outputs: Sequence[int], as_bytes: Collection[int]
    ) -> Program:
        """With only these steps after the last net. Its outputs are named by their numbers."""
        short, net, host = copy(self), copy(self.nets[-1]), HostStage({"steps": []}, {})
        net.as_bytes, host.steps = as_bytes, steps
        short.nets = [*self.nets[:-1], net]
        short.stages = [*self.stages[: self.stages.index(self.nets[-1])], net, host]
        short.output_tensors, short.output_shapes = {str(x): x for x in outputs}, {}
        return short

    def run(self, inputs: Sequence[Array], devices: Sequence[Device]) -> Tensors:
        """Every tensor, given one of `devices` for each net."""
        tensors, waiting = dict(enumerate(inputs)), iter(devices)
        for stage in self.stages:
            if isinstance(stage, HostStage):
                stage.run(tensors)
            else:
                stage.decode(next(waiting)(stage.encode(tensors)), tensors)
        return tensors

    def outputs(self, tensors: Tensors) -> dict[str, Array]:
        """The model's own outputs, in its order and layout."""
        as_bytes = {tensor for net in self.nets for tensor in net.as_bytes}
        return {
            name: tensors[i] if i in as_bytes else np.asarray(tensors[i], np.float32)
            for name, i in self.output_tensors.items()
        }
