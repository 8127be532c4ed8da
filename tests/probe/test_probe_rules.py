"""Every assumption has probes, and each probe catches a simulator that breaks its rule."""

from itertools import combinations

import numpy as np
import pytest

from tidl_importer.probe.catalogue import CONTROL, PLANS, rules
from tidl_importer.probe.judging import Outcome, agree, judge
from tidl_importer.probe.results import Failed, Ran
from tidl_proto.net import LayerType
from tidl_sim import fixed, ranges
from tidl_sim.assumptions import ASSUMPTIONS, assumptions_of
from tidl_sim.fixed import Tensor
from tidl_sim.kernels import base, heads, merging, pooling, weighted
from tidl_sim.machine import Machine, Run

ASSUMED = {assumption.subject: assumption for assumption in ASSUMPTIONS}
DEPTHWISE_NUMBERS = "a depthwise convolution with 8-bit weights, signed data or no ReLU6"
UNSEEN_MAX_POOL = "max pooling other than 1x1/1, 2x2/2, 3x3/1 and 3x3/2"
# Forms that no net can have without a second assumption.
ALSO_RESTS_ON = {
    "detection-on-eve": {"DetectionOutput"},
    "max-stride-3": {UNSEEN_MAX_POOL},
    "max-unequal-strides": {UNSEEN_MAX_POOL},
    "depthwise-method-0": {DEPTHWISE_NUMBERS},
    "depthwise-stride-2": {DEPTHWISE_NUMBERS},
    "depthwise-5x5": {DEPTHWISE_NUMBERS},
    "depthwise-1x1": {DEPTHWISE_NUMBERS},
    "output-read": {"several outputs"},
}


def rule_of(subject):
    return next(rule for rule in rules() if rule.subject == subject)


def board_runs(probes):
    """What the simulator gives as it now stands, from the binaries and a frame at a time."""
    runs = {}
    for name, trial in probes:
        frames = ([x[i : i + 1] for x in trial.frames] for i in range(len(trial.frames[0])))
        results = Machine.from_bytes(*trial.binaries()).stream(frames, trial.history)
        output = b"".join(run.output_bytes() for run in results)
        runs |= {(name, cores): Ran(output) for cores in trial.placements}
    return runs


def verdicts(runs):
    return {verdict.rule.subject: verdict for verdict in judge(runs, {"EVE", "DSP"})}


def test_no_plan_is_left_from_an_assumption_that_has_gone():
    assert set(PLANS) <= set(ASSUMED)


@pytest.mark.parametrize("subject", ASSUMED)
def test_an_assumption_has_probes_that_trigger_it(subject):
    probes = rule_of(subject).probes

    assert probes, "add nets for it to tidl_importer/probe/catalogue.py"
    for probe in probes:
        assert ASSUMED[subject] in assumptions_of(probe.trial.machine().net), probe.name


def test_a_probe_rests_on_no_other_assumption_that_it_can_avoid():
    others = {
        probe.name: {a.subject for a in assumptions_of(probe.trial.net)} - {rule.subject}
        for rule in rules()
        for probe in rule.probes
    }

    assert {name: found for name, found in others.items() if found} == ALSO_RESTS_ON
    assert len(others) == sum(len(rule.probes) for rule in rules())


def test_the_probes_of_a_rule_tell_all_its_readings_apart():
    for rule in rules():
        outputs = {"ours": [trial.output() for _, trial in rule.probes]}
        outputs |= {r.text: [r.output(trial) for _, trial in rule.probes] for r in rule.readings}
        trials = [trial for _, trial in rule.probes]
        for a, b in combinations(outputs, 2):
            assert not all(map(agree, trials, outputs[a], outputs[b])), (rule.subject, a, b)


def test_every_rule_holds_on_the_unchanged_simulator():
    runs = board_runs(probe for rule in rules() for probe in rule.probes)

    assert {verdict.outcome for verdict in verdicts(runs).values()} == {Outcome.HOLDS}


def spoil_last_column(patch, chosen):
    """The records that `chosen(net)` gives get one column wrong, as a bad border would."""
    usual = Machine.step

    def step(self, index, tensors, ranges=None):
        result = usual(self, index, tensors, ranges)
        if index in chosen(self.net):
            result.outputs[0].data = result.outputs[0].data.copy()
            result.outputs[0].data[..., -1] += 16
        return result

    patch.setattr(Machine, "step", step)


def records_under(assumption, net):
    """An input is not computed, so the layers that read it stand for it."""
    indexes = assumptions_of(net).get(assumption, [])
    data = [net.records[i] for i in indexes if net.records[i].type == LayerType.Data]
    inputs = {tensor.data_id for record in data for tensor in record.outputs}
    readers = [i for i, r in enumerate(net.records) if inputs & {t.data_id for t in r.inputs}]
    return indexes + readers


@pytest.mark.parametrize("subject", ASSUMED)
def test_each_probe_catches_a_simulator_that_gets_only_its_form_wrong(subject):
    probes = [*rule_of(CONTROL).probes, *rule_of(subject).probes]
    with pytest.MonkeyPatch.context() as patch:
        spoil_last_column(patch, lambda net: records_under(ASSUMED[subject], net))
        runs = board_runs(probes)

    found = verdicts(runs)

    assert found[CONTROL].outcome == Outcome.HOLDS
    assert {finding.outcome for finding in found[subject].findings} == {Outcome.DIFFERS}


def wrap(patch, owner, name, change):
    """Replace a function by `change(usual, *arguments)`."""
    usual = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments: change(usual, *arguments))


def last_wins(usual, kernel, inputs, ranges):
    data = inputs[0].data.astype(int)
    place = np.arange(data.shape[1]).reshape(-1, 1, 1)
    return usual(kernel, [Tensor(16 * data + place, inputs[0].q)], ranges)


def true_product_q(usual, kernel, inputs):
    return base.Accumulator(usual(kernel, inputs).values, inputs[0].q * inputs[1].q // 255)


def zero_border(usual, data, window):
    edges = [(0, 0), (0, 0), *zip(window.before, window.after, strict=True)]
    return usual(np.pad(data, edges), type(window)(window.kernel, window.stride))


def counts_inside(usual, kernel, inputs):
    result, (x,) = usual(kernel, inputs), inputs
    full = usual(kernel, [Tensor(np.ones_like(x.data), x.q)]).values
    weight = 4096 // np.prod(pooling.pooling_window(kernel.record).kernel)
    return base.Accumulator(result.values / weight * (4096 // (full / weight)), result.q)


def loses_q(usual, *arguments):
    result = usual(*arguments)
    result.outputs[0].q = np.ones_like(result.outputs[0].q)
    return result


def always_8_bits(usual, net, record, params):
    return base.StoredLayer(record, params)


def short_q(usual, *arguments):
    return usual(*arguments) & 0xFFFF


def rounded_factors(usual, qs):
    return fixed.div(256 * qs.max(axis=0), qs), 256 * qs.max(axis=0)


def unsigned_inputs(usual, kernel, inputs):
    return usual(kernel, [Tensor(x.data.view(np.uint8), x.q) for x in inputs])


def in_32_bits(usual, values, k, signed, shift, rectified, ceiling):
    product = (values.clip(0).astype(np.int64) * k[0] + 2**31) % 2**32 - 2**31
    return ((product + 2**15) >> 16).clip(0, 255).astype(np.uint8)


def ranges_always(history):
    return lambda usual, machine, frames, _: usual(machine, frames, history)


def reversed_outputs(usual, run):
    run.outputs.reverse()
    return usual(run)


# The rule, what is changed in the simulator, and words of the reading that must be found.
CHANGES = [
    ("ArgMax", heads.ArgMaxKernel, "run", last_wins, "the last of equal"),
    ("EltWise product", merging.EltWiseKernel, "accumulate", true_product_q, "the true one"),
    ("EltWise sum", merging, "eltwise_factors", rounded_factors, "rounded to the nearest"),
    (
        "EltWise of a signed and an unsigned input",
        merging.EltWiseKernel,
        "accumulate",
        unsigned_inputs,
        "read as unsigned",
    ),
    ("max pooling of signed data past the edge", pooling, "max_pool", zero_border, "read as 0"),
    (
        "windowed average pooling",
        pooling.AveragePoolingKernel,
        "accumulate",
        counts_inside,
        "inside the map",
    ),
    ("global max pooling", pooling.MaxPoolingKernel, "run", loses_q, "becomes 1"),
    ("strideOffsetMethod 1", weighted.Window, "same", lambda _, window, size: window, "method 0"),
    ("weights over 8 bits", base.StoredLayer, "of", always_8_bits, "always 16"),
    ("a tensor whose Q is above any in TI's nets", fixed, "output_q", short_q, "16 bits"),
    ("several outputs", Run, "output_bytes", reversed_outputs, "reverse order"),
    (
        "a ReLU6 whose range is above its clip",
        fixed,
        "relu6_limit",
        lambda usual, q: 100 * usual(q),
        "only the end of the range",
    ),
    ("a ReLU6 whose accumulator goes far past its clip", fixed, "rescale", in_32_bits, "overflows"),
    *(
        (subject, Machine, "stream", ranges_always(history), words)
        for subject, history, words in [
            ("frozen ranges", ranges.BOARD_DEFAULT, "move as by default"),
            ("moving ranges", ranges.History(20, 20), "quantHistoryParam1 applies"),
            ("quantMargin", ranges.FROZEN, "does nothing"),
        ]
    ),
]


@pytest.mark.parametrize(
    ("subject", "owner", "name", "change", "words"), CHANGES, ids=[row[0] for row in CHANGES]
)
def test_a_changed_rule_is_named(subject, owner, name, change, words):
    probes = rule_of(subject).probes
    with pytest.MonkeyPatch.context() as patch:
        wrap(patch, owner, name, change)
        runs = board_runs(probes)

    verdict = verdicts(runs)[subject]

    assert verdict.outcome == Outcome.OTHER_READING
    for finding in verdict.findings:
        assert finding.outcome == Outcome.HOLDS or any(words in r for r in finding.readings)


def test_the_handover_probe_catches_a_q_that_is_lost_between_cores():
    ((_, trial),) = rule_of("a tensor that goes from an EVE to a DSP").probes
    machine = trial.machine()
    eve, dsp = ([i for i, r in enumerate(trial.net.records) if r.group == g] for g in (1, 2))
    (handed,) = machine.only(eve).run(trial.frames).outputs

    def received(q):
        return machine.only(dsp).run([Tensor(handed.data, q)]).output_bytes()

    assert agree(trial, trial.output(), received(handed.q))
    assert not agree(trial, trial.output(), received(np.array([255])))


def test_a_failure_is_not_blamed_on_a_rule_whose_probe_rests_on_a_failed_one():
    refusal = Failed("refused", "no")
    runs = {("two-outputs", "EVE"): refusal}
    runs |= {("output-read", cores): refusal for cores in ("EVE", "DSP")}

    on_eve, on_dsp = verdicts(runs)["an output that a layer also reads"].findings

    assert (on_eve.outcome, on_eve.rests_on) == (Outcome.UNSETTLED, ("several outputs",))
    assert on_dsp.outcome == Outcome.REFUSED


def test_a_wrong_control_unsettles_what_fails_beside_it():
    probes = [*rule_of(CONTROL).probes, *rule_of("Deconv2D").probes]
    with pytest.MonkeyPatch.context() as patch:
        spoil_last_column(patch, lambda net: [1])
        runs = board_runs(probes)

    found = verdicts(runs)

    assert {finding.outcome for finding in found[CONTROL].findings} == {Outcome.DIFFERS}
    assert found["Deconv2D"].outcome == Outcome.UNSETTLED


@pytest.mark.parametrize(("error", "agrees"), [(1e-4, True), (0.01, False), (np.nan, False)])
def test_boxes_may_differ_by_rounding_only(error, agrees):
    ((_, trial),) = rule_of("DetectionOutput").probes
    rows = np.frombuffer(trial.output(), "<f4").reshape(-1, 7).copy()
    rows[:, 2:] += error

    assert agree(trial, trial.output(), rows.tobytes()) == agrees
