import gzip
from pathlib import Path

import cv2
import numpy as np

from tidl_importer import Machine


def pictures(count, shape, seed=0):
    """Smooth, colourful frames: count x channels x height x width bytes."""
    random = np.random.default_rng(seed)
    channels, height, width = shape
    coarse = random.uniform(0, 255, (count * channels, 4, 4)).astype(np.float32)
    smooth = np.array([cv2.resize(plane, (width, height)) for plane in coarse])
    noisy = smooth + random.normal(0, 8, smooth.shape)
    return noisy.clip(0, 255).astype(np.uint8).reshape(count, *shape)


def write_config(path="convert.txt", **keys):
    keys = {"outputNetFile": "net.bin", "outputParamsFile": "params.bin"} | keys
    lines = (f"{key} = {value}\n" for key, value in keys.items() if value is not None)
    Path(path).write_text("".join(lines))
    return Path(path)


def simulated(frames, net="net.bin", params="params.bin"):
    """The real values of each output, from the two written files alone."""
    machine = Machine.load(net, params)
    if frames.shape[1] < machine.inputs[0].channels:
        frames = np.concatenate([frames, np.full_like(frames, 77)], axis=1)
    return [tensor.real() for tensor in machine.run([frames]).outputs]


def sqnr(values, truth):
    values, truth = np.ravel(values).astype(float), np.ravel(truth).astype(float)
    return 10 * np.log10(np.square(truth).sum() / max(np.square(values - truth).sum(), 1e-30))


def assert_close(values, truth, tolerance=1e-4):
    """Relative to the largest value."""
    assert np.size(values) == np.size(truth)
    assert (
        np.abs(np.ravel(values) - np.ravel(truth)).max() <= tolerance * np.abs(truth).max() + 1e-9
    )


def write_mnist(testdata):
    for name, file, header in (("digits.y", "images-idx3", 16), ("labels.y", "labels-idx1", 8)):
        packed = (testdata / f"data/mnist/t10k-{file}-ubyte.gz").read_bytes()
        Path(name).write_bytes(gzip.decompress(packed)[header:])
    return "digits.y", "labels.y"


def snapshot(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
