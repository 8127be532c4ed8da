"""How much of params.bin each record takes. Uses no numpy, so that the viewer starts quickly."""

import struct

from tidl_proto import record_parameters as rp
from tidl_proto.errors import InputError
from tidl_proto.net import Net, Record


def section_lengths(record: Record) -> tuple[int, int, int, int]:
    """The number of weights, biases, slopes and prior floats."""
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


def stored_bytes(net: Net, record: Record) -> int:
    weights, biases, slopes, priors = section_lengths(record)
    return (
        weights * net.weight_bytes + biases * net.bias_bytes + slopes * net.slope_bytes + 4 * priors
    )


def check_params_size(data: bytes, net: Net, where: object) -> None:
    expected = sum(stored_bytes(net, record) for record in net.records)
    if len(data) != expected:
        raise InputError(
            where,
            f"is {len(data):,} bytes, and the net's layers need {expected:,}",
            "the net and params files must come from the same import",
        )


def weight_densities(net: Net, params: bytes) -> list[float]:
    """For each record, the share of its weights that are not zero; 1 where that is unknown."""
    shares, offset = [], 0
    for record in net.records:
        p, count, share = record.parameters, section_lengths(record)[0], 1.0
        if isinstance(p, rp.ConvParameters) and net.weight_bytes == 2:
            share -= struct.unpack_from(f"<{count}H", params, offset).count(p.zero_weight) / count
        elif isinstance(p, rp.ConvParameters) and 0 <= p.zero_weight < 256:
            share -= params.count(p.zero_weight, offset, offset + count) / count
        shares.append(share)
        offset += stored_bytes(net, record)
    return shares
