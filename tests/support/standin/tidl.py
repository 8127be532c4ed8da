"""A stand-in for tidl-api's Python module, for Python 3.7 and later.

Nets run on the simulator, in another process (simulated_cores.py). Wherever the real module would
kill the process, or go on with wrong bytes, this one prints why and aborts.

`support.board.board_environment` sets the variables that it reads:

    STANDIN_PYTHON   a Python that can import the simulator, given STANDIN_PYTHONPATH
    STANDIN_BOARD    JSON, with any of "eves", "dsps", "cmem_mib" and "version"
    STANDIN_PATCH    a Python file that runs first in the simulator's process, to change a rule
    STANDIN_LOG      a file that gets a line for each load, start, wait and release of a core
    STANDIN_LEAKS    a file that holds the CMEM lost by aborts; `ti-mct-heap-check -c` clears it
"""

import enum
import json
import os
import pickle
import re
import resource
import subprocess
import sys

__all__ = [
    "ArgInfo",
    "Configuration",
    "DeviceId",
    "DeviceType",
    "ExecutionObject",
    "ExecutionObjectPipeline",
    "Executor",
    "TidlError",
    "allocate_memory",
    "enable_time_stamps",
    "free_memory",
]

_BOARD = {"eves": 4, "dsps": 2, "cmem_mib": 384, "version": "01.04.00"}
_BOARD.update(json.loads(os.environ.get("STANDIN_BOARD", "{}")))
__version__ = _BOARD["version"]
# Heap variables, `.info` traces and the newer net layout came with 1.3.
_IS_RECENT = __version__ >= "01.03"
_OLDER_NET_BYTES, _CURRENT_NET_BYTES = 483364, 484384
# What memory holds before it is written, and after it is freed.
_RUBBISH = b"\xa5"


class DeviceType(enum.Enum):
    DSP = 0
    EVE = 1


class DeviceId(enum.Enum):
    ID0 = 0
    ID1 = 1
    ID2 = 2
    ID3 = 3


class TidlError(Exception):
    pass


def _error(function, reason):
    return TidlError(f"TIDL Error: [stand-in, {function}, 0]: {reason}")


def _log(event, core):
    if "STANDIN_LOG" in os.environ:
        with open(os.environ["STANDIN_LOG"], "a") as log:
            print(event, core, file=log)


def _leaked():
    path = os.environ.get("STANDIN_LEAKS", "")
    if not os.path.exists(path):
        return 0
    with open(path) as leaks:
        return sum(map(int, leaks))


class _Device:
    """What the whole process shares: the cores, CMEM, and the simulator behind them."""

    def __init__(self):
        self.owners = {}
        self.cmem_used = 0
        self.loads = 0
        self.version_calls = 0
        self._process = None

    def ask(self, *request):
        if self._process is None:
            script = os.path.join(os.path.dirname(os.path.abspath(__file__)), "simulated_cores.py")
            python = os.environ.get("STANDIN_PYTHON", sys.executable)
            environment = {**os.environ, "PYTHONPATH": os.environ.get("STANDIN_PYTHONPATH", "")}
            self._process = subprocess.Popen(
                [python, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
            )
        pickle.dump(request, self._process.stdin, protocol=4)
        self._process.stdin.flush()
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            _abort("a core crashed")


_DEVICE = _Device()


def _abort(reason):
    if "STANDIN_LEAKS" in os.environ:
        with open(os.environ["STANDIN_LEAKS"], "a") as leaks:
            print(_DEVICE.cmem_used, file=leaks)
    print(f"STAND-IN ABORT: {reason}", file=sys.stderr, flush=True)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()


def _require(value, kind):
    if not isinstance(value, kind):
        raise TypeError(f"incompatible function arguments: {value!r}")


_FIELDS = {
    **dict.fromkeys(["network_binary", "parameter_binary", "in_data", "out_data"], ""),
    **dict.fromkeys(["width", "height", "channels", "num_frames", "pre_proc_type"], 0),
    **dict.fromkeys(
        ["run_full_net", "enable_layer_dump", "enable_api_trace", "show_heap_stats"], False
    ),
    "param_heap_size": 9 << 20,
    "network_heap_size": 64 << 20,
    "layer_index_to_layer_group_id": {},
}
# Only a file can set these.
_HISTORY = {"quantHistoryParam1": 20, "quantHistoryParam2": 5, "quantMargin": 0}
_PATH_KEYS = {
    "netBinFile": "network_binary",
    "paramsBinFile": "parameter_binary",
    "inData": "in_data",
    "outData": "out_data",
}
_NUMBER_KEYS = {
    "inWidth": "width",
    "inHeight": "height",
    "inNumChannels": "channels",
    "numFrames": "num_frames",
    "preProcType": "pre_proc_type",
    **{key: key for key in _HISTORY},
}


class Configuration:
    def __init__(self):
        object.__setattr__(self, "_values", {**_FIELDS, **_HISTORY})

    def __getattr__(self, name):
        if name not in _FIELDS:
            raise AttributeError(name)
        value = self._values[name]
        return dict(value) if isinstance(value, dict) else value

    def __setattr__(self, name, value):
        if name not in _FIELDS:
            raise AttributeError(name)
        _require(value, type(_FIELDS[name]))
        if name.endswith("heap_size") and not 0 <= value < 1 << 32:
            raise TypeError(f"incompatible function arguments: {value!r}")
        if isinstance(value, dict):
            for number in [*value, *value.values()]:
                _require(number, int)
            value = dict(value)
        self._values[name] = value

    def read_from_file(self, *arguments):
        (path,) = _positional(arguments, str)
        if not os.path.isfile(path):
            return False
        with open(path, encoding="latin-1") as file:
            for number, line in enumerate(file, 1):
                if not self._parse(line.strip()):
                    print(f"Parsing failed on line {number}: {line}")
                    return False
        paths = [self.network_binary, self.parameter_binary]
        if self.in_data:
            paths.append(self.in_data)
        if not all(map(os.path.exists, paths)) or not self.width * self.height * self.channels:
            print("Configuration: a file is missing, or a size is not set")
            return False
        return True

    def _parse(self, line):
        if not line or line.startswith("#"):
            return True
        key, _, text = (part.strip() for part in line.partition("="))
        if key in _PATH_KEYS:
            self._values[_PATH_KEYS[key]] = re.match(r'"*([ !#-~]*)', text).group(1)
        elif key in _NUMBER_KEYS and re.fullmatch(r"-?\d+", text):
            self._values[_NUMBER_KEYS[key]] = int(text)
        elif key == "enableTrace" and text in ("true", "false"):
            self.enable_layer_dump = text == "true"
        elif key == "layerIndex2LayerGroupId":
            pairs = re.findall(r"\{\s*(\d+)\s*,\s*(\d+)\s*\}", text)
            self.layer_index_to_layer_group_id = {int(i): int(group) for i, group in pairs}
        else:
            return False
        return True


def _positional(arguments, *kinds):
    if len(arguments) != len(kinds):
        raise TypeError(f"incompatible function arguments: {arguments!r}")
    for argument, kind in zip(arguments, kinds):
        _require(argument, kind)
    return arguments


class Executor:
    _cmem = 0
    _objects = ()

    def __init__(self, *arguments):
        kind, ids, configuration, group = _positional(
            arguments, DeviceType, set, Configuration, int
        )
        for own in ids:
            _require(own, DeviceId)
        numbers = sorted(own.value for own in ids)
        if not numbers or numbers[-1] >= Executor.get_num_devices(kind):
            _abort(f"the board has no {kind.name} cores {numbers}")
        values = dict(configuration._values)
        for heap in ("param", "network"):
            variable = f"TIDL_{heap.upper()}_HEAP_SIZE_{kind.name}"
            if _IS_RECENT and variable in os.environ:
                values[f"{heap}_heap_size"] = int(os.environ[variable])
        net, params = (_read(values[key]) for key in ("network_binary", "parameter_binary"))
        if len(net) != _OLDER_NET_BYTES and not (_IS_RECENT and len(net) == _CURRENT_NET_BYTES):
            _abort(f"tidl-api {__version__} takes no net of {len(net)} bytes")
        heaps = values["param_heap_size"] + len(numbers) * values["network_heap_size"]
        if _leaked() + _DEVICE.cmem_used + heaps + len(net) + len(params) > (
            _BOARD["cmem_mib"] << 20
        ):
            _abort("malloc_ddr: CMEM is exhausted")
        _DEVICE.loads += 1
        loaded = _DEVICE.ask("load", _DEVICE.loads, net, params, kind.name, group, values)
        if "error" in loaded:
            raise _error("Executor", loaded["error"])
        self._cmem = heaps
        _DEVICE.cmem_used += heaps
        loaded.update(number=_DEVICE.loads, traces=values["enable_layer_dump"], alive=True)
        self._objects = [_new_object(f"{kind.name}{number}", loaded) for number in numbers]

    def __del__(self):
        _DEVICE.cmem_used -= self._cmem
        for own in self._objects:
            own._loaded["alive"] = False
            # The device's clean-up names no net, so it also ends a later Executor's.
            _DEVICE.owners[own._name] = None
            if not sys.is_finalizing():
                _log("release", own._name)

    @staticmethod
    def get_num_devices(*arguments):
        (kind,) = _positional(arguments, DeviceType)
        return _BOARD["eves" if kind is DeviceType.EVE else "dsps"]

    @staticmethod
    def get_api_version():
        _DEVICE.version_calls += 1
        return __version__ + ".standin" * _DEVICE.version_calls

    def get_num_execution_objects(self):
        return len(self._objects)

    def at(self, *arguments):
        (index,) = _positional(arguments, int)
        if not 0 <= index < len(self._objects):
            _abort(f"at({index}) is out of range")
        return self._objects[index]


def _read(path):
    if not os.path.isfile(path):
        _abort(f"cannot open {path!r} from {os.getcwd()}")
    with open(path, "rb") as file:
        return file.read()


class ArgInfo(bytearray):
    """A buffer with `size()`, and neither a length nor items."""

    def size(self):
        return bytearray.__len__(self)

    def _unsupported(self, *arguments):
        raise TypeError("an ArgInfo has no len() and no items")

    __len__ = __getitem__ = __setitem__ = __iter__ = _unsupported


class _NullArgInfo:
    def __init__(self, size):
        self._size = size

    def size(self):
        return self._size

    def __array__(self, *arguments, **options):
        _abort("a buffer was used before allocate_memory, or after free_memory")


def _fill(buffer, data=None):
    memoryview(buffer)[:] = _RUBBISH * buffer.size() if data is None else data


class _Runner:
    """What an object and a pipeline share."""

    def _set_up(self, objects):
        self._chain = objects
        self._sizes = objects[0]._loaded["input_size"], objects[-1]._loaded["output_size"]
        self._buffers = [_NullArgInfo(size) for size in self._sizes]
        self._memory = "none"
        self._index = 0
        self._result = None

    def _check(self):
        for own in self._chain:
            if not own._loaded["alive"]:
                _abort(f"{own._name} was used after its Executor was collected")
            if _DEVICE.owners[own._name] != own._loaded["number"]:
                _abort(f"{own._name} holds one net, and another Executor has replaced this one")

    def get_input_buffer(self):
        self._check()
        return self._buffers[0]

    def get_output_buffer(self):
        self._check()
        return self._buffers[1]

    def set_frame_index(self, *arguments):
        self._check()
        (self._index,) = _positional(arguments, int)

    def get_frame_index(self):
        self._check()
        if self._index is None:
            _abort("a pipeline's frame index was read before it was set")
        return self._index

    def get_device_name(self):
        self._check()
        return "+".join(own._name for own in self._chain)

    def process_frame_start_async(self):
        name = self.get_device_name()
        if self._memory != "allocated":
            _abort(f"{name} was started with no buffers")
        if self._result is not None:
            _abort(f"{name} was started again before its wait")
        if not self._chain[0]._loaded["is_first"]:
            _abort(f"{name} runs a later group, whose input Qs come only through a pipeline")
        _log("start", name)
        cores = [(own._loaded["number"], own._name) for own in self._chain]
        self._result = _DEVICE.ask("run", cores, memoryview(self._buffers[0]).tobytes())
        return True

    def process_frame_wait(self):
        name = self.get_device_name()
        result, self._result = self._result, None
        if result is None:
            return False
        if self._memory != "allocated":
            _abort(f"{name}'s buffers were freed during a frame")
        _log("wait", name)
        if "error" in result:
            raise _error("Wait", result["error"])
        for own, milliseconds in zip(self._chain, result["milliseconds"]):
            own._milliseconds = milliseconds
        _fill(self._buffers[1], result["output"])
        return True


class ExecutionObject(_Runner):
    def __init__(self, *arguments):
        raise TypeError("tidl.ExecutionObject: No constructor defined!")

    def get_process_time_in_ms(self):
        self._check()
        return self._milliseconds

    def write_layer_outputs_to_file(self, filename_prefix="trace_dump_"):
        _require(filename_prefix, str)
        self._check()
        if not self._loaded["traces"]:
            return
        if self._result is not None or self._in_pipeline:
            _abort("traces are right only from a plain object, after its wait")
        for name, data in _DEVICE.ask("traces", self._loaded["number"], self._name).items():
            if _IS_RECENT or not name.endswith(".info"):
                with open(filename_prefix + name, "wb") as file:
                    file.write(data)


def _new_object(name, loaded):
    own = object.__new__(ExecutionObject)
    own._name, own._loaded, own._milliseconds, own._in_pipeline = name, loaded, 0.0, False
    own._set_up([own])
    _DEVICE.owners[name] = loaded["number"]
    _log("load", name)
    return own


class ExecutionObjectPipeline(_Runner):
    def __init__(self, *arguments):
        (objects,) = _positional(arguments, (list, tuple))
        for own in objects:
            _require(own, ExecutionObject)
            own._in_pipeline = True
        groups = [own._loaded for own in objects]
        for earlier, later in zip(groups, groups[1:]):
            if later["group"] != earlier["group"] + 1:
                raise _error("ExecutionObjectPipeline", "the groups must be consecutive")
            if earlier["output_ids"] != later["input_ids"]:
                _abort(f"group {later['group']} would compute on the wrong bytes")
        if not groups[-1]["makes_every_output"]:
            _abort("the pipeline's last group does not make every output of the net")
        self._set_up(list(objects))
        self._index = None

    def process_frame_start_async(self):
        super().process_frame_start_async()
        if "error" in self._result:
            _abort(f"an exception on OpenCL's callback thread: {self._result['error']}")
        _fill(self._buffers[1])  # another thread may write it at any time from now on
        return True


def _runners(arguments):
    (items,) = _positional(arguments, (list, tuple))
    for item in items:
        _require(item, _Runner)
        _require(item, type(items[0]))
        item._check()
    return items


def allocate_memory(*arguments):
    for item in _runners(arguments):
        item._buffers = [ArgInfo(_RUBBISH * size) for size in item._sizes]
        item._memory = "allocated"


def free_memory(*arguments):
    for item in _runners(arguments):
        if item._memory == "freed":
            _abort("free_memory was called twice")
        if item._result is not None:
            _abort("free_memory was called during a frame")
        if item._memory == "allocated":
            for buffer in item._buffers:
                _fill(buffer)
            item._buffers = [_NullArgInfo(size) for size in item._sizes]
            item._memory = "freed"


def enable_time_stamps(*arguments):
    _positional(arguments, str, int)
    return True
