"""Float, TI's method, ours and ONNX Runtime's int8, on the same frames.

python benchmarks/accuracy.py TESTDATA MODELS [--only NAME ...] [--no-peer] [--steps] [--chart FILE]

MODELS holds what export_timm.py writes. Ours and TI's are scored on the integer simulator, from
the written files.
"""

import argparse
import contextlib
import tempfile
from pathlib import Path

import numpy as np

import onnx_peer
from chart import write_chart
from common import TIMM, machine, published, table, write_config
from measures import divergences, interval
from tidl_importer import History, Machine, import_model
from tidl_importer.config.steps import Step
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Output
from tidl_importer.quantise.ends import real_ends
from tidl_importer.samples.listing import list_samples
from tidl_importer.samples.reading import Reader
from tidl_runtime.boxes import overlap
from tidl_sim.parallel import in_batches, ordered_map
from tidl_sim.ranges import FROZEN


def photos(testdata):
    lists = published.imagenet(testdata)
    for path, count in zip(lists, (32, 48), strict=False):
        published.write_list(path, path.read_text().splitlines()[:count])
    return lists


MODELS = {
    "MobileNetV2": ("mobilenetv2_softmax.onnx", published.imagenet),
    "SimpleNet-slim": ("caffe/simplenet_slim_imagenet", published.imagenet),
    "ResNet-20": ("caffe/resnet20_cifar10", published.cifar),
    "ResNet-20, from pictures": ("caffe/resnet20_cifar10", published.cifar),
    "ResNet-18": ("resnet18_softmax.onnx", published.imagenet),
    "MobileNet-0.25": ("other/tflite_mobilenet025_128_imagenet", published.imagenet),
    "ResNet-8": ("other/tflite_resnet8_cifar10", published.cifar),
    "LeNet": ("caffe/lenet_nandahkrishna", published.mnist),
    "QR detector": ("caffe/wechat_qr_detect", lambda data: published.qr_scenes(data, (32, 100))),
    "QR super-resolution": ("caffe/wechat_qr_sr", photos),
}
IN_DEPTH = ["MobileNetV2", "ResNet-20", "MobileNet-0.25"]
# A step's worth is measured on this many values of the input, which is 300 of ImageNet's pictures.
STEP_VALUES = 300 * 3 * 224 * 224
# Every method gets the signed bytes that the board gets: the host has rounded and clamped them.
FROM_BYTES = {"ResNet-20"}
WITHOUT = {f"`{step.value}`": {"quantSkipSteps": step.value} for step in Step} | {
    "purchases": {"quantTimeBudget": 0}
}
SCENES, FRAMES_A_SCENE = 50, 8


def best_overlaps(wanted, among):
    """For each DetectionOutput row that scores 0.5 or more, its best IoU within its class."""
    among = among[among[:, 0] >= 0]
    return [
        overlap(row[3:], among[among[:, 1] == row[1], 3:]).max(initial=0)
        for row in wanted[(wanted[:, 0] >= 0) & (wanted[:, 2] >= 0.5)]
    ]


class Case:
    """One model with its test frames, and the float model's answers."""

    def __init__(self, name, testdata, models):
        (source, data), self.from_bytes = MODELS[name], name in FROM_BYTES
        samples, test_set, labels = data(testdata)
        if source.endswith(".onnx"):
            self.config = write_config(inputNetFile=models / source, sampleInData=samples, **TIMM)
        else:
            self.config = published.config_for(testdata, source, samples)
        self.ours = self.imported("ours")
        job = self.ours.draft.job
        (self.contract,), self.graph = job.contracts, onnx_peer.folded(job.graph)
        self.samples, _ = self._read(samples)
        pixels, known = self._read(test_set)
        order = np.random.default_rng(0).permutation(len(pixels))
        self.labels = (np.fromfile(labels, np.uint8) if labels else np.array(known))[order]
        self.stills = pixels[order]
        self.truth = self.in_float(self.stills)

    def _read(self, source):
        reader = Reader([self.contract])
        batches = list(reader.batches(reader.frames(list_samples(Path(source))), 64))
        return np.concatenate([b.pixels[0] for b in batches]), [
            x for b in batches for x in b.labels
        ]

    def imported(self, name, **keys):
        files = {"outputNetFile": f"{name}.bin", "outputParamsFile": f"{name}.params"}
        # Like for like: one net, with 8-bit weights.
        return import_model(self.config, files | {"numParamBits": 8, "hostLayers": "none"} | keys)

    def float_input(self, pixels):
        if self.from_bytes:
            pixels = self.contract.pixels_of(self.contract.to_bytes(pixels))
        return self.contract.exact(pixels, raw=self.from_bytes)

    def exact(self, pixels):
        return (self.float_input(frame[None])[0] for frame in pixels)

    def in_float(self, pixels):
        graph = Graph.of(Output("", node) for node in real_ends(self.graph))
        batches = in_batches(pixels, self.ours.verdict.pairing.machine.batch_size)
        results = ordered_map(lambda batch: graph.run(self.float_input(batch)), batches)
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def simulated(self, result, pixels, history=FROZEN):
        pairing = result.verdict.pairing
        (source,), (contract,) = result.draft.lowered.graph.inputs, result.draft.job.contracts
        machine = Machine.load(result.files["net"], result.files["params"])
        links = [pairing.links[end] for end in real_ends(result.draft.lowered.graph)]
        results = machine.map(
            lambda _, run: [link.decode(run.tensors) for link in links],
            in_batches(pixels, machine.long_batch_size),
            lambda batch: [source.op.run(contract.to_bytes(batch))],
            history,
        )
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def error(self, ends, truth=None):
        """Percent flips; for boxes, 100 x (1 - mean IoU); for pictures, RMS error in levels."""
        truth, head = truth or self.truth, self.graph.outputs[0].node.op
        if isinstance(head, ops.Detection):
            pairs = zip(head.run(*truth), head.run(*ends), strict=True)
            return 100 - 100 * np.mean([iou for pair in pairs for iou in best_overlaps(*pair)])
        if truth[0].ndim == 4:
            return 255 * np.sqrt(np.square(ends[0] - truth[0]).mean())
        return 100 * np.mean(ends[0].argmax(axis=1) != truth[0].argmax(axis=1))

    def top1(self, ends):
        if self.labels[0] is None or ends[0].ndim != 2:
            return ""
        return f"{100 * np.mean(ends[0].argmax(axis=1) == self.labels):.2f}"

    def video(self):
        """Scenes that pan and fade for a few frames, and then cut to the next."""
        scenes = self.stills[: SCENES * (1 if self.stills[0].size > 10_000 else 8)]
        frames = [
            np.roll(x, t, axis=2) * (1 - 0.04 * t) for x in scenes for t in range(FRAMES_A_SCENE)
        ]
        return np.array([frame.astype(np.uint8) for frame in frames])

    def ti_method(self):
        """With the better form of input: its rounded weights suffer from a mean left in pixels."""
        forms = [{}]
        if self.contract.mean.any() and not self.contract.signed:
            forms.append({"inElementType": 1})
        results = [self.imported("ti", quantMethod="ti", **keys) for keys in forms]
        scored = [(result, self.simulated(result, self.stills)) for result in results]
        return min(scored, key=lambda pair: self.error(pair[1]))

    def onnx_runtime(self, per_channel):
        """Its better calibrator, judged on the test frames themselves."""
        path = onnx_peer.export(self.graph, "float.onnx")
        models = (
            onnx_peer.quantise(path, self.exact(self.samples), how, per_channel)
            for how in ("MinMax", "Percentile")
        )
        return min(self.error(onnx_peer.run(model, self.exact(self.stills))) for model in models)


def headline(case, name, with_peer):
    _, ti_ends = case.ti_method()
    ends = [ti_ends, case.simulated(case.ours, case.stills)]
    peer = [
        case.onnx_runtime(per_channel) if with_peer else np.nan for per_channel in (False, True)
    ]
    errors = [case.error(ends[0]), *peer, case.error(ends[1])]
    return errors, [name, *(f"{e:.2f}" for e in errors), *map(case.top1, (case.truth, *ends))]


def moving(case, name):
    video = case.video()
    truth, histories = case.in_float(video), (FROZEN, History())
    errors = [case.error(case.simulated(case.ours, video, history), truth) for history in histories]
    return [name, *(f"{error:.2f}" for error in errors)]


def steps(case):
    """The default's KL divergence, and how many times as large it is without each step."""
    frames = case.stills[: STEP_VALUES // case.stills[0].size]

    def divergences_of(result):
        return divergences(case.simulated(result, frames)[0], case.truth[0][: len(frames)])

    default = divergences_of(case.ours)
    yield f"{default.mean():.4f}"
    for keys in WITHOUT.values():
        pairs = np.c_[divergences_of(case.imported("step", **keys)), default]
        yield interval(lambda x: x[:, 0].sum() / x[:, 1].sum(), pairs, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("testdata", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--no-peer", action="store_true", help="leave out ONNX Runtime")
    parser.add_argument("--steps", action="store_true", help="add each step's worth, and video")
    parser.add_argument("--chart", type=Path, help="write an SVG chart")
    options = parser.parse_args()
    folders = options.testdata.absolute(), options.models.absolute()
    print(machine())
    errors, rows, moved, worth = {}, [], [], {}
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            case = Case(name, *folders)
            errors[name], row = headline(case, name, not options.no_peer)
            rows.append(row)
            print(*row, flush=True)
            if options.steps and name in IN_DEPTH:
                moved.append(moving(case, name))
                worth[name] = list(steps(case))
                print(moved[-1], worth[name], flush=True)
    table(
        [
            "Model",
            "TI's method",
            "ORT per tensor",
            "ORT per channel",
            "Ours",
            "Float top-1",
            "TI's top-1",
            "Our top-1",
        ],
        rows,
    )
    if worth:
        table(["Flips on video, %", "Frozen", "20/5/0"], moved)
        labels = ["the default's KL", *(f"without {step}" for step in WITHOUT)]
        table(["", *worth], zip(labels, *worth.values(), strict=True))
    if options.chart:
        write_chart(errors, options.chart)


if __name__ == "__main__":
    main()
