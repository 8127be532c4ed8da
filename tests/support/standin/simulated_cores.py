"""The cores behind the stand-in: answers its pickled requests with the simulator."""

import os
import pickle
import runpy
import sys
from dataclasses import dataclass, field

import numpy as np

from tidl_importer.device import cost, heaps, sizes
from tidl_proto.errors import InputError
from tidl_proto.net import LayerType
from tidl_proto.params_layout import weight_densities
from tidl_proto.traces import info_text, trace_stem
from tidl_sim.machine import Machine
from tidl_sim.ranges import History, MovingRanges

MAX_BUFFERS_A_GROUP = 16


@dataclass
class Loaded:
    """One Executor's group, and for each of its cores the last frame's ranges and tensors."""

    machine: Machine
    history: History
    milliseconds: float
    ranges: dict = field(default_factory=dict)
    runs: dict = field(default_factory=dict)

    def run(self, core, inputs):
        before = self.ranges.get(core)
        frame = before.frames.stop if before else 0
        ids = [kernel.output.data_id for kernel in self.machine.rescaling.values()]
        self.ranges[core] = MovingRanges(self.history, 1, range(frame, frame + 1), ids, before)
        self.runs[core] = self.machine.run(inputs, self.ranges[core])
        return self.runs[core]


EXECUTORS = {}


def load(number, net, params, kind, group, values):
    try:
        whole = Machine.from_bytes(net, params)
    except InputError:
        return {"error": "Initialization failed on device"}
    records, moves = whole.net.records, values["layer_index_to_layer_group_id"]
    own = [
        index
        for index in whole.kernels
        if values["run_full_net"] or moves.get(index, records[index].group) == group
    ]
    if not own:
        return {"error": "Initialization failed on device"}
    part = whole if len(own) == len(whole.kernels) else whole.only(own)
    if too_small(whole.net, values):
        return {"error": "Memory allocation failed on device"}
    widest = sizes.MAX_ARGMAX_CHANNELS_DSP if kind == "DSP" else sizes.MAX_ARGMAX_CHANNELS
    argmaxes = [records[i] for i in own if records[i].type == LayerType.ArgMax]
    if (
        any(record.inputs[0].channels > widest for record in argmaxes)
        or max(len(part.inputs), len(part.outputs)) > MAX_BUFFERS_A_GROUP
    ):
        return {"error": "Initialization failed on device"}
    # The buffer goes by the records that write the outputs, whatever the Data records list.
    made = [tensor.data_id for record in records for tensor in record.outputs]
    part.outputs = sorted(part.outputs, key=lambda tensor: made.index(tensor.data_id))
    estimate = cost.estimate(whole.net, weight_densities(whole.net, params))
    times = estimate.dsp if kind == "DSP" else estimate.eve
    history = History(
        values["quantHistoryParam1"], values["quantHistoryParam2"], values["quantMargin"]
    )
    EXECUTORS[number] = Loaded(part, history, float(sum(times[index] for index in own)))
    read = {tensor.data_id for index in own for tensor in records[index].inputs}
    inputs = [tensor for tensor in part.inputs if tensor.data_id in read]
    return {
        "group": group,
        "is_first": set(data_ids(inputs)) <= set(data_ids(whole.inputs)),
        "makes_every_output": set(data_ids(whole.outputs)) <= set(data_ids(part.outputs)),
        "input_ids": data_ids(inputs),
        "output_ids": data_ids(part.outputs),
        "input_size": sum(tensor.size for tensor in inputs),
        "output_size": sum(tensor.size for tensor in part.outputs),
    }


def data_ids(tensors):
    return [tensor.data_id for tensor in tensors]


def too_small(net, values):
    """TI gives no formula for the network heap, so the importer's estimate stands in for it."""
    network = heaps.network_heap(net)
    if values["enable_layer_dump"]:
        network += sum(tensor.size for record in net.records for tensor in record.outputs)
    for heap, needed in (("param", heaps.param_heap(net)), ("network", network)):
        if values[f"{heap}_heap_size"] < needed:
            print(f"TIDL_TraceError: the {heap} heap needs {needed} bytes", file=sys.stderr)
            return True
    return False


def run(cores, data):
    """One frame through one core, or through each core of a pipeline."""
    first, inputs, offset = EXECUTORS[cores[0][0]].machine, [], 0
    read = {used.data_id for kernel in first.kernels.values() for used in kernel.record.inputs}
    for tensor in first.inputs:
        values = np.zeros(tensor.size, np.uint8)
        if tensor.data_id in read:  # an input that nothing reads takes no room
            values = np.frombuffer(data, np.uint8, tensor.size, offset)
            offset += tensor.size
        inputs.append(values.reshape(1, *tensor.shape))
    try:
        for number, core in cores:
            result = EXECUTORS[number].run(core, inputs)
            inputs = result.outputs
    except InputError:
        return {"error": "Process call failed on device"}
    times = [EXECUTORS[number].milliseconds for number, _ in cores]
    return {"output": result.output_bytes(), "milliseconds": times}


def traces(number, core):
    loaded, files = EXECUTORS[number], {}
    result = loaded.runs[core]
    for index, record in enumerate(loaded.machine.net.records):
        for tensor in record.outputs:
            if tensor.data_id in result.tensors:
                made = result.tensors[tensor.data_id]
                used = result.steps[index].used if index in result.steps else None
                low, high = tensor.range if used is None else used[0]
                files[f"{trace_stem(tensor)}.bin"] = made.data.tobytes()
                files[f"{trace_stem(tensor)}.info"] = info_text(made.q[0], low, high)
    return files


def serve():
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    if patch := os.environ.get("STANDIN_PATCH"):
        runpy.run_path(patch)
    functions = {"load": load, "run": run, "traces": traces}
    while True:
        try:
            name, *arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        pickle.dump(functions[name](*arguments), answers, protocol=4)
        answers.flush()


if __name__ == "__main__":
    serve()
