"""Which records share a core, under the rules of tidl-api's pipeline.

A pipeline hands each group's whole output block to the next group as its input, and matches
nothing by name or size. Groups that do not fit that scheme compute on the wrong bytes, silently.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tidl_importer.device import cost, sizes
from tidl_importer.device.sizes import DATA_GROUP, DSP_GROUP, EVE_GROUP
from tidl_proto.net import MAX_LAYER_INPUTS, LayerType, Net


class GroupFault(NamedTuple):
    cause: str
    hint: str


class _Crossing(NamedTuple):
    """A tensor that one record writes and a record of another group reads."""

    data_id: int
    writer: int
    reader: int


def group_faults(net: Net, groups: Sequence[int], names: Sequence[str]) -> Iterator[GroupFault]:
    """Why the board cannot run these groups, which are one for each record."""

    def named(index: int) -> str:
        return f'record {index} ("{names[index]}")'

    for index, record in enumerate(net.records):
        if record.type != LayerType.Data and groups[index] == DATA_GROUP:
            cause = f"puts {named(index)} in group 0, which never runs"
            yield GroupFault(cause, "use 1 for EVE and 2 for DSP")
        if record.type == LayerType.ArgMax and groups[index] == DSP_GROUP:
            most = sizes.MAX_ARGMAX_CHANNELS_DSP
            if record.inputs[0].channels > most:
                cause = f"puts the ArgMax {named(index)} on the DSP, which takes {most} channels"
                yield GroupFault(f"{cause} at most", "put it in group 1")
    used = sorted(set(groups) - {DATA_GROUP})
    if not used:
        return
    first, last = used[0], used[-1]
    if used != list(range(first, last + 1)):
        cause = f"uses groups {', '.join(map(str, used))}, and a pipeline's must be consecutive"
        yield GroupFault(cause, "number them 1, 2 and so on, in the order in which they run")
    crossings = _crossings(net, groups)
    for _, writer, reader in crossings:
        made_in, read_in = groups[writer], groups[reader]
        if made_in == DATA_GROUP and read_in not in (first, DATA_GROUP):
            yield GroupFault(
                f"has {named(reader)} read the net's input in group {read_in}, and only the first"
                f" group, {first}, receives it",
                f"put that record in group {first}; groups run in rising order",
            )
        elif made_in not in (last, DATA_GROUP) and read_in == DATA_GROUP:
            yield GroupFault(
                f"makes the output of {named(writer)} in group {made_in}, and the application"
                f" receives only what the last group, {last}, makes",
                f"put that record and all that follow from it in group {last}",
            )
        elif DATA_GROUP not in (made_in, read_in) and read_in != made_in + 1:
            yield GroupFault(
                f"has {named(reader)} in group {read_in} read {named(writer)} of group {made_in},"
                " and a group receives only what the one before it makes",
                "put the two in one group, or the reader in the next",
            )
    for group in used:
        entering = {c.data_id for c in crossings if groups[c.reader] == group}
        if len(entering) > MAX_LAYER_INPUTS:
            yield GroupFault(
                f"gives group {group} {len(entering)} inputs, and the limit is {MAX_LAYER_INPUTS}",
                "move the boundary between the groups",
            )


def quickest_groups(net: Net, densities: Sequence[float]) -> list[int]:
    """Of the splits that a pipeline can run, the one with the least estimated time.

    A DetectionOutput goes to the DSP wherever it can, as in TI's own nets.
    """
    estimate, unnamed = cost.estimate(net, densities), [""] * len(net.records)
    detectors = [i for i, r in enumerate(net.records) if r.type == LayerType.DetectionOutput]

    def rank(groups: list[int]) -> tuple[bool, float]:
        on_eve = any(groups[index] != DSP_GROUP for index in detectors)
        return on_eve, cost.grouped_milliseconds(net, groups, estimate.eve, estimate.dsp)

    starts = range(len(net.inputs) + 1, len(net.records))
    splits = (dsp_from(net, start) for start in starts)
    valid = [groups for groups in splits if not any(group_faults(net, groups, unnamed))]
    return min([one_group(net), *valid], key=rank)


def one_group(net: Net) -> list[int]:
    return [DATA_GROUP if r.type == LayerType.Data else EVE_GROUP for r in net.records]


def dsp_from(net: Net, start: int) -> list[int]:
    """The DSP takes the records from `start` on, and Flattens that feed nothing on the EVE."""
    groups = one_group(net)
    read_on_eve: set[int] = set()
    for index, record in reversed(list(enumerate(net.records))):
        if record.type == LayerType.Data:
            continue
        awaited = any(tensor.data_id in read_on_eve for tensor in record.outputs)
        if index >= start or (record.type == LayerType.Flatten and not awaited):
            groups[index] = DSP_GROUP
        else:
            read_on_eve.update(tensor.data_id for tensor in record.inputs)
    return groups


def _crossings(net: Net, groups: Sequence[int]) -> list[_Crossing]:
    writers = {t.data_id: index for index, r in enumerate(net.records) for t in r.outputs}
    return [
        _Crossing(tensor.data_id, writers[tensor.data_id], reader)
        for reader, record in enumerate(net.records)
        for tensor in record.inputs
        if groups[writers[tensor.data_id]] != groups[reader]
    ]
