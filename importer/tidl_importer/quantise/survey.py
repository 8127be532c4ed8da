"""All that is learnt of a net before any layer is fitted."""

from dataclasses import dataclass, replace
from functools import cached_property

from tidl_importer.config.steps import Step
from tidl_importer.device.lowering import Lowered
from tidl_importer.ir.graph import Node
from tidl_importer.progress import Progress
from tidl_importer.quantise.buy.noise import Noise, predicted_noise
from tidl_importer.quantise.method import Method
from tidl_importer.quantise.observe.scenes import Content
from tidl_importer.quantise.observe.sensitivity import Sensitivity, sensitivity
from tidl_importer.quantise.observe.statistics import Statistics, observe
from tidl_importer.quantise.plan.mixing import choose_mixings, mixed
from tidl_importer.quantise.plan.planner import Plan, Planner
from tidl_importer.quantise.tail import with_tail
from tidl_sim import parallel
from tidl_sim.fixed import Array


@dataclass(frozen=True)
class Survey:
    content: Content
    method: Method
    # The net as it was given, and with its mixings. All below is of the second.
    given: Lowered
    lowered: Lowered
    mixings: dict[Node, Array]
    statistics: Statistics
    found: Sensitivity

    @cached_property
    def planner(self) -> Planner:
        return Planner(self.lowered.graph, self.statistics.everything, self.found, self.method)

    @cached_property
    def plan(self) -> Plan:
        """With every step that was asked for."""
        with parallel.single_threaded_blas():
            return self.planner.plan(self.method.steps)

    @cached_property
    def noise(self) -> Noise:
        return self.noise_of(self.plan)

    def with_bits(self, bits: int) -> "Survey":
        lowered = self.lowered.again(self.lowered.graph, bits)
        return replace(self, lowered=lowered, method=replace(self.method, bits=bits))

    def noise_of(self, plan: Plan) -> Noise:
        graph, observed = self.lowered.graph, self.statistics.everything
        with parallel.single_threaded_blas():
            return predicted_noise(graph, plan, observed, self.found, self.method.bits)


def survey(given: Lowered, content: Content, method: Method, progress: Progress) -> Survey:
    with parallel.single_threaded_blas():
        mixings = {}
        if Step.MIXING in method.steps:
            mixings = choose_mixings(given.graph, content.read, len(content.scenes), progress)
        lowered = given.on(mixed(given.graph, mixings)) if mixings else given
        if [node.signed for node in lowered.index] != [node.signed for node in given.index]:
            mixings, lowered = {}, given
        graph, counts = with_tail(lowered.graph, method.tail), (content.count, content.distinct)
        statistics = observe(graph, content.read, *counts, len(content.spare), progress)
        found = sensitivity(graph, statistics, content.read, method.picks_a_class)
    return Survey(content, method, given, lowered, mixings, statistics, found)
