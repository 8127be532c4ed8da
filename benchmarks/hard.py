"""The accuracy of hard nets, with each import's time and memory, and its estimated board time.

python benchmarks/hard.py TESTDATA MODELS [--only NAME ...] [--set KEY=VALUE ...]

MODELS holds what export_timm.py writes. The float answers come from ONNX Runtime or LiteRT, and
ours from the written files on the simulator.
"""

import argparse
import contextlib
import json
import os
import tempfile
from pathlib import Path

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


def float_answers(file, config, frames, measure):
    run, contracts = float_runner(file), read_job(Settings.read(config), silent).contracts
    inputs = (batch.exact(contracts)[0][0] for batch in batches(contracts, frames, 1))
    return [measure.answer(run(frame)) for frame in inputs]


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


def row(hard, testdata, models, keys):
    file, (samples, frames) = hard.file(testdata, models), hard.frames(testdata)
    config = write_config(inputNetFile=file, sampleInData=samples, **hard.keys | keys)
    start = children_seconds()
    _, megabytes = timed(TIDL, "import", config)
    seconds = children_seconds() - start
    # An import that fails its verdict keeps its files apart.
    source = max(Path().rglob("net.tidl.json"), key=lambda path: path.stat().st_mtime)
    model = open_runnable(source, None, silent)
    answers = our_answers(model, frames, hard.measure)
    result = hard.measure.compare(answers, float_answers(file, config, frames, hard.measure))
    board = sum(stage["milliseconds"] for stage in json.loads(source.read_text())["stages"])
    verdict = "FAILED" if "rejected" in source.parts else "OK"
    return [result, verdict, f"{seconds:.0f}", f"{megabytes:,.0f}", f"{board:,.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("testdata", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--set", nargs="+", default=[], help="keys for every import")
    options = parser.parse_args()
    folders = options.testdata.absolute(), options.models.absolute()
    keys, rows = dict(text.split("=", 1) for text in options.set), []
    print(machine())
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            rows.append([name, *row(MODELS[name], *folders, keys)])
            print(*rows[-1], flush=True)
    table(["Model", "Result", "Verdict", "Import, CPU s", "Import, MB", "Board, ms"], rows)


if __name__ == "__main__":
    main()
