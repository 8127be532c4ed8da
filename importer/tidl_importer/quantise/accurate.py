"""The default method: find the distinct frames, plan, try the steps on held-out ones, and fit."""

from dataclasses import replace
from math import ceil

import numpy as np

from tidl_importer.config.steps import Step, Steps
from tidl_importer.device.lowering import Lowered
from tidl_importer.ir import ops
from tidl_importer.progress import Progress
from tidl_importer.quantise.copies.choice import buy_copies
from tidl_importer.quantise.copies.widen import widen
from tidl_importer.quantise.ends import real_ends
from tidl_importer.quantise.fit.records import Fitter
from tidl_importer.quantise.method import Method
from tidl_importer.quantise.observe.scenes import Content
from tidl_importer.quantise.observe.sensitivity import Sensitivity, sensitivity
from tidl_importer.quantise.observe.statistics import FrameReader, Statistics, observe
from tidl_importer.quantise.plan.mixing import choose_mixings, mixed
from tidl_importer.quantise.plan.planner import Plan, Planner
from tidl_importer.quantise.result import Quantised
from tidl_runtime.reductions import softmax_along
from tidl_sim import parallel
from tidl_sim.fixed import Array

# The other steps are tried layer by layer, as each is fitted.
_TRIED_ON_THE_WHOLE_NET = (Step.EQUALISE, Step.OFFSETS, Step.RANGES, Step.LOGITS)
# A trial takes as many frames as hold this many values of the largest tensor, to stay quick.
_TRIAL_VALUES = 10 << 20
# A step is dropped only if it adds this share of the error, and that is not chance.
_MATERIAL = 0.1


def quantise(lowered: Lowered, content: Content, method: Method, progress: Progress) -> Quantised:
    with parallel.single_threaded_blas():
        graph, mixings = lowered.graph, {}
        if Step.MIXING in method.steps:
            mixings = choose_mixings(graph, content.read, len(content.scenes), progress)
        stored = lowered.on(mixed(graph, mixings)) if mixings else lowered
        if [node.signed for node in stored.index] != [node.signed for node in lowered.index]:
            mixings, stored = {}, lowered
        result = _fitted(stored, content, method, progress)
    result.encodings = {
        node: replace(result.encodings[twin], mixing=mixings.get(node))
        for node, twin in zip(lowered.index, stored.index, strict=True)
    }
    return result


def _fitted(lowered: Lowered, content: Content, method: Method, progress: Progress) -> Quantised:
    read = content.read
    statistics = observe(
        lowered.graph, read, content.count, content.distinct, len(content.spare), progress
    )
    found = sensitivity(lowered.graph, statistics, read)
    split, skipped = statistics.split, []
    if len(split.held_out) > 1:
        skipped = _harmful_steps(lowered, read, statistics, found, method, progress)
    steps, bits = method.steps - set(skipped), method.bits
    plan = Planner(lowered.graph, statistics.everything, found, method).plan(steps)
    copies, bought_db = buy_copies(lowered, plan, method.budget)
    wide = lowered
    if copies:
        wide, plan, statistics = widen(lowered, plan, statistics, copies)
    slots = range(len(split.studied))
    with progress("Fitting the layers", len(wide.graph.nodes)) as advance:
        fitter = Fitter(wide, plan, statistics, slots, len(split.fitting), steps, bits)
        result = fitter.run(read, advance)
    result.encodings = {
        node: replace(result.encodings[twin], copies=copies.get(node))
        for node, twin in zip(lowered.index, wide.index, strict=True)
    }
    result.skipped, result.bought_db = skipped, bought_db
    result.fitted = [scene for frame, scene in enumerate(content.scenes) if frame in split.studied]
    return result


def _harmful_steps(
    lowered: Lowered,
    read: FrameReader,
    statistics: Statistics,
    found: Sensitivity,
    method: Method,
    progress: Progress,
) -> list[Step]:
    """Quantise quickly without the held-out frames, with and without each step, and compare."""
    graph, split, steps = lowered.graph, statistics.split, method.steps
    count = max(_TRIAL_VALUES // max(node.size for node in graph.nodes), 4)
    fitting = list(range(len(split.fitting)))[:: ceil(len(split.fitting) * 2 / count)]
    held_out = list(range(len(split.fitting), len(split.studied)))[:count]
    ends = real_ends(graph)
    frames = [split.studied[slot] for slot in held_out]
    truth = {node: x for node, x in graph.walk(read(frames)) if node in ends}
    classifiers = [n for n in ends if any(isinstance(u.op, ops.Softmax) for u in graph.users[n])]
    planner = Planner(graph, statistics.without_held_out, found, method)

    def errors(plan: Plan, chosen: Steps) -> Array:
        fitter = Fitter(
            lowered,
            replace(plan, is_trial=True),
            statistics,
            fitting + held_out,
            len(fitting),
            chosen - {Step.ROUNDING},
            method.bits,
        )
        encodings = fitter.run(read).encodings
        total = np.zeros(len(held_out))
        for node in ends:
            parts = [encodings[node].decode(batch, node.shape) for batch in fitter.tensors[node]]
            total += _frame_errors(
                np.concatenate(parts)[len(fitting) :], truth[node], node in classifiers
            )
        return total

    tried = [step for step in _TRIED_ON_THE_WHOLE_NET if step in steps]
    harmful: list[Step] = []
    with progress("Trying each step on held-out frames", len(tried) + 1) as advance:
        full = planner.plan(steps)
        with_all = errors(full, steps)
        advance(1)
        for step in tried:
            plan = planner.plan(steps - {step})
            if step is Step.RANGES or _differs(plan, full):
                without = errors(plan, steps - {step})
                loss = with_all - without
                if loss.mean() > max(_chance(loss), _MATERIAL * without.mean()):
                    harmful.append(step)
                    steps, full, with_all = steps - {step}, plan, without
            advance(1)
    return harmful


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


def _frame_errors(values: Array, truth: Array, are_logits: bool) -> Array:
    values, truth = (x.reshape(len(x), -1).astype(np.float64) for x in (values, truth))
    if are_logits:
        values, truth = (np.sqrt(softmax_along(x, 1)) for x in (values, truth))
    return np.asarray(np.square(values - truth).mean(axis=1) / (np.square(truth).mean() + 1e-30))
