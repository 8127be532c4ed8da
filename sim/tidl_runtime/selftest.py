"""The board against what the simulator gave when the folder was deployed.

Every lane runs several frames, since a core's first frame does not show whether its ranges move.
"""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tidl_runtime.arrays import Array
from tidl_runtime.board import LoadedNet, find_module
from tidl_runtime.boxes import DETECTION_FLOATS
from tidl_runtime.folder import SELFTEST, Folder, Net, RunError, Team
from tidl_runtime.model import Model
from tidl_runtime.program import HostStage
from tidl_runtime.storage import decode_arrays, encode_arrays

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tidl_runtime.lanes import Lane

# Floats differ in their last places from one processor to another.
_FLOAT_TOLERANCE = 1e-3
# On the host, that can also tip a near tie, as in an ArgMax.
_TIPPED_SHARE = 0.01


class Record(NamedTuple):
    """What goes into the model or into a net, and what comes out. Frames come first."""

    inputs: list[Array]
    outputs: list[Array]


def encode_records(model: Record, nets: Sequence[Record]) -> bytes:
    return encode_arrays(
        {
            f"{number}.{side}.{index}": array
            for number, record in enumerate([model, *nets])
            for side, arrays in record._asdict().items()
            for index, array in enumerate(arrays)
        }
    )


def _read_records(folder: Folder) -> list[Record]:
    arrays = decode_arrays(folder.read(SELFTEST))

    def listed(prefix: str) -> list[Array]:
        count = sum(name.startswith(prefix) for name in arrays)
        return [arrays[f"{prefix}{index}"] for index in range(count)]

    numbers = range(len(folder.nets) + 1)
    return [Record(listed(f"{n}.inputs."), listed(f"{n}.outputs.")) for n in numbers]


def selftest(path: str | Path) -> bool:
    """Prints what it finds. Where a net differs, it writes traces into the folder's `traces`."""
    # By the net's number and the kind of core: the last frame that differs.
    suspects: dict[tuple[int, str], int] = {}
    with Model(path) as model:
        folder = model.folder
        whole, *records = _read_records(folder)
        frames = len(records[0].inputs[0])
        for number, (net, record, lanes) in enumerate(zip(folder.nets, records, model.lanes), 1):
            for lane in lanes:
                wrong = [n for n in range(frames) if not _runs_right(lane, net, record, n)]
                verdict = f"DIFFERS in {len(wrong)} of" if wrong else "agrees in all"
                print(f"net {number} on {lane.name}: {verdict} {frames} frames", flush=True)
                for team in net.teams:
                    if wrong and team.kind in lane.name:
                        suspects[number, team.kind] = wrong[-1]
                if wrong and model.is_simulated:
                    print("FAILED: the simulator has changed; deploy again.")
                    return False
    host_agrees = _host_agrees(folder, whole, records)
    print(f"the host's part: {'agrees' if host_agrees else 'DIFFERS'}, with numpy {np.__version__}")
    if host_agrees and not suspects:
        if model.is_simulated:
            print("OK, but only on the simulator. Run this on the board.")
        else:
            print("OK: the board gives the simulator's results.")
        return True
    print("FAILED: these results are not the simulator's.", flush=True)
    for (number, kind), last in suspects.items():
        traces = folder.path / "traces" / f"net{number}-{kind}"
        try:
            _write_traces(folder.nets[number - 1], kind, records[number - 1], last, traces)
        except RunError as error:
            print(f"Net {number} could not be traced on one {kind}: {error}")
        else:
            command = f"tidl compare convert.txt --traces {traces.name}"
            print(f"Copy {traces} to your PC, and run: {command}")
    return False


def _frame(arrays: Sequence[Array], number: int) -> list[Array]:
    return [array[number : number + 1] for array in arrays]


def _runs_right(lane: Lane, net: Net, record: Record, number: int) -> bool:
    lane.start(_frame(record.inputs, number))
    triples = zip(net.stage.outputs, lane.wait(), _frame(record.outputs, number))
    for index, (port, found, expected) in enumerate(triples):
        if port.type == "float32":
            agrees = _same_boxes(port.decode(found), port.decode(expected))
        else:  # the device works out a softmax in floats
            allowed = 1 if index in net.softmax_outputs else 0
            agrees = _steps_apart(found.view(port.type), expected.view(port.type)).max() <= allowed
        if not agrees:
            return False
    return True


def _steps_apart(found: Array, expected: Array) -> Array:
    return np.asarray(np.abs(found.astype(np.int16) - expected))


def _same_boxes(found: Array, expected: Array) -> bool:
    """Rows after the one that ends the list hold anything."""
    lists = []
    for values in (found, expected):
        rows = values.reshape(-1, DETECTION_FLOATS)
        lists.append(rows[np.logical_and.accumulate(rows[:, 0] >= 0), 1:])
    return len(lists[0]) == len(lists[1]) and np.allclose(lists[0], lists[1], atol=_FLOAT_TOLERANCE)


def _host_agrees(folder: Folder, whole: Record, records: list[Record]) -> bool:
    """On the last frame. Each stage starts from the simulator's bytes."""
    tensors, remaining, shares = dict(enumerate(whole.inputs)), iter(records), []
    for stage in folder.program.stages:
        if isinstance(stage, HostStage):
            stage.run(tensors)
            continue
        record = Record(*([x[-1:] for x in arrays] for arrays in next(remaining)))
        for found, expected in zip(stage.encode(tensors), record.inputs):
            shares.append(np.mean(_steps_apart(found, expected) > 1))
        stage.decode(record.outputs, tensors)
    for found, expected in zip(folder.program.outputs(tensors).values(), whole.outputs):
        margin = _FLOAT_TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        shares.append(np.mean(~np.isclose(found, expected, 0, margin, equal_nan=True)))
    return bool(max(shares) <= _TIPPED_SHARE)


def _write_traces(net: Net, kind: str, record: Record, last: int, folder: Path) -> None:
    """Of frame `last`, after those before it. Only one core with the whole net can be traced."""
    alone = net._replace(teams=[Team(kind, 1, 0.0)], groups={})
    with closing(LoadedNet(find_module(), alone, traces=True)) as loaded:
        (lane,) = loaded.lanes
        for number in range(last + 1):
            lane.start(_frame(record.inputs, number))
            lane.wait()
        folder.mkdir(parents=True, exist_ok=True)
        for earlier in folder.glob("trace_dump_*"):
            earlier.unlink()
        lane.write_traces(folder)
