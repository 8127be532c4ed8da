"""net.bin, in both of TI's layouts. Uses no numpy, so that the viewer starts quickly."""

import builtins
import struct
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from pathlib import Path
from typing import NamedTuple, TypeVar

from tidl_proto import record_parameters as rp
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes

MAX_RECORDS = 256
MAX_BUFFERS = 256
MAX_LAYER_INPUTS = 16
UNSET_RANGE = (2**31 - 1, -(2**31))

_DESCRIPTOR_WORDS = 13
_FIRST_INPUT = rp.PARAMETER_WORDS + 3
_FIRST_OUTPUT = _FIRST_INPUT + MAX_LAYER_INPUTS * _DESCRIPTOR_WORDS
_TRAILER = _FIRST_OUTPUT + MAX_LAYER_INPUTS * _DESCRIPTOR_WORDS

P = TypeVar("P", bound=rp.Parameters)


class Layout(Enum):
    """Header words and record words. The older one keeps strideOffsetMethod in its header."""

    CURRENT = (8, 473)
    OLDER = (9, 472)

    @property
    def size(self) -> int:
        header, record = self.value
        return 4 * (header + MAX_RECORDS * record)


class LayerType(IntEnum):
    Data = 0
    Convolution = 1
    Pooling = 2
    ReLU = 3
    PReLU = 4
    EltWise = 5
    InnerProduct = 6
    SoftMax = 7
    BatchNorm = 8
    Bias = 9
    Scale = 10
    Deconv2D = 11
    Concat = 12
    Split = 13
    Slice = 14
    Crop = 15
    Flatten = 16
    DropOut = 17
    ArgMax = 18
    DetectionOutput = 19


_PARAMETERS: dict[LayerType, type[rp.Parameters]] = {
    LayerType.Convolution: rp.ConvParameters,
    LayerType.Deconv2D: rp.ConvParameters,
    LayerType.Pooling: rp.PoolParameters,
    LayerType.EltWise: rp.EltwiseParameters,
    LayerType.InnerProduct: rp.InnerProductParameters,
    LayerType.BatchNorm: rp.BatchNormParameters,
    LayerType.ArgMax: rp.ChannelParameters,
    LayerType.Concat: rp.ConcatParameters,
    LayerType.Crop: rp.CropParameters,
    LayerType.DetectionOutput: rp.DetectionParameters,
}


class Descriptor(NamedTuple):
    """A tensor, in the order of its words in the file."""

    data_id: int = 0
    signed: int = 0
    num_dim: int = 0
    q: int = 0
    min_value: int = 0
    max_value: int = 0
    pitch0: int = 0
    pitch1: int = 0
    pitch2: int = 0
    batch: int = 0
    channels: int = 0
    height: int = 0
    width: int = 0

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    @property
    def size(self) -> int:
        return self.channels * self.height * self.width

    @property
    def range(self) -> tuple[int, int]:
        return self.min_value, self.max_value

    @property
    def type_name(self) -> str:
        return "int8" if self.signed else "uint8"

    def with_range(self, low: int, high: int) -> "Descriptor":
        return self._replace(min_value=int(low), max_value=int(high))


@dataclass
class Record:
    type: LayerType
    parameters: rp.Parameters = field(default_factory=rp.Parameters)
    inputs: list[Descriptor] = field(default_factory=list)
    outputs: list[Descriptor] = field(default_factory=list)
    core_id: int = 0
    group: int = 0
    weight_bits: int = 0
    stride_offset_method: int = 0

    def parameters_as(self, kind: builtins.type[P]) -> P:
        assert isinstance(self.parameters, kind)
        return self.parameters


@dataclass
class Net:
    records: list[Record]
    weight_bytes: int = 1
    slope_bytes: int = 1
    bias_bytes: int = 2
    data_bytes: int = 1
    inter_bytes: int = 4
    quantization_style: int = 1
    reserved: int = 0
    layout: Layout = Layout.CURRENT

    @property
    def inputs(self) -> list[Descriptor]:
        return [out for r in self.records if r.type == LayerType.Data for out in r.outputs]

    @property
    def outputs(self) -> list[Descriptor]:
        """What the output Data records list or, in a net with none, what no record reads."""
        listed = [used for r in self.records if r.type == LayerType.Data for used in r.inputs]
        read = {used.data_id for record in self.records for used in record.inputs}
        return listed or [out for r in self.records for out in r.outputs if out.data_id not in read]


def read_net(path: Path) -> Net:
    return decode_net(read_bytes(path), path)


def decode_net(data: bytes, where: object = "net.bin") -> Net:
    layout = next((layout for layout in Layout if layout.size == len(data)), None)
    if layout is None:
        raise InputError(
            where,
            f"is {len(data):,} bytes, and a TIDL 1.x net is {Layout.CURRENT.size:,}"
            f" or {Layout.OLDER.size:,}",
            "if this is the params file, the net and params paths are swapped",
        )
    header_words, record_words = layout.value
    count, *header = struct.unpack_from(f"<{header_words}i", data)
    shared_method = (header.pop(-2),) if layout is Layout.OLDER else ()
    if not 1 <= count <= MAX_RECORDS:
        raise damaged(where, f"it claims {count} records, of at most {MAX_RECORDS}")
    records = []
    for index in range(count):
        offset = 4 * (header_words + index * record_words)
        words = struct.unpack_from(f"<{record_words}i", data, offset) + shared_method
        records.append(_decode_record(words, index, where))
    weight, slope, bias, element, inter, style, reserved = header
    return Net(records, weight, slope, bias, element, inter, style, reserved, layout)


def encode_net(net: Net) -> bytes:
    header = [len(net.records), net.weight_bytes, net.slope_bytes, net.bias_bytes]
    header += [net.data_bytes, net.inter_bytes, net.quantization_style]
    if net.layout is Layout.OLDER:
        header.append(max(record.stride_offset_method for record in net.records))
    words = [*header, net.reserved]
    for record in net.records:
        words += _encode_record(record)[: net.layout.value[1]]
    return struct.pack(f"<{len(words)}i", *words).ljust(net.layout.size, b"\0")


def damaged(where: object, cause: str) -> InputError:
    return InputError(where, f"is not a usable TIDL net: {cause}", "import the model again")


def _decode_record(words: tuple[int, ...], index: int, where: object) -> Record:
    number, input_count, output_count = words[rp.PARAMETER_WORDS : _FIRST_INPUT]
    if not 0 <= number <= max(LayerType):
        raise damaged(where, f"record {index} has the unknown layer type {number}")
    if not all(-1 <= count <= MAX_LAYER_INPUTS for count in (input_count, output_count)):
        raise damaged(where, f"record {index} has {input_count} inputs, {output_count} outputs")

    def descriptors(first: int, count: int) -> list[Descriptor]:
        starts = range(first, first + count * _DESCRIPTOR_WORDS, _DESCRIPTOR_WORDS)
        return [Descriptor(*words[start : start + _DESCRIPTOR_WORDS]) for start in starts]

    kind = LayerType(number)
    return Record(
        kind,
        _PARAMETERS.get(kind, rp.Parameters)(words[: rp.PARAMETER_WORDS]),
        descriptors(_FIRST_INPUT, input_count),
        descriptors(_FIRST_OUTPUT, output_count),
        *words[_TRAILER:],
    )


def _encode_record(record: Record) -> list[int]:
    counts = [len(record.inputs) or -1, len(record.outputs) or -1]
    words = [*record.parameters.words, record.type, *counts]
    for used in (record.inputs, record.outputs):
        for descriptor in used + [Descriptor()] * (MAX_LAYER_INPUTS - len(used)):
            words += descriptor
    return [*words, record.core_id, record.group, record.weight_bits, record.stride_offset_method]
