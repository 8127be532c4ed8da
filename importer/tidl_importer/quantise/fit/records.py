"""Carrying out a plan, record by record, on the bytes that the simulator produces."""

from collections import Counter
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from math import ceil

import numpy as np

from tidl_importer.config.steps import Steps
from tidl_importer.device.lowering import Lowered
from tidl_importer.ir import ops
from tidl_importer.ir.elementwise import is_product
from tidl_importer.ir.graph import Graph, Node, is_head
from tidl_importer.ir.routing import routed_from
from tidl_importer.passes.legalise.scales import average_shortfall
from tidl_importer.quantise.encoding import Encoding
from tidl_importer.quantise.fit import storing
from tidl_importer.quantise.fit.curves import (
    CurveFit,
    fit_curve,
    ideal_outputs,
    with_rest_on_a_byte,
)
from tidl_importer.quantise.fit.weighted import LayerFit, fit_layer
from tidl_importer.quantise.observe.statistics import FrameReader, Statistics
from tidl_importer.quantise.plan.planner import Plan, Target
from tidl_importer.quantise.result import Quantised
from tidl_proto import record_parameters as rp
from tidl_proto.errors import InputError
from tidl_proto.net import Record
from tidl_proto.params import RecordParams
from tidl_proto.priors import encode_priors
from tidl_sim import fixed, parallel
from tidl_sim.fixed import Tensor
from tidl_sim.kernels.base import DeviceOverflowError, StoredLayer
from tidl_sim.kernels.merging import concat_factors, eltwise_factors
from tidl_sim.kernels.pooling import AVERAGE_ONE
from tidl_sim.kernels.table import kernel_for
from tidl_sim.ranges import GivenRanges

# How many Ks are tried for a layer without weights. Each is at most 3% below the plan's.
_K_CHOICES = 8
# Added before K is floored, so that a planned K of 16 is not lost when it comes out as 15.9.
_K_SLACK = 0.4


class Fitter:
    """Fits the records in order, and runs each on the simulator to get the next one's input.

    `slots` index the split's studied frames. The first `fitting` of them are fitted on, and the
    rest are held out.
    """

    def __init__(
        self,
        lowered: Lowered,
        plan: Plan,
        statistics: Statistics,
        slots: Sequence[int],
        fitting: int,
        steps: Steps,
        bits: int,
    ) -> None:
        self.lowered, self.plan, self.statistics = lowered, plan, statistics
        self.slots, self.fitting, self.steps, self.bits = list(slots), fitting, steps, bits
        net = deepcopy(lowered.net)
        self.result = Quantised(net, [RecordParams() for _ in net.records])
        # Each live tensor on every frame, in batches.
        self.tensors: dict[Node, list[Tensor]] = {}

    def run(self, read: FrameReader, advance: Callable[[int], None] = lambda _: None) -> Quantised:
        graph, encodings = self.lowered.graph, self.result.encodings
        frames = [self.statistics.split.studied[slot] for slot in self.slots]
        size = parallel.long_batch_size(max(node.size for node in graph.nodes))
        size = min(size, ceil(len(frames) / parallel.workers()))
        batches = [read(batch) for batch in parallel.in_batches(frames, size)]
        for position, node in enumerate(graph.inputs):
            q = self.lowered.tensor[node].q
            data = (node.op.run(batch[position]) for batch in batches)
            self.tensors[node] = [Tensor(x, np.full(len(x), q)) for x in data]
            encodings[node] = Encoding.plain(node.channels, q / 255)
        waiting = Counter(source for node in graph.nodes for source in node.inputs)
        for node in graph.nodes:
            if node not in encodings:
                try:
                    self._fit_record(node)
                except DeviceOverflowError as error:
                    raise InputError(
                        node.sources[0],
                        f"would overflow the device's 32 bits: {error}",
                        "check inScale and the samples, or lower numParamBits",
                    ) from None
            for source in node.inputs:
                waiting[source] -= 1
                if not waiting[source] and source not in graph.output_nodes and not is_head(node):
                    del self.tensors[source]
            advance(1)
        return self.result

    def q(self, node: Node) -> int:
        return int(self.tensors[node][0].q[0])

    def _fit_record(self, node: Node) -> None:
        index = self.lowered.index[node]
        record, encodings = self.result.net.records[index], self.result.encodings
        if node in self.plan.plain_relu:
            p = record.parameters
            assert isinstance(p, rp.WeightedParameters | rp.EltwiseParameters)
            p.relu_type = rp.ReluType.RELU
        if is_head(node):
            encodings[node] = Encoding.plain(node.channels)
            if isinstance(node.op, ops.Detection):
                self.result.params[index].priors = encode_priors(node.op.decoder.heads)
            return
        if isinstance(node.op, ops.Curve):
            self._fit_curve(node, [index - 1, index])
            return
        if isinstance(node.op, ops.Weighted):
            self._fit_weights(node, record, index)
        elif is_product(node.op):
            encodings[node] = self._product(node, record)
        elif isinstance(node.op, ops.Concat):
            encodings[node] = self._concat(node, record)
        elif node in self.plan.targets:
            encodings[node] = self._weightless(node, record)
        outputs = self._simulated(node, [index])
        for position, written in enumerate(self.lowered.nodes_of(index)):
            self.tensors[written] = [batch[position] for batch in outputs]
            if written not in encodings:
                source, routed = encodings[written.input], routed_from(written)
                encodings[written] = Encoding(
                    source.gain[routed], source.offset[routed], floored=source.floored
                )

    def _simulated(self, node: Node, indexes: list[int]) -> list[list[Tensor]]:
        """For each batch of the node's inputs, what these records make of it in turn."""
        net, params = self.result.net, self.result.params
        kernels = [kernel_for(StoredLayer.of(net, net.records[i], params[i])) for i in indexes]

        def run(batch: Sequence[Tensor]) -> list[Tensor]:
            for kernel in kernels:
                batch = kernel.run(list(batch), GivenRanges({})).outputs
            return list(batch)

        batches = zip(*(self.tensors[source] for source in node.inputs), strict=True)
        return list(parallel.ordered_map(run, batches))

    def _fit_curve(self, node: Node, indexes: list[int]) -> None:
        result, target = self.result, with_rest_on_a_byte(node, self._target(node))
        fit = CurveFit(
            node, result.encodings[node.input], self.tensors[node.input], target, self.bits
        )
        result.encodings[node] = target.encoding
        if self.plan.is_trial:
            self.tensors[node] = ideal_outputs(fit)
            return
        fitted = fit_curve(fit, [result.net.records[index] for index in indexes])
        for index, params in zip(indexes, fitted, strict=True):
            result.params[index] = params
        self.tensors[node] = [batch[0] for batch in self._simulated(node, indexes)]

    def _product(self, node: Node, record: Record) -> Encoding:
        """The device multiplies the bytes rightly and gives them a wrong Q. The gain makes up."""
        target, qs = self.plan.targets[node], [self.q(x) for x in node.inputs]
        first, second = (self.result.encodings[x].step(self.q(x)) for x in node.inputs)
        wanted = float(np.median(first * second / target.step)) * (1 << fixed.SHIFT)
        peak, k = storing.peak_for(wanted, node.signed, fixed.SHIFT)
        storing.set_peak(record, peak)
        q = max(fixed.div(256 * sum(qs) * fixed.top(node.signed), peak), 1)
        return replace(target.encoding, gain=first * second * (1 << fixed.SHIFT) / k * q / 255)

    def _fit_weights(self, node: Node, record: Record, index: int) -> None:
        op = node.op
        assert isinstance(op, ops.Weighted)
        input_q, signed = self.q(node.input), node.signed
        if node in self.plan.targets:
            fit = LayerFit(
                node,
                self.plan,
                self.result.encodings[node.input],
                self.tensors[node.input],
                self.statistics.everything[node],
                self.slots,
                self.fitting,
                self.bits,
                self.steps,
            )
            params, self.result.encodings[node] = fit_layer(fit, self._target(node), record)
        else:  # a copy: a weight of `one` and a peak of `one` bytes give back the same bytes
            one = 2**self.bits - 1
            params = storing.store_weights(record, op.weights * one, 0, 256 * one)
            storing.set_peak(record, one * fixed.top(signed))
            if op.bias is not None:
                storing.store_bias(record, params, op.biases * one, input_q)
        storing.store_slopes(record, params, op, self.bits)
        self.result.params[index] = params

    def _target(self, node: Node) -> Target:
        """The planned target. If an EltWise's other input is already fitted, Q is matched to it."""
        target = self.plan.targets[node]
        partners = [x for x in _partners(node, self.lowered.graph) if x in self.tensors]
        if not partners or not target.own_range:
            return target
        return target._replace(q=_q_with_whole_factor(target.q, self.q(partners[0])))

    def _concat(self, node: Node, record: Record) -> Encoding:
        qs = [self.q(source) for source in node.inputs]
        factors, accumulator_q = concat_factors(np.array(qs)[:, None])
        peak = fixed.top(node.signed) * factors.max(axis=0)
        record.outputs[0] = record.outputs[0].with_range(0, peak.item())
        k, q = fixed.multiplier(peak, node.signed), fixed.output_q(accumulator_q, peak, node.signed)
        parts = [self.result.encodings[source] for source in node.inputs]
        # A factor within a step of the identity changes no byte.
        ratios = np.where(factors == factors.max(), 1, factors.clip(1) * k / (1 << fixed.SHIFT))
        gains = [
            part.gain * q / own / ratio for part, own, ratio in zip(parts, qs, ratios, strict=True)
        ]
        return Encoding(np.concatenate(gains), np.concatenate([part.offset for part in parts]))

    def _weightless(self, node: Node, record: Record) -> Encoding:
        """Choose the peak of an EltWise or a global average, which has no weights to scale.

        The device rounds both K and Q to whole numbers, so Q misstates the bytes' scale a little.
        Several Ks just below the planned one are tried, and the least misstatement wins.
        """
        parts = [self.result.encodings[source] for source in node.inputs]
        qs = np.array([self.q(x) for x in node.inputs])
        if isinstance(node.op, ops.GlobalPool):
            gain, accumulator_q = parts[0].gain / average_shortfall(node), AVERAGE_ONE * int(qs[0])
            # A mean lies within its input's range, so a wider one would only waste steps.
            least_k = (1 << fixed.SHIFT) // AVERAGE_ONE
        else:
            factors, most = eltwise_factors(qs[:, None])
            accumulator_q, least_k = int(most[0]), 1
            shares = factors[:, 0] * qs / accumulator_q
            # The floored factors fall short. An input with coarser steps carries more of the sum.
            gains = [part.gain / share for part, share in zip(parts, shares, strict=True)]
            gain = np.average(gains, axis=0, weights=factors[:, 0] ** 2)
        target = self.plan.targets[node]
        q = target.q * float(np.median(gain / target.encoding.gain))
        highest = max(int(q * (1 << fixed.SHIFT) / accumulator_q + _K_SLACK), least_k)
        choices = []
        for wanted in range(highest, max(highest - min(_K_CHOICES, highest // 32 + 1), 0), -1):
            peak, k = storing.peak_for(wanted, node.signed, fixed.SHIFT)
            label = max(fixed.div(accumulator_q * fixed.top(node.signed), peak), 1)
            truth = accumulator_q * k / (1 << fixed.SHIFT)
            choices.append((round(abs(label / truth - 1), 3), peak, label / truth))
        _, peak, slip = min(choices)
        storing.set_peak(record, peak)
        offset = np.sum([part.offset for part in parts], axis=0)
        return replace(target.encoding, gain=gain * slip, offset=offset)


def _partners(node: Node, graph: Graph) -> list[Node]:
    """The tensors that a sum or a maximum combines with this one's bytes."""
    found: list[Node] = []
    for user in graph.users[node]:
        if isinstance(user.op, ops.Eltwise) and not is_product(user.op):
            found += [source for source in user.inputs if source is not node]
        elif len(user.inputs) == 1 and routed_from(user) is not None:
            found += _partners(user, graph)
    return found


def _q_with_whole_factor(wanted: int, other: int) -> int:
    """A Q near `wanted`, for which flooring 256 * larger Q / smaller Q loses next to nothing."""
    if wanted >= other:
        return ceil(round(256 * wanted / other) * other / 256)
    return 256 * other // round(256 * other / wanted)
