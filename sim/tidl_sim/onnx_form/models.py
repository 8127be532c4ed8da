"""Whole ONNX graphs: of one net, and of a program's stages."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tidl_proto.manifest import PortInfo, ProgramInfo, StageInfo
from tidl_sim.fixed import Array, byte_type
from tidl_sim.kernels.heads import Boxes
from tidl_sim.machine import Machine
from tidl_sim.onnx_form import axes
from tidl_sim.onnx_form.builder import Builder, Port
from tidl_sim.onnx_form.dequantised import FloatForm
from tidl_sim.onnx_form.floats import Float
from tidl_sim.onnx_form.operations import write_operation
from tidl_sim.onnx_form.records import ExactForm, run_on_noise

# A net's tensors' names, by data id.
Names = Mapping[int, str]


def net_graph(machine: Machine, names: Names, exact: bool) -> Builder:
    """Bytes to bytes or, if not `exact`, the bytes' values as floats to real values."""
    graph, example = Builder(), run_on_noise(machine)
    form = ExactForm(graph, machine, example) if exact else FloatForm(graph, machine, example)
    for tensor in machine.inputs:
        name = graph.scope = names[tensor.data_id]
        if isinstance(form, ExactForm):
            form.feed(tensor, graph.input(Port(name, byte_type(tensor.signed), (1, *tensor.shape))))
        else:
            shape = (1, 1 if machine.is_grey() else tensor.channels, *tensor.shape[1:])
            x = Float(graph, graph.input(Port(name, np.float32, shape)), shape)
            form.feed(tensor, axes.add_planes(x, channels=tensor.channels).name, 1.0)
    form.add(machine.kernels, names)
    for tensor, values in zip(machine.outputs, example.outputs, strict=True):
        name = graph.scope = names[tensor.data_id]
        data = values.data if exact and not isinstance(values, Boxes) else values.real()
        graph.output(form.result(tensor), Port(name, data.dtype, data.shape))
    return graph


def program_graph(
    program: ProgramInfo,
    arrays: Mapping[str, Array],
    nets: Sequence[tuple[Machine, Names]],
    exact: bool,
) -> Builder:
    """The bytes of the contract, as floats if not `exact`, to the model's own outputs."""
    graph, waiting = Builder(), iter(nets)
    tensors: dict[int, Float] = {}
    # For each input, its name and type as the application gives it.
    given: dict[int, tuple[str, str]] = {}
    for number, info in enumerate(program.inputs):
        graph.scope, shape, dtype = info.name, (1, *info.shape), byte_type(info.signed)
        name = graph.input(Port(info.name, dtype if exact else np.float32, shape))
        given[number] = name, np.dtype(dtype).name
        tensors[number] = Float(graph, graph.cast(name, np.float32) if exact else name, shape)
    for stage in program.stages:
        if stage.net:
            _write_net(graph, stage, *next(waiting), tensors, given, exact)
        for step in stage.steps:
            graph.scope = step.name
            attributes = step.attributes | {name: arrays[key] for name, key in step.arrays.items()}
            inputs = [tensors[number] for number in step.inputs]
            tensors[step.output] = write_operation(step.operation, attributes, inputs)
            graph.name(tensors[step.output].name, step.name)
    for result in program.outputs:
        y = tensors[result.tensor]
        graph.output(y.name, Port(result.name, np.float32, y.shape))
    return graph


def _write_net(
    graph: Builder,
    stage: StageInfo,
    machine: Machine,
    names: Names,
    tensors: dict[int, Float],
    given: Mapping[int, tuple[str, str]],
    exact: bool,
) -> None:
    """As `tidl_runtime.program.DeviceStage` encodes, runs and decodes."""
    example = run_on_noise(machine)
    form = ExactForm(graph, machine, example) if exact else FloatForm(graph, machine, example)
    for port, tensor in zip(stage.inputs, machine.inputs, strict=True):
        graph.scope, x = names[tensor.data_id], tensors[port.tensor]
        name, kind = given.get(port.tensor, ("", ""))
        as_given = kind == port.type
        if isinstance(form, FloatForm):
            form.feed(tensor, _planes(x, port), 1.0 if as_given else port.step)
            continue
        if not as_given:
            whole = x * (1 / port.step)
            name = whole.op("QuantizeLinear", 1, np.zeros((), port.type)).name
        form.feed(tensor, _planes(replace(x, name=name), port))
    form.add(machine.kernels, names)
    for port, tensor in zip(stage.outputs, machine.outputs, strict=True):
        graph.scope, is_boxes = names[tensor.data_id], port.type == "float32"
        if isinstance(form, FloatForm):
            y = Float(graph, form.result(tensor, None if is_boxes else port.step))
        else:
            y = Float(graph, form.result(tensor))
            y = y if is_boxes else y.cast(np.float32) * port.step
        if list(port.shape) != list(port.stored_shape):
            y = y.reshape(1, *port.shape)
        tensors[port.tensor] = replace(y, shape=(1, *port.shape))


def _planes(x: Float, port: PortInfo) -> str:
    channels, height, width = port.stored_shape
    shape = (1, int(np.prod(x.shape)) // (height * width), height, width)
    if x.shape != shape:
        x = replace(x.reshape(*shape), shape=shape)
    return axes.add_planes(x, channels=channels).name
