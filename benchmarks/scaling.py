"""Time and memory of each command, on small and large inputs.

python benchmarks/scaling.py TESTDATA
"""

import contextlib
import sys
import tempfile
from pathlib import Path

from common import TIDL, machine, pictures, published, random_weights, table, timed, write_config
from support.caffe_net import CaffeNet


def write_large_model():
    net = CaffeNet((3, 32, 32))
    net.conv(3, 64, 4, "stride: 4")
    for _ in range(4):
        net.add("ReLU")
        net.dense(4096, 4096)
    net.config()


def jobs(testdata):
    photos = sorted((testdata / "data/imagenet").glob("*.jpg"))
    model = "other/tflite_mobilenet025_128_imagenet"
    for count in (640, 64):
        config = published.config_for(
            testdata, model, published.write_list("samples.txt", photos[:count])
        )
        yield f"import MobileNet-0.25, {count} frames", "import", config
    for count in (1, 10):
        yield (
            f"evaluate it, {count},000 pictures",
            "evaluate",
            config,
            published.write_list("test.txt", photos * count),
        )
    yield "compare it with float", "compare", config
    yield "compare it with traces", "compare", config, "--traces", "tempDir"
    yield "report on it", "report", config
    yield "demo", "demo", "demo"
    yield "check ResNet-152", "check", testdata / "prototxt/KaimingHe__ResNet-152-deploy.prototxt"

    prototxt = testdata / "ti/source/jsegnet21v2.prototxt"
    pictures(4, (3, 512, 1024)).tofile("samples.y")
    random_weights(prototxt, "net.caffemodel")
    config = write_config(
        inputNetFile=prototxt,
        inputParamsFile="net.caffemodel",
        sampleInData="samples.y",
        inWidth=1024,
        inHeight=512,
    )
    yield "import JSegNet21 at 1024x512, 4 frames", "import", config
    yield "simulate those frames", "simulate", "net.infer.txt"
    write_large_model()
    yield (
        f"import a {Path('net.caffemodel').stat().st_size / 1e6:.0f} MB caffemodel",
        "import",
        "convert.txt",
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    rows = []
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for job, *command in jobs(folder):
            seconds, megabytes = timed(TIDL, *command)
            rows.append([job, f"{seconds:.1f}", f"{megabytes:,.0f}"])
            print(*rows[-1], flush=True)
    table(["Job", "Seconds", "Peak MB"], rows)
    print(machine())
