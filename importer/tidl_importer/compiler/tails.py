"""The model's last layers on the host, where that is a cheap way to be rid of their error."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from math import log
from typing import NamedTuple

from tidl_importer.compiler.draft import Draft
from tidl_importer.compiler.nets import NetDraft, net_graph
from tidl_importer.compiler.placement import Part, host_milliseconds, is_heavy, layers_and_later
from tidl_importer.device import cost
from tidl_importer.device.limits import layer_violations
from tidl_importer.device.lowering import lower
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node, ancestors, is_head
from tidl_importer.quantise.buy.choice import GOOD_ERROR
from tidl_importer.quantise.buy.prices import node_milliseconds, record_milliseconds
from tidl_importer.quantise.ends import looks_like_logits, true_ends
from tidl_importer.quantise.survey import Survey
from tidl_importer.quantise.tail import HostTail

# The host's speed is a guess, so it must promise more than other purchases: this share of the
# error for each share of the time. It may take up to half of the budget.
_LEAST_RETURN, _MOST_OF_BUDGET = 1.0, 0.5
# Moving further layers must remove this share of the error that is left.
_LEAST_GAIN = 0.05
# All that is moved must remove this share, to be worth surveying the net again.
_LEAST_REMOVED = 0.2
# A model that is one plain net is the easiest to deploy. It stays so unless its error, at 13 dB,
# comes near to failing the verdict, and the host removes this share of it.
_DOUBTFUL_ERROR, _LEAST_REMOVED_IF_PLAIN = 0.05, 1 / 3
# An error of this size in a logit is as large as the signal: it moves a probability of 0.5 to 0.73.
_LOGIT_SCALE = 1.0


class _Move(NamedTuple):
    nodes: frozenset[Node]
    error_left: float
    # The host's time and what it adds, both as shares of the net's.
    host_time: float
    price: float

    @property
    def loss(self) -> float:
        return log(self.error_left + GOOD_ERROR) + _LEAST_RETURN * max(self.price, 0)


def choose_tail(draft: Draft, net: NetDraft, survey: Survey) -> tuple[frozenset[str], float]:
    """The last net's layers that the host should compute, if any, and the error that removes."""
    owner = {source: node for node in net.part.nodes for source in node.sources}
    errors, times = defaultdict[Node | None, float](float), defaultdict[Node | None, float](float)
    coarse = _coarse_logits(survey)
    is_plain, total = len(draft.parts) == 1, survey.noise.total + sum(coarse.values())
    if total < (_DOUBTFUL_ERROR if is_plain else GOOD_ERROR):
        return frozenset(), 0.0
    for node, milliseconds in node_milliseconds(survey.lowered).items():
        errors[owner.get(node.sources[0])] += survey.noise.of(node).sum() + coarse.get(node, 0)
        times[owner.get(node.sources[0])] += milliseconds

    whole_time = sum(times.values())
    on_host = {node: host_milliseconds([node]) for node in net.part.nodes}

    def move(nodes: frozenset[Node]) -> _Move:
        ordered = tuple(node for node in net.part.nodes if node in nodes)
        fetching = host_milliseconds((), Part(ordered, on_device=False).sources)
        host = (fetching + sum(on_host[node] for node in ordered)) / whole_time
        price = host - sum(times[node] for node in ordered) / whole_time
        return _Move(nodes, total - sum(errors[node] for node in ordered), host, price)

    most, own = _MOST_OF_BUDGET * survey.method.budget, frozenset(net.part.nodes)
    starts = (node.sources[0].layer for node in net.part.nodes if is_heavy(node))
    offers = [own & layers_and_later(draft.whole, {layer}) for layer in starts]
    offers = [nodes for nodes in offers if not any(isinstance(x.op, ops.Detection) for x in nodes)]
    best = move(frozenset())
    while True:
        moves = (move(best.nodes | nodes) for nodes in offers)
        least = (1 - _LEAST_GAIN) * best.error_left
        good = [
            x
            for x in moves
            if x.host_time <= survey.method.budget and x.price <= most and x.error_left <= least
        ]
        if (better := min([best, *good], key=lambda x: x.loss)) is best:
            break
        best = better
    if best.error_left > (1 - (_LEAST_REMOVED_IF_PLAIN if is_plain else _LEAST_REMOVED)) * total:
        return frozenset(), 0.0
    fixed = sum(own for node, own in coarse.items() if owner.get(node.sources[0]) in best.nodes)
    layers = frozenset(node.sources[0].layer for node in best.nodes)
    return layers, float(total - best.error_left - fixed)


def _coarse_logits(survey: Survey) -> dict[Node, float]:
    """The further error of outputs that look like logits, whose byte must hold their whole range.

    If they are logits, their step counts against the few units around zero that decide an answer.
    Nothing in the graph says so, which is why they cannot be clipped to those.
    """
    found = {}
    for node in true_ends(survey.lowered.graph):
        seen = survey.statistics.everything.get(node)
        if node in survey.plan.targets and seen and looks_like_logits(seen.rows):
            found[node] = float(survey.plan.targets[node].step.mean() / _LOGIT_SCALE) ** 2 / 12
    return found


class Tailed(NamedTuple):
    """A last net, and the layers that were moved from its end to the host."""

    net: NetDraft
    tail: HostTail | None = None
    # What those layers take on the host, and would have taken on the device.
    host_milliseconds: float = 0.0
    device_milliseconds: float = 0.0

    @property
    def plain_milliseconds(self) -> float:
        """With nothing bought."""
        own = cost.estimate(self.net.lowered.net, self.net.lowered.densities()).eve
        return float(sum(own) + self.device_milliseconds)


def tailed(draft: Draft, net: NetDraft, layers: Collection[str]) -> Tailed:
    """The outputs that only the moved layers read are marked, since the host can decode them."""
    after = (x for part in draft.parts[draft.parts.index(net.part) + 1 :] for x in part.nodes)
    needed = set(ancestors(node for node in draft.whole.nodes if node.sources[0].layer in layers))
    part = Part(tuple(node for node in after if node in needed), on_device=False)
    if not part.nodes:
        return Tailed(net)
    legal = net_graph(draft.job, draft.whole, part, dict.fromkeys(part.sources, 1.0))
    host = host_milliseconds(part.nodes, part.sources)
    if any(layer_violations(legal.graph)):
        return Tailed(net, None, host)
    device = sum(record_milliseconds(lower(legal.graph)))
    feeds = [net.results.index(x) for x in legal.sources if x in net.results]
    given = [net.graph.outputs[place] for place in feeds]
    if [out.node.size for out in given] != [node.size for node in legal.graph.inputs] or any(
        is_head(out.node) or any(isinstance(op, ops.Transpose) for op in out.view) for out in given
    ):
        return Tailed(net, None, host, device)
    outputs = list(net.graph.outputs)
    for place, source in zip(feeds, legal.sources, strict=True):
        if needed.issuperset(draft.whole.users[source]) and source not in draft.whole.output_nodes:
            outputs[place] = outputs[place]._replace(may_have_gains=True)
    graph = Graph(net.graph.nodes, tuple(outputs))
    marked = replace(net, graph=graph, lowered=replace(net.lowered, graph=graph))
    return Tailed(marked, HostTail(legal.graph, feeds), host, device)
