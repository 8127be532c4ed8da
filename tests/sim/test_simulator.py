"""The float32 kernels against the rules, written out in plain integers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.caffe_net import small_classifier
from support.common import pictures
from tidl_importer import History, InputError, Machine, import_model
from tidl_proto import record_parameters as rp
from tidl_proto.net import Descriptor, LayerType, Net, Record
from tidl_proto.params import RecordParams
from tidl_sim import fixed
from tidl_sim.ranges import GivenRanges


def tensor(data_id, shape, signed=0, q=0, peak=0):
    return Descriptor(data_id, signed, 4, q, 0, peak, 0, 0, 0, 1, *shape)


def one_layer(kind, parameters, source, result, params=None, copies=1, method=0):
    records = [
        Record(LayerType.Data, outputs=[source]),
        Record(kind, parameters, [source] * copies, [result], stride_offset_method=method),
    ]
    return Machine(Net(records), [RecordParams(), params or RecordParams()])


def rescaled(accumulator, peak, signed):
    top = 127 if signed else 255
    k = max((top * 65536 + peak // 2) // peak, 1)
    return np.clip((accumulator * k + 32768) >> 16, -128 * signed, top)


@given(st.integers(1, 2**25), st.booleans(), st.integers(0, 99))
def test_rescaling_in_float32_is_exact(peak, signed, seed):
    values = (
        np.random.default_rng(seed)
        .integers(-2 * peak, 2 * peak, (1, 1, 1, 4096))
        .clip(-(2**24), 2**24)
    )
    k = fixed.multiplier(np.array([peak]), signed)
    assert (
        fixed.rescale(values.astype(np.float32), k, signed) == rescaled(values, peak, signed)
    ).all()


@given(st.integers(0, 10**6))
def test_convolution_is_the_integer_rule(seed):
    random = np.random.default_rng(seed)
    groups, kernel, stride, dilation, signed, relu = (
        int(random.choice(c)) for c in ((1, 2, 6), (1, 3, 5), (1, 2), (1, 2), (0, 1), (0, 1, 2))
    )
    inputs, outputs, pad = 6 * int(random.choice([1, 1, 60])), 6, int(random.integers(3))
    span = (kernel - 1) * dilation + 1
    size = [(n + 2 * pad - span) // stride + 1 for n in (11, 13)]
    weights = random.integers(0, 256, (outputs, inputs // groups, kernel, kernel))
    bias, zero = random.integers(-32768, 32768, outputs), int(random.choice([0, 120]))
    data = random.integers(-128 * signed, 256 - 128 * signed, (2, inputs, 11, 13))

    padded = np.pad(data, ((0, 0), (0, 0), (pad, pad), (pad, pad)))
    total = (
        np.zeros((2, outputs, *size), np.int64)
        + ((bias * (900 * 70001 // 123457) + 128) >> 8)[:, None, None]
    )
    for output, row, column in np.ndindex(outputs, kernel, kernel):
        first = output // (outputs // groups) * (inputs // groups)
        taps = padded[
            :,
            first : first + inputs // groups,
            row * dilation :: stride,
            column * dilation :: stride,
        ]
        total[:, output] += np.einsum(
            "nchw,c->nhw", taps[:, :, : size[0], : size[1]], weights[output, :, row, column] - zero
        )
    accumulator_q = 900 * 70001 // 256
    total = total.clip(0, (6 * accumulator_q + 255) >> 8 if relu == 2 else None) if relu else total
    peak = max(int(np.abs(total).max() * 0.8), 1)

    p = rp.ConvParameters.of(
        in_channels=inputs, out_channels=outputs, groups=groups, weights_q=70001, bias_q=123457,
        zero_weight=zero, enable_bias=1, enable_relu=relu > 0, relu_type=2 * (relu == 2),
        **{f"{name}_{axis}": value for axis in "hw" for name, value in
           (("kernel", kernel), ("stride", stride), ("dilation", dilation), ("pad", pad))},
    )  # fmt: skip
    source, result = (
        tensor(0, (inputs, 11, 13), signed, 900),
        tensor(1, (outputs, *size), int(not relu), peak=peak),
    )
    machine = one_layer(
        LayerType.Convolution,
        p,
        source,
        result,
        RecordParams(weights.astype(np.uint8).ravel(), bias.astype(np.int16)),
    )
    run = machine.run(
        [data.astype(np.int8 if signed else np.uint8)], GivenRanges({}, needs_seen=True)
    )
    assert (run.outputs[0].data == rescaled(total, peak, int(not relu))).all()
    assert (run.steps[1].seen[:, 1] == total.max(axis=(1, 2, 3))).all()


def test_windowed_average_divides_by_the_kernel_s_area_at_the_edge_too():
    p = rp.PoolParameters.of(
        channels=1, pool_type=1, kernel_w=3, kernel_h=3, stride_w=2, stride_h=2
    )
    machine = one_layer(
        LayerType.Pooling, p, tensor(0, (1, 4, 4), q=255), tensor(1, (1, 2, 2), peak=4096 * 255)
    )
    assert machine.run([np.full((1, 1, 4, 4), 90, np.uint8)]).outputs[0].data.ravel().tolist() == [
        90,
        60,
        60,
        40,
    ]


@pytest.mark.parametrize(("method", "expected"), [(0, [1, 3]), (1, [2, 3])])
def test_stride_offset_method_moves_the_window(method, expected):
    p = rp.PoolParameters.of(channels=1, kernel_w=3, kernel_h=1, stride_w=2, stride_h=1, pad_w=1)
    machine = one_layer(
        LayerType.Pooling, p, tensor(0, (1, 1, 4), q=255), tensor(1, (1, 1, 2)), method=method
    )
    assert (
        machine.run([np.arange(4, dtype=np.uint8).reshape(1, 1, 1, 4)])
        .outputs[0]
        .data.ravel()
        .tolist()
        == expected
    )


@pytest.fixture
def doubler():
    """Its accumulator is 512 times its input."""
    p = rp.EltwiseParameters.of(channels=1, eltwise_type=rp.EltwiseType.SUM, input_count=2)
    return one_layer(
        LayerType.EltWise,
        p,
        tensor(0, (1, 1, 1), q=255),
        tensor(1, (1, 1, 1), peak=51200),
        copies=2,
    )


def peaks(machine, values, *settings):
    frames = np.array(values, np.uint8).reshape(-1, 1, 1, 1)
    return np.concatenate(
        [run.steps[1].used[:, 1] for run in machine.stream([[frames]], *settings)]
    ).tolist()


def test_a_range_moves_after_its_frame_and_more_slowly_after_ten(doubler):
    expected = [51200]
    for frame in range(12):
        expected.append(expected[-1] + (102400 - expected[-1]) * (20 if frame < 10 else 5) // 100)
    assert peaks(doubler, [200] * 13, History(20, 5, 0)) == expected
    assert peaks(doubler, [200] * 3, History(0, 0, 0)) == [51200] * 3
    assert peaks(doubler, [200] * 2, History(0, 0, 10)) == [56320] * 2


def test_each_core_keeps_its_own_ranges(doubler):
    assert peaks(doubler, [200, 50, 0, 0], History(100, 100, 0), 2) == [51200, 51200, 102400, 25600]


@pytest.mark.parametrize("size", [1, 3, 40])
def test_results_do_not_depend_on_batches_or_threads(size):
    import_model(small_classifier().config())
    machine, frames = Machine.load("net.bin", "params.bin"), pictures(40, (3, 12, 12), seed=5)

    def logits(step):
        runs = machine.stream(
            ([frames[i : i + step]] for i in range(0, 40, step)), History(20, 5, 3), cores=2
        )
        return b"".join(run.steps[len(run.steps) - 1].outputs[0].data.tobytes() for run in runs)

    assert logits(size) == logits(7)


def test_a_q_over_32_bits_is_refused_by_name():
    p = rp.BatchNormParameters.of(channels=1, weights_q=2**30, bias_q=2**30)
    params = RecordParams(np.ones(1, np.uint8), np.zeros(1, np.int16))
    machine = one_layer(
        LayerType.BatchNorm, p, tensor(0, (1, 1, 1), q=2**20), tensor(1, (1, 1, 1), peak=9), params
    )
    with pytest.raises(InputError, match=r"record 1 .* 32 bits: its output's Q"):
        list(machine.stream([[np.ones((1, 1, 1, 1), np.uint8)]] * 9, History()))


def test_an_accumulator_over_32_bits_is_refused_by_name():
    p = rp.InnerProductParameters.of(
        in_nodes=4096, out_nodes=1, weights_q=1, bias_q=1, zero_weight=-4000
    )
    params = RecordParams(np.ones(4096, np.uint8), np.zeros(1, np.int16))
    with pytest.raises(InputError, match="32 bits: its accumulator"):
        one_layer(
            LayerType.InnerProduct,
            p,
            tensor(0, (1, 1, 4096), q=255),
            tensor(1, (1, 1, 1), peak=9),
            params,
        )
