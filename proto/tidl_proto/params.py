"""params.bin: each record's weights, biases, slopes and priors, back to back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidl_proto import record_parameters as rp
from tidl_proto.errors import InputError
from tidl_proto.net import Net, Record


def _empty() -> NDArray[Any]:
    return np.zeros(0, np.uint8)


@dataclass
class RecordParams:
    """Flat arrays, as they are stored and in the file's order."""

    weights: NDArray[Any] = field(default_factory=_empty)
    bias: NDArray[Any] = field(default_factory=_empty)
    slopes: NDArray[Any] = field(default_factory=_empty)
    priors: NDArray[Any] = field(default_factory=_empty)


def _counts(record: Record) -> tuple[int, int, int, int]:
    match p := record.parameters:
        case rp.ConvParameters():
            weights = p.out_channels * (p.in_channels // p.groups) * p.kernel_h * p.kernel_w
            return weights, p.out_channels if p.enable_bias else 0, 0, 0
        case rp.InnerProductParameters():
            return p.out_nodes * p.in_nodes, p.out_nodes, 0, 0
        case rp.BatchNormParameters():
            return p.channels, p.channels, p.channels if p.relu_type == rp.ReluType.PRELU else 0, 0
        case rp.DetectionParameters():
            return 0, 0, 0, p.prior_floats
    return 0, 0, 0, 0


def _types(net: Net) -> list[np.dtype[Any]]:
    return [np.dtype(t) for t in (f"<u{net.weight_bytes}", "<i2", f"<u{net.slope_bytes}", "<f4")]


def decode_params(data: bytes, net: Net, where: object = "params.bin") -> list[RecordParams]:
    sections = [list(zip(_counts(record), _types(net), strict=True)) for record in net.records]
    expected = sum(count * kind.itemsize for section in sections for count, kind in section)
    if len(data) != expected:
        raise InputError(
            where,
            f"is {len(data):,} bytes, and the net's layers need {expected:,}",
            "the net and params files must come from the same import",
        )
    params, offset = [], 0
    for section in sections:
        arrays = []
        for count, kind in section:
            arrays.append(np.frombuffer(data, kind, count, offset))
            offset += count * kind.itemsize
        params.append(RecordParams(*arrays))
    return params


def encode_params(params: Sequence[RecordParams], net: Net) -> bytes:
    chunks = []
    for record, stored in zip(net.records, params, strict=True):
        arrays = (stored.weights, stored.bias, stored.slopes, stored.priors)
        assert tuple(array.size for array in arrays) == _counts(record)
        chunks += [a.astype(t).tobytes() for a, t in zip(arrays, _types(net), strict=True)]
    return b"".join(chunks)
