"""Importing a small net, and seeing what came of it on new frames."""

import numpy as np

from support.common import pictures
from tidl_importer import import_model, run_model, view_net


def imported(net, **keys):
    """The import, and what `run` and ONNX Runtime make of new frames."""
    result, frames = import_model(net.config(32, **keys)), pictures(16, net.shape, seed=5)
    frames.tofile("new.y")
    (values,) = run_model("convert.txt", "new.y").outputs.values()
    return result, values, net.runtime(frames / np.float32(255))


def eve_ms():
    return view_net("net.bin").to_json()["estimate"]["eve_ms"]
