"""What an import should tell the user even when it passes."""

from tidl_importer.compiler.draft import Draft
from tidl_importer.quantise.ends import is_head
from tidl_importer.samples.store import FrameStore
from tidl_importer.verify.difference import Difference
from tidl_importer.verify.scores import DOUBTFUL_DB, Values
from tidl_importer.verify.verdict import Verdict
from tidl_proto.errors import some_of

_INEXACT_FRAMES = 8


def cautions(verdict: Verdict) -> list[str]:
    found = []
    layers = [x for x in verdict.layers.values() if x.is_measured and not is_head(x.link.node)]
    if dead := [x.link.name for x in layers if not x.accumulated.reference_energy]:
        found.append(
            f"dead (zero) on every frame compared, so the range is a guess: {some_of(dead)}"
        )
    for score in verdict.scores if verdict.ok else []:
        if isinstance(score, Values) and score.sqnr < DOUBTFUL_DB:
            found.append(
                f"{score.name} is only {score.sqnr:.1f} dB above its error; `tidl compare` shows"
                " where that arises, and `tidl evaluate` what it costs"
            )
    return found


def inexact_changes(draft: Draft, samples: FrameStore) -> dict[str, float]:
    """Each output's SQNR after the rewrites that are not exact, in float, before any rounding."""
    if all(rewrite.exact for rewrite in draft.rewrites):
        return {}
    differences = {output.name: Difference() for output in draft.graph.outputs}
    for frame in samples.spread(_INEXACT_FRAMES):
        batch = samples.batch([frame])
        results = (
            draft.graph.run(*batch.data),
            draft.job.graph.run(*batch.exact(draft.job.contracts)),
        )
        for difference, own, truth in zip(differences.values(), *results, strict=True):
            difference.add(Difference.of(own, truth))
    return {name: difference.sqnr for name, difference in differences.items()}
