"""A net's records as rows and sections. It loads no numpy."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

from tidl_importer.device import cost
from tidl_importer.present.purchases import purchase_section
from tidl_importer.present.sections import (
    Combined,
    Result,
    Section,
    Table,
    decibels,
    listed,
    shortened,
)
from tidl_importer.present.stages import stage_section
from tidl_proto import record_parameters as rp
from tidl_proto.errors import some_of
from tidl_proto.manifest import Manifest, StageSummary
from tidl_proto.net import Descriptor, LayerType, Layout, Net, Record
from tidl_proto.params_layout import weight_densities

_HEADINGS = ["#", "<Name", "<Layer", "<From", "Output", "Group", "MACs", "Q", "SQNR dB"]
_HEADINGS += ["~EVE ms", "~DSP ms"]
_ASSUMED = "Assumed about the device, since no published file confirms it"
_TI_INPUT_COLUMNS = 8


@dataclass(frozen=True)
class NetView(Result):
    net: Net
    names: list[str]
    estimate: cost.Estimate
    manifest: Manifest | None = None
    params: bytes | None = None
    notes: Sequence[str] = ()
    # The files that it was read from.
    files: Sequence[Path] = ()
    # The model's other nets, and all of its stages.
    later: Sequence["NetView"] = ()
    stages: Sequence[StageSummary] = ()
    # The SQNR against the float model of each record that was measured.
    errors: Mapping[int, float] | None = None

    @classmethod
    def of(cls, net: Net, manifest: Manifest | None, params: bytes | None) -> Self:
        """Without the params, the estimate takes no weight to be zero."""
        count = len(net.records)
        names = [layer.name for layer in manifest.layers] if manifest else [""] * count
        densities = [1.0] * count if params is None else weight_densities(net, params)
        stages = manifest.stages if manifest else []
        return cls(net, names, cost.estimate(net, densities), manifest, params, stages=stages)

    def q(self, index: int) -> int | None:
        """Only an input's Q is in net.bin. The JSON records the others."""
        tensors = self.manifest.layers[index].tensors if self.manifest else []
        outputs = self.net.records[index].outputs
        return next(filter(None, [t.q for t in tensors] + [t.q for t in outputs]), None)

    def layers(self) -> list[dict[str, Any]]:
        return [
            {
                "index": index,
                "name": self.names[index],
                "model_layers": self.manifest.layers[index].model_layers if self.manifest else [],
                "type": record.type.name,
                "detail": ", ".join(details(record)),
                "group": record.group,
                "inputs": [tensor.data_id for tensor in record.inputs],
                "outputs": [
                    {
                        "data_id": t.data_id,
                        "shape": t.shape,
                        "signed": bool(t.signed),
                        "range": t.range,
                    }
                    for t in record.outputs
                ],
                "q": self.q(index),
                "macs": cost.macs(record),
                "eve_ms": round(self.estimate.eve[index], 4),
                "dsp_ms": round(self.estimate.dsp[index], 4),
                "parameters": record.parameters.named(),
            }
            for index, record in enumerate(self.net.records)
        ]

    def sections(self) -> list[Section]:
        rewrites = Section("Rewrites", self.manifest.rewrites if self.manifest else [])
        notes = listed("Notes", "notes", self.notes)
        return [*self.layer_sections(), rewrites, *self.contract_sections(), notes]

    def layer_sections(self) -> list[Section]:
        """Each net's table and cost, and the stages. The first net's fields stand at the top."""
        nets = [(x.manifest, sum(x.estimate.eve)) for x in (self, *self.later) if x.manifest]
        whole = [stage_section(self.stages), purchase_section(nets)]
        if not self.later:
            return [*self._own_sections(""), *whole]
        first, *others = (
            view._own_sections(f" of net {number}")
            for number, view in enumerate([self, *self.later], 1)
        )
        later = [Combined(sections).to_json() for sections in others]
        shown = [replace(section, fields={}) for sections in others for section in sections]
        return [*first, *shown, Section(fields={"later_nets": later}), *whole]

    def _own_sections(self, whose: str) -> list[Section]:
        layers, layout = self.layers(), self.net.layout
        if self.errors is not None:
            layers = [layer | {"sqnr_db": self.errors.get(layer["index"])} for layer in layers]
        writers = {out["data_id"]: layer["index"] for layer in layers for out in layer["outputs"]}
        table = Table(_HEADINGS, [self._cells(layer, writers) for layer in layers])
        macs, name = sum(layer["macs"] for layer in layers), layout.name.lower()
        loaded_by = "every tidl-api" if layout is Layout.OLDER else "tidl-api 1.3 and later"
        lines = [
            f"{len(layers)} records, {macs:,} MACs",
            f"net layout: {name} ({layout.size:,} bytes), for {loaded_by}",
            *self.estimate.describe(),
        ]
        totals = {"layout": name, "macs": macs, "estimate": self.estimate.to_json()}
        return [
            Section(whose and f"Layers{whose}", fields={"layers": layers}, table=table),
            Section(f"Cost{whose}", lines, totals),
        ]

    def contract_sections(self) -> list[Section]:
        """What the application feeds and gets, and what the result rests on."""
        if (manifest := self.manifest) is None:
            planes = [
                f"{t.channels} planes of {t.width}x{t.height}, {t.type_name}, Q {t.q}"
                for t in self.net.inputs
            ]
            return [Section("Input", planes)]
        program, left = manifest.program, manifest.left_for_host
        inputs, outputs = manifest.inputs, list(map(asdict, manifest.outputs))
        lines = [f"{output.name}: {output.description}" for output in manifest.outputs]
        if len(self.stages) > 1:
            inputs, outputs = program.inputs, list(map(asdict, program.outputs))
            lines = [f"{o.name}: {'x'.join(map(str, o.shape))} float32" for o in program.outputs]
            lines.append(
                "`tidl run` and tidl_runtime run the stages in turn; keep the ranges frozen"
            )
        others = (view.manifest.assumptions for view in self.later if view.manifest)
        assumed = [*manifest.assumptions, *chain.from_iterable(others)]
        return [
            *(Section(f"Input {info.name}", info.description) for info in inputs),
            Section("Output", lines, {"inputs": list(map(asdict, inputs)), "outputs": outputs}),
            Section(
                "Left for the host", [some_of(left, 8)] if left else [], {"left_for_host": left}
            ),
            listed(_ASSUMED, "assumptions", assumed),
        ]

    def assumptions(self) -> Section:
        """For a net with no JSON to list them."""
        from tidl_importer.bundle.manifest import described_assumptions  # loads numpy

        found = (described_assumptions(view.net, view.names) for view in (self, *self.later))
        return listed(_ASSUMED, "assumptions", chain.from_iterable(found))

    def ti_table(self) -> list[str]:
        """The lines that TI's `tidl_viewer -p` prints."""
        heads = [f"i{slot}" for slot in range(_TI_INPUT_COLUMNS)]
        lines = [
            f"{'#':>3}  {'Name':<20} {'gId':>3}  {'#i':>3}  {'#o':>3}  "
            + "".join(f"{head:>3}  " for head in [*heads, "o"])
            + "".join(f"{head:>5}  " for head in ["#roi", "#ch", "h", "w"] * 2).rstrip()
        ]
        for index, record in enumerate(self.net.records):
            ids = [str(tensor.data_id) for tensor in record.inputs] + ["x"] * _TI_INPUT_COLUMNS
            firsts = [next(iter(used), Descriptor()) for used in (record.inputs, record.outputs)]
            lines.append(
                f"{index:3d}, {record.type.name:<20},{record.group:3d},"
                f" {len(record.inputs) or -1:3d} ,{len(record.outputs) or -1:3d} ,"
                + "".join(f"{n:>3} ," for n in [*ids[:_TI_INPUT_COLUMNS], firsts[1].data_id])
                + "".join(f"{n:5d} ," for tensor in firsts for n in (tensor.batch, *tensor.shape))
            )
        return lines

    def _cells(self, layer: dict[str, Any], writers: dict[int, int]) -> list[object]:
        index, outputs = layer["index"], layer["outputs"]
        sources = [writers[data_id] for data_id in layer["inputs"]]
        shapes = ["x".join(map(str, tensor["shape"])) for tensor in outputs]
        signs = ["s8" if tensor["signed"] else "u8" for tensor in outputs[:1]]
        computes, grouped = layer["type"] != "Data", self.estimate.grouped_ms is not None
        return [
            index,
            shortened(layer["name"], 28),
            f"{layer['type']} {layer['detail']}",
            ",".join(map(str, sources)) if sources != [index - 1] else "",
            " ".join(shapes + signs),
            layer["group"] if grouped and computes else "",
            f"{layer['macs']:,}" if layer["macs"] else "",
            layer["q"] or "",
            decibels(layer.get("sqnr_db")),
            *(f"{layer[core]:.2f}" if computes else "" for core in ("eve_ms", "dsp_ms")),
        ]


def details(record: Record) -> list[str]:
    """What a record does beyond its type, in a few words."""
    p, words = record.parameters, []
    if isinstance(p, rp.ConvParameters):
        kernel = f"{p.kernel_w}x{p.kernel_h}"
        words.append(f"{kernel}/{p.stride_w}" if p.stride_w > 1 else kernel)
        if p.dilation_w > 1:
            words.append(f"dilation {p.dilation_w}")
        if p.groups > 1:
            words.append("depthwise" if p.groups == p.in_channels else f"{p.groups} groups")
        if p.kernel_type == rp.KernelType.DENSE:
            words.append("dense")
    elif isinstance(p, rp.PoolParameters):
        window = f"{p.kernel_w}x{p.kernel_h}/{p.stride_w}" if p.kernel_w else "global"
        words.append(f"{'average' if p.pool_type else 'max'} {window}")
    elif isinstance(p, rp.EltwiseParameters):
        words.append(rp.EltwiseType(p.eltwise_type).name.lower())
    elif record.type == LayerType.Data:
        words.append("output" if record.inputs else "input")
    named = p.named()
    if named.get("relu_type") == rp.ReluType.PRELU:
        words.append("PReLU")
    elif named.get("enable_relu"):
        words.append("ReLU6" if named["relu_type"] == rp.ReluType.RELU6 else "ReLU")
    if named.get("enable_pooling"):
        words.append("average 2x2" if named["pool_type"] else "max 2x2")
    return words
