"""Long runs in ONNX Runtime give the numpy kernels' bytes, and are started only when they pay."""

import sys

import numpy as np
import pytest

from tidl_importer import Machine
from tidl_sim.onnx_form import session
from tidl_sim.onnx_form.records import run_on_noise
from tidl_sim.onnx_form.rounding import Rule, linear_forms
from tidl_sim.ranges import BOARD_DEFAULT

MANY = 10**9


def published(testdata, name):
    folder = testdata / "ti/test/testvecs/config/tidl_models"
    return Machine.load(folder / f"tidl_net_{name}.bin", folder / f"tidl_param_{name}.bin")


def frames_for(machine, count):
    random = np.random.default_rng(1)
    return [random.integers(0, 256, (count, *x.shape), np.uint8) for x in machine.inputs]


@pytest.mark.parametrize("signed", [0, 1])
def test_a_chosen_scale_is_right_for_every_accumulator(signed):
    counts = []
    for k in [*range(40, 300, 7), 64, 128, 1000, 4096, 32768, 65536, 100_001]:
        reach = (300 << 16) // k
        accumulators = np.arange(-reach, reach)
        limits = (-128, 127) if signed else (0, 255)
        wanted = ((accumulators * k + 32768) >> 16).clip(*limits) + 128 * signed
        forms = linear_forms(Rule.plain(k, signed))
        counts.append(len(forms))
        results = [
            np.rint((accumulators + form.offset).astype(np.float32) * form.scale) + form.zero
            for form in forms
        ]
        assert not forms or (np.max(results, axis=0).clip(0, 255) == wanted).all(), k
    assert counts.count(0) < len(counts) / 10


@pytest.mark.parametrize(
    ("name", "signed_weights"),
    [("jacintonet_cntrllayers", False), ("squeezeNet1.1", True), ("jdetNet_ssd", True)],
)
def test_a_session_gives_numpy_s_bytes(testdata, name, signed_weights):
    machine = published(testdata, name)
    numpy_s = machine.run(frames_for(machine, 1 if name == "jdetNet_ssd" else 3))
    # Where int8 weights saturate, every case runs on uint8.
    signed_weights &= session.is_exact_here(True)
    quick = session.Session(machine, run_on_noise(machine), signed_weights)
    found = quick.run({x.data_id: numpy_s.tensors[x.data_id] for x in machine.inputs})
    assert {x.data_id for x in machine.outputs} <= set(found)
    for data_id, tensor in found.items():
        np.testing.assert_array_equal(tensor.data, numpy_s.tensors[data_id].data, strict=True)
        np.testing.assert_array_equal(tensor.q, numpy_s.tensors[data_id].q)


def test_uint8_weights_are_exact_on_this_processor():
    assert session.is_exact_here(False)


def test_only_a_long_run_starts_it_and_inner_tensors_are_still_there(testdata):
    machine = published(testdata, "cifar_jacintonet11v2")
    data = frames_for(machine, 5)
    slow = machine.run(data)
    assert not machine.expect(20)
    assert machine.expect(MANY)
    (quick,) = machine.stream([data])
    assert quick.output_bytes(with_q=True) == slow.output_bytes(with_q=True)
    assert quick.steps.keys() == slow.steps.keys()
    assert all((quick.tensors[i].data == x.data).all() for i, x in slow.tensors.items())


def test_moving_ranges_and_single_groups_are_not_run_by_the_whole_net_s_session(testdata):
    machine, plain = (published(testdata, "cifar_jacintonet11v2") for _ in range(2))
    data = frames_for(machine, 5)
    assert machine.expect(MANY)
    (moved,), (wanted,) = (own.stream([data], BOARD_DEFAULT) for own in (machine, plain))
    assert moved.output_bytes() == wanted.output_bytes() != plain.run(data).output_bytes()
    part = machine.only(list(machine.kernels)[:3])
    assert part.run_frozen(data).output_bytes() == part.run(data).output_bytes()
    assert part.expect(MANY)
    assert part.run_frozen(data).output_bytes() == part.run(data).output_bytes()


def test_numpy_runs_it_without_the_package_or_on_a_processor_that_fails_the_check(
    testdata, monkeypatch
):
    monkeypatch.setattr(session, "is_exact_here", lambda signed_weights: False)
    assert not published(testdata, "cifar_jacintonet11v2").expect(MANY)
    monkeypatch.undo()
    monkeypatch.delitem(sys.modules, session.__name__)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert not published(testdata, "cifar_jacintonet11v2").expect(MANY)
