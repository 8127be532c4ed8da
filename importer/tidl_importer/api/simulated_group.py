"""Running one group of a net, as TI's simulator does with `runFullNet = 0`."""

import re
from collections.abc import Iterator

import numpy as np

from tidl_proto.config import Config
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.net import LayerType
from tidl_sim.fixed import Tensor
from tidl_sim.machine import Machine
from tidl_sim.parallel import in_batches
from tidl_sim.ranges import FROZEN, History

_GROUP_PAIR = r"\{\s*(\d{1,9})\s*,\s*(\d{1,9})\s*\}"
_Q_BYTES = 4


def chosen_records(config: Config, machine: Machine) -> set[int]:
    """The indices of the records that the config asks to run."""
    records = machine.net.records
    groups = {i: record.group for i, record in enumerate(records) if record.type != LayerType.Data}
    moved = _moved_records(config, len(records))
    groups = {index: moved.get(index, group) for index, group in groups.items()}
    if config.flag("runFullNet") is not False:
        if config.text("layersGroupId") and len(set(groups.values())) > 1:
            config.notes.append("every group ran; to run only layersGroupId, set runFullNet = 0")
        return set(groups)
    wanted = config.integer_or("layersGroupId", 1)
    if wanted not in groups.values():
        known = ", ".join(map(str, sorted(set(groups.values()))))
        raise config.error(
            "layersGroupId", f"is {wanted}, and the net has no such group", f"give one of {known}"
        )
    return {index for index, group in groups.items() if group == wanted}


def _moved_records(config: Config, count: int) -> dict[int, int]:
    key = "layerIndex2LayerGroupId"
    text = config.text(key) or "{}"
    if re.sub(_GROUP_PAIR, "", text).replace(",", "").split() not in (["{", "}"], ["{}"]):
        raise config.error(key, "cannot be read", "write it as { {12, 2}, {13, 2} }")
    moved = {int(index): int(group) for index, group in re.findall(_GROUP_PAIR, text)}
    for index in moved:
        if index >= count:
            raise config.error(
                key, f"names record {index}, and the net has {count}", "count from 0"
            )
    return moved


def inner_batches(config: Config, group: Machine, history: History) -> Iterator[list[Tensor]]:
    """A later group's inputs, from the outData of the group before it."""
    path, with_q = config.required_path("inData"), bool(config.flag("readQ"))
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
    count = config.integer("numFrames") or len(frames)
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
