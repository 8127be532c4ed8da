"""The scale, gains and offsets that each rounded tensor should have."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tidl_importer.config.steps import Step, Steps
from tidl_importer.ir import ops
from tidl_importer.ir.elementwise import is_product
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.passes.legalise.scales import average_shortfall
from tidl_importer.quantise.encoding import Copied, Encoding
from tidl_importer.quantise.ends import true_ends
from tidl_importer.quantise.method import Method
from tidl_importer.quantise.observe.headroom import with_headroom
from tidl_importer.quantise.observe.sensitivity import Sensitivity
from tidl_importer.quantise.observe.statistics import (
    Observed,
    is_rectified_addend,
    is_rounded,
)
from tidl_importer.quantise.plan import logits
from tidl_importer.quantise.plan.equalise import equalise
from tidl_importer.quantise.plan.extents import (
    Extent,
    centring_offsets,
    extent,
    needs_relu6,
)
from tidl_importer.quantise.plan.ranges import Member, Range, least_error_steps
from tidl_importer.quantise.plan.ties import UNIT_GAIN, Ties, tie
from tidl_sim.fixed import Array
from tidl_sim.kernels.merging import concat_factors

# Large enough that rounding a Q costs nothing, and inside what TI's own nets hold.
INNER_Q = 4096
# From 204 to 1000, a Concat of equal Qs changes neither the bytes nor the Q.
CONCAT_Q = 1000
# The device's ReLU6 clips at 6 * 255 / 256. With this gain, that stands for the model's 6.
RELU6_GAIN = 256 / 255
# An output that needs a larger Q is all but zero.
MAX_Q = 1 << 24
# A sum is accumulated in its finest input's steps, and its rescale factor must stay well above 1.
_FINEST_ADDEND = 32


class Target(NamedTuple):
    encoding: Encoding
    q: int
    # Whether no other tensor needs these gains, or this range, to be just as planned.
    own_gains: bool
    own_range: bool
    copies: Copied | None = None

    @property
    def step(self) -> Array:
        return self.encoding.step(self.q)

    @property
    def stagger(self) -> Array | float:
        """Steps added before rounding, so that a channel's copies round at different thresholds."""
        return (self.copies.ranks + 0.5) / self.copies.among - 0.5 if self.copies else 0.0


@dataclass
class Plan:
    cost: dict[Node, Array]
    ends: list[Node]
    # A trial leaves TI's magnitudes aside, so that what they cost is not blamed on a step.
    is_trial: bool = False
    targets: dict[Node, Target] = field(default_factory=dict)
    # Layers whose ReLU6 is reached, those whose is not, and logit layers without their mean row.
    clipping: list[Node] = field(default_factory=list)
    plain_relu: set[Node] = field(default_factory=set)
    mean_free: dict[Node, ops.Dense] = field(default_factory=dict)
    # How many times more channels a tensor has for its copies.
    growth: dict[Node, float] = field(default_factory=dict)


class Planner:
    """Makes plans from one set of statistics, working out only once what they share."""

    def __init__(
        self, graph: Graph, observed: dict[Node, Observed], found: Sensitivity, method: Method
    ) -> None:
        if method.peaks_are_answers:
            observed = with_headroom(observed)
        self.graph, self.observed, self.bits = graph, observed, method.bits
        self.rounded = [node for node in graph.nodes if is_rounded(node)]
        self.found = found
        weighted = [node for node in self.rounded if isinstance(node.op, ops.Weighted)]
        gains = tie(graph, {}).gains
        uses = np.bincount(np.concatenate([[UNIT_GAIN], *(gains[node] for node in weighted)]))
        merges = [node for node in self.rounded if isinstance(node.op, ops.Eltwise)]
        merged = {i for node in merges for x in node.inputs for i in gains[x].tolist()}
        self.own_gains = {
            n
            for n in weighted
            if (uses[gains[n]] == 1).all() and merged.isdisjoint(gains[n].tolist())
        }
        self._gains: dict[Steps, Array] = {}
        self._windows: dict[Node, logits.Interval] = {}

    def plan(self, steps: Steps) -> Plan:
        result = Plan(self.found.cost, true_ends(self.graph))
        offsets = {node: np.zeros(node.channels) for node in self.rounded}
        if Step.OFFSETS in steps:
            offsets = centring_offsets(self.graph, self.observed)
        extents = {node: extent(self.observed[node], offsets[node]) for node in self.rounded}
        centred = logits.free_logits(self.graph) if Step.LOGITS in steps else []
        for node in centred:
            offsets[node], extents[node] = self._logit_window(node, result)
        sixes = [n for n in self.rounded if self.observed[n].activation is ops.Activation.RELU6]
        pinned = {node: needs_relu6(self.observed[node]) for node in sixes}
        result.clipping = clipping = [node for node in sixes if pinned[node].any()]
        result.plain_relu = set(sixes) - set(clipping)
        ties = tie(self.graph, pinned)
        gain = np.ones(ties.gain_count)
        if Step.EQUALISE in steps:
            key = steps & {Step.OFFSETS, Step.LOGITS}
            if key not in self._gains:
                self._gains[key] = self._equalised(ties, extents, clipping, result)
            gain = self._gains[key]
        steps_of = self._steps(ties, gain, extents, Step.RANGES in steps, centred)
        for first in steps_of:
            if all(n in clipping for n in self.rounded if ties.range_of[n] is first):
                steps_of[first] = self._under_the_clip(first, steps_of[first], ties)
        scales = self._label_scales(ties, steps_of, clipping)
        for node in self.rounded:
            step, scale = steps_of[ties.range_of[node]], scales[ties.family_of[node]]
            scale *= self._drift(node, ties, 255 * scale / step)
            encoding = Encoding(
                gain[ties.gains[node]] * scale,
                offsets[node],
                centred=node in result.mean_free,
                floored=node in centred
                or is_rectified_addend(node, self.graph)
                or self.observed[node].limits[0] > -np.inf,
            )
            alone = sum(ties.range_of[other] is ties.range_of[node] for other in self.rounded) == 1
            q = int(np.clip(255 * scale / step + 1e-6, 1, MAX_Q))
            own_range = alone and node not in clipping
            result.targets[node] = Target(encoding, q, node in self.own_gains, own_range)
        return result

    def _logit_window(self, node: Node, result: Plan) -> tuple[Array, Extent]:
        assert isinstance(node.op, ops.Dense)
        values = self.observed[node].rows[:, 0]
        if logits.has_removable_mean(node.op):
            result.mean_free[node] = logits.without_mean(node.op)
            values = values - values.mean(axis=1, keepdims=True)
        if node not in self._windows:
            self._windows[node] = logits.best_window(values, self.observed[node].frames)
        low, high = self._windows[node]
        half = np.full(node.channels, (high - low) / 2)
        return low + half, Extent(half[None], half, low + half)

    def _equalised(
        self, ties: Ties, extents: dict[Node, Extent], clipping: list[Node], plan: Plan
    ) -> Array:
        # A channel that is scaled up must still stay under the device's ReLU6.
        floors = np.zeros(ties.gain_count)
        for node in clipping:
            np.maximum.at(floors, ties.gains[node], extents[node].reach / 6)
        reach = {node: found.reach for node, found in extents.items()}
        layers = {node: node.op for node in reach if isinstance(node.op, ops.Weighted)}
        return equalise(reach, floors, layers | plan.mean_free, ties, self.found, self.bits)

    def _steps(
        self, ties: Ties, gain: Array, extents: dict[Node, Extent], clip: bool, windowed: list[Node]
    ) -> dict[Node, float]:
        members: dict[Node, list[Member]] = {}
        for node in self.rounded:
            member = Member(
                self.observed[node], extents[node], gain[ties.gains[node]], self.found.cost[node]
            )
            members.setdefault(ties.range_of[node], []).append(member)
        ranges = {first: Range(own) for first, own in members.items()}
        steps = {first: own.full_step() for first, own in ranges.items()}
        for node in true_ends(self.graph):
            if (own := ranges.pop(ties.range_of[node], None)) and node not in windowed:
                steps[ties.range_of[node]] = own.output_step()
        merges = [n for n in self.rounded if isinstance(n.op, ops.Eltwise) and not is_product(n.op)]
        sums = [tuple(ties.range_of[x] for x in (node, *node.inputs)) for node in merges]
        steps |= least_error_steps(ranges, sums) if clip else {}
        for total, *parts in reversed(sums):
            for part in steps.keys() & parts:  # an input's step is given
                steps[part] = max(steps[part], steps[total] / _FINEST_ADDEND)
        return steps

    def _under_the_clip(self, node: Node, step: float, ties: Ties) -> float:
        """Limit the step so that the top byte is at most a ReLU6's clip, as in TI's nets."""
        gain = 1 if ties.family_of[node] in self._true_to_scale(ties) else RELU6_GAIN
        return min(step, 6 / RELU6_GAIN * gain / 255)

    def _true_to_scale(self, ties: Ties) -> set[Node]:
        """The families whose Qs the application gives or reads."""
        return {ties.family_of[node] for node in (*self.graph.inputs, *true_ends(self.graph))}

    def _label_scales(
        self, ties: Ties, steps: dict[Node, float], clipping: list[Node]
    ) -> dict[Node, float]:
        """For each family, a factor on all its gains that brings its Qs to a convenient size.

        It changes no byte. A family that has a gain fixed at 1 cannot take one.
        """
        fixed = {ties.family_of[node] for node, own in ties.gains.items() if UNIT_GAIN in own}
        joined = {ties.range_of[node] for node in ties.gains if isinstance(node.op, ops.Concat)}
        scales = dict.fromkeys(fixed, 1.0)
        for family in {ties.family_of[node] for node in clipping} - self._true_to_scale(ties):
            scales[family] = RELU6_GAIN
        for first, step in steps.items():
            if (family := ties.family_of[first]) not in fixed:
                wanted = (CONCAT_Q if first in joined else INNER_Q) * step / 255
                scales[family] = min(scales.get(family, np.inf), wanted)
        return scales

    def _drift(self, node: Node, ties: Ties, q: float) -> float:
        """The gain that cancels what a later global average or Concat does to the scale."""
        op = node.op
        if not isinstance(op, ops.Weighted | ops.Curve) or op.activation is ops.Activation.RELU6:
            return 1.0
        user, *others = self.graph.users[node] or [node]
        if others or node in self.graph.output_nodes:
            return 1.0
        if isinstance(user.op, ops.GlobalPool) and user.op.average:
            return average_shortfall(user)
        sharing = (other for other, first in ties.range_of.items() if first is ties.range_of[node])
        if UNIT_GAIN in ties.gains[node] and any(isinstance(n.op, ops.Concat) for n in sharing):
            return float(concat_factors(np.array([[max(int(q), 2)]]))[0].item() / 255)
        return 1.0


def with_gain(target: Target, gain: Array) -> Target:
    return target._replace(encoding=replace(target.encoding, gain=gain))
