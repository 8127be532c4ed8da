"""A convolution's weights, and equal convolutions that run faster. The sizes are measured."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tidl_runtime.convolution import Convolver
from tidl_runtime.windows import Window
from tidl_sim.fixed import Array

# ONNX Runtime gathers each group's windows and then multiplies matrices. With fewer inputs or
# outputs than these, the gathering takes most of the time.
_LEAST_GROUP_INPUTS = 32
_LEAST_OUTPUTS = 64


class Filter(NamedTuple):
    """Whole weights, as outputs x inputs of a group x height x width."""

    weights: Array
    groups: int
    window: Window

    @classmethod
    def of(cls, convolver: Convolver) -> "Filter":
        return cls(convolver.weights().astype(np.int32), convolver.groups, convolver.window)

    @classmethod
    def summing(cls, channels: int, window: Window) -> "Filter":
        return cls(np.ones((channels, 1, *window.kernel), np.int32), channels, window)

    def with_wide_groups(self) -> "Filter":
        """Narrow groups joined by zeros, since gathering their few bytes costs more than those."""
        outputs, inputs, *kernel = self.weights.shape
        if inputs == 1 and outputs == self.groups:  # depthwise, which has kernels of its own
            return self
        divisors = (n for n in range(1, self.groups) if self.groups % n == 0)
        joined = next((n for n in divisors if n * inputs >= _LEAST_GROUP_INPUTS), self.groups)
        groups = self.groups // joined
        blocks = self.weights.reshape(groups, joined, -1, inputs, *kernel)
        weights = np.zeros((*blocks.shape[:3], joined, inputs, *kernel), np.int32)
        for index in range(joined):
            weights[:, index, :, index] = blocks[:, index]
        return Filter(weights.reshape(outputs, -1, *kernel), groups, self.window)

    def columns_at_once(self, width: int) -> int:
        """How many of a row's `width` outputs are best computed together."""
        if self.groups > 1 or self.window.dilation != (1, 1):
            return 1
        outputs, inputs = self.weights.shape[:2]
        most = min(_LEAST_OUTPUTS // outputs, _LEAST_GROUP_INPUTS // inputs)
        return max((count for count in range(1, most + 1) if width % count == 0), default=1)

    def side_by_side(self, count: int) -> "Filter":
        """One whose output channels are those of `count` neighbouring pixels, one after another."""
        outputs, inputs, height, width = self.weights.shape
        down, across = self.window.stride
        kernel = (height, width + (count - 1) * across)
        weights = np.zeros((count, outputs, inputs, *kernel), np.int32)
        for index in range(count):
            weights[index, ..., index * across : index * across + width] = self.weights
        window = replace(self.window, kernel=kernel, stride=(down, across * count))
        return Filter(weights.reshape(-1, inputs, *kernel), 1, window)
