"""The 50 parameter words of a net.bin record, named for each layer type."""

import struct
from collections.abc import Iterable
from enum import IntEnum
from typing import Self

PARAMETER_WORDS = 50


class PoolType(IntEnum):
    MAX = 0
    AVERAGE = 1


class ReluType(IntEnum):
    RELU = 0
    PRELU = 1
    RELU6 = 2


class EltwiseType(IntEnum):
    PRODUCT = 0
    SUM = 1
    MAX = 2


class KernelType(IntEnum):
    SPARSE = 0
    DENSE = 1


class Parameters:
    """Keeps every word, named or not, so that a record encodes to the bytes it came from."""

    def __init__(self, words: Iterable[int] = (0,) * PARAMETER_WORDS) -> None:
        self.words = list(words)

    @classmethod
    def of(cls, **values: float) -> Self:
        parameters = cls()
        for name, value in values.items():
            cls._fields()[name].__set__(parameters, value)  # type: ignore[arg-type]
        return parameters

    def named(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in self._fields()}

    @classmethod
    def _fields(cls) -> dict[str, "Word | FloatWord"]:
        return {
            name: value for name, value in vars(cls).items() if isinstance(value, Word | FloatWord)
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parameters) and self.words == other.words

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.named()})"


class Word:
    def __init__(self, index: int) -> None:
        self.index = index

    def __get__(self, parameters: Parameters, owner: object = None) -> int:
        return parameters.words[self.index]

    def __set__(self, parameters: Parameters, value: int) -> None:
        parameters.words[self.index] = int(value)


class FloatWord:
    def __init__(self, index: int) -> None:
        self.index = index

    def __get__(self, parameters: Parameters, owner: object = None) -> float:
        return float(struct.unpack("<f", struct.pack("<i", parameters.words[self.index]))[0])

    def __set__(self, parameters: Parameters, value: float) -> None:
        parameters.words[self.index] = struct.unpack("<i", struct.pack("<f", value))[0]


class ConvParameters(Parameters):
    """Convolution and Deconv2D."""

    in_channels = Word(9)
    out_channels = Word(10)
    groups = Word(11)
    kernel_w = Word(12)
    kernel_h = Word(13)
    stride_w = Word(14)
    stride_h = Word(15)
    dilation_w = Word(16)
    dilation_h = Word(17)
    pad_w = Word(18)
    pad_h = Word(19)
    weights_q = Word(20)
    zero_weight = Word(21)
    bias_q = Word(22)
    enable_bias = Word(26)
    enable_pooling = Word(27)
    enable_relu = Word(28)
    kernel_type = Word(29)
    pool_type = Word(31)
    pool_kernel_w = Word(32)
    pool_kernel_h = Word(33)
    pool_stride_w = Word(34)
    pool_stride_h = Word(35)
    relu_type = Word(49)

    @property
    def is_depthwise(self) -> bool:
        return 1 < self.groups == self.in_channels == self.out_channels


class PoolParameters(Parameters):
    """A kernel of 0 means the whole map."""

    channels = Word(0)
    pool_type = Word(1)
    kernel_w = Word(2)
    kernel_h = Word(3)
    stride_w = Word(4)
    stride_h = Word(5)
    pad_w = Word(6)
    pad_h = Word(7)


class EltwiseParameters(Parameters):
    channels = Word(4)
    eltwise_type = Word(5)
    input_count = Word(6)
    enable_relu = Word(25)
    relu_type = Word(35)


class InnerProductParameters(Parameters):
    in_nodes = Word(9)
    out_nodes = Word(10)
    weights_q = Word(11)
    zero_weight = Word(12)
    bias_q = Word(13)
    enable_relu = Word(17)
    relu_type = Word(27)


class BatchNormParameters(Parameters):
    channels = Word(8)
    bias_q = Word(9)
    weights_q = Word(12)
    zero_weight = Word(13)
    enable_relu = Word(14)
    slope_q = Word(22)
    zero_slope = Word(23)
    relu_type = Word(24)


class ChannelParameters(Parameters):
    """Data, SoftMax and ArgMax."""

    channels = Word(0)


class ConcatParameters(Parameters):
    """Axis 0 is the channels, and 1 the width of flat inputs."""

    axis = Word(0)


class CropParameters(Parameters):
    channels = Word(0)
    offset_w = Word(3)
    offset_h = Word(4)


class DetectionParameters(Parameters):
    prior_floats = Word(4)
    classes = Word(5)
    background = Word(6)
    code_type = Word(7)
    confidence_threshold = FloatWord(8)
    nms_threshold = FloatWord(9)
    eta = FloatWord(10)
    top_k = Word(11)
    keep_top_k = Word(12)
    share_location = Word(13)
    variance_encoded = Word(14)


WeightedParameters = ConvParameters | InnerProductParameters | BatchNormParameters
