"""What the benchmarks share. They use the tests' helpers for the published models."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import threadpoolctl
from ai_edge_litert.interpreter import Interpreter

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import published
from support.common import pictures, write_config
from support.ti_nets import rebuild_jacintonet
from tidl_importer.frontends import load_model
from tidl_importer.ir import ops
from tidl_proto.caffe import encode_caffemodel
from tidl_sim.onnx_form.session import is_exact_here

__all__ = ["pictures", "published", "rebuild_jacintonet", "write_config"]

TIDL = Path(sys.executable).with_name("tidl")
TIMM = {
    "inMean": "123.675 116.28 103.53",
    "inScale": "1/58.395 1/57.12 1/57.375",
    "resizeWidth": 256,
    "inResizeType": 1,
    "inElementType": 0,
}


def machine():
    blas = next(pool for pool in threadpoolctl.threadpool_info() if "numpy" in pool["filepath"])
    kernel = f"{blas['internal_api']} {blas['version']} ({blas.get('architecture')} kernel)"
    vnni = "with" if is_exact_here(signed_weights=True) else "without"
    return (
        f"{os.cpu_count()} cores, {platform.machine()}, numpy {np.__version__} on {kernel},"
        f" OpenCV {cv2.__version__}, ONNX Runtime {onnxruntime.__version__} {vnni} int8 weights"
    )


# A child's peak memory starts from its parent's, so a small process starts and measures it.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
ran = subprocess.run(sys.argv[1:], capture_output=True, text=True)
assert ran.returncode in (0, 1) and "Traceback" not in ran.stderr, ran.stderr
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def timed(*command):
    """Seconds and peak megabytes of a whole process."""
    printed = subprocess.check_output([sys.executable, "-c", _MEASURE, *map(str, command)])
    return tuple(map(float, printed.split()))


def float_runner(file):
    """From one frame, channels first, to its outputs, by the model's own runtime."""
    if file.suffix == ".tflite":
        lite = Interpreter(str(file))
        lite.allocate_tensors()

        def run(frame):
            lite.set_tensor(lite.get_input_details()[0]["index"], frame.transpose(1, 2, 0)[None])
            lite.invoke()
            return [lite.get_tensor(output["index"])[0] for output in lite.get_output_details()]

        return run
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(file, options)
    (given,) = session.get_inputs()
    kind = np.float16 if "float16" in given.type else np.float32
    return lambda frame: [x[0] for x in session.run(None, {given.name: frame[None].astype(kind)})]


def random_weights(prototxt, path):
    """A caffemodel for a prototxt, for when only the time matters."""
    random, layers = np.random.default_rng(0), {}
    for node in load_model(prototxt).graph.nodes:
        op, kind = node.op, node.sources[0].kind
        if kind == "BatchNorm":
            zeros, ones = np.zeros(node.channels), np.ones(node.channels)
            layers[node.name] = (kind, [zeros, ones, ones[:1], ones, zeros])
        elif isinstance(op, ops.Conv | ops.Dense):
            weights = random.normal(0, (2 / op.weights[0].size) ** 0.5, op.weights.shape)
            layers[node.name] = (
                kind,
                [weights, *([] if op.bias is None else [np.zeros(op.outputs)])],
            )
    Path(path).write_bytes(encode_caffemodel(layers))
    return path


def save_in_float32(source, path):
    """As one file. ONNX Runtime cannot calibrate a float16 model, as the published YOLOv5n is."""
    model, half, single = onnx.load(source), onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
    graph = model.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in [*graph.initializer, *(attribute.t for attribute in attributes)]:
        if tensor.data_type == half:
            values = onnx.numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == half:
            attribute.i = single
    for value in [*graph.input, *graph.output, *graph.value_info]:
        if value.type.tensor_type.elem_type == half:
            value.type.tensor_type.elem_type = single
    onnx.save(model, path)


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    print("\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), flush=True)
