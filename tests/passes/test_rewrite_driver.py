"""The driver, and the context that it gives to rules."""

from dataclasses import replace

import numpy as np
import pytest

from support.graphs import conv, graph_of, kinds, normal, source, then
from tidl_importer.ir import ops
from tidl_importer.ir.frames import Frames
from tidl_importer.ir.rewrite import Context, rewrite, rule


@rule("clip dropped", exact=False)
def drop_clip(node, context):
    return node.input if isinstance(node.op, ops.Clip) else None


@rule()
def clip_as_two_softmaxes(node, context):
    if not isinstance(node.op, ops.Clip) or context.records_left < 1:
        return None
    return node.becomes(ops.Softmax(), node.derive("first", ops.Softmax(), node.input))


def clips(count):
    return graph_of(then(source(2, 3, 5), conv(2, 2), *(ops.Clip() for _ in range(count))))


def test_a_graph_that_no_rule_matches_is_kept():
    graph = clips(0)
    assert rewrite(graph, [drop_clip]) == (graph, [])


def test_the_first_rule_that_matches_wins():
    assert kinds(rewrite(clips(1), [drop_clip, clip_as_two_softmaxes])[0]) == "Conv"
    assert kinds(rewrite(clips(1), [clip_as_two_softmaxes, drop_clip])[0]) == "Conv Softmax Softmax"


def test_a_rule_is_logged_once_for_a_layer_and_only_if_it_has_a_summary():
    (entry,) = rewrite(clips(3), [drop_clip])[1]
    assert (entry.rule, entry.source.layer, entry.exact) == (drop_clip, "Clip", False)
    assert rewrite(clips(3), [clip_as_two_softmaxes])[1] == []


def test_rules_that_never_settle_are_our_bug():
    with pytest.raises(AssertionError, match="settle"):
        rewrite(clips(1), [rule()(lambda node, context: replace(node))])


def test_a_rule_may_not_change_a_shape():
    widen = rule()(lambda node, _: node.becomes(conv(2, 3), node.input) if node.inputs else None)
    with pytest.raises(AssertionError):
        rewrite(clips(0), [widen])


def test_readers_stay_true_within_a_pass():
    x, seen = source(2, 3, 5), []

    @rule()
    def look(node, context):
        if isinstance(node.op, ops.Concat):
            seen.append((context.readers(x) == [node, node], context.readers(node)))

    rewrite(graph_of(then((then(x, ops.Clip()), x), ops.Concat())), [drop_clip, look])
    assert seen[0] == (True, [None])


@pytest.mark.parametrize(("records", "grown"), [(6, 0), (7, 1), (8, 2), (20, 3)])
def test_the_records_left_count_what_earlier_rules_spent(records, grown):
    after, _ = rewrite(clips(3), [clip_as_two_softmaxes], records)
    assert kinds(after).count("Softmax") == 2 * grown


def test_ranges_are_measured_once_and_only_on_request():
    model, x, reads = clips(1), normal(4, 2, 3, 5), []

    def batches():
        reads.append(1)
        return [[x[:1]], [x[1:]]]

    graph = model.map(lambda old, node: replace(node, equals=old))
    context = Context(graph, frames=Frames(model, batches))
    assert not reads
    low, high = context.range_of(graph.nodes[0])
    np.testing.assert_array_equal([low, high], [x.min((0, 2, 3)), x.max((0, 2, 3))])
    assert context.range_of(graph.nodes[-1])[0].min() == 0
    assert len(reads) == 1
    assert context.range_of(replace(graph.nodes[1], equals=None)) is None
    assert Context(graph).range_of(graph.nodes[0]) is None
