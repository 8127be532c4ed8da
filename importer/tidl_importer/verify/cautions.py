"""What an import should tell the user even when it passes."""

from tidl_importer.compiler.draft import Prepared, some_of
from tidl_importer.quantise.ties import is_head
from tidl_importer.samples.store import FrameStore
from tidl_importer.verify.difference import Difference
from tidl_importer.verify.scores import DOUBTFUL_DB, Values
from tidl_importer.verify.verdict import Measurement

_INEXACT_FRAMES = 8


def cautions(measurement: Measurement) -> list[str]:
    found = []
    layers = [x for x in measurement.layers.values() if x.is_measured and not is_head(x.link.node)]
    if dead := [x.link.name for x in layers if not x.accumulated.reference_energy]:
        found.append(
            f"dead (zero) on every frame compared, so the range is a guess: {some_of(dead)}"
        )
    for score in measurement.scores if measurement.matches else []:
        if isinstance(score, Values) and score.sqnr < DOUBTFUL_DB:
            found.append(
                f"{score.name} is only {score.sqnr:.1f} dB above its error; `tidl compare` shows"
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
