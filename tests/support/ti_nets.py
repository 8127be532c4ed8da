"""The float model behind one of TI's nets, rebuilt from its published params."""

from pathlib import Path

import numpy as np

from tidl_importer import Machine
from tidl_importer.frontends.caffe.dialect import read_layers
from tidl_proto.caffe import encode_caffemodel
from tidl_proto.prototxt import read_prototxt

MODELS = "ti/test/testvecs/config/tidl_models"


def rebuild_jacintonet(testdata):
    """A caffemodel from TI's params, with BatchNorms that do nothing."""
    machine = Machine.load(
        *(
            testdata / MODELS / f"tidl_{kind}_imagenet_jacintonet11v2.bin"
            for kind in ("net", "param")
        )
    )
    stored = [
        (r.parameters, p)
        for r, p in zip(machine.net.records, machine.params, strict=True)
        if p.weights.size
    ]
    prototxt, layers = testdata / "ti/source/imagenet_jacintonet11v2.prototxt", {}
    for layer in read_layers(read_prototxt(prototxt)):
        if layer.kind in ("bias", "convolution", "innerproduct"):
            p, params = stored.pop(0)
            bias = params.bias * (256 / p.bias_q)
            kernel = (p.kernel_h, p.kernel_w) if layer.kind == "convolution" else ()
            weights = (
                (params.weights.astype(float) - p.zero_weight).reshape(len(bias), -1, *kernel)
                * 256
                / p.weights_q
            )
            layers[layer.name] = ("", [bias] if layer.kind == "bias" else [weights, bias])
        elif layer.kind == "batchnorm":
            zeros, ones = np.zeros_like(bias), np.ones_like(bias)
            layers[layer.name] = ("", [zeros, ones - 1e-4, np.ones(1), ones, zeros])
    Path("net.caffemodel").write_bytes(encode_caffemodel(layers))
    return machine, prototxt
