"""Ways in which binaries disagree with the float model that a config describes."""

from collections.abc import Iterator, Sequence

import numpy as np

from tidl_importer.diagnose.findings import Differences, Fault, Finding, Row
from tidl_importer.ir import ops
from tidl_importer.quantise.observe.statistics import is_rounded
from tidl_importer.samples.contract import Contract
from tidl_importer.verify.pairing import Pairing
from tidl_importer.verify.scores import DOUBTFUL_DB, FAILING_DB
from tidl_importer.verify.verdict import Verdict
from tidl_proto import record_parameters as rp
from tidl_proto.errors import some_of
from tidl_proto.manifest import InputInfo
from tidl_proto.net import Descriptor, LayerType
from tidl_sim.ranges import GivenRanges

_AGAIN = "run `tidl import` again with this config"
# Rounding and a few frames move a measured scale by less than this factor.
_SCALE_TOLERANCE = 1.25
# Well-chosen ranges clip under the first share of the values, and use over the second of the bytes.
_SATURATED, _UNUSED = 0.005, 0.15


def against_float(verdict: Verdict, own_samples: bool) -> Differences:
    """`own_samples` says that the frames compared are those that set the net's ranges."""
    rows = [
        Row(x.link.tensor.data_id, x.link.name, x.link.index, x.link.net + 1).fill(
            x.accumulated, x.usage, x.alone
        )
        for x in verdict.layers.values()
    ]
    findings = list(diagnose_contract(verdict.pairing))
    first = rows[0].name if findings else first_wrong(verdict, own_samples)
    if not own_samples:
        findings += diagnose_ranges(verdict)
    return Differences(rows, first, findings or list(diagnose_failures(verdict)), verdict.scores)


def diagnose_contract(pairing: Pairing) -> Iterator[Finding]:
    """Whether the net was built for the input that the config and the model call for."""
    contracts, manifest = pairing.draft.job.contracts, pairing.manifest
    built: Sequence[InputInfo | Descriptor] = (
        manifest.program.inputs if manifest else pairing.machine.inputs
    )
    for contract, own in zip(contracts, built, strict=True):
        if contract.signed != own.signed:
            yield Finding(
                Fault.SIGN,
                "the net takes signed bytes, but the model takes unsigned pixels: a pixel of 200"
                " is read as -56"
                if own.signed
                else "the net takes unsigned pixels, but the config feeds it signed bytes",
                f"{_AGAIN}, which uses inElementType = {int(contract.signed)}",
            )
        if isinstance(own, InputInfo):
            yield from _against_record(contract, own)
    if not manifest:
        yield from _against_weights(pairing, contracts[0])


def _against_record(contract: Contract, built: InputInfo) -> Iterator[Finding]:
    if contract.shape[0] == 3 and built.colour_order != contract.order:
        cause = (
            f"the net was imported for {built.colour_order}, and the config says {contract.order}"
        )
        yield Finding(Fault.COLOURS, cause, _AGAIN)
    ratio = float(np.mean(built.scale or 1) / contract.scale.mean())
    if not 1 / _SCALE_TOLERANCE < ratio < _SCALE_TOLERANCE:
        yield _scale(ratio, contract)
    means = contract.mean.mean(axis=(1, 2))
    if len(built.mean) in (1, contract.shape[0]) and np.abs(means - built.mean).max() > 1:
        yield _mean(contract)


def _against_weights(pairing: Pairing, contract: Contract) -> Iterator[Finding]:
    """Another tool's net: read the scale, colour order and mean off its first weights."""
    machine = pairing.machine
    link = next(
        (x for n, x in pairing.links.items() if isinstance(n.op, ops.Weighted) and is_rounded(n)),
        None,
    )
    record = machine.net.records[link.index] if link else None
    if not link or not record or record.inputs[0].data_id != machine.inputs[0].data_id:
        return
    op, p = link.node.op, record.parameters
    assert isinstance(op, ops.Weighted) and isinstance(p, rp.WeightedParameters)
    stored = machine.params[link.index].weights.astype(np.float64) - p.zero_weight
    if record.type != LayerType.Convolution or stored.size % (op.outputs * op.weights[0, 0].size):
        return
    built = stored.reshape(op.outputs, -1, *op.weights.shape[2:])[:, : contract.shape[0]]
    built, truth = (
        built * 256 / p.weights_q * 255 / machine.inputs[0].q,
        op.weights[:, : contract.shape[0]],
    )
    if built.shape != truth.shape or not truth.any():
        return
    if (built * truth[:, ::-1]).sum() > 1.001 * (built * truth).sum() and contract.shape[0] == 3:
        yield Finding(
            Fault.COLOURS, "the net's first weights are in the other colour order", _AGAIN
        )
    ratio = float(np.sqrt(np.square(built).sum() / np.square(truth).sum()))
    if not 1 / _SCALE_TOLERANCE < ratio < _SCALE_TOLERANCE:
        yield _scale(ratio, contract)
    if contract.net_shift.any() and link.node.input not in pairing.links:
        yield _mean(contract)


def _scale(ratio: float, contract: Contract) -> Finding:
    scale = float(contract.scale.mean())
    wanted = f"1/{1 / scale:.4g}" if 0 < scale < 1 else f"{scale:.4g}"
    return Finding(
        Fault.SCALE,
        f"the model was trained on pixels multiplied by {wanted}, and the net's first layer gets"
        f" values {ratio:.3g} times those"
        if ratio > 1
        else f"the net's first layer gets values {ratio:.3g} times those that the model was trained"
        " on",
        f"{_AGAIN}, which uses inScale = {wanted}",
    )


def _mean(contract: Contract) -> Finding:
    means = ", ".join(f"{mean:.4g}" for mean in contract.mean.mean(axis=(1, 2)))
    return Finding(Fault.MEAN, f"the net was not built for the model's mean of {means}", _AGAIN)


def first_wrong(verdict: Verdict, own_samples: bool) -> str | None:
    """The layer to blame or, with none, the first output that is not right.

    A range that was set on other frames is wrong even if these frames' outputs survive it.
    """
    ruined = [
        layer
        for node, layer in verdict.layers.items()
        if is_rounded(node)
        and not own_samples
        and layer.alone.reference_energy
        and layer.alone.sqnr < FAILING_DB
        and (layer.usage.saturation > _SATURATED or layer.usage.range_used < _UNUSED)
    ]
    if layers := list(filter(None, [verdict.cause, *ruined])):
        return min(layers, key=lambda layer: (layer.link.net, layer.link.index)).link.name
    return next((failure.output for failure in verdict.failures), None)


def diagnose_failures(verdict: Verdict) -> Iterator[Finding]:
    """Why outputs are not right, for a net whose input and ranges are not at fault."""
    failures = verdict.failures
    for failure in failures:
        if failure.remedy:
            yield Finding(Fault.OUTPUT, f"{failure.output} {failure.cause}", failure.remedy)
    if all(failure.remedy for failure in failures):
        return
    if layer := verdict.cause:
        cause = (
            f"{layer.link.name} is only {layer.alone.sqnr:.1f} dB above the error that it adds"
            f" itself, with {layer.usage.saturation:.1%} of its values at the limit of its range"
        )
        remedy = (
            "import again with a larger quantTimeBudget, such as 100, or end the net before it with"
            " outDataNamesList"
        )
        yield Finding(Fault.LAYER, cause, remedy)
        return
    layers = [x for n, x in verdict.layers.items() if is_rounded(n) and x.alone.count]
    worst = sorted(layers, key=lambda layer: layer.alone.sqnr)[:3]
    named = ", ".join(f"{layer.link.name} ({layer.alone.sqnr:.1f} dB)" for layer in worst)
    yield Finding(
        Fault.BUILD_UP,
        f"no layer adds a gross error by itself; those that add most are {named}",
        "check the mean, scale and colour order, and give 50 or more varied samples; or raise"
        " quantTimeBudget, or end the net earlier with outDataNamesList",
    )


def diagnose_ranges(verdict: Verdict) -> Iterator[Finding]:
    """Layers whose own error is large because the frames do not fit their range."""
    poor = [
        x
        for n, x in verdict.layers.items()
        if is_rounded(n) and x.alone.count and x.alone.sqnr < DOUBTFUL_DB
    ]
    remedy = "point sampleInData at 50 or more real frames like these, and import again"
    if narrow := [
        x for x in poor if x.usage.saturation > _SATURATED and not x.link.encoding.floored
    ]:
        share = max(layer.usage.saturation for layer in narrow)
        blank = _calibrated_on_blank(verdict.pairing)
        yield Finding(
            Fault.SAMPLES,
            (
                "the net was calibrated on a blank frame (all zeros), so its ranges are"
                if blank
                else "the ranges are"
            )
            + f" too narrow: up to {share:.0%} of values saturate in"
            f" {some_of([x.link.name for x in narrow])}",
            remedy,
        )
    if wide := [x.link.name for x in poor if x.usage.range_used < _UNUSED]:
        cause = (
            f"the ranges are too wide: these frames use under {_UNUSED:.0%} of them in"
            f" {some_of(wide)}"
        )
        yield Finding(Fault.SAMPLES, cause, remedy)


def _calibrated_on_blank(pairing: Pairing) -> bool:
    machine = pairing.machine
    blank = [np.zeros((1, *tensor.shape), np.uint8) for tensor in machine.inputs]
    steps = machine.run(blank, GivenRanges({}, needs_seen=True)).steps
    index, kernel = next(iter(machine.rescaling.items()))
    seen = steps[index].seen
    return seen is not None and max(map(abs, kernel.output.range)) <= 1.1 * np.abs(seen).max() + 1
