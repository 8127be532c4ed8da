"""Pooling records. Pooling fused into a convolution is in `weighted`."""

import numpy as np

from tidl_proto import record_parameters as rp
from tidl_proto.net import Record
from tidl_runtime.windows import Window, max_pool, sum_pool
from tidl_sim.fixed import Tensor
from tidl_sim.kernels.base import Accumulator, Kernel, LayerResult, Rescaling
from tidl_sim.ranges import Ranges

AVERAGE_ONE = 4096


def average_factor(area: int) -> int:
    return AVERAGE_ONE // area


def pooling_window(record: Record) -> Window | None:
    """None for global pooling."""
    p, size = record.parameters_as(rp.PoolParameters), record.inputs[0].shape[1:]
    if not p.kernel_h:
        return None
    window = Window((p.kernel_h, p.kernel_w), (p.stride_h, p.stride_w), before=(p.pad_h, p.pad_w))
    if record.stride_offset_method and any(window.before):
        window = window.same(size)
    return window.giving(size, record.outputs[0].shape[1:])


class MaxPoolingKernel(Kernel):
    def run(self, inputs: list[Tensor], ranges: Ranges) -> LayerResult:
        (x,), window = inputs, pooling_window(self.record)
        data = max_pool(x.data, window) if window else x.data.max(axis=(2, 3))
        return LayerResult([Tensor(data.reshape(-1, *self.output.shape), x.q)])


class AveragePoolingKernel(Rescaling):
    def accumulate(self, inputs: list[Tensor]) -> Accumulator:
        (x,), window = inputs, pooling_window(self.record)
        if window:
            sums, (height, width) = sum_pool(x.data, window, np.float32), window.kernel
        else:
            sums = x.data.sum(axis=(2, 3), dtype=np.float32, keepdims=True)
            height, width = x.data.shape[2:]
        return Accumulator(sums * average_factor(height * width), AVERAGE_ONE * x.q)
