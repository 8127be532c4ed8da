"""An estimate of time and memory on the board, from a net's records alone."""

import math
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from tidl_importer.device import heaps
from tidl_importer.device.sizes import DATA_GROUP, DSP_GROUP
from tidl_proto import record_parameters as rp
from tidl_proto.net import LayerType, Net, Record
from tidl_sim import published

_BLOCK = 32
# From JSegNet21, whose sparse form takes 1.2 times what its share of weights would suggest.
_SPARSE_OVERHEAD = 1.2


class Core(Enum):
    EVE = "EVE"
    DSP = "DSP"


class Work(NamedTuple):
    """What a record does, or the nanoseconds that a core takes for one of each."""

    # Multiply-accumulates, with each row rounded up to a whole block.
    blocked_macs: float = 0
    # Those of 1x1 kernels, which reuse their data less.
    pointwise_macs: float = 0
    matrix_weights: float = 0
    # Handled one at a time: a global pool's channels, and a softmax's inputs.
    items: float = 0
    # The sparse kernel's outputs, with each map rounded up to whole blocks along both axes. This
    # is its overhead, which zero weights do not lessen.
    sparse_outputs: float = 0
    # Bytes read and written.
    traffic: float = 0


# None of TI's timed nets is held back by memory, so no fit can find this rate. It is a guess:
# 2 GB a second, which is about half of what one of the board's 32-bit DDR3 channels can carry.
NS_PER_BYTE = 0.5
# `python benchmarks/cost_model.py` fits the others to TI's published times.
RATES = {
    Core.EVE: Work(0.108, 0, 3.962, 2.825e04, 2.325, NS_PER_BYTE),
    Core.DSP: Work(0.3748, 0.4947, 0, 1.045e04, 0, NS_PER_BYTE),
}
# A tensor that changes core goes through the host. TI gives no figure, so these are guesses.
HANDOVER_MS = 1.0
_HANDOVER_NS_PER_BYTE = 5.0


def macs(record: Record) -> int:
    """Multiply-accumulates, counted as TI's importer counts them."""
    p = record.parameters
    if record.type == LayerType.Data:
        return 0
    source, result = record.inputs[0], record.outputs[0]
    if isinstance(p, rp.ConvParameters):
        places = result.size * (4 if p.enable_pooling else 1)
        if record.type == LayerType.Deconv2D:
            places = source.size
        return places * p.kernel_h * p.kernel_w * p.in_channels // max(p.groups, 1)
    if isinstance(p, rp.PoolParameters):
        return result.size * p.kernel_h * p.kernel_w or source.size
    if isinstance(p, rp.InnerProductParameters):
        return p.in_nodes * p.out_nodes
    if record.type in (LayerType.BatchNorm, LayerType.EltWise, LayerType.SoftMax):
        return result.size
    return 2 * source.size if record.type == LayerType.ArgMax else 0


def work(record: Record, density: float, kernel: int | None = None) -> Work:
    p = record.parameters
    if record.type == LayerType.Data:
        return Work()
    source, result = record.inputs[0], record.outputs[0]
    moving = Work(traffic=sum(tensor.size for tensor in record.inputs + record.outputs))
    if isinstance(p, rp.ConvParameters):
        dense = (p.kernel_type if kernel is None else kernel) == rp.KernelType.DENSE
        done = macs(record) * (1 if dense else density * _SPARSE_OVERHEAD)
        height, width = published.unpooled_size(record)
        rows, columns = (math.ceil(side / _BLOCK) * _BLOCK for side in (height, width))
        has_overhead = record.type == LayerType.Convolution and not dense
        return moving._replace(
            blocked_macs=done * columns / width,
            pointwise_macs=done if p.kernel_h == 1 else 0,
            sparse_outputs=result.channels * rows * columns if has_overhead else 0,
        )
    if isinstance(p, rp.InnerProductParameters):
        return moving._replace(blocked_macs=macs(record), matrix_weights=macs(record))
    if isinstance(p, rp.PoolParameters) and not p.kernel_h:
        return moving._replace(items=source.channels)
    if record.type == LayerType.SoftMax:
        return moving._replace(items=source.size)
    return moving._replace(blocked_macs=macs(record))


def milliseconds(record: Record, density: float, core: Core, kernel: int | None = None) -> float:
    amounts = work(record, density, kernel)
    return sum(amount * rate for amount, rate in zip(amounts, RATES[core], strict=True)) / 1e6


def _handover_milliseconds(net: Net, groups: Sequence[int]) -> float:
    pairs = [(r, g) for r, g in zip(net.records, groups, strict=True) if r.type != LayerType.Data]
    made_in = {tensor.data_id: group for record, group in pairs for tensor in record.outputs}
    crossing = {
        tensor.data_id: tensor.size
        for record, group in pairs
        for tensor in record.inputs
        if made_in.get(tensor.data_id, group) != group
    }
    changes = len({group for _, group in pairs}) - 1
    return changes * HANDOVER_MS + sum(crossing.values()) * _HANDOVER_NS_PER_BYTE / 1e6


def grouped_milliseconds(
    net: Net, groups: Sequence[int], eve: Sequence[float], dsp: Sequence[float]
) -> float:
    """One frame's time under these groups, from each record's time on either core."""
    own = (dsp[index] if group == DSP_GROUP else eve[index] for index, group in enumerate(groups))
    return sum(own) + _handover_milliseconds(net, groups)


class Estimate(NamedTuple):
    """Milliseconds for each record on either core, and the total with the net's own groups."""

    eve: list[float]
    dsp: list[float]
    grouped_ms: float | None
    param_heap: int
    network_heap: int

    def describe(self) -> list[str]:
        time = (
            f"estimated time: {_ms(sum(self.eve))} a frame on one EVE, {_ms(sum(self.dsp))} on one"
            " DSP"
        )
        if self.grouped_ms is not None:
            time += f", {_ms(self.grouped_ms)} split as its groups say"
        lines = [
            time,
            f"estimated memory: {self.param_heap / 2**20:.1f} MiB of parameter heap for each"
            f" Executor, {self.network_heap / 2**20:.1f} MiB of network heap for each core",
        ]
        for name, needed, default in (
            ("PARAM_HEAP_SIZE", self.param_heap, heaps.DEFAULT_PARAM_HEAP),
            ("NETWORK_HEAP_SIZE", self.network_heap, heaps.DEFAULT_NETWORK_HEAP),
        ):
            if needed > default:
                lines.append(
                    f"this is over tidl-api's default of {default >> 20} MiB:"
                    f" set configuration.{name} = {(needed >> 20) + 1} << 20"
                )
        return lines

    def to_json(self) -> dict[str, float | None]:
        return {
            "eve_ms": round(sum(self.eve), 3),
            "dsp_ms": round(sum(self.dsp), 3),
            "grouped_ms": self.grouped_ms and round(self.grouped_ms, 3),
            "param_heap_bytes": self.param_heap,
            "network_heap_bytes": self.network_heap,
        }


def estimate(net: Net, densities: Sequence[float]) -> Estimate:
    eve, dsp = (
        [
            milliseconds(record, density, core)
            for record, density in zip(net.records, densities, strict=True)
        ]
        for core in Core
    )
    groups = [record.group for record in net.records]
    grouped = None
    if len(set(groups) - {DATA_GROUP}) > 1:
        grouped = grouped_milliseconds(net, groups, eve, dsp)
    return Estimate(eve, dsp, grouped, heaps.param_heap(net), heaps.network_heap(net))


def _ms(value: float) -> str:
    return f"{value:.1f} ms" if value < 20 else f"{value:,.0f} ms"
