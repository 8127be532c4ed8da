"""Small models that need the host."""

import numpy as np

from support.onnx_net import OnnxNet


def host_before():
    net = OnnxNet()
    net.add("Pad", ..., np.array([0, 0, 2, 2] * 2), mode="reflect")
    net.conv(3, 8)
    return net


def host_between():
    net = OnnxNet()
    net.conv(3, 8)
    net.add("Relu")
    net.add("LRN", size=3, alpha=1.0)
    net.conv(8, 8)
    return net


def host_after():
    net = OnnxNet()
    net.conv(3, 6)
    net.add("Sigmoid")
    net.add("Mul", ..., net.random.uniform(1, 2, (1, 1, 6, 6)))
    net.add("Reshape", ..., np.array([1, 6, 36]))
    net.add("Transpose", perm=[0, 2, 1])
    net.add("Softmax", axis=2)
    return net
