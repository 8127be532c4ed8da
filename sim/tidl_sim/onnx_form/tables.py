"""Records whose every output byte follows from one input byte, run as a table of 256 a channel."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tidl_runtime.convolution import Convolver
from tidl_runtime.windows import Window
from tidl_sim.fixed import Array, Integers, Tensor, byte_type
from tidl_sim.kernels.base import Kernel
from tidl_sim.kernels.table import kernel_for
from tidl_sim.kernels.weighted import BatchNormKernel, ConvolutionKernel
from tidl_sim.onnx_form.arithmetic import Value
from tidl_sim.onnx_form.builder import Builder
from tidl_sim.onnx_form.rounding import to_held, zero_of
from tidl_sim.ranges import GivenRanges

# Among a channel's sources: its value is the same whatever the input.
_CONSTANT = -1
# Shorter rows take longer to start than to look up, so several pixels then share one.
_LEAST_ROW = 16


def is_channelwise(chain: Sequence[Kernel]) -> bool:
    """Whether, after these kernels in turn, each channel depends only on the same input channel."""
    channels = np.arange(chain[0].record.inputs[0].channels)
    sources: Integers | None = channels
    for kernel in chain:
        if sources is not None:
            sources = _sources(kernel, sources)
    if sources is None or len(sources) != len(channels):
        return False
    return bool(((sources == channels) | (sources == _CONSTANT)).all())


def _sources(kernel: Kernel, before: Integers) -> Integers | None:
    """For each output channel, the one source that it reads; None if any reads several."""
    if isinstance(kernel, BatchNormKernel):
        return before
    if not isinstance(kernel, ConvolutionKernel) or kernel.p.enable_pooling:
        return None
    convolver = kernel.convolve
    if not isinstance(convolver, Convolver) or convolver.window != Window((1, 1)):
        return None
    reads = convolver.weights().reshape(convolver.groups, convolver.outputs // convolver.groups, -1)
    read = np.where(reads != 0, before.reshape(convolver.groups, 1, -1), _CONSTANT)
    sources: Integers = read.max(axis=2, keepdims=True)
    return sources.ravel() if ((read == sources) | (read == _CONSTANT)).all() else None


def table_of(chain: Sequence[Kernel], input_q: Integers) -> Array:
    """256 x channels: what the kernels themselves make of every byte, as a graph holds both."""
    first = chain[0].record.inputs[0]
    every = (np.arange(256) - zero_of(first.signed)).astype(byte_type(first.signed))
    x = Tensor(np.tile(every.reshape(16, 16), (1, first.channels, 1, 1)), input_q)
    for kernel in chain:
        record = replace(
            kernel.record,
            inputs=[kernel.record.inputs[0]._replace(height=16, width=16)],
            outputs=[kernel.output._replace(height=16, width=16)],
        )
        (x,) = kernel_for(kernel.layer._replace(record=record)).run([x], GivenRanges({})).outputs
    return to_held(x.data.reshape(-1, 256).T)


def look_up(graph: Builder, x: Value, table: Array, shape: tuple[int, int, int]) -> str:
    """With the channels last, as runtimes keep them between convolutions."""
    channels, height, width = shape
    if (table == np.arange(256)[:, None]).all():
        return x.name
    count = math.gcd(height * width, _LEAST_ROW) if channels < _LEAST_ROW else 1
    table = np.tile(table, count)
    pixels = graph.reshape(graph.transpose(x.name, 0, 2, 3, 1), count * channels)
    found = graph.add("GatherElements", table, graph.cast(pixels, np.int32), axis=0)
    return graph.transpose(graph.reshape(found, height, width, channels), 0, 3, 1, 2)
