"""The script in docs/board.md, over a stand-in for tidl-api's Python module."""

import re
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from support.caffe_net import small_classifier
from tidl_importer import Machine, import_model, simulate

PAGE = Path(__file__).parents[2] / "docs/board.md"


class Configuration:
    __slots__ = ("enable_layer_dump", "in_data", "network_binary", "parameter_binary")

    def read_from_file(self, path):
        keys = dict(re.findall(r'^(\w+) *= *"?([^"\n]*)', Path(path).read_text(), re.MULTILINE))
        self.in_data = keys["inData"]
        self.network_binary, self.parameter_binary = keys["netBinFile"], keys["paramsBinFile"]
        return True


class ExecutionObject:
    def __init__(self, config):
        self.machine = Machine.load(config.network_binary, config.parameter_binary)

    def allocate(self):
        self.source = bytearray(self.machine.inputs[0].size)
        self.result = bytearray(self.machine.outputs[0].size)

    def get_input_buffer(self):
        return memoryview(self.source)

    def get_output_buffer(self):
        return memoryview(self.result)

    def process_frame_start_async(self):
        self.frame = np.array(self.source).reshape(1, *self.machine.inputs[0].shape)

    def process_frame_wait(self):
        self.result[:] = self.machine.run([self.frame]).output_bytes()

    def write_layer_outputs_to_file(self):
        """Writes nothing, as on the board when dumps are off."""


def test_the_script_writes_what_the_simulator_does(monkeypatch):
    import_model(small_classifier().config())
    simulate("net.infer.txt")
    stand_in = SimpleNamespace(
        Configuration=Configuration,
        DeviceType=SimpleNamespace(EVE=1),
        DeviceId=SimpleNamespace(ID0=0),
        Executor=lambda kind, ids, config, group: SimpleNamespace(
            at=lambda index: ExecutionObject(config)
        ),
        allocate_memory=lambda objects: [own.allocate() for own in objects],
        free_memory=lambda objects: None,
    )
    monkeypatch.setitem(sys.modules, "tidl", stand_in)
    monkeypatch.setattr(sys, "path", list(sys.path))
    script = re.search(r"```python\n(.*?) *```", PAGE.read_text("utf-8"), re.DOTALL)[1]
    exec(textwrap.dedent(script), {})
    assert Path("board.output.bin").read_bytes() == Path("net.output.bin").read_bytes()
