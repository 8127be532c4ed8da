"""What an import should tell the user even when it passes."""

from tidl_importer.analysis.measure import DOUBTFUL_DB, Measurement
from tidl_importer.analysis.scores import Classes
from tidl_importer.analysis.tally import Difference
from tidl_importer.ir import ops
from tidl_importer.preparation import Prepared, some_of
from tidl_importer.quantise.ties import is_head
from tidl_importer.samples.store import FrameStore

_IMPLAUSIBLE_LOGITS = 500
_INEXACT_FRAMES = 8


def cautions(measurement: Measurement) -> list[str]:
    found = []
    layers = [x for x in measurement.layers.values() if x.is_measured and not is_head(x.link.node)]
    if dead := [x.link.name for x in layers if not x.accumulated.reference_energy]:
        found.append(
            f"dead (zero) on every frame compared, so the range is a guess: {some_of(dead)}"
        )
    for score in measurement.scores:
        softmax = isinstance(score.node.op, ops.Softmax)
        if isinstance(score, Classes) and softmax and score.widest_logits > _IMPLAUSIBLE_LOGITS:
            found.append(
                f"the float model's logits span {score.widest_logits:,.0f}, which usually means a"
                " missing scale; if it was trained on pixels scaled to 0..1, set inScale = 1/255"
            )
    if measurement.matches and measurement.quality < DOUBTFUL_DB:
        found.append(
            f"the output is only {measurement.quality:.1f} dB above its error; `tidl compare` shows"
            " where that arises, and `tidl evaluate` what it costs"
        )
    return found


def inexact_rewrites(prepared: Prepared, samples: FrameStore) -> list[str]:
    """What the rewrites that are not exact change, in float, before any rounding."""
    if not (layers := [rewrite.source.layer for rewrite in prepared.rewrites if not rewrite.exact]):
        return []
    differences = [Difference() for _ in prepared.legal.outputs]
    for frame in range(0, len(samples), -(-len(samples) // _INEXACT_FRAMES)):
        batch = samples.batch([frame])
        results = (
            prepared.legal.run(*batch.data),
            prepared.original.run(*batch.exact(prepared.contracts)),
        )
        for difference, own, truth in zip(differences, *results, strict=True):
            difference.add(Difference.of(own, truth))
    return [
        f"the inexact rewrites ({some_of(layers)}) change {output.name} by"
        f" {10 ** (-difference.sqnr / 20):.2%} (SQNR {difference.sqnr:.1f} dB), measured in float"
        for output, difference in zip(prepared.legal.outputs, differences, strict=True)
    ]
