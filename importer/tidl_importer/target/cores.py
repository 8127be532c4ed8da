"""Which core runs each record, and with which convolution kernel."""

from collections.abc import Sequence

from tidl_importer.target import cost, device
from tidl_importer.target.device import DSP_GROUP, EVE_GROUP
from tidl_proto import record_parameters as rp
from tidl_proto.config import Config
from tidl_proto.net import MAX_LAYER_INPUTS, LayerType, Net, Record

_MAX_GROUP = 254


def assign_cores(
    net: Net, densities: Sequence[float], names: Sequence[str], config: Config
) -> list[str]:
    """Set every record's group and kernel type. Returns warnings."""
    warnings: list[str] = []
    automatic = (config.text("layersGroupId") or "").lower() == "auto"
    groups = [] if automatic else _per_record(config, "layersGroupId", net, _MAX_GROUP, warnings)
    kernels = _per_record(config, "conv2dKernelType", net, 1, warnings)
    for index, record in enumerate(net.records):
        if record.type != LayerType.Data:
            record.core_id = record.group = groups[index] if index < len(groups) else EVE_GROUP
            if not record.group:
                cause = f'puts record {index} ("{names[index]}") in group 0, which never runs'
                raise config.error("layersGroupId", cause, "use 1 for EVE and 2 for DSP")
        if record.type == LayerType.Convolution:
            p = record.parameters_as(rp.ConvParameters)
            p.kernel_type = (
                kernels[index]
                if index < len(kernels)
                else _cheaper_kernel(record, densities[index])
            )
            if p.kernel_type and not can_be_dense(p):
                p.kernel_type = rp.KernelType.SPARSE
                warnings.append(
                    f'record {index} ("{names[index]}") stays sparse: only 1x1 and 3x3 kernels with'
                    " stride and dilation 1 can be dense"
                )
    if automatic:
        _split(net, densities)
    return warnings + _check_groups(net, names, config)


def can_be_dense(p: rp.ConvParameters) -> bool:
    plain = p.stride_h == p.stride_w == p.dilation_h == p.dilation_w == 1
    return plain and p.kernel_h == p.kernel_w in (1, 3)


def _cheaper_kernel(record: Record, density: float) -> rp.KernelType:
    if not can_be_dense(record.parameters_as(rp.ConvParameters)):
        return rp.KernelType.SPARSE
    kernels = (rp.KernelType.DENSE, rp.KernelType.SPARSE)
    return min(
        kernels, key=lambda kernel: cost.milliseconds(record, density, cost.Core.EVE, kernel)
    )


def _per_record(config: Config, key: str, net: Net, highest: int, warnings: list[str]) -> list[int]:
    values = config.integers(key, 0, highest)
    computing = sum(bool(record.outputs) for record in net.records)
    if values and not computing <= len(values) <= len(net.records):
        rest = "the rest keep their defaults" if len(values) < computing else "the rest are ignored"
        warnings.append(
            f"{key} has {len(values)} entries for {len(net.records)} records, counted as in the"
            f" layer table from the input at 0; {rest}"
        )
    return values


def _split(net: Net, densities: Sequence[float]) -> None:
    """The DSP takes the records that nothing on the EVE waits for, where that is quicker."""
    estimate = cost.estimate(net, densities)
    records = net.records

    def time(groups: list[int]) -> float:
        if any(
            _dsp_refuses(r) for r, group in zip(records, groups, strict=True) if group == DSP_GROUP
        ):
            return float("inf")
        if max(map(len, _group_ends(net, groups).values()), default=0) > MAX_LAYER_INPUTS:
            return float("inf")
        own = zip(estimate.eve, estimate.dsp, groups, strict=True)
        return (
            sum(dsp if group == DSP_GROUP else eve for eve, dsp, group in own)
            + cost.handovers(net, groups)[1]
        )

    # Candidates: a tail of the list, with all before it that is quicker there and feeds only it.
    candidates = [[record.group for record in records]]
    for start in range(len(net.inputs) + 1, len(records)):
        groups = [0] * len(records)
        on_eve: set[int] = set()
        for index in reversed(range(len(records))):
            record = records[index]
            if record.type != LayerType.Data:
                waited_for = on_eve & {tensor.data_id for tensor in record.outputs}
                moves = index >= start or (record.type == LayerType.Flatten and not waited_for)
                groups[index] = DSP_GROUP if moves else EVE_GROUP
                on_eve |= set() if moves else {tensor.data_id for tensor in record.inputs}
        candidates.append(groups)
    for record, group in zip(records, min(candidates, key=time), strict=True):
        if record.type != LayerType.Data:
            record.core_id = record.group = group


def _dsp_refuses(record: Record) -> bool:
    return (
        record.type == LayerType.ArgMax
        and record.inputs[0].channels > device.MAX_ARGMAX_CHANNELS_DSP
    )


def _group_ends(net: Net, groups: Sequence[int]) -> dict[tuple[int, str], set[int]]:
    """The tensors that enter and leave each group."""
    made_in = {t.data_id: g for r, g in zip(net.records, groups, strict=True) for t in r.outputs}
    ends: dict[tuple[int, str], set[int]] = {}
    for record, group in zip(net.records, groups, strict=True):
        for tensor in record.inputs:
            if made_in[tensor.data_id] != group:
                ends.setdefault((group, "inputs"), set()).add(tensor.data_id)
                ends.setdefault((made_in[tensor.data_id], "outputs"), set()).add(tensor.data_id)
    return ends


def _check_groups(net: Net, names: Sequence[str], config: Config) -> list[str]:
    groups = [record.group for record in net.records]
    for (group, side), tensors in _group_ends(net, groups).items():
        if group and len(tensors) > MAX_LAYER_INPUTS and len(set(groups)) > 2:
            cause = (
                f"gives group {group} {len(tensors)} {side}, and the limit is {MAX_LAYER_INPUTS}"
            )
            raise config.error("layersGroupId", cause, "move the boundary between the groups")
    for index, record in enumerate(net.records):
        if record.group == DSP_GROUP and _dsp_refuses(record):
            cause = (
                f'puts the ArgMax "{names[index]}" on the DSP, which takes'
                f" {device.MAX_ARGMAX_CHANNELS_DSP} channels at most"
            )
            raise config.error("layersGroupId", cause, "put it in group 1")
    count, time = cost.handovers(net, groups)
    if count < len(set(groups) - {0}):
        return []
    return [
        f"layersGroupId changes core {count} times, an estimated {time:.1f} ms a frame; tidl-api"
        " runs each group once, so it cannot go back to an earlier one. `auto` splits once"
    ]
