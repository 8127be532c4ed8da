"""A net as a Graphviz graph, laid out as TI's viewer has it."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from tidl_importer.present.net import NetView, details
from tidl_proto.net import LayerType
from tidl_proto.outputs import Outputs

_COLOURS = {
    LayerType.Convolution: "#2f6fb5",
    LayerType.Deconv2D: "#2f6fb5",
    LayerType.InnerProduct: "#7a4fb0",
    LayerType.Pooling: "#2e8b57",
    LayerType.BatchNorm: "#b8860b",
    LayerType.EltWise: "#c0504d",
    LayerType.Concat: "#c0504d",
}
_DOT_SECONDS = 120


def write_graph(view: NetView, path: Path) -> tuple[list[Path], list[str]]:
    """The files written and, if Graphviz is installed but drew nothing, a note of why."""
    files, failure = {path: dot_source(view).encode(errors="replace")}, None
    picture = Path(f"{path}.svg")
    if dot := shutil.which("dot"):
        try:
            files[picture] = subprocess.run(
                [dot, "-Tsvg"],
                input=files[path],
                capture_output=True,
                timeout=_DOT_SECONDS,
                check=True,
            ).stdout
        except subprocess.TimeoutExpired:
            failure = f"took over {_DOT_SECONDS} seconds"
        except (subprocess.CalledProcessError, OSError):
            failure = "failed"
    with Outputs(view.files) as outputs:
        for name, data in files.items():
            outputs.write(name, data)
    if failure is None:
        return list(files), []
    command = shlex.join(["dot", "-Tsvg", "-O", str(path)])
    return list(files), [f"{picture} was not drawn, since Graphviz {failure}; try: {command}"]


def dot_source(view: NetView) -> str:
    records = view.net.records
    writers = {
        tensor.data_id: index for index, record in enumerate(records) for tensor in record.outputs
    }
    groups: dict[int, list[str]] = {}
    edges = []
    for index, (record, name) in enumerate(zip(records, view.names, strict=True)):
        if record.type == LayerType.Data:
            style = (
                "shape=ellipse, style=filled,"
                f' label="{_escaped(name or "Data", record_label=False)}"'
            )
        else:
            fields = [
                *filter(None, [name]),
                " ".join([record.type.name, *details(record)[:1]]),
                *details(record)[1:],
            ]
            label = "|".join(map(_escaped, fields))
            style = (
                f'shape=Mrecord, color="{_COLOURS.get(record.type, "#555555")}",'
                f' label="{{{label}}}"'
            )
        groups.setdefault(record.group, []).append(f'    n{index} [{style}, xlabel="{index}"];')
        edges += [
            f'  n{writers[t.data_id]} -> n{index} [label="{"x".join(map(str, t.shape))}"];'
            for t in record.inputs
        ]
    lines = ['digraph "TIDL Network" {', *groups.pop(0, [])]
    for group, nodes in groups.items():
        lines += [f'  subgraph "cluster_{group}" {{', f'    label="Group {group}";', *nodes, "  }"]
    return "\n".join([*lines, *edges, "}", ""])


def _escaped(text: str, record_label: bool = True) -> str:
    text = "".join(c if c.isprintable() else "?" for c in text[:200]).replace("&", "&amp;")
    return re.sub(r'([\\"{}|<>])' if record_label else r'([\\"])', r"\\\1", text)
