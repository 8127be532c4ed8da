"""Each job's time beside its peer's, in one run.

python benchmarks/speed.py TESTDATA MODELS

MODELS holds what export_timm.py writes. Our times are of the whole `tidl` process; the peers'
leave out starting Python, loading the model and reading the frames.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import onnx

import onnx_peer
from common import (
    TIDL,
    TIMM,
    machine,
    published,
    random_weights,
    rebuild_jacintonet,
    table,
    timed,
    write_config,
)
from tidl_importer import Machine, import_model
from tidl_importer.samples.listing import list_samples
from tidl_importer.samples.reading import Reader

FRAMES = 1000
SAMPLES = 64


def simulation(name, peer, net, params, target):
    shape = Machine.load(net, params).inputs[0].shape
    frames = np.random.default_rng(0).integers(0, 256, (50, *shape), np.uint8)
    frames.tofile("frames.y")
    Path("infer.txt").write_text(
        f"netBinFile = {net}\nparamsBinFile = {params}\ninData = frames.y\noutData ="
        f" out.bin\nnumFrames = {FRAMES}\n"
    )

    def in_opencv():
        start = time.perf_counter()
        for index in range(FRAMES // 8):
            peer.setInput(frames[index % len(frames)][None].astype(np.float32))
            peer.forward()
        return (time.perf_counter() - start) / (FRAMES // 8)

    in_opencv()
    before, ours, after = in_opencv(), timed(TIDL, "simulate", "infer.txt")[0] / FRAMES, in_opencv()
    return row(f"simulate {name}, a frame", "cv2.dnn in float", ours, (before + after) / 2, target)


def row(job, peer, ours, theirs, target):
    times = (f"{1000 * t:.1f} ms" if t < 1 else f"{t:.1f} s" for t in (ours, theirs))
    return [job, peer, *times, f"{ours / theirs:.2f}x", target]


def rows(testdata, models):
    _, prototxt = rebuild_jacintonet(testdata)
    # OpenCV has no Bias layer, so it is spared that one.
    Path("net.prototxt").write_text(prototxt.read_text().replace('type: "Bias"', 'type: "Dropout"'))
    folder = testdata / "ti/test/testvecs/config/tidl_models"
    binaries = [folder / f"tidl_{kind}_imagenet_jacintonet11v2.bin" for kind in ("net", "param")]
    yield simulation(
        "JacintoNet11",
        cv2.dnn.readNetFromCaffe("net.prototxt", "net.caffemodel"),
        *binaries,
        "1.5x",
    )

    pictures = sorted((testdata / "data/imagenet").glob("*.jpg"))[::15][:SAMPLES]
    samples = published.write_list("samples.txt", pictures)
    prototxt = testdata / "prototxt/forresti__SqueezeNet_v1.1_deploy.prototxt"
    config = write_config(
        inputNetFile=prototxt,
        inputParamsFile=random_weights(prototxt, "net.caffemodel"),
        sampleInData=samples,
        numSampleInData=4,
    )
    files = import_model(config).files
    yield simulation(
        "SqueezeNet",
        cv2.dnn.readNetFromCaffe(str(prototxt), "net.caffemodel"),
        files["net"],
        files["params"],
        "2.5x",
    )

    onnx.save(onnx.load(models / "mobilenetv2_softmax.onnx"), "float.onnx")
    config = write_config(inputNetFile="float.onnx", sampleInData=samples, **TIMM)
    (contract,) = import_model(
        config, {"numSampleInData": 1, "quantMethod": "ti"}
    ).draft.job.contracts
    reader = Reader([contract])
    (batch,) = reader.batches(reader.frames(list_samples(samples)), SAMPLES)
    start = time.perf_counter()
    onnx_peer.quantise("float.onnx", batch.exact([contract])[0], "Percentile", per_channel=False)
    theirs, peer = time.perf_counter() - start, "ONNX Runtime, percentile"
    plain, _ = timed(TIDL, "import", config, "--set", "quantMethod=ti")
    yield row("import MobileNetV2 by TI's method", peer, plain, theirs, "0.5x")
    full, megabytes = timed(TIDL, "import", config)
    yield row(
        f"import MobileNetV2 by default ({megabytes:,.0f} MB)", peer, full, theirs, "2x, 2 GB"
    )
    yield simulation(
        "MobileNetV2", cv2.dnn.readNetFromONNX("float.onnx"), "net.bin", "params.bin", "2.5x"
    )

    commands = [TIDL, "viewer", "net.bin"], [sys.executable, "-c", "import numpy"]
    viewer, numpy = np.median(
        [[timed(*command)[0] for command in commands] for _ in range(15)], axis=0
    )
    yield row("viewer on MobileNetV2", "`import numpy`", viewer, numpy, "2x")


if __name__ == "__main__":
    folders = [Path(argument).absolute() for argument in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        table(["Job", "Peer", "Ours", "Peer's", "Ratio", "Target"], list(rows(*folders)))
    print(machine())
