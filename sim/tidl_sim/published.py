"""The forms and magnitudes in the nets that TI has published. Uses no numpy.

A net outside these is not known to fail on the board, but has not been seen to work.
"""

from typing import NamedTuple

from tidl_proto import record_parameters as rp
from tidl_proto.net import LayerType, Record


class Magnitudes(NamedTuple):
    accumulator_q: int
    peak: int
    bias_factor: int


# The largest, by the bytes in a weight.
MAGNITUDES = {
    1: Magnitudes(27_055_864, 445_162, 1_000),
    2: Magnitudes(314_498_282, 6_837_059, 12_616),
}
MAX_AVERAGE_ACCUMULATOR_Q = 40_599_552
MAX_OUTPUT_Q = 64_584

LEAST_GROUP_INPUTS = 2
LEAST_GROUP_OUTPUTS = 8
LEAST_DENSE_OUTPUTS = 16
MAX_DENSE_WIDTH = 112
INPUT_PLANES = range(2, 9)
# Kernel, stride and dilation, each the same along both axes.
CONVOLUTIONS = {(1, 1, 1), (3, 1, 1), (3, 2, 1), (3, 1, 2), (3, 1, 4)}
CONVOLUTIONS |= {(5, 1, 1), (5, 2, 1), (7, 2, 1)}
# Kernel and stride.
MAX_POOLS = {(1, 1), (2, 2), (3, 1), (3, 2)}
OUTPUT_MAKERS = {
    LayerType.InnerProduct,
    LayerType.SoftMax,
    LayerType.ArgMax,
    LayerType.DetectionOutput,
}
DETECTION_GROUP = 2


def unpooled_size(record: Record) -> tuple[int, int]:
    """The height and width that a convolution computes, before any fused pooling."""
    _, height, width = record.outputs[0].shape
    if record.parameters_as(rp.ConvParameters).enable_pooling:
        return 2 * height, 2 * width
    return height, width


def has_dense_form(record: Record) -> bool:
    """Whether TI's nets give the dense kernel such channel counts and so wide a map."""
    p = record.parameters_as(rp.ConvParameters)
    groups = 1 if p.is_depthwise else p.groups
    inputs, outputs = p.in_channels // groups, p.out_channels // groups
    even = inputs % 2 == outputs % 2 == 0
    return even and outputs >= LEAST_DENSE_OUTPUTS and unpooled_size(record)[1] <= MAX_DENSE_WIDTH
