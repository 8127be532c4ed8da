"""The section that tells what accuracy was bought with board time, and at what price."""

from collections.abc import Iterator, Sequence
from typing import Any

from tidl_importer.present.sections import Section
from tidl_proto.errors import some_of
from tidl_proto.manifest import Manifest, PurchaseInfo


def purchase_section(nets: Sequence[tuple[Manifest, float]]) -> Section:
    """Each net comes with its estimated milliseconds on one EVE."""
    lines, bought = [], []
    for number, (manifest, milliseconds) in enumerate(nets, 1):
        purchase = manifest.purchase
        plain, removed = purchase.plain_milliseconds, purchase.noise_removed_db
        if plain <= 0:
            continue
        added = max(milliseconds + purchase.host_milliseconds - plain, 0)
        tensors = _widened(manifest)
        on_host = manifest.host_tail if purchase.host_milliseconds else []
        price = f"by estimate, {added:.1f} ms more a frame ({added / plain:.0%})"
        price += f" for {removed:.1f} dB less noise" if removed > 0 else ""
        whose = f"net {number}: " if nets[1:] else ""
        lines += [whose + line for line in (*_described(purchase, tensors, on_host), price)]
        figures = {"plain_ms": plain, "added_ms": round(added, 3), "noise_removed_db": removed}
        items = {"tensors": tensors, "ramps": purchase.ramps, "host_layers": on_host}
        bought.append({"net": number, **figures, **items, "weight_bits": purchase.weight_bits})
    if lines:
        lines.append("quantTimeBudget is the most that may be spent, in percent; 0 buys nothing")
    return Section("Accuracy bought with board time", lines, {"bought": bought})


def _described(
    purchase: PurchaseInfo, tensors: list[dict[str, Any]], on_host: list[str]
) -> Iterator[str]:
    if tensors:
        named = [f"{x['name']} ({x['channels']} to {x['stored']})" for x in tensors]
        yield f"noisy channels stored several times, and averaged: {some_of(named)}"
    if ramps := purchase.ramps:
        named = [f"{name} ({ramps[name]})" for name in sorted(ramps, key=lambda x: -ramps[x])]
        yield f"activations followed by more ramps: {some_of(named)}"
    if on_host:
        yield f"last layers left to the host, which rounds nothing: {some_of(on_host)}"
    if bits := purchase.weight_bits:
        yield (
            f"weights of {bits} bits, since 8 left too much error; they rest on an assumed"
            " rule, and numParamBits = 8 forbids them"
        )


def _widened(manifest: Manifest) -> list[dict[str, Any]]:
    """The tensors with copies, those that grew most first."""
    found: list[dict[str, Any]] = [
        {"name": layer.name, "channels": len(tensor.copies), "stored": sum(tensor.copies)}
        for layer in manifest.layers
        for tensor in layer.tensors
        if tensor.copies
    ]
    return sorted(found, key=lambda x: -x["stored"] / x["channels"])
