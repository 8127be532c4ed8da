"""Each job's time beside its peer's, in one run of under four minutes.

python benchmarks/speed.py TESTDATA MOBILENET [ROW ...]

MOBILENET is the mobilenetv2.onnx that export_timm.py writes. A ROW is a job (import, export,
simulate, run, runtime, viewer), a model (jacintonet, mobilenet, yolo), or both, as in run-yolo.

Our times are of the whole `tidl` process. The peers' leave out starting Python and reading the
frames, and OpenCV's also loading the model. Both sides use every core.
"""

import argparse
import contextlib
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import onnxruntime

import onnx_peer
import runtime_peer
from common import (
    TIDL,
    TIMM,
    machine,
    published,
    rebuild_jacintonet,
    save_in_float32,
    table,
    timed,
    write_config,
)
from tidl_importer import export_onnx, import_model
from tidl_importer.compiler.job import read_job
from tidl_importer.config.settings import Settings
from tidl_importer.progress import silent
from tidl_importer.samples.listing import list_samples
from tidl_importer.samples.reading import Reader

# A peer is timed for this long before our run, and again after it.
PEER_SECONDS = 1.5


class Model(NamedTuple):
    title: str
    side: int
    # Enough that a run takes several seconds.
    frames: int
    samples: int


MODELS = {
    "jacintonet": Model("JacintoNet11", 224, 2000, 2),
    "mobilenet": Model("MobileNetV2", 224, 2000, 63),
    # ONNX Runtime's calibration keeps every tensor of every sample, about 250 MB for each.
    "yolo": Model("YOLOv5n", 640, 300, 8),
}


class Case:
    """One model's files, each made in the current folder when first needed."""

    def __init__(self, name, testdata, mobilenet):
        self.name, self.model, self.testdata = name, MODELS[name], testdata
        pictures = sorted((testdata / "data/imagenet").glob("*.jpg"))[::16][: self.model.samples]
        keys = {"sampleInData": published.write_list("samples.txt", pictures)}
        if name == "jacintonet":
            _, prototxt = rebuild_jacintonet(testdata)
            keys |= {"inputNetFile": prototxt, "inputParamsFile": "net.caffemodel", "inScale": 1}
            # OpenCV has no Bias layer, so it is spared that one.
            Path("net.prototxt").write_text(prototxt.read_text().replace('"Bias"', '"Dropout"'))
            self.peer = cv2.dnn.readNetFromCaffe("net.prototxt", "net.caffemodel")
        else:
            is_yolo = name == "yolo"
            save_in_float32(testdata / "modern/yolov5n.onnx" if is_yolo else mobilenet, "f.onnx")
            keys |= {"inputNetFile": "f.onnx"} | ({"inScale": "1/255"} if is_yolo else TIMM)
            self.peer = cv2.dnn.readNetFromONNX("f.onnx")
        self.config = write_config(**keys)
        # What the frames show does not change the time that a net takes.
        side = self.model.side
        self.frames = np.random.default_rng(0).integers(0, 256, (20, 3, side, side), np.uint8)

    def imported(self):
        """Its JSON. Few samples give the same records, if the import has not been timed."""
        if not Path("net.tidl.json").exists():
            import_model(self.config, {"numSampleInData": 2})
        return Path("net.tidl.json")

    def binaries(self):
        """TI's own, where it has published them."""
        if self.name == "jacintonet":
            folder = self.testdata / "ti/test/testvecs/config/tidl_models"
            return [
                folder / f"tidl_{kind}_imagenet_jacintonet11v2.bin" for kind in ("net", "param")
            ]
        self.imported()
        return ["net.bin", "params.bin"]

    def beside_opencv(self, job, measure, target):
        def forward(frame):
            self.peer.setInput(frame.astype(np.float32))
            self.peer.forward()

        before, ours, after = self.per_frame(forward), measure(), self.per_frame(forward)
        return row(f"{job}, a frame", "`cv2.dnn` in float", ours, (before + after) / 2, target)

    def per_frame(self, run):
        run(self.frames[:1])
        start, count = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < PEER_SECONDS:
            run(self.frames[count % len(self.frames)][None])
            count += 1
        return seconds / count


def row(job, peer, ours, theirs, target):
    times = (f"{1000 * t:.1f} ms" if t < 0.15 else f"{t:.2f} s" for t in (ours, theirs))
    return [job, peer, *times, f"{ours / theirs:.2f}x", target]


def import_row(case):
    ours, megabytes = timed(TIDL, "import", case.config)
    reader = Reader(read_job(Settings.read(case.config, None), silent).contracts)
    (batch,) = reader.batches(reader.frames(list_samples(Path("samples.txt"))), case.model.samples)
    (frames,) = batch.exact(reader.contracts)
    start = time.perf_counter()
    onnx_peer.quantise("f.onnx", frames, "Percentile", per_channel=False)
    theirs = time.perf_counter() - start
    job = f"import {case.model.title}, {len(frames)} samples ({megabytes:,.0f} MB)"
    return row(job, "ONNX Runtime's percentile calibration", ours, theirs, "1x, then 0.5x")


def export_row(case):
    net, params = case.binaries()
    export_onnx(net, "exported.onnx", params)

    def measure():
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cv2.getNumThreads()
        session = onnxruntime.InferenceSession("exported.onnx", options)
        name = session.get_inputs()[0].name
        return case.per_frame(lambda frame: session.run(None, {name: frame}))

    return case.beside_opencv(f"exported {case.model.title} in ONNX Runtime", measure, "0.5x")


def simulate_row(case):
    (net, params), count = case.binaries(), case.model.frames
    case.frames.tofile("frames.y")
    Path("infer.txt").write_text(
        f"netBinFile = {net}\nparamsBinFile = {params}\ninData = frames.y\noutData = out.bin\n"
        f"numFrames = {count}\nquantHistoryParam1 = 0\nquantHistoryParam2 = 0\nquantMargin = 0\n"
    )
    return beside_command(case, "simulate", "infer.txt")


def run_row(case):
    source = case.imported()
    case.frames.tofile("frames.y")
    published.write_list("frames.txt", ["frames.y"] * (case.model.frames // len(case.frames)))
    return beside_command(case, "run", source, "frames.txt")


def beside_command(case, command, *arguments):
    return case.beside_opencv(
        f"{command} {case.model.title}",
        lambda: timed(TIDL, command, *arguments)[0] / case.model.frames,
        "0.6x, then 0.5x",
    )


def runtime_row(case):
    picture = cv2.imread(str(list_samples(Path("samples.txt"))[0].path))
    ours, plain = runtime_peer.both_ways(case.imported(), picture)
    times = [case.per_frame(lambda _, way=way: way()) for way in (ours, plain)]
    job = f"the runtime's own work for a frame of {case.model.title}"
    return row(job, "plain numpy and OpenCV", *times, "0.5x")


def viewer_row(case):
    commands = [TIDL, "viewer", case.binaries()[0]], [sys.executable, "-c", "import numpy"]
    times = np.median([[timed(*command)[0] for command in commands] for _ in range(7)], axis=0)
    return row(f"viewer on {case.model.title}", "`import numpy`", *times, "2x")


# Each job, and the models that it is measured on. The import comes first, for the others to use.
JOBS = {
    "import": (import_row, ["mobilenet", "yolo"]),
    "export": (export_row, ["jacintonet"]),
    "simulate": (simulate_row, list(MODELS)),
    "run": (run_row, list(MODELS)),
    "runtime": (runtime_row, ["yolo"]),
    "viewer": (viewer_row, ["mobilenet"]),
}


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("testdata", type=lambda path: Path(path).absolute())
    parser.add_argument("mobilenet", type=lambda path: Path(path).absolute())
    parser.add_argument("rows", nargs="*")
    given = parser.parse_args()
    names = {(job, name): {job, name, f"{job}-{name}"} for job in JOBS for name in JOBS[job][1]}
    if unknown := set(given.rows).difference(*names.values()):
        parser.error(f"no row is called {', '.join(unknown)}")
    cases, rows = {}, []
    with tempfile.TemporaryDirectory() as scratch:
        for (job, name), own_names in names.items():
            if not given.rows or own_names.intersection(given.rows):
                Path(scratch, name).mkdir(exist_ok=True)
                with contextlib.chdir(Path(scratch, name)):
                    if name not in cases:
                        cases[name] = Case(name, given.testdata, given.mobilenet)
                    rows.append(JOBS[job][0](cases[name]))
                print(*rows[-1], sep=" | ", file=sys.stderr)
    table(["Job", "Peer", "Ours", "Peer's", "Ratio", "Target"], rows)
    print(f"\n{machine()}")


if __name__ == "__main__":
    main()
