"""What an import should tell the user even when it passes."""

from tidl_importer.ir.graph import is_head
from tidl_importer.verify.answers import AnswerScore, Detections
from tidl_importer.verify.scores import DOUBTFUL_DB, FAILING_DB, Values
from tidl_importer.verify.verdict import Verdict
from tidl_proto.errors import some_of

# Below this, over a quarter of the boxes differ.
_DOUBTFUL_F1 = 0.75


def cautions(verdict: Verdict) -> list[str]:
    found = []
    layers = [x for x in verdict.layers.values() if x.is_measured and not is_head(x.link.node)]
    if dead := [x.link.name for x in layers if not x.accumulated.reference_energy]:
        found.append(
            f"dead (zero) on every frame compared, so the range is a guess: {some_of(dead)}"
        )
    for score in verdict.scores if verdict.ok else []:
        if isinstance(score, Values) and score.is_idle:
            found.append(
                f"{score.name} hardly moves on these frames, so the values before it were judged;"
                " add samples to which it responds"
            )
        elif isinstance(score, Values) and score.sqnr < FAILING_DB and score.is_right_as_a_mask:
            found.append(
                f"{score.name} looks like a mask of logits, and was judged by which values are"
                f" above zero; do not use their sizes, which are only {score.sqnr:.1f} dB above"
                " their error"
            )
        elif isinstance(score, Values) and score.sqnr < DOUBTFUL_DB:
            found.append(
                f"{score.name} is only {score.sqnr:.1f} dB above its error; `tidl compare` shows"
                " where that arises, and `tidl evaluate` what it costs"
            )
        if isinstance(score, Detections) and score.f1 is not None and score.f1 < _DOUBTFUL_F1:
            found.append(
                f"{score.name} has a box F1 of only {score.f1:.2f}, so many boxes near the"
                " threshold come and go; `tidl evaluate` with labels shows what that costs"
            )
        if isinstance(score, AnswerScore) and not score.has_enough:
            found.append(
                f"the samples show too little for {score.name} to be judged by its answers, so"
                " only gross errors were looked for; add pictures of what the model should find"
            )
    return found
