"""The sections that tell of an import or a check."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from tidl_importer.bundle.manifest import summarised
from tidl_importer.compiler.refusal import UnsupportedModelError
from tidl_importer.config.steps import DESCRIPTIONS, Step
from tidl_importer.diagnose.net import diagnose_failures
from tidl_importer.ir.rewrite import Rewrite
from tidl_importer.present.comparisons import diagnosis, scores
from tidl_importer.present.sections import Section
from tidl_importer.verify.verdict import Verdict
from tidl_proto.config import Overrides


def rewrites(found: Sequence[Rewrite], inexact: dict[str, float]) -> Section:
    changes = [
        f"the inexact rewrites change {output} by {10 ** (-sqnr / 20):.2%} (SQNR {sqnr:.1f} dB),"
        " measured in float"
        for output, sqnr in inexact.items()
    ]
    each = [
        {"layer": source.layer, "line": source.place.line, "rewrite": summary, "exact": exact}
        for summary, source, exact, _ in found
    ]
    fields = {"rewrites": each, "inexact": changes, "inexact_sqnr_db": inexact}
    return Section("Rewrites", summarised(found) + changes, fields)


def skipped_steps(steps: Sequence[Step]) -> Section:
    return Section(
        "Steps skipped, since they hurt on held-out frames",
        [DESCRIPTIONS[step] for step in steps],
        {"skipped_steps": [step.value for step in steps]},
    )


def fit(model: Path, refusal: UnsupportedModelError | None) -> list[Section]:
    if refusal is None:
        fields: dict[str, object] = {"violations": [], "cut": None}
        return [Section(lines=[f"{model} fits the device."], fields=fields, style="good")]
    found, cut = refusal.violations, refusal.cut
    fields = {"violations": [violation.to_json() for violation in found], "cut": cut and cut.names}
    return [
        Section(lines=refusal.causes(), fields=fields),
        Section(lines=[f"{model} {refusal.summary}: {len(found)} problem(s)."], style="bad"),
        Section(lines=[cut.advice] if cut else []),
    ]


def verdict(found: Verdict) -> list[Section]:
    counts = {
        "frames_compared": found.frames,
        "frames_unseen": found.unseen_frames,
        "agreement_unseen": {score.name: score.figures() for score in found.unseen_scores},
    }
    title = f"What the application receives, against the float model, on {found.describe_frames()}"
    return [
        scores(title, found.scores),
        Section(fields=counts),
        diagnosis(diagnose_failures(found)),
    ]


def outcome(
    found: Verdict, files: dict[str, Path], config: Path, overrides: Overrides | None
) -> list[Section]:
    cause = found.cause
    fields = {
        "first_bad_layer": cause and cause.link.name,
        "failures": [failure._asdict() for failure in found.failures],
        "files": {role: str(path) for role, path in files.items()},
    }
    if found.ok:
        ok = "OK: matches the float model on the simulator. Nothing here has run on a board."
        written = Section("Written", [", ".join(map(str, files.values()))], fields)
        return [written, Section(lines=[ok], style="good")]
    lines = [f"FAILED: {failure.output} {failure.cause}." for failure in found.failures]
    if cause:
        lines.append(f'The first bad layer is "{cause.link.name}".')
    net, params = files["net"].absolute(), files["params"].absolute()
    keys = {**(overrides or {}), "outputNetFile": net, "outputParamsFile": params}
    command = ["tidl", "compare", str(config), *(f"--set={k}={v}" for k, v in keys.items())]
    advice = [
        f"Your output files were not touched; the rejected ones are in {files['net'].parent}."
        " To see why:",
        f"  {shlex.join(command)}",
    ]
    return [Section(lines=lines, fields=fields, style="bad"), Section(lines=advice)]
