"""Fit the time model to TI's published board times, and test it on nets left out of the fit.

python benchmarks/cost_model.py TESTDATA
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np

from tidl_importer.device.cores import can_be_dense
from tidl_importer.device.cost import NS_PER_BYTE, RATES, Core, work
from tidl_proto.net import LayerType, read_net

# Milliseconds a frame, from TI's Processor SDK 6.3 manual, tidl-api's docs, and the
# message of its commit cf76aac (a BeagleBone AI):
# net, file, share of weights that are not zero, EVE, DSP, and EVE with the tail on a DSP.
TIMES = [
    ("JacintoNet11", "imagenet_jacintonet11v2", 1, 181, 371, 154),
    ("JacintoNet11", "imagenet_jacintonet11v2", 0.27, 92, 116, 58),
    ("JacintoNet11", "imagenet_jacintonet11v2", 0.27, None, None, 69),
    ("MobileNetV1", "mobilenet_1_224", 1, 155, 717, 140),
    ("MobileNetV2", "mobilenet_2_224", 1, 146, 409, 138),
    ("SqueezeNet", "squeezeNet1.1", 1, 180, 434, None),
    ("InceptionV1", "inceptionv1_224", 1, 362, 1455, 328),
    ("JSegNet21", "jsegnet21v2", 1, 1005, 3826, None),
    ("JSegNet21", "jsegnet21v2", 0.24, 299, 1101, None),
    ("JSegNet21", "jsegnet21v2", 0.24, 251.8, 812.7, None),
    ("JDetNet", "jdetNet_ssd", 0.38, None, None, 159),
    ("LeNet", "mnist_lenet", 1, 3.09, None, None),
]


def observations(testdata):
    """(core, net, what was timed, its work, milliseconds)."""
    for name, file, density, eve, dsp, split in TIMES:
        net = read_net(testdata / f"ti/test/testvecs/config/tidl_models/tidl_net_{file}.bin")
        amounts = np.array([work(r, density, kernel_of(r, density)) for r in net.records])
        last = max(i for i, r in enumerate(net.records) if r.type == LayerType.Convolution)
        label = "dense" if density == 1 else "sparse"
        # The two cores overlap, so the split time is that of the EVE's part.
        for core, what, done, time in (
            (Core.EVE, label, amounts, eve),
            (Core.DSP, label, amounts, dsp),
            (Core.EVE, f"{label}, no tail", amounts[: last + 1], split),
        ):
            if time:
                yield core, name, what, done.sum(axis=0), time


def kernel_of(record, density):
    return int(
        record.type == LayerType.Convolution and density == 1 and can_be_dense(record.parameters)
    )


def fit(rows):
    """The rates, none negative, with the least squared relative error. The last is given."""
    shares = np.array([amounts / time / 1e6 for *_, amounts, time in rows])
    shares, left = shares[:, :-1], 1 - NS_PER_BYTE * shares[:, -1]
    candidates = []
    for used in product((0, 1), repeat=shares.shape[1]):
        scale = shares.max(axis=0)
        rates = np.linalg.lstsq(shares / scale * used, left)[0] / scale * used
        if rates.min() >= 0:
            candidates.append((np.square(shares @ rates - left).sum(), rates.tolist()))
    return np.array([*min(candidates)[1], NS_PER_BYTE])


def left_out_errors(testdata):
    rows = list(observations(testdata))
    for core, name, what, amounts, time in rows:
        rates = fit([row for row in rows if row[0] is core and row[1] != name])
        yield core, name, what, time, amounts @ RATES[core] / 1e6, amounts @ rates / 1e6


def main(testdata):
    for core in Core:
        rates = fit([row for row in observations(testdata) if row[0] is core])
        print(f"{core}: Work({', '.join(f'{abs(rate):.4g}' for rate in rates)})")
    print(
        "\n| Net | Core | TI's ms | Estimate | With the net left out | Error"
        " |\n|---|---|---|---|---|---|"
    )
    errors = []
    for core, name, what, time, fitted, left_out in left_out_errors(testdata):
        errors.append(abs(left_out / time - 1))
        print(
            f"| {name}, {what} | {core.value} | {time:g} | {fitted:.0f} | {left_out:.0f} |"
            f" {left_out / time - 1:+.0%} |"
        )
    print(
        f"\nleft out: mean error {np.mean(errors):.0%}, median {np.median(errors):.0%}, worst"
        f" {max(errors):.0%}"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
