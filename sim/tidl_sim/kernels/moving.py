"""Layers that only move bytes: Flatten, Slice and Crop."""

import numpy as np

from tidl_proto import record_parameters as rp
from tidl_sim.fixed import Tensor
from tidl_sim.kernels.base import Kernel, LayerResult
from tidl_sim.ranges import Ranges


class FlattenKernel(Kernel):
    def run(self, inputs: list[Tensor], ranges: Ranges) -> LayerResult:
        (x,) = inputs
        return LayerResult([Tensor(x.data.reshape(-1, *self.output.shape), x.q)])


class SliceKernel(Kernel):
    def run(self, inputs: list[Tensor], ranges: Ranges) -> LayerResult:
        (x,) = inputs
        ends = np.cumsum([output.channels for output in self.record.outputs])
        return LayerResult([Tensor(part, x.q) for part in np.split(x.data, ends[:-1], axis=1)])


class CropKernel(Kernel):
    def run(self, inputs: list[Tensor], ranges: Ranges) -> LayerResult:
        x, p = inputs[0], self.record.parameters_as(rp.CropParameters)
        rows = slice(p.offset_h, p.offset_h + self.output.height)
        columns = slice(p.offset_w, p.offset_w + self.output.width)
        # TI's own ranges show that the runtime loses the Q here.
        return LayerResult([Tensor(x.data[:, :, rows, columns], np.ones_like(x.q))])
