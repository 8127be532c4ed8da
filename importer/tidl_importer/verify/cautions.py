"""What an import should tell the user even when it passes."""

from tidl_importer.quantise.ends import is_head
from tidl_importer.verify.scores import DOUBTFUL_DB, Values
from tidl_importer.verify.verdict import Verdict
from tidl_proto.errors import some_of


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
