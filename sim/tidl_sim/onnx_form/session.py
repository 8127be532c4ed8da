"""A net's exact ONNX form, running in ONNX Runtime."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from tidl_runtime.convolution import Convolver
from tidl_runtime.windows import Window
from tidl_sim.fixed import Array, Tensor, byte_type
from tidl_sim.machine import Machine, Run
from tidl_sim.onnx_form.arithmetic import Arithmetic, Value
from tidl_sim.onnx_form.builder import Builder, Port
from tidl_sim.onnx_form.filters import Filter
from tidl_sim.onnx_form.records import INEXACT, ExactForm, run_on_noise
from tidl_sim.onnx_form.rounding import Rule

_FRAMES = "frames"
_ONLY_FATAL_MESSAGES = 4
# What a release that lacks an operator, or a type for one, raises.
_REFUSALS = (errors.Fail, errors.InvalidArgument, errors.InvalidGraph, errors.NotImplemented)


class Session:
    """Runs what is exact in ONNX Runtime, and the heads in numpy."""

    def __init__(self, machine: Machine, example: Run, signed_weights: bool) -> None:
        self.machine, self.example = machine, example
        inside, self.left, made = [], [], {tensor.data_id for tensor in machine.inputs}
        for index, kernel in machine.kernels.items():
            record = kernel.record
            if isinstance(kernel, INEXACT) or any(x.data_id not in made for x in record.inputs):
                self.left.append(index)
            else:
                inside.append(index)
                made.update(tensor.data_id for tensor in record.outputs)
        wanted = [
            *machine.outputs,
            *(x for i in self.left for x in machine.kernels[i].record.inputs),
        ]
        graph = Builder()
        form = ExactForm(graph, machine, example, signed_weights)
        for tensor in machine.inputs:
            port = Port("input", byte_type(tensor.signed), (_FRAMES, *tensor.shape))
            form.feed(tensor, graph.input(port))
        form.add(inside, {})
        results = {tensor.data_id: tensor for tensor in wanted if tensor.data_id in made}
        for tensor in results.values():
            port = Port("output", byte_type(tensor.signed), (_FRAMES, *tensor.shape))
            graph.output(form.result(tensor), port)
        self.data_ids, self.runtime = list(results), _started(graph)
        self.input_names = [port.name for port in self.runtime.get_inputs()]

    def run(self, inputs: dict[int, Tensor]) -> dict[int, Tensor]:
        """The inputs, the outputs and a few other tensors, by data id."""
        fed = [inputs[tensor.data_id].data for tensor in self.machine.inputs]
        frames, size, parts = len(fed[0]), self.machine.batch_size, []
        for start in range(0, frames, size):
            part = (np.ascontiguousarray(x[start : start + size]) for x in fed)
            parts.append(self.runtime.run(None, dict(zip(self.input_names, part, strict=True))))
        tensors = dict(inputs)
        for data_id, data in zip(self.data_ids, zip(*parts, strict=True), strict=True):
            q = self.example.tensors[data_id].q[:1].repeat(frames)
            tensors[data_id] = Tensor(np.concatenate(data), q)
        for index in self.left:
            written = [tensor.data_id for tensor in self.machine.kernels[index].record.outputs]
            tensors.update(zip(written, self.machine.step(index, tensors).outputs, strict=True))
        return tensors


def open_session(machine: Machine) -> Session | None:
    """None unless it gives numpy's bytes, for the worst case and for this net on noise."""
    example = run_on_noise(machine)
    try:
        signed_weights = is_exact_here(True)
        if not signed_weights and not is_exact_here(False):
            return None
        session = Session(machine, example, signed_weights)
        found = session.run({x.data_id: example.tensors[x.data_id] for x in machine.inputs})
    except _REFUSALS:
        return None
    same = all(np.array_equal(x.data, example.tensors[i].data) for i, x in found.items())
    return session if same else None


@cache
def is_exact_here(signed_weights: bool) -> bool:
    """Whether this processor multiplies the largest bytes by the largest weights without loss."""
    channels, side = 32, 5  # enough channels for the kernels that real nets get
    graph, data = Builder(), np.full((1, channels, side, side), 255, np.uint8)
    x, wanted = Value(graph.input(Port("x", np.uint8, data.shape)), False), []
    arithmetic = Arithmetic(graph, signed_weights)
    for size, groups in ((1, 1), (3, 1), (3, 2), (3, channels)):
        weights = np.full((channels, channels // groups, size, size), 127, np.int32)
        weights[::2] = -128
        window = Window((size, size))
        sums = Convolver(weights.astype(np.float64), groups, window)(data).astype(np.int64)
        # The bias cancels the sum and the scale is 1, so that an error of 1 shows.
        taps, bias, rule = (
            Filter(weights, groups, window),
            -sums[0, :, 0, 0],
            Rule.plain(1 << 16, 1),
        )
        for convolve in (arithmetic.convolve, arithmetic.convolve_in_steps):
            y = convolve(x, taps, bias, rule)
            graph.output(y.name, Port("y", np.uint8, sums.shape))
            wanted.append(rule.held(np.zeros_like(sums)))
    found: Sequence[Array] = _started(graph).run(None, {x.name: data})
    return all(map(np.array_equal, found, wanted))


def _started(graph: Builder) -> Any:
    """On the caller's thread alone, since threads take whole batches."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = _ONLY_FATAL_MESSAGES
    model = graph.finish("net").SerializeToString()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
