"""The simulator's rules against the Qs in TI's nets, and against results from real boards."""

import cv2
import numpy as np
import pytest

from support.ti_nets import MODELS
from tidl_proto import record_parameters as rp
from tidl_proto.net import LayerType, read_net
from tidl_sim.assumptions import assumptions_of
from tidl_sim.fixed import relu6_limit
from tidl_sim.kernels.merging import eltwise_factors
from tidl_sim.machine import Machine
from tidl_sim.scales import follow_q

CAT = "cat-pet-animal-domestic-104827.jpeg"


def followed(testdata, name):
    net = read_net(testdata / MODELS / f"tidl_net_{name}.bin")
    return zip(net.records, follow_q(net), strict=True)


def ti_machine(testdata, name):
    folder = testdata / MODELS
    return Machine.load(folder / f"tidl_net_{name}.bin", folder / f"tidl_param_{name}.bin")


def picture(testdata, name, size):
    image = cv2.imread(str(testdata / "ti/board" / name))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def output_for(machine, image):
    return machine.run([image.transpose(2, 0, 1)[None]]).outputs[0].data[0]


@pytest.mark.parametrize(("name", "saturated"), [("mobilenet_1_224", 27), ("mobilenet_2_224", 30)])
def test_saturated_relu6_layers_store_our_clip(testdata, name, saturated):
    headroom = [
        relu6_limit(scales.accumulator_q) - scales.peak
        for record, scales in followed(testdata, name)
        if record.parameters.named().get("relu_type") == rp.ReluType.RELU6
    ]
    assert min(headroom) == 0
    assert headroom.count(0) == saturated


def test_our_factors_can_make_every_stored_extreme_of_a_sum(testdata):
    values, extremes = np.arange(-128, 128), 0
    for record, scales in followed(testdata, "mobilenet_2_224"):
        if record.type == LayerType.EltWise:
            (first, second), _ = eltwise_factors(np.array(scales.input_qs)[:, None])
            sums = np.add.outer(values * first, values * second)
            extremes += np.isin(record.outputs[0].range, sums).sum()
    assert extremes == 20


@pytest.mark.parametrize("name", ["cifar_jacintonet11v2", "jacintonet_cntrllayers"])
def test_following_q_gives_the_simulator_s_qs(testdata, name):
    machine = ti_machine(testdata, name)
    run = machine.run([np.zeros((1, 3, 32, 32), np.uint8)])
    for index, scales in enumerate(follow_q(machine.net)):
        if machine.net.records[index].type not in (LayerType.Data, LayerType.SoftMax):
            assert scales.output_q == run.steps[index].outputs[0].q[0]


def test_ti_s_nets_hold_no_form_that_we_call_unseen(testdata):
    found = {
        assumption.subject
        for path in (testdata / MODELS).glob("tidl_net_*.bin")
        if "cntrllayers" not in path.name  # its Crop loses its Q, which inflates a peak
        for assumption in assumptions_of(read_net(path))
    }
    # These have no params or reference output to confirm them, or appear in one net alone.
    assert found == {
        "ArgMax",
        "Deconv2D",
        "DetectionOutput",
        "EltWise of a signed and an unsigned input",
        "strideOffsetMethod 1",
        "weights over 8 bits",
    }


def test_the_cat_on_a_beaglebone_ai(testdata):
    machine = ti_machine(testdata, "imagenet_jacintonet11v2")
    scores = output_for(machine, picture(testdata, CAT, (224, 224)))
    assert sorted(scores.ravel(), reverse=True)[:4] == [87, 87, 24, 20]


def test_the_cat_on_an_am57_evm(testdata):
    machine = ti_machine(testdata, "imagenet_jacintonet11v2")
    scores = output_for(machine, picture(testdata, CAT, (256, 256))[16:240, 16:240])
    assert sorted(scores.ravel(), reverse=True)[:3] == [134, 54, 45]


def test_jsegnet_s_classes_are_those_of_ti_s_picture(testdata):
    board = testdata / "ti/board"
    machine = Machine.load(board / "jsegnet21.net.bin", board / "jsegnet21.params.bin")
    photo = picture(testdata, "pexels-photo-972355.jpeg", (1024, 512))
    classes = output_for(machine, photo)[0]
    # TI's picture is 70% photo and 30% class colour, so each class leaves one colour behind.
    colours = (picture(testdata, "pexels-photo-972355-seg.jpg", (1024, 512)) - 0.7 * photo) / 0.3
    present = np.unique(classes)
    palette = np.array([np.median(colours[classes == own], axis=0) for own in present])
    nearest = np.square(colours[:, :, None] - palette).sum(axis=3).argmin(axis=2)
    assert len(present) >= 3
    assert (present[nearest] == classes).mean() > 0.995
