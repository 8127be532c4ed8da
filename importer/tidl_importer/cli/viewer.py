"""tidl viewer"""

from argparse import Namespace
from pathlib import Path

from tidl_importer.cli import terminal
from tidl_importer.cli.layers import print_layers
from tidl_importer.cli.terminal import say, section
from tidl_importer.present.net import view_net
from tidl_proto.net import Descriptor, Net

_INPUT_COLUMNS = 8


def run(options: Namespace) -> bool:
    view = view_net(options.net, options.params)
    written: list[Path] = []
    if options.dot:
        from tidl_importer.present.dot import write_graph

        written, failures = write_graph(view, Path(options.dot), view.files)
        for failure in failures:
            terminal.warn(failure)
    if options.json:
        terminal.print_json(view.to_json())
    elif options.ti_table:
        _print_ti_table(view.net)
    else:
        print_layers(view)
        for info in view.manifest.inputs if view.manifest else []:
            section(f"Input {info.name}", info.description)
        section(
            "Output",
            (
                f"{o.name}: {o.description}"
                for o in (view.manifest.outputs if view.manifest else [])
            ),
        )
        section("Notes", view.notes)
        section("Written", written)
    return True


def _print_ti_table(net: Net) -> None:
    heads = [f"i{slot}" for slot in range(_INPUT_COLUMNS)]
    say(
        f"{'#':>3}  {'Name':<20} {'gId':>3}  {'#i':>3}  {'#o':>3}  "
        + "".join(f"{head:>3}  " for head in [*heads, "o"])
        + "".join(f"{head:>5}  " for head in ["#roi", "#ch", "h", "w"] * 2).rstrip()
    )
    for index, record in enumerate(net.records):
        ids = [str(tensor.data_id) for tensor in record.inputs] + ["x"] * _INPUT_COLUMNS
        first_input, first_output = (
            next(iter(used), Descriptor()) for used in (record.inputs, record.outputs)
        )
        say(
            f"{index:3d}, {record.type.name:<20},{record.group:3d}, {len(record.inputs) or -1:3d}"
            f" ,{len(record.outputs) or -1:3d} ,"
            + "".join(f"{text:>3} ," for text in [*ids[:_INPUT_COLUMNS], str(first_output.data_id)])
            + "".join(
                f"{n:5d} ,"
                for tensor in (first_input, first_output)
                for n in (tensor.batch, *tensor.shape)
            )
        )
