"""The section that tells what accuracy was bought with board time, and at what price."""

from collections.abc import Sequence
from typing import Any

from tidl_importer.present.sections import Section
from tidl_proto.errors import some_of
from tidl_proto.manifest import Manifest


def purchase_section(nets: Sequence[tuple[Manifest, float]]) -> Section:
    """Each net comes with its estimated milliseconds on one EVE."""
    lines, bought = [], []
    for number, (manifest, milliseconds) in enumerate(nets, 1):
        plain, removed = manifest.purchase.plain_milliseconds, manifest.purchase.noise_removed_db
        if not (tensors := _widened(manifest)) or plain <= 0:
            continue
        named = [f"{x['name']} ({x['channels']} to {x['stored']})" for x in tensors]
        added, whose = max(milliseconds - plain, 0), f"net {number}: " if nets[1:] else ""
        lines += [
            f"{whose}noisy channels stored several times, and averaged: {some_of(named)}",
            f"{whose}by estimate, {added:.1f} ms more a frame ({added / plain:.0%}) for"
            f" {removed:.1f} dB less noise from rounded tensors",
        ]
        price = {"plain_ms": plain, "added_ms": round(added, 3), "noise_removed_db": removed}
        bought.append({"net": number, **price, "tensors": tensors})
    if lines:
        lines.append("quantTimeBudget is the most that may be spent, in percent")
    return Section("Accuracy bought with board time", lines, {"bought": bought})


def _widened(manifest: Manifest) -> list[dict[str, Any]]:
    """The tensors with copies, those that grew most first."""
    found: list[dict[str, Any]] = [
        {"name": layer.name, "channels": len(tensor.copies), "stored": sum(tensor.copies)}
        for layer in manifest.layers
        for tensor in layer.tensors
        if tensor.copies
    ]
    return sorted(found, key=lambda x: -x["stored"] / x["channels"])
