"""The published models on runtimes that are not ours."""

import re

import cv2
import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

from support.published import facts, model_file
from tidl_importer.samples.listing import list_samples
from tidl_importer.samples.reading import Reader
from tidl_proto.tensorflow import read_graph_def


def own_outputs(testdata, name, contracts, data):
    """Each output by name, with a row for each frame of `data`, prepared as the contracts say."""
    path, reader = model_file(testdata, name), Reader(contracts)
    if name.startswith("caffe"):
        run = _opencv(path, facts(testdata, name))
    else:
        run = {".onnx": _onnx_runtime, ".tflite": _litert, ".pb": _plain_loop}[path.suffix](path)
    batches = reader.batches(reader.frames(list_samples(data, notes=[])), 1)
    results = [run(batch.exact(contracts)[0]) for batch in batches]
    return {key: [_unbatched(result[key]) for result in results] for key in results[0]}


def _unbatched(values):
    """NanoDet's outputs have no axis for the batch."""
    return values[0] if len(values) == 1 else values


def _onnx_runtime(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    given, names = session.get_inputs()[0], [output.name for output in session.get_outputs()]
    kind = np.float16 if "float16" in given.type else np.float32
    return lambda x: dict(zip(names, session.run(None, {given.name: x.astype(kind)}), strict=True))


def _litert(path):
    lite = Interpreter(str(path))
    lite.allocate_tensors()

    def run(frame):
        lite.set_tensor(lite.get_input_details()[0]["index"], frame.transpose(0, 2, 3, 1).copy())
        lite.invoke()
        return {x["name"]: lite.get_tensor(x["index"]) for x in lite.get_output_details()}

    return run


class _Upsample:
    """The layer that Darknet's converters add to Caffe, and that OpenCV lacks."""

    def __init__(self, params, _):
        self.scale = int(params.get("scale", 2))

    def getMemoryShapes(self, inputs):
        frames, channels, height, width = inputs[0]
        return [[frames, channels, height * self.scale, width * self.scale]]

    def forward(self, inputs):
        return [inputs[0].repeat(self.scale, 2).repeat(self.scale, 3)]


cv2.dnn_registerLayer("Upsample", _Upsample)  # only once: a second time aborts the process


def _opencv(path, known):
    """It reads the deploy form of a training prototxt, and names outputs after their layers."""
    deploy = path.with_name(known["net"])
    net = cv2.dnn.readNetFromCaffe(str(deploy), str(path.with_name(known["weights"])))
    tops = {}
    for text in re.split(r"\blayers?\s*\{", re.sub("#.*", "", deploy.read_text()))[1:]:
        name, top = (re.search(rf'\b{key}:\s*"(.*?)"', text)[1] for key in ("name", "top"))
        tops[name] = top
    layers = net.getUnconnectedOutLayersNames()

    def run(frame):
        net.setInput(frame)
        return {tops[x]: y.copy() for x, y in zip(layers, net.forward(layers), strict=True)}

    return run


def _plain_loop(path):
    names = read_graph_def(path).outputs
    return lambda frame: dict(zip(names, run_tensorflow_plainly(path, frame), strict=True))


def run_tensorflow_plainly(path, frame):
    """A loop over the graph in channels-last numpy, for operators that OpenCV lacks."""
    file = read_graph_def(path)

    def convolve(x, w, attributes, depthwise):
        (_, sh, sw, _), (kh, kw) = attributes["strides"], w.shape[:2]
        if attributes["padding"] == "SAME":
            totals = [
                max((-(-n // s) - 1) * s + k - n, 0)
                for n, s, k in zip(x.shape[1:3], (sh, sw), (kh, kw), strict=True)
            ]
            x = np.pad(x, [(0, 0), *((t // 2, t - t // 2) for t in totals), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(x, (kh, kw), (1, 2))[:, ::sh, ::sw]
        return np.einsum(
            "nhwcij,ijcm->nhwc" if depthwise else "nhwcij,ijco->nhwo", windows, w, optimize=True
        )

    def depth_to_space(x, block):
        n, h, w, _ = x.shape
        return (
            x.reshape(n, h, w, block, block, -1)
            .transpose(0, 1, 3, 2, 4, 5)
            .reshape(n, h * block, w * block, -1)
        )

    simple = {
        "Add": np.add, "BiasAdd": np.add, "Sub": np.subtract, "Mul": np.multiply, "Tanh": np.tanh,
        "Minimum": np.minimum, "Maximum": np.maximum, "Identity": np.asarray, "Cast": np.float64,
        "Transpose": np.transpose, "Relu": lambda x: x.clip(0), "Rsqrt": lambda x: x**-0.5,
    }  # fmt: skip
    values = file.constants | {next(iter(file.inputs)): frame.transpose(0, 2, 3, 1).astype(float)}
    for op in file.operators:
        inputs = [values[name] for name in op.inputs]
        if op.kind in simple:
            values[op.name] = simple[op.kind](*inputs)
        elif op.kind == "MirrorPad":
            values[op.name] = np.pad(*inputs, op.attributes["mode"].lower())
        elif op.kind == "DepthToSpace":
            values[op.name] = depth_to_space(*inputs, op.attributes["block_size"])
        else:
            values[op.name] = convolve(*inputs, op.attributes, op.kind != "Conv2D")
    return [values[name] for name in file.outputs]
