"""The sections that tell how a model is divided between the device and the host."""

from collections.abc import Sequence
from dataclasses import asdict

from tidl_importer.present.sections import Section, Table
from tidl_proto.errors import some_of
from tidl_proto.manifest import StageSummary

_HEADINGS = ["Stage", "<On", "Records", "MACs", "~ms", "<Layers"]


def stage_section(stages: Sequence[StageSummary]) -> Section:
    """One plain net has nothing to tell but its fields."""
    total = sum(stage.macs for stage in stages)
    share = sum(stage.macs for stage in stages if stage.on == "device") / total if total else 1.0
    fields = {"stages": list(map(asdict, stages)), "device_share": share}
    if len(stages) < 2:
        return Section(fields=fields)
    rows, nets = [], 0
    for number, stage in enumerate(stages, 1):
        layers, where = stage.model_layers, "host"
        if stage.on == "device":
            nets += 1
            where = f"device, net {nets}"
        span = (
            some_of(layers) if len(layers) < 3 else f"{layers[0]} to {layers[-1]} ({len(layers)})"
        )
        time = f"{stage.milliseconds:,.1f}"
        rows.append([number, where, stage.records or "", f"{stage.macs:,}", time, span[:100]])
    shown = min(share, 0.999) if share < 1 else share
    lines = [f"{len(stages)} stages; the device does {shown:.1%} of the arithmetic"]
    return Section("Stages", lines, fields, table=Table(_HEADINGS, rows))
