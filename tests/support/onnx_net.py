from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from support.common import pictures, write_config
from tidl_importer.frontends import load_model

onnxruntime.set_default_logger_severity(3)


class OnnxNet:
    """`add` takes names and arrays as inputs; `...` stands for the last output."""

    def __init__(self, shape=(3, 8, 8), seed=0, opset=17, batch=1):
        self.shape, self.opset, self.batch = shape, opset, batch
        self.random, self.nodes, self.constants, self.top = (
            np.random.default_rng(seed),
            [],
            [],
            "data",
        )

    def add(self, kind, *inputs, name=None, **attributes):
        names = []
        for given in inputs or (...,):
            if not isinstance(given, str) and given is not ...:
                array = np.asarray(given)
                array = array.astype(np.float32) if array.dtype == np.float64 else array
                self.constants.append(
                    numpy_helper.from_array(array, f"constant{len(self.constants)}")
                )
                given = self.constants[-1].name
            names.append(self.top if given is ... else given)
        self.top = name or f"{kind.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [self.top], self.top, **attributes))
        return self.top

    def normal(self, *shape):
        return self.random.normal(0, np.prod(shape[1:]) ** -0.5 if shape[1:] else 0.2, shape)

    def conv(self, inputs, outputs, kernel=(3, 3), source=..., group=1, **attributes):
        weights = self.normal(outputs, inputs // group, *kernel)
        return self.add("Conv", source, weights, self.normal(outputs), group=group, **attributes)

    def save(self, **options):
        data = helper.make_tensor_value_info("data", TensorProto.FLOAT, (self.batch, *self.shape))
        graph = helper.make_graph(
            self.nodes,
            "net",
            [data],
            [helper.make_empty_tensor_value_info(self.top)],
            self.constants,
        )
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=8
        )
        onnx.save(model, "net.onnx", **options)
        return Path("net.onnx")

    def graph(self):
        return load_model(self.save()).graph

    def config(self, frames=16, **keys):
        pictures(frames, self.shape).tofile("samples.y")
        usual = {"inputNetFile": self.save(), "sampleInData": "samples.y", "inElementType": 0}
        return write_config(**usual | {"inScale": "1/255"} | keys)

    def runtime(self, frames):
        return run_onnx(self.save(), frames)[0]


def run_onnx(path, frames):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options)
    name = session.get_inputs()[0].name
    results = [session.run(None, {name: frame[None].astype(np.float32)}) for frame in frames]
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]
