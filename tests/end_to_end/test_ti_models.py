"""Importing the models behind TI's own nets gives TI's records."""

from pathlib import Path

import numpy as np
import pytest

from support.common import simulated, write_config, write_mnist
from support.ti_nets import MODELS, rebuild_jacintonet
from tidl_importer import check_model, evaluate, import_model
from tidl_proto.net import UNSET_RANGE, Layout, read_net

SCALES = ("weights_q", "zero_weight", "bias_q")


def without_scales(net):
    def plain(tensor):
        return tensor if tensor.range in (UNSET_RANGE, (0, 255)) else tensor.with_range(0, 0)

    net.layout = Layout.CURRENT
    for record in net.records:
        record.outputs = list(map(plain, record.outputs))
        for name in set(SCALES) & record.parameters.named().keys():
            setattr(record.parameters, name, 0)
    return net


def test_the_first_user_s_files_import_unedited(first_user, testdata, tidl):
    ran = tidl("import", "convert.txt")
    assert ran.status == 0
    assert "multiplies by 1/256" in ran.out
    assert "more would help" in ran.out
    ti_s = read_net(testdata / MODELS / "tidl_net_mnist_lenet.bin")
    assert without_scales(read_net(Path("lenet.bin"))) == without_scales(ti_s)

    inputs = testdata / "ti/test/testvecs/input"
    digits = np.fromfile(inputs / "digits10_images_28x28.y", np.uint8).reshape(10, 1, 28, 28)
    classes = simulated(digits, "lenet.bin", "lenetparams.bin")[0].reshape(10, 10).argmax(axis=1)
    assert classes.tolist() == list((inputs / "digits10_labels_10x1.y").read_bytes())

    figures = evaluate("convert.txt", *write_mnist(testdata)).scores[0].figures()
    assert figures["float_top1"] == 0.9905
    assert figures["top1"] >= 0.988


@pytest.mark.parametrize("method", ["accurate", "ti"])
def test_jacintonet_rebuilt_from_ti_s_params(testdata, method):
    ti_s, prototxt = rebuild_jacintonet(testdata)
    frame = testdata / "ti/test/testvecs/input/preproc_0_224x224.y"
    config = write_config(
        inputNetFile=prototxt,
        inputParamsFile="net.caffemodel",
        sampleInData=frame,
        quantMethod=method,
    )
    assert import_model(config).ok
    data = np.fromfile(frame, np.uint8).reshape(1, 3, 224, 224)
    assert simulated(data)[0].argmax() == ti_s.run([data]).outputs[0].data.argmax()
    assert without_scales(read_net(Path("net.bin"))) == without_scales(ti_s.net)


@pytest.mark.parametrize(
    "name", ["cifar_jacintonet11v2", "imagenet_jacintonet11v2", "jsegnet21v2", "jdetnet_voc_dense"]
)
def test_ti_s_prototxts_give_the_records_and_shapes_of_ti_s_nets(testdata, name):
    theirs = read_net(testdata / MODELS / f"tidl_net_{name}.bin")
    _, height, width = theirs.inputs[0].shape
    ours = check_model(
        testdata / f"ti/source/{name}.prototxt", {"inHeight": height, "inWidth": width}
    ).draft.lowered.net

    def outline(net):
        position = {
            tensor.data_id: i for i, record in enumerate(net.records) for tensor in record.outputs
        }
        # TI built its detector with keep_top_k cut from 200 to 20, and its own confidence.
        free = (*SCALES, "kernel_type", "keep_top_k", "confidence_threshold")
        return [
            (
                record.type,
                [position[tensor.data_id] for tensor in record.inputs],
                [
                    (t.shape, t.signed, t.num_dim)
                    for t in record.outputs
                    if record.type.name != "DetectionOutput"
                ],
                {key: value for key, value in record.parameters.named().items() if key not in free},
            )
            for record in net.records
        ]

    assert outline(ours) == outline(theirs)
