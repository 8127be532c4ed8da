"""The accuracy of hard nets, with each import's time and memory, and its estimated board time.

python benchmarks/hard.py TESTDATA MODELS [--only NAME ...] [--set KEY=VALUE ...] [--peer]

MODELS holds what export_timm.py writes. The float answers come from ONNX Runtime or LiteRT, and
ours from the written files on the simulator.
"""

import argparse
import contextlib
import json
import os
import tempfile
from pathlib import Path

import onnx_peer
from common import TIDL, float_runner, machine, table, timed, write_config
from hard_models import MODELS
from tidl_importer.api.running import open_runnable
from tidl_importer.compiler.job import read_job
from tidl_importer.config.settings import Settings
from tidl_importer.progress import silent
from tidl_importer.samples.listing import list_samples
from tidl_importer.samples.reading import Reader


def batches(contracts, frames, size):
    reader = Reader(contracts)
    return reader.batches(reader.frames(list_samples(frames)), size)


def float_frames(contracts, frames):
    return (batch.exact(contracts)[0][0] for batch in batches(contracts, frames, 1))


def peer_results(job, samples, frames, measure, truth):
    """ONNX Runtime's int8, per channel, with each of two calibrators."""
    path = onnx_peer.export_whole(onnx_peer.folded(job.graph), "float.onnx")
    for how in ("MinMax", "Percentile"):
        given = float_frames(job.contracts, samples)
        model = onnx_peer.quantise(path, given, how, True, **onnx_peer.sparing(path))
        results = onnx_peer.each_frame(model, float_frames(job.contracts, frames))
        yield measure.compare([measure.answer([x[0] for x in own]) for own in results], truth)


def our_answers(model, frames, measure):
    given = batches(model.contracts, frames, model.staged.long_batch_size)
    model.staged.expect(len(list_samples(frames)))
    return [
        measure.answer([ran.outputs[name][frame] for name in model.output_names])
        for ran in model.staged.stream(batch.data for batch in given)
        for frame in range(ran.frames)
    ]


def children_seconds():
    """Processor time, which other work on the machine does not change as it does the clock's."""
    times = os.times()
    return times.children_user + times.children_system


def row(hard, testdata, models, keys, with_peer):
    file, (samples, frames) = hard.file(testdata, models), hard.frames(testdata)
    config = write_config(inputNetFile=file, sampleInData=samples, **hard.keys | keys)
    start = children_seconds()
    _, megabytes = timed(TIDL, "import", config)
    seconds = children_seconds() - start
    # An import that fails its verdict keeps its files apart.
    source = max(Path().rglob("net.tidl.json"), key=lambda path: path.stat().st_mtime)
    model, job = open_runnable(source, None, silent), read_job(Settings.read(config), silent)
    run, measure = float_runner(file), hard.measure
    truth = [measure.answer(run(frame)) for frame in float_frames(job.contracts, frames)]
    result = measure.compare(our_answers(model, frames, measure), truth)
    board = sum(stage["milliseconds"] for stage in json.loads(source.read_text())["stages"])
    bits = "/".join("8" if x.net.weight_bytes == 1 else "12" for x in model.staged.machines)
    verdict = "FAILED" if "rejected" in source.parts else "OK"
    costs = [f"{seconds:.0f}", f"{megabytes:,.0f}", f"{board:,.0f}"]
    peer = peer_results(job, samples, frames, measure, truth) if with_peer else []
    return [result, verdict, bits, *costs, *peer]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("testdata", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--set", nargs="+", default=[], help="keys for every import")
    parser.add_argument("--peer", action="store_true", help="add ONNX Runtime's int8")
    options = parser.parse_args()
    folders = options.testdata.absolute(), options.models.absolute()
    keys, rows = dict(text.split("=", 1) for text in options.set), []
    print(machine())
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            rows.append([name, *row(MODELS[name], *folders, keys, options.peer)])
            print(*rows[-1], flush=True)
    costs = ["Import, CPU s", "Import, MB", "Board, ms"]
    peer = ["ORT, MinMax", "ORT, Percentile"] if options.peer else []
    table(["Model", "Result", "Verdict", "Bits", *costs, *peer], rows)


if __name__ == "__main__":
    main()
