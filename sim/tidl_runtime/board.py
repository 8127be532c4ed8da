"""Driving TI's `tidl` module, which checks little and kills the process for most mistakes."""

from __future__ import annotations

import os
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tidl_runtime.folder import Net, RunError, Team
from tidl_runtime.lanes import Lane

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tidl_runtime.arrays import Array
    from tidl_runtime.program import Port

TI_FOLDER = Path("/usr/share/ti/tidl/tidl_api")
# Linux names the chip here. Those that have EVEs and DSPs are all of the DRA7 family.
CHIP_FILE, _CHIP = Path("/proc/device-tree/compatible"), b"ti,dra7"
# tidl-api before 1.3 aborts on a net of any other size.
_OLDER_NET_BYTES, _FIRST_WITH_NEWER_NETS = 483364, "01.03"
# A core takes a second frame while it works on the first.
_PIPELINES_AN_EVE = 2

# Python has no attributes for the three zeros that freeze the ranges, so they must be read from a
# file. That cuts a path at its first letter that is not ASCII, so the paths are set afterwards.
_FROZEN = """\
netBinFile = "/dev/null"
paramsBinFile = "/dev/null"
inNumChannels = {}
inHeight = {}
inWidth = {}
quantHistoryParam1 = 0
quantHistoryParam2 = 0
quantMargin = 0
"""

# A core holds one net, and TI's module would let a second replace it unnoticed.
_BUSY_CORES: set[tuple[str, int]] = set()


def find_module() -> Any:
    """TI's module, or None on a PC. On a board, not finding it is an error."""
    if TI_FOLDER.is_dir():
        if os.geteuid() != 0:
            raise RunError("only root can reach the cores; run this with sudo")
        if str(TI_FOLDER) not in sys.path:
            sys.path.insert(0, str(TI_FOLDER))
    try:
        module = import_module("tidl")
    except ImportError as error:
        is_absent, cause = (
            isinstance(error, ModuleNotFoundError) and error.name == "tidl",
            str(error),
        )
    else:
        if hasattr(module, "Executor"):
            return module
        is_absent, cause = True, "something else is named tidl"
    is_board = TI_FOLDER.is_dir() or (CHIP_FILE.exists() and _CHIP in CHIP_FILE.read_bytes())
    if is_absent and not is_board:
        return None
    raise RunError(
        f"cannot load TI's tidl module ({cause}); use the system's python3, on an image that has"
        f" {TI_FOLDER}/tidl.so"
    )


class _Crew:
    """An Executor and its cores, which are released when its only reference is dropped."""

    def __init__(self, tidl: Any, team: Team, configuration: Any, group: int) -> None:
        kind = getattr(tidl.DeviceType, team.kind)
        present = tidl.Executor.get_num_devices(kind)
        free = [number for number in range(present) if (team.kind, number) not in _BUSY_CORES]
        if len(free) < team.cores:
            raise RunError(
                f"the plan needs {team.cores} more {team.kind} core(s), and {len(free)} of this"
                f" board's {present} are free; deploy again with a lower --{team.kind.lower()}s"
            )
        ids = {getattr(tidl.DeviceId, f"ID{number}") for number in free[: team.cores]}
        try:
            self._executor = tidl.Executor(kind, ids, configuration, group)
        except tidl.TidlError as error:
            raise RunError(
                f"the {team.kind} cannot load {configuration.network_binary}: {error}. If it has"
                " printed the size that a heap needs, set that in plan.json"
            ) from None
        self._cores = {(team.kind, number) for number in free[: team.cores]}
        _BUSY_CORES.update(self._cores)
        self.objects = [self._executor.at(index) for index in range(team.cores)]
        # The plan's estimate, until a frame has been timed.
        self.seconds = team.milliseconds / 1000

    def release(self) -> None:
        self.objects, self._executor = [], None
        _BUSY_CORES.difference_update(self._cores)


class BoardLane(Lane):
    """Lane `index` of the `count` that share these crews, passing through each in turn."""

    def __init__(self, tidl: Any, net: Net, crews: list[_Crew], index: int, count: int) -> None:
        self._tidl, self._stage, self._crews, self._count = tidl, net.stage, crews, count
        self._objects = [crew.objects[index % len(crew.objects)] for crew in crews]
        # A plain object raises an error where a pipeline would abort.
        is_plain = len(crews) == 1
        self._runner = self._objects[0] if is_plain else tidl.ExecutionObjectPipeline(self._objects)
        self.name = self._runner.get_device_name()
        found = self._runner.get_input_buffer().size(), self._runner.get_output_buffer().size()
        expected = sum(map(_size, net.stage.inputs)), sum(map(_size, net.stage.outputs))
        if found != expected:
            raise RunError(
                f"{self.name} has input and output buffers of {found} bytes for {net.net_file},"
                f" where the import expects {expected}; report this, with tidl-api's version"
            )
        tidl.allocate_memory([self._runner])
        self._frames = 0

    def start(self, inputs: Sequence[Array]) -> None:
        buffer, offset = np.asarray(self._runner.get_input_buffer()).view(np.uint8), 0
        for port, data in zip(self._stage.inputs, inputs):
            buffer[offset : offset + _size(port)] = data.ravel().view(np.uint8)
            offset += _size(port)
        self._runner.set_frame_index(self._frames)
        self._frames += 1
        self._runner.process_frame_start_async()

    def wait(self) -> list[Array]:
        try:
            self._runner.process_frame_wait()
        except self._tidl.TidlError as error:
            raise RunError(f"{self.name} failed on a frame: {error}") from None
        for crew, own in zip(self._crews, self._objects):
            crew.seconds = own.get_process_time_in_ms() / 1000 or crew.seconds
        buffer, offset = np.asarray(self._runner.get_output_buffer()).view(np.uint8), 0
        outputs = []
        for port in self._stage.outputs:
            data = buffer[offset : offset + _size(port)].copy()
            outputs.append(data.reshape((1, *port.stored_shape)))
            offset += _size(port)
        return outputs

    def abandon(self) -> None:
        if self._runner is not None:
            with suppress(self._tidl.TidlError):
                self._runner.process_frame_wait()

    @property
    def seconds(self) -> float:
        shared = max(crew.seconds * self._count / len(crew.objects) for crew in self._crews)
        return max(shared, sum(crew.seconds for crew in self._crews))

    def write_traces(self, folder: Path) -> None:
        """Every tensor of the last frame, if the net was loaded with `traces`."""
        self._runner.write_layer_outputs_to_file(str(folder / "trace_dump_"))

    def release(self) -> None:
        self.abandon()
        self._tidl.free_memory([self._runner])
        self._runner, self._objects = None, []


class LoadedNet:
    """A net on the cores that the plan gives it, until `close`."""

    def __init__(self, tidl: Any, net: Net, traces: bool = False) -> None:
        self.lanes: list[BoardLane] = []
        self._crews: list[_Crew] = []
        is_older = net.net_file.stat().st_size == _OLDER_NET_BYTES
        if not is_older and tidl.__version__ < _FIRST_WITH_NEWER_NETS:
            raise RunError(
                f"tidl-api {tidl.__version__} cannot load {net.net_file}; use an image with 1.3 or"
                " later, or import with outputNetLayout = older"
            )
        try:
            self._load(tidl, net, _configuration(tidl, net, traces))
        except BaseException:
            self.close()
            raise

    def _load(self, tidl: Any, net: Net, configuration: Any) -> None:
        for group, team in enumerate(net.teams, 1):
            self._crews.append(_Crew(tidl, team, configuration, group if net.groups else 1))
        if net.groups:
            routes = [(self._crews, _PIPELINES_AN_EVE * net.teams[0].cores)]
        else:
            routes = [([crew], len(crew.objects)) for crew in self._crews]
        for crews, count in routes:
            for index in range(count):
                self.lanes.append(BoardLane(tidl, net, crews, index, count))

    def close(self) -> None:
        """Lanes go first: using one after its Executor has gone would crash."""
        while self.lanes:
            self.lanes.pop().release()
        while self._crews:
            self._crews.pop().release()


def _configuration(tidl: Any, net: Net, traces: bool) -> Any:
    configuration = tidl.Configuration()
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as file:
        file.write(_FROZEN.format(*net.stage.inputs[0].stored_shape))
        file.flush()
        if not configuration.read_from_file(file.name):
            raise RunError("tidl-api cannot freeze the ranges; use an image with 1.2.2 or later")
    configuration.network_binary = str(net.net_file)
    configuration.parameter_binary = str(net.params_file)
    configuration.param_heap_size = net.param_heap
    configuration.network_heap_size = net.trace_heap if traces else net.network_heap
    configuration.run_full_net = not net.groups
    configuration.layer_index_to_layer_group_id = net.groups
    configuration.enable_layer_dump = traces
    return configuration


def _size(port: Port) -> int:
    channels, height, width = port.stored_shape
    return channels * height * width
