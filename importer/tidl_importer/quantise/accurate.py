"""The default method, once a net is surveyed: try the steps, buy accuracy, and fit the layers."""

from dataclasses import replace

from tidl_importer.progress import Progress
from tidl_importer.quantise.buy.bits import WIDE_BITS, needs_wide_weights
from tidl_importer.quantise.buy.choice import buy
from tidl_importer.quantise.buy.widen import widen
from tidl_importer.quantise.fit.records import Fitter
from tidl_importer.quantise.result import Bought, Quantised
from tidl_importer.quantise.survey import Survey
from tidl_importer.quantise.trials import harmful_steps
from tidl_sim import parallel


def quantise(survey: Survey, progress: Progress) -> Quantised:
    plain_error, budget = survey.noise.total, survey.method.budget
    extras, left = buy(survey.lowered, survey.noise, budget)
    widens = survey.method.may_widen_weights and needs_wide_weights(survey.lowered.graph, left)
    if widens:
        survey = survey.with_bits(WIDE_BITS)
    method, split = survey.method, survey.statistics.split
    with parallel.single_threaded_blas():
        skipped = harmful_steps(survey, progress)
        steps = method.steps - set(skipped)
        plan = survey.planner.plan(steps) if skipped else survey.plan
        if skipped or widens:
            extras, left = buy(survey.lowered, survey.noise_of(plan), budget)
        wide, statistics = survey.lowered, survey.statistics
        if any(extras):
            wide, plan, statistics = widen(wide, plan, statistics, extras)
        slots = range(len(split.studied))
        with progress("Fitting the layers", len(wide.graph.nodes)) as advance:
            fitter = Fitter(wide, plan, statistics, slots, len(split.fitting), steps, method.bits)
            result = fitter.run(survey.content.read, advance)
    twins = list(zip(survey.given.index, survey.lowered.index, wide.index, strict=True))
    encodings = {
        given: replace(
            result.encodings[last], mixing=survey.mixings.get(given), copies=extras.copies.get(node)
        )
        for given, node, last in twins
    }
    ramps = {given: extras.ramps[node] for given, node, _ in twins if node in extras.ramps}
    return replace(
        result,
        encodings=encodings,
        skipped=skipped,
        fitted=[x for frame, x in enumerate(survey.content.scenes) if frame in split.studied],
        bought=Bought(ramps, WIDE_BITS if widens else 0, plain_error, left.total),
    )
