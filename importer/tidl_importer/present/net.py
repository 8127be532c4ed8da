"""A net's records as rows, with whatever the files beside it add. Uses no numpy."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tidl_importer.device import cost
from tidl_proto import record_parameters as rp
from tidl_proto.files import read_bytes
from tidl_proto.manifest import Manifest, beside, damaged_manifest, digest, read_manifest
from tidl_proto.net import LayerType, Layout, Net, Record, decode_net
from tidl_proto.net_checks import check_net
from tidl_proto.params_layout import check_params_size, weight_densities


@dataclass
class NetView:
    net: Net
    names: list[str]
    estimate: cost.Estimate
    manifest: Manifest | None = None
    params: Path | None = None
    notes: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)

    def q(self, index: int) -> int | None:
        """Only an input's Q is in net.bin. The JSON records the others."""
        tensors = self.manifest.layers[index].tensors if self.manifest else []
        outputs = self.net.records[index].outputs
        return tensors[0].q if tensors else outputs[0].q or None if outputs else None

    def layers(self) -> list[dict[str, Any]]:
        return [
            {
                "index": index,
                "name": self.names[index],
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

    def describe_layout(self) -> str:
        layout = self.net.layout
        loaded_by = "every tidl-api" if layout is Layout.OLDER else "tidl-api 1.3 and later"
        return f"net layout: {layout.name.lower()} ({layout.size:,} bytes), for {loaded_by}"

    def to_json(self) -> dict[str, Any]:
        return {
            "layout": self.net.layout.name.lower(),
            "layers": self.layers(),
            "macs": sum(map(cost.macs, self.net.records)),
            "estimate": self.estimate.to_json(),
            "notes": self.notes,
        }


def view_net(path: Path | str, params: Path | str | None = None) -> NetView:
    """With the params file, which the JSON also names, the estimate allows for zero weights."""
    path, notes = Path(path), []
    data = read_bytes(path)
    net = decode_net(data, path)
    check_net(net, path)
    manifest = read_manifest(path)
    if manifest and manifest.net_sha256 != digest(data):
        notes.append(f"{beside(path)} describes another net, so its names are not used")
        manifest = None
    if manifest and len(manifest.layers) != len(net.records):
        raise damaged_manifest(beside(path), "it does not list the net's records")
    if params is None and manifest and os.path.isfile(path.parent / manifest.params_file):
        params = path.parent / manifest.params_file
    densities = [1.0] * len(net.records)
    if params:
        stored = read_bytes(Path(params))
        check_params_size(stored, net, params)
        densities = weight_densities(net, stored)
    else:
        notes.append("without --params, the estimate takes no weight to be zero")
    names = [layer.name for layer in manifest.layers] if manifest else [""] * len(net.records)
    params = Path(params) if params else None
    files = [path, beside(path), *filter(None, [params])]
    return NetView(net, names, cost.estimate(net, densities), manifest, params, notes, files)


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
