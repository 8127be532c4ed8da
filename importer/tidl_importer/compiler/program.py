"""Writing down the stages as the data that `tidl_runtime` runs."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import reduce
from itertools import count

import numpy as np

from tidl_importer.compiler.nets import NetDraft
from tidl_importer.compiler.placement import Part
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node, Output
from tidl_importer.quantise.encoding import Encoding
from tidl_proto.manifest import PortInfo, ProgramInfo, ResultInfo, StageInfo, StepInfo
from tidl_runtime.program import Program
from tidl_sim.fixed import Array
from tidl_sim.machine import Machine


@dataclass
class ProgramWriter:
    """Takes the stages in order. What it has so far can always be run."""

    whole: Graph
    info: ProgramInfo = field(default_factory=ProgramInfo)
    arrays: dict[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._numbers = count()
        # By the whole model's node, or the place of its output.
        self.tensors: dict[Node | int, int] = {x: next(self._numbers) for x in self.whole.inputs}

    def program(self) -> Program:
        return Program(asdict(self.info), self.arrays)

    def add_host(self, part: Part) -> None:
        for node in part.nodes:
            inputs = [self.tensors[source] for source in node.inputs]
            self.tensors[node] = self._step(node.name, node.op, inputs)

    def add_net(self, net: NetDraft, machine: Machine, encodings: Mapping[Node, Encoding]) -> None:
        stage = StageInfo(net="net.bin", params="params.bin")  # named when they are written
        for source, step, tensor in zip(net.sources, net.steps, machine.inputs, strict=True):
            shapes = list(source.shape), list(tensor.shape)
            stage.inputs.append(PortInfo(self.tensors[source], *shapes, tensor.type_name, step))
        # The net's outputs are in the order of their records, whatever the model's.
        nodes = sorted(net.graph.output_nodes, key=lambda node: net.lowered.tensor[node])
        blank = machine.run([np.zeros((1, *tensor.shape), np.uint8) for tensor in machine.inputs])
        copies = {x: own.copies for x, own in encodings.items() if own.copies is not None}
        ports = {}
        for node, tensor, made in zip(nodes, machine.outputs, blank.outputs, strict=True):
            kind = "float32" if isinstance(node.op, ops.Detection) else tensor.type_name
            channels = len(encodings[node].gain) if node in copies else node.channels
            shapes = list(map(int, (channels, *node.shape[1:]))), list(tensor.shape)
            ports[node] = PortInfo(next(self._numbers), *shapes, kind, 255 / int(made.q[0]))
        stage.outputs = list(ports.values())
        self.info.stages.append(stage)
        scaled = {output.node for output in net.graph.outputs if output.may_have_gains}
        given = {node: port.tensor for node, port in ports.items()}
        for node in nodes:
            if node in scaled:
                own = encodings[node]
                undo = ops.Affine.of(len(own.gain), own.gain, own.offset)
                given[node] = self._step(node.name, undo, [given[node]])
            if node in copies:
                mean = ops.HostOnly("mean of copies", {"counts": copies[node].tolist()}, node.shape)
                given[node] = self._step(node.name, mean, [given[node]])
        for result, output in zip(net.results, net.graph.outputs, strict=True):
            self.tensors[result] = self._viewed(output, given[output.node])

    def finish(self) -> None:
        for place, output in enumerate(self.whole.outputs):
            if place not in self.tensors:
                self.tensors[place] = self._viewed(output, self.tensors[output.node])
            shape = reduce(lambda shape, op: op.shape(shape), output.view, output.node.shape)
            self.info.outputs.append(
                ResultInfo(output.name, self.tensors[place], list(map(int, shape)))
            )

    def _viewed(self, output: Output, tensor: int) -> int:
        for op in output.view:
            tensor = self._step(output.name, op, [tensor])
        return tensor

    def _step(self, name: str, op: ops.Op, inputs: list[int]) -> int:
        if not self.info.stages or self.info.stages[-1].net:
            self.info.stages.append(StageInfo())
        host = op.on_host()
        step = StepInfo(name, host.kind, {}, {}, inputs, next(self._numbers))
        for key, value in host.attributes.items():
            if isinstance(value, np.ndarray):
                step.arrays[key] = f"{step.output}.{key}"
                self.arrays[step.arrays[key]] = value
            else:
                step.attributes[key] = value
        self.info.stages[-1].steps.append(step)
        return step.output
