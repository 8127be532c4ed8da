from pathlib import Path

import cv2
import numpy as np

from support.common import pictures, write_config
from tidl_importer.frontends import load_model
from tidl_proto.caffe import encode_caffemodel


class CaffeNet:
    """Each method adds a layer on the last top, or on `bottom`, and returns its own top."""

    def __init__(self, shape=(3, 8, 8), seed=0):
        self.shape, self.random = shape, np.random.default_rng(seed)
        dims = " ".join(f"dim: {n}" for n in (1, *shape))
        self.lines = [f'input: "data" input_shape {{ {dims} }}']
        self.weights, self.top, self.transform = {}, "data", None

    def add(self, kind, parameters="", blobs=(), bottom=None, name=None, tops=None):
        name = name or f"{kind.lower()}{len(self.lines)}"
        bottoms = [bottom or self.top] if not isinstance(bottom, list) else bottom
        ends = [f'bottom: "{b}"' for b in bottoms] + [f'top: "{t}"' for t in tops or [name]]
        self.lines.append(
            f'layer {{ name: "{name}" type: "{kind}" {" ".join(ends)} {parameters} }}'
        )
        self.weights[name] = (kind, [np.asarray(blob, np.float32) for blob in blobs])
        self.top = (tops or [name])[0]
        return self.top

    def normal(self, *shape, fan_in=1):
        return self.random.normal(0, fan_in**-0.5, shape)

    def conv(self, inputs, outputs, kernel=3, more="", groups=1, kind="Convolution", **where):
        height, width = kernel if isinstance(kernel, tuple) else (kernel, kernel)
        major, minor = (outputs, inputs) if kind == "Convolution" else (inputs, outputs)
        fan_in = inputs // groups * height * width
        blobs = (
            self.normal(major, minor // groups, height, width, fan_in=fan_in),
            self.normal(outputs, fan_in=25),
        )
        sizes = f"num_output: {outputs} group: {groups} kernel_h: {height} kernel_w: {width}"
        return self.add(kind, f"convolution_param {{ {sizes} {more} }}", blobs, **where)

    def dense(self, inputs, outputs, **where):
        blobs = self.normal(outputs, inputs, fan_in=inputs), self.normal(outputs, fan_in=25)
        return self.add(
            "InnerProduct", f"inner_product_param {{ num_output: {outputs} }}", blobs, **where
        )

    def save(self):
        Path("net.prototxt").write_text("\n".join(self.lines) + "\n")
        Path("net.caffemodel").write_bytes(encode_caffemodel(self.weights, self.transform))
        return Path("net.prototxt"), Path("net.caffemodel")

    def graph(self):
        return load_model(*self.save()).graph

    def config(self, frames=16, **keys):
        self.save()
        pictures(frames, self.shape).tofile("samples.y")
        usual = {
            "inputNetFile": "net.prototxt",
            "inputParamsFile": "net.caffemodel",
            "sampleInData": "samples.y",
        }
        return write_config(**usual | {"inElementType": 0, "inScale": "1/255"} | keys)

    def opencv(self, frames, top=None):
        net = cv2.dnn.readNetFromCaffe(*map(str, self.save()))
        net.enableFusion(False)  # it folds BatchNorm wrongly into a grouped deconvolution
        results = []
        for frame in frames:
            net.setInput(frame[None].astype(np.float32))
            results.append(net.forward(top or self.top)[0].copy())
        return np.array(results)


def small_classifier(shape=(3, 12, 12), seed=0):
    net = CaffeNet(shape, seed)
    net.conv(shape[0], 8, more="pad: 1", name="conv1")
    net.add("ReLU", name="relu1")
    net.conv(8, 8, more="pad: 1", name="conv2")
    net.add("Eltwise", bottom=["relu1", "conv2"], name="sum")
    net.add("Pooling", "pooling_param { pool: MAX kernel_size: 3 stride: 2 }", name="pool")
    net.conv(8, 16, 1, name="conv3")
    net.add("ReLU", name="relu3")
    net.dense(16 * (shape[1] // 2) * (shape[2] // 2), 5, name="logits")
    net.add("Softmax", name="prob")
    return net
