"""Which core runs each record, and with which convolution kernel."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from tidl_importer.device import cost
from tidl_importer.device.groups import group_faults, one_group, quickest_groups
from tidl_proto import record_parameters as rp
from tidl_proto.errors import InputError, Place
from tidl_proto.net import LayerType, Net, Record
from tidl_sim import published

# TI's importer picks the dense kernel for maps with a side under this.
_DENSE_BELOW = 64
# TI's manual says that the sparse kernel has a high overhead on maps under 32x32. It gives no
# figure, so there we ask for half of the weights to be zero.
_SMALL_MAP = 32 * 32
_SPARSE_ENOUGH_WHEN_SMALL = 0.5


class CoreChoice(NamedTuple):
    """The user's kernel and group for each record. Records past a list's end keep the default."""

    kernels: list[int]
    groups: list[int] | Literal["auto"]
    # Where the groups were given, for an error.
    where: Place | Path

    @classmethod
    def usual(cls) -> "CoreChoice":
        return cls([], [], Path())


def assign_cores(
    net: Net, densities: Sequence[float], names: Sequence[str], choice: CoreChoice
) -> tuple[Net, list[str]]:
    """A copy with every record's kernel type and group set, and warnings."""
    net = replace(net, records=[replace(r, parameters=copy(r.parameters)) for r in net.records])
    warnings = _length_warnings("conv2dKernelType", choice.kernels, net)
    warnings += _assign_kernels(net, densities, names, choice.kernels)
    if choice.groups == "auto":
        groups = quickest_groups(net, densities)
    else:
        warnings += _length_warnings("layersGroupId", choice.groups, net)
        groups = _given_groups(net, names, choice.groups, choice.where)
    for record, group in zip(net.records, groups, strict=True):
        if record.type != LayerType.Data:
            record.core_id = record.group = group
    return net, warnings


def can_be_dense(p: rp.ConvParameters) -> bool:
    plain = p.stride_h == p.stride_w == p.dilation_h == p.dilation_w == 1
    return plain and p.kernel_h == p.kernel_w in (1, 3)


def usual_kernel(record: Record, density: float) -> rp.KernelType:
    """TI's rule, within the forms that its nets hold; but pruned weights stay sparse."""
    p = record.parameters_as(rp.ConvParameters)
    if not can_be_dense(p) or not published.has_dense_form(record):
        return rp.KernelType.SPARSE
    if p.is_depthwise:  # dense in all of TI's nets, on the wider maps too
        return rp.KernelType.DENSE
    height, width = published.unpooled_size(record)
    if min(height, width) >= _DENSE_BELOW:
        return rp.KernelType.SPARSE
    if height * width < _SMALL_MAP and density > _SPARSE_ENOUGH_WHEN_SMALL:
        return rp.KernelType.DENSE
    kernels = (rp.KernelType.DENSE, rp.KernelType.SPARSE)
    return min(
        kernels, key=lambda kernel: cost.milliseconds(record, density, cost.Core.EVE, kernel)
    )


def _assign_kernels(
    net: Net, densities: Sequence[float], names: Sequence[str], given: list[int]
) -> list[str]:
    warnings = []
    for index, record in enumerate(net.records):
        if record.type != LayerType.Convolution:
            continue
        p = record.parameters_as(rp.ConvParameters)
        if index < len(given):
            p.kernel_type = given[index]
        else:
            p.kernel_type = usual_kernel(record, densities[index])
        if p.kernel_type == rp.KernelType.DENSE and not can_be_dense(p):
            p.kernel_type = rp.KernelType.SPARSE
            warnings.append(
                f'record {index} ("{names[index]}") stays sparse: only 1x1 and 3x3 kernels with'
                " stride and dilation 1 can be dense"
            )
    return warnings


def _given_groups(
    net: Net, names: Sequence[str], given: list[int], where: Place | Path
) -> list[int]:
    groups = one_group(net)
    for index, (record, group) in enumerate(zip(net.records, given, strict=False)):
        if record.type != LayerType.Data:
            groups[index] = group
    if fault := next(group_faults(net, groups, names), None):
        hint = f"{fault.hint}. Or set layersGroupId = auto"
        if len(given) != len(net.records):
            hint += (
                f". The list has {len(given)} entries for {len(net.records)} records, which"
                " `tidl check` shows without this key; records past its end are in group 1"
            )
        raise InputError(where, f"layersGroupId {fault.cause}", hint)
    return groups


def _length_warnings(key: str, values: list[int], net: Net) -> list[str]:
    computing = sum(bool(record.outputs) for record in net.records)
    if not values or computing <= len(values) <= len(net.records):
        return []
    rest = "the rest keep their defaults" if len(values) < computing else "the rest are ignored"
    return [
        f"{key} has {len(values)} entries for {len(net.records)} records, counted as in the"
        f" layer table from the input at 0; {rest}"
    ]
