"""Groups that tidl-api's pipeline can run, and heaps against TI's figures."""

from itertools import pairwise, product

import pytest

from support.caffe_net import small_classifier
from support.ti_nets import MODELS
from tidl_importer import InputError, check_model, import_model, simulate
from tidl_importer.device import heaps
from tidl_importer.device.groups import group_faults
from tidl_proto.net import LayerType, read_net


def checked(model, **keys):
    return check_model(model, keys).draft.lowered.net


def pipeline_runs(net, groups):
    """Passes whole blocks of tensors from group to group, as tidl-api does."""
    made_in = {t.data_id: g for r, g in zip(net.records, groups, strict=True) for t in r.outputs}
    reads = {(t.data_id, g) for r, g in zip(net.records, groups, strict=True) for t in r.inputs}
    foreign = {(tensor, group) for tensor, group in reads if made_in[tensor] != group}
    used = sorted(set(groups) - {0})
    block = {tensor.data_id for tensor in net.inputs}
    for group in used:
        if block != {tensor for tensor, reader in foreign if reader == group}:
            return False
        block = {tensor for tensor, _ in foreign if made_in[tensor] == group}
    consecutive = all(second == first + 1 for first, second in pairwise(used))
    return consecutive and block == {tensor.data_id for tensor in net.outputs}


@pytest.mark.parametrize("outputs", ["conv3", "pool conv3", "conv2 conv3"])
def test_what_is_accepted_is_what_a_pipeline_runs(outputs):
    net = checked(small_classifier().save()[0], outDataNamesList=outputs)
    layers = sum(record.type != LayerType.Data for record in net.records)
    splits = 0
    for choice in product((1, 2, 3), repeat=layers):
        groups = [0, *choice, *[0] * len(net.outputs)]
        if not any(group_faults(net, groups, [""] * len(groups))):
            assert pipeline_runs(net, groups), groups
            splits += len(set(choice)) > 1
    assert splits


@pytest.mark.parametrize(
    ("groups", "outputs", "cause"),
    [
        ("0 1 1 1 3 3 3", "prob", "groups 1, 3"),
        ("0 2 2 2 1 1 1", "prob", "read the net's input in group 2"),
        ("0 1 2 1 2 2 2", "prob", "only what the one before it makes"),
        ("0 1 1 2 2 2 2", "pool1 prob", "only what the last group, 2, makes"),
        ("0 1 2", "prob", "3 entries for 8 records"),
    ],
)
def test_groups_that_break_a_rule_are_refused(first_user, groups, outputs, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        checked("lenet.prototxt", layersGroupId=groups, outDataNamesList=outputs)
    assert "layersGroupId = auto" in str(refusal.value)


@pytest.mark.parametrize(("outputs", "used"), [("prob", {1, 2}), ("pool1 prob", {1})])
def test_auto_splits_only_where_a_pipeline_can(first_user, outputs, used):
    net = checked("lenet.prototxt", layersGroupId="auto", outDataNamesList=outputs)
    groups = [record.group for record in net.records]
    assert set(groups) - {0} == used
    assert pipeline_runs(net, groups)


def test_auto_gives_the_dsp_a_detection_output(testdata):
    net = checked(testdata / "ti/source/jdetnet_voc_dense.prototxt", layersGroupId="auto")
    assert [r.group for r in net.records if r.type == LayerType.DetectionOutput] == [2]
    assert pipeline_runs(net, [record.group for record in net.records])


def test_ti_s_nets_keep_the_rules_and_fit_the_default_network_heap(testdata):
    for path in (testdata / MODELS).glob("tidl_net_*.bin"):
        net = read_net(path)
        groups = [record.group for record in net.records]
        assert list(group_faults(net, groups, [""] * len(groups))) == [], path
        assert heaps.network_heap(net) <= heaps.DEFAULT_NETWORK_HEAP, path


def test_heaps_against_ti_s_figures_for_jacintonet(testdata):
    net = read_net(testdata / MODELS / "tidl_net_imagenet_jacintonet11v2.bin")
    assert heaps.param_heap(net) == 2_881_004
    assert heaps.network_heap(net) >= 34 << 20


def test_simulate_notes_moves_that_a_pipeline_cannot_run():
    import_model(small_classifier().config())

    (result,) = simulate("net.infer.txt", {"layerIndex2LayerGroupId": "{ {1, 2} }"})

    assert any("only the first group, 1, receives it" in note for note in result.notes)
