"""The layer table that several commands print."""

from collections.abc import Mapping

from tidl_importer.cli.terminal import decibels, say, shortened, table
from tidl_importer.present.net import NetView


def print_layers(view: NetView, errors: Mapping[int, float] | None = None) -> None:
    layers = view.layers()
    grouped = view.estimate.grouped_ms is not None
    rows = []
    for layer in layers:
        index, outputs = layer["index"], layer["outputs"]
        writers = [
            i
            for used in layer["inputs"]
            for i in range(index)
            if used in (t["data_id"] for t in layers[i]["outputs"])
        ]
        rows.append(
            [
                index,
                shortened(layer["name"], 28),
                f"{layer['type']} {layer['detail']}",
                ",".join(map(str, writers)) if writers != [index - 1] else "",
                " ".join("x".join(map(str, t["shape"])) for t in outputs)
                + "".join(" s8" if t["signed"] else " u8" for t in outputs[:1]),
                layer["group"] or "" if grouped else "",
                f"{layer['macs']:,}" if layer["macs"] else "",
                layer["q"] or "",
                decibels((errors or {}).get(index)),
                *(
                    f"{layer[core]:.2f}" if layer["type"] != "Data" else ""
                    for core in ("eve_ms", "dsp_ms")
                ),
            ]
        )
    table(
        [
            "#",
            "<Name",
            "<Layer",
            "<From",
            "Output",
            "Group",
            "MACs",
            "Q",
            "SQNR dB",
            "~EVE ms",
            "~DSP ms",
        ],
        rows,
    )
    say(f"{len(layers)} records, {sum(layer['macs'] for layer in layers):,} MACs")
    say(view.describe_layout())
    for line in view.estimate.describe():
        say(line)
