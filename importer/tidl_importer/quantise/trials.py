"""Quantising quickly without the held-out frames, with and without each step, to compare."""

from dataclasses import replace
from math import ceil

import numpy as np

from tidl_importer.config.steps import Step, Steps
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.progress import Progress
from tidl_importer.quantise.ends import only_feeds_softmax, real_ends, true_ends
from tidl_importer.quantise.fit.records import Fitter
from tidl_importer.quantise.plan.planner import Plan, Planner
from tidl_importer.quantise.survey import Survey
from tidl_runtime.reductions import softmax_along
from tidl_sim.fixed import Array

# The other steps are tried layer by layer, as each is fitted.
_TRIED_ON_THE_WHOLE_NET = (Step.EQUALISE, Step.OFFSETS, Step.RANGES, Step.LOGITS)
# A trial takes as many frames as hold this many values of the largest tensor, to stay quick.
_TRIAL_VALUES = 10 << 20
# A step is dropped only if it adds this share of the error, and that is not chance.
_MATERIAL = 0.1


def harmful_steps(survey: Survey, progress: Progress) -> list[Step]:
    if len(survey.statistics.split.held_out) < 2:
        return []
    steps, trial = survey.method.steps, _Trial(survey)
    observed = survey.statistics.without_held_out
    planner = Planner(survey.lowered.graph, observed, survey.found, survey.method)
    tried, harmful = [step for step in _TRIED_ON_THE_WHOLE_NET if step in steps], list[Step]()
    with progress("Trying each step on held-out frames", len(tried) + 1) as advance:
        full = planner.plan(steps)
        with_all = trial.errors(full, steps)
        advance(1)
        for step in tried:
            plan = planner.plan(steps - {step})
            if step is Step.RANGES or _differs(plan, full):
                without = trial.errors(plan, steps - {step})
                loss = with_all - without
                if loss.mean() > max(_chance(loss), _MATERIAL * without.mean()):
                    harmful.append(step)
                    steps, full, with_all = steps - {step}, plan, without
            advance(1)
    return harmful


class _Trial:
    """A few frames to fit on, and a few held-out ones with the float model's results."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self.graph = survey, survey.lowered.graph
        split, ends = survey.statistics.split, real_ends(self.graph)
        count = max(_TRIAL_VALUES // max(node.size for node in self.graph.nodes), 4)
        self.fitting = list(range(len(split.fitting)))[:: ceil(len(split.fitting) * 2 / count)]
        self.held_out = list(range(len(split.fitting), len(split.studied)))[:count]
        frames = survey.content.read([split.studied[slot] for slot in self.held_out])
        self.truth = self._results({node: x for node, x in self.graph.walk(frames) if node in ends})

    def errors(self, plan: Plan, steps: Steps) -> Array:
        """For each held-out frame."""
        fitter = Fitter(
            self.survey.lowered,
            replace(plan, is_trial=True),
            self.survey.statistics,
            self.fitting + self.held_out,
            len(self.fitting),
            steps - {Step.ROUNDING},
            self.survey.method.bits,
        )
        encodings, values = fitter.run(self.survey.content.read).encodings, {}
        for node in real_ends(self.graph):
            parts = [encodings[node].decode(batch, node.shape) for batch in fitter.tensors[node]]
            values[node] = np.concatenate(parts)[len(self.fitting) :]
        total = np.zeros(len(self.held_out))
        for own, truth in zip(self._results(values), self.truth, strict=True):
            total += np.square(own - truth).mean(axis=1) / (np.square(truth).mean() + 1e-30)
        return total

    def _results(self, values: dict[Node, Array]) -> list[Array]:
        """What is compared, from the values at the net's ends."""
        results = [_comparable(values[end], end, self.graph) for end in true_ends(self.graph)]
        if tail := self.survey.method.tail:
            feeds = zip(tail.feeds, tail.graph.inputs, strict=True)
            given = [values[self.graph.outputs[i].node].reshape(-1, *x.shape) for i, x in feeds]
            ends, walked = real_ends(tail.graph), tail.graph.walk(given)
            results += [_comparable(x, node, tail.graph) for node, x in walked if node in ends]
        return results


def _comparable(values: Array, node: Node, graph: Graph) -> Array:
    values = values.reshape(len(values), -1).astype(np.float64)
    return np.sqrt(softmax_along(values, 1)) if only_feeds_softmax(node, graph) else values


def _chance(values: Array) -> float:
    """How large their mean can be by chance. The factor is close to Student's t at 97.5%."""
    factor = 2 + 10 / (len(values) - 1) ** 2
    return float(factor * values.std(ddof=1) / np.sqrt(len(values)))


def _differs(first: Plan, second: Plan) -> bool:
    return any(
        a.q != b.q
        or (a.encoding.gain != b.encoding.gain).any()
        or (a.encoding.offset != b.encoding.offset).any()
        for a, b in zip(first.targets.values(), second.targets.values(), strict=True)
    )
