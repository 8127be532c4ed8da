"""The two heaps that tidl-api takes from contiguous memory, in bytes."""

import math

from tidl_proto import record_parameters as rp
from tidl_proto.net import Net, Record
from tidl_proto.params_layout import section_lengths

DEFAULT_PARAM_HEAP = 9 << 20
DEFAULT_NETWORK_HEAP = 64 << 20

# The runtime keeps a border of 4 on each side of a map.
_BORDER = 8
# TI gives no formula for the network heap. JacintoNet11 needs 20,061,184 bytes, and with one
# library build TI gave it 34 MiB. These two reach that figure, with as much on the weights as
# leaves InceptionV1 inside the default heap, where TI runs it.
_BYTES_A_WEIGHT = 5
_FIXED_PART = 19 << 20
# TI's source for the parameter heap predates SSD, so priors get its widest alignment.
_PRIOR_ALIGNMENT = 1024


def param_heap(net: Net) -> int:
    """For each Executor, which loads every record whatever its group."""
    return sum(_parameter_bytes(net, record) for record in net.records)


def network_heap(net: Net) -> int:
    """For each core. Nothing shows that a core with part of the net needs less, or how much."""
    tensors = (tensor for record in net.records for tensor in record.outputs)
    buffers = sum(t.channels * (t.height + _BORDER) * (t.width + _BORDER) for t in tensors)
    weights = sum(section_lengths(record)[0] for record in net.records)
    return _FIXED_PART + buffers + _BYTES_A_WEIGHT * weights


def _parameter_bytes(net: Net, record: Record) -> int:
    """As TI's device code allocates them. A convolution has room for a bias, used or not."""
    weights, _, slopes, priors = section_lengths(record)
    weights *= net.weight_bytes
    match p := record.parameters:
        case rp.ConvParameters():
            return _aligned(weights, 4) + _aligned(2 * p.out_channels, 4)
        case rp.BatchNormParameters():
            sizes = (weights, 2 * p.channels, slopes * net.slope_bytes)
            return sum(_aligned(size, 4) for size in sizes)
        case rp.InnerProductParameters():
            return _aligned(weights + 16 * p.in_nodes, 1024) + _aligned(2 * p.out_nodes, 128)
    return _aligned(4 * priors, _PRIOR_ALIGNMENT)


def _aligned(size: int, alignment: int) -> int:
    return math.ceil(size / alignment) * alignment
