"""Running one group of a net, as TI's simulator does with `runFullNet = 0`."""

from collections.abc import Iterator

import numpy as np

from tidl_importer.device.groups import group_faults
from tidl_importer.device.sizes import DATA_GROUP
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.inference import InferenceConfig
from tidl_proto.net import LayerType
from tidl_sim.fixed import Tensor
from tidl_sim.machine import Machine
from tidl_sim.parallel import in_batches
from tidl_sim.ranges import FROZEN, History

# Each Q is an int32.
_Q_BYTES = 4


def chosen_records(config: InferenceConfig, machine: Machine) -> set[int]:
    """The indices of the records that the config asks to run."""
    records = machine.net.records
    groups = {i: record.group for i, record in enumerate(records) if record.type != LayerType.Data}
    if config.moved_records:
        groups = _moved(config, machine, groups, config.moved_records)
    if config.full_net:
        if "layersGroupId" in config.settings and len(set(groups.values())) > 1:
            config.notes.append("every group ran; to run only layersGroupId, set runFullNet = 0")
        return set(groups)
    wanted = config.group
    if wanted not in groups.values():
        known = ", ".join(map(str, sorted(set(groups.values()))))
        raise config.error(
            "layersGroupId", f"is {wanted}, and the net has no such group", f"give one of {known}"
        )
    return {index for index, group in groups.items() if group == wanted}


def _moved(
    config: InferenceConfig, machine: Machine, groups: dict[int, int], moves: dict[int, int]
) -> dict[int, int]:
    """The groups after the moves, with a note if a board's pipeline could not run them."""
    key, records = "layerIndex2LayerGroupId", machine.net.records
    if (last := max(moves)) >= len(records):
        raise config.error(
            key, f"names record {last}, and the net has {len(records)}", "count from 0"
        )
    groups = {index: moves.get(index, group) for index, group in groups.items()}
    of_each_record = [groups.get(index, DATA_GROUP) for index in range(len(records))]
    names = [LayerType(record.type).name for record in records]
    if fault := next(group_faults(machine.net, of_each_record, names), None):
        config.notes.append(f"{config.place(key)}: on a board, {key} {fault.cause}; {fault.hint}")
    return groups


def inner_batches(
    config: InferenceConfig, group: Machine, history: History
) -> Iterator[list[Tensor]]:
    """A later group's inputs, from the outData of the group before it."""
    path, with_q = config.in_data, config.read_q
    sizes = [tensor.size for tensor in group.inputs]
    frame_size = sum(sizes) + (_Q_BYTES * len(sizes) if with_q else 0)
    data = np.frombuffer(read_bytes(path), np.uint8)
    if not data.size or data.size % frame_size:
        raise InputError(
            path,
            f"is {data.size:,} bytes, and this group takes {frame_size:,} for each frame",
            "give the outData of the group before, and set readQ to the writeQ that made it",
        )
    frames = data.reshape(-1, frame_size)
    count = config.frames or len(frames)
    *parts, tail = np.split(frames, np.cumsum(sizes), axis=1)
    if with_q:
        qs = np.ascontiguousarray(tail).view("<i4").astype(np.int64)
        if qs.min() < 1:
            raise InputError(path, "holds a Q below 1", "write it with writeQ = 1")
    elif history != FROZEN and (count > 1 or history.margin):
        raise config.error(
            "readQ",
            "is needed, since the Qs of this group's inputs change with the ranges",
            "set writeQ = 1 for the group before and readQ = 1 here, or set quantHistoryParam1,"
            " quantHistoryParam2 and quantMargin to 0 in both",
        )
    else:
        qs = np.tile([tensor.q for tensor in group.inputs], (len(frames), 1))
    for numbers in in_batches(range(count), group.long_batch_size):
        rows = np.array(numbers) % len(frames)
        yield [
            Tensor(part[rows].reshape(-1, *tensor.shape), q[rows])
            for part, q, tensor in zip(parts, qs.T, group.inputs, strict=True)
        ]
