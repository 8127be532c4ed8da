"""Every record's Q, followed through a net from its stored numbers. Needs no params or frame."""

from typing import NamedTuple

import numpy as np

from tidl_proto import record_parameters as rp
from tidl_proto.net import UNSET_RANGE, LayerType, Net, Record
from tidl_sim import fixed
from tidl_sim.kernels.pooling import AVERAGE_ONE


class Scales(NamedTuple):
    """A record's numbers under its stored range. One that does not rescale has only its Qs."""

    input_qs: list[int]
    output_q: int
    accumulator_q: int = 0
    peak: int = 0
    bias_factor: int = 0


def follow_q(net: Net) -> list[Scales]:
    """One for each record. A Q is 0 from the first record that is not calibrated."""
    q_of: dict[int, int] = {}
    found = []
    for record in net.records:
        found.append(_scales(record, [q_of[tensor.data_id] for tensor in record.inputs]))
        for tensor in record.outputs:
            q_of[tensor.data_id] = tensor.q if record.type == LayerType.Data else found[-1].output_q
    return found


def _scales(record: Record, qs: list[int]) -> Scales:
    if record.type == LayerType.Data:
        return Scales(qs, record.outputs[0].q if record.outputs else 0)
    if record.type == LayerType.Crop:
        return Scales(qs, 1)
    accumulator_q, output, p = _accumulator_q(record, qs), record.outputs[0], record.parameters
    if accumulator_q is None:
        return Scales(qs, qs[0])
    if output.range == UNSET_RANGE or not all(qs):
        return Scales(qs, 0)
    peak = max(-output.min_value, output.max_value, 1)
    # Python's integers, since a damaged net's numbers can pass 64 bits.
    q = fixed.output_q(np.array([accumulator_q], object), np.array([peak], object), output.signed)
    factor = 0
    if isinstance(p, rp.WeightedParameters) and p.named().get("enable_bias", True):
        factor = qs[0] * p.weights_q // max(p.bias_q, 1)
    return Scales(qs, int(q[0]), accumulator_q, peak, factor)


def _accumulator_q(record: Record, qs: list[int]) -> int | None:
    p = record.parameters
    if isinstance(p, rp.WeightedParameters):
        return qs[0] * p.weights_q // 256
    if isinstance(p, rp.EltwiseParameters):
        return 256 * (sum(qs) if p.eltwise_type == rp.EltwiseType.PRODUCT else max(qs))
    if isinstance(p, rp.ConcatParameters):
        return 255 * min(qs)
    if isinstance(p, rp.PoolParameters) and p.pool_type == rp.PoolType.AVERAGE:
        return AVERAGE_ONE * qs[0]
    return None
