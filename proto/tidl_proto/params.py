"""params.bin: each record's weights, biases, slopes and priors, back to back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidl_proto.net import Net
from tidl_proto.params_layout import check_params_size, section_lengths


def _empty() -> NDArray[Any]:
    return np.zeros(0, np.uint8)


@dataclass
class RecordParams:
    """Flat arrays, as they are stored and in the file's order."""

    weights: NDArray[Any] = field(default_factory=_empty)
    bias: NDArray[Any] = field(default_factory=_empty)
    slopes: NDArray[Any] = field(default_factory=_empty)
    priors: NDArray[Any] = field(default_factory=_empty)


def _types(net: Net) -> list[np.dtype[Any]]:
    return [np.dtype(t) for t in (f"<u{net.weight_bytes}", "<i2", f"<u{net.slope_bytes}", "<f4")]


def decode_params(data: bytes, net: Net, where: object = "params.bin") -> list[RecordParams]:
    sections = [
        list(zip(section_lengths(record), _types(net), strict=True)) for record in net.records
    ]
    check_params_size(data, net, where)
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
        assert tuple(array.size for array in arrays) == section_lengths(record)
        chunks += [a.astype(t).tobytes() for a, t in zip(arrays, _types(net), strict=True)]
    return b"".join(chunks)
