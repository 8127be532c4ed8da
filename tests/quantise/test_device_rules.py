"""The quantiser works with the device's rules, and within the magnitudes of TI's nets."""

import numpy as np
import pytest

from support import published
from support.common import pictures, simulated
from support.onnx_net import OnnxNet
from tidl_importer import Machine, import_model
from tidl_proto import record_parameters as rp
from tidl_proto.net import LayerType

SHAPE = (3, 12, 12)


def records_with_qs():
    """Each computing record of the written net, with its inputs' Qs and its output's."""
    machine = Machine.load("net.bin", "params.bin")
    tensors = machine.run([np.zeros((1, *x.shape), np.uint8) for x in machine.inputs]).tensors
    for record in machine.net.records:
        if record.inputs and record.outputs:
            *inputs, output = (
                int(tensors[x.data_id].q[0]) for x in (*record.inputs, record.outputs[0])
            )
            yield record, inputs, output


@pytest.mark.parametrize("ratio", [0.13, 0.4, 0.77, 1.3, 5])
def test_flooring_an_eltwise_factor_loses_nothing(ratio):
    net = OnnxNet(SHAPE)
    net.conv(3, 4)
    first = net.add("LeakyRelu")  # or the two branches would be merged into one convolution
    net.add("Add", first, net.add("Conv", "data", ratio * net.normal(4, 3, 3, 3)))
    net.conv(4, 4, (1, 1))
    import_model(net.config(quantSkipSteps="ranges"))
    (qs,) = (qs for record, qs, _ in records_with_qs() if record.type == LayerType.EltWise)
    factor = 256 * max(qs) / min(qs)
    assert int(factor) / factor > 0.9993


def test_a_saturated_relu6_stands_for_six():
    net = OnnxNet(SHAPE)
    net.add("Conv", ..., 40 * net.normal(8, 3, 3, 3))
    net.add("Clip", ..., 0.0, 6.0)
    net.add("Conv", ..., np.abs(net.normal(8, 8, 1, 1)))
    import_model(net.config(frames=32, quantSkipSteps="bias rounding"))
    frames = pictures(32, SHAPE, seed=9)
    values, truth = simulated(frames)[0].ravel(), net.runtime(frames / 255).ravel()
    # Left uncorrected, the clip at 6 * 255 / 256 makes this 0.996.
    assert values @ truth / (truth @ truth) == pytest.approx(1, abs=0.0015)
    record, (input_q,), _ = next(records_with_qs())
    assert record.parameters.relu_type == rp.ReluType.RELU6
    clip = (6 * (input_q * record.parameters.weights_q // 256) + 255) >> 8
    assert 0.999 * clip < record.outputs[0].range[1] <= clip


def largest_magnitudes():
    """accQ, outQ, the peak and f, over the layers with weights."""
    found = [
        (
            inputs[0] * p.weights_q // 256,
            output,
            record.outputs[0].range[1],
            inputs[0] * p.weights_q // p.bias_q,
        )
        for record, inputs, output in records_with_qs()
        if isinstance(p := record.parameters, rp.WeightedParameters)
    ]
    return np.max(found, axis=0)


def import_published(testdata, name, **keys):
    photos = sorted((testdata / "data/imagenet").glob("*.jpg"))[::125]
    samples = published.write_list("samples.txt", photos)
    if "lenet" in name:
        samples = published.mnist(testdata)[0]
    import_model(published.config_for(testdata, name, samples, **keys))


@pytest.mark.parametrize(
    "name", ["caffe/lenet_arm", "caffe/mtcnn_det1", "caffe/mtcnn_det3", "other/tf_mnet_arm"]
)
def test_published_models_stay_within_the_magnitudes_of_ti_s_nets(testdata, name):
    import_published(testdata, name, numParamBits=8)
    assert (largest_magnitudes() <= [27_000_000, 64_584, 445_162, 1000]).all()


def test_wide_weights_stay_within_the_magnitudes_of_ti_s_mobilenets(testdata):
    import_published(testdata, "other/tf_mnet_arm", numParamBits=12)
    assert (largest_magnitudes() <= [154_000_000, 64_584, 6_837_059, 12_616]).all()


def test_a_tiny_output_keeps_its_accumulator_s_q_within_ti_s_largest(testdata):
    """This output never passes 0.03, so its own Q has to be in the millions."""
    import_published(testdata, "caffe/yufacedetectnet_v1", outDataNamesList="conv6_3")
    accumulator_q, _, peak, bias_factor = largest_magnitudes()
    assert accumulator_q <= 154_000_000
    assert peak <= 445_162
    assert bias_factor <= 1000
