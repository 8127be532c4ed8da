"""A model's stages as one graph: a layer for each record, and one for a whole host stage."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tidl_importer.device import cost
from tidl_importer.device.sizes import DSP_GROUP
from tidl_importer.diagnose.findings import Row
from tidl_importer.present.net import NetView, details
from tidl_importer.present.page.pictures import FeatureMaps, Histogram
from tidl_proto.manifest import ProgramInfo, StageInfo, StageSummary
from tidl_proto.net import Descriptor, LayerType


class Input(NamedTuple):
    # The place of the layer that makes it.
    source: int
    shape: str = ""


@dataclass
class Layer:
    name: str
    kind: str
    detail: str
    stage: int
    inputs: list[Input] = field(default_factory=list)
    shape: str = ""
    # "EVE", "DSP" or "host"; empty for a layer that computes nothing.
    core: str = ""
    milliseconds: float = 0
    macs: int = 0
    # Which of the model's nets, from 1, and which of its records. The host has neither.
    net: int | None = None
    record: int | None = None
    group: int | None = None
    q: int | None = None
    model_layers: list[str] = field(default_factory=list)
    rewrites: list[str] = field(default_factory=list)
    # Rows of the panel's tables, each a heading and a value.
    facts: list[tuple[str, object]] = field(default_factory=list)
    parameters: list[tuple[str, object]] = field(default_factory=list)
    steps: list[tuple[str, str]] = field(default_factory=list)
    error: Row | None = None
    maps: FeatureMaps | None = None
    histogram: Histogram | None = None


def layers_of(view: NetView) -> list[Layer]:
    """In an order in which each follows those that it reads."""
    views = [view, *view.later]
    program = view.manifest.program if view.manifest else ProgramInfo()
    summaries = list(view.stages)
    if len(program.nets) != len(views):  # nothing says how these nets are joined
        program, summaries = ProgramInfo(stages=[StageInfo(net="?") for _ in views]), []
    joiner, nets, number = _Joiner(program), enumerate(views, 1), 1
    for stage in program.stages:
        summary = summaries[number - 1] if number <= len(summaries) else None
        if stage.net:
            joiner.add_net(stage, number, *next(nets))
        elif summary and summary.on == "host":
            joiner.add_host(stage, number, summary)
        else:
            joiner.pass_through(stage)
            continue
        number += 1
    return joiner.layers


def places_of(layers: list[Layer]) -> dict[tuple[int | None, int | None], int]:
    """Each record's place in the list, by its net and its index."""
    return {(layer.net, layer.record): place for place, layer in enumerate(layers)}


@dataclass
class _Joiner:
    program: ProgramInfo
    layers: list[Layer] = field(default_factory=list)
    # Where each of the program's tensors comes from.
    makers: dict[int, Input] = field(default_factory=dict)

    def add_net(self, stage: StageInfo, number: int, net: int, view: NetView) -> None:
        fed = {t.data_id: port for t, port in zip(view.net.inputs, stage.inputs, strict=False)}
        made: dict[int, Input] = {}
        listed: dict[int, Input] = {}
        for index, record in enumerate(view.net.records):
            layer, place = _record_layer(view, index, number, net), len(self.layers)
            layer.inputs = [made[tensor.data_id] for tensor in record.inputs]
            for tensor in record.outputs:
                made[tensor.data_id] = Input(place, _shape(tensor))
                if port := fed.get(tensor.data_id):
                    maker = self.makers.setdefault(port.tensor, made[tensor.data_id])
                    if maker.source != place:
                        layer.inputs.append(maker._replace(shape=_shape(tensor)))
            if record.type == LayerType.Data:
                listed |= {t.data_id: Input(place, _shape(t)) for t in record.inputs}
            self.layers.append(layer)
        ends = made | listed
        for tensor, port in zip(view.net.outputs, stage.outputs, strict=False):
            self.makers[port.tensor] = ends[tensor.data_id]

    def add_host(self, stage: StageInfo, number: int, summary: StageSummary) -> None:
        read = dict.fromkeys(tensor for step in stage.steps for tensor in step.inputs)
        for tensor, info in enumerate(self.program.inputs):
            if tensor in read and tensor not in self.makers:
                shape = _joined(info.shape)
                self.makers[tensor] = Input(len(self.layers), shape)
                self.layers.append(Layer(info.name, "Data", "input", number, shape=shape))
        inputs = [self.makers[tensor] for tensor in read if tensor in self.makers]
        made = {step.output: Input(len(self.layers)) for step in stage.steps}
        self.makers |= made
        results = [output for output in self.program.outputs if output.tensor in made]
        self.layers.append(
            Layer(
                name=f"stage {number}, on the host",
                kind="Host",
                detail="steps: " + ", ".join(dict.fromkeys(x.operation for x in stage.steps)),
                stage=number,
                inputs=inputs,
                shape=", ".join(_joined(output.shape) for output in results),
                core="host",
                milliseconds=summary.milliseconds,
                macs=summary.macs,
                model_layers=summary.model_layers,
                facts=[(f"Output {x.name}", f"{_joined(x.shape)} float32") for x in results],
                steps=[(step.name, step.operation) for step in stage.steps],
            )
        )

    def pass_through(self, stage: StageInfo) -> None:
        """Steps that only put a net's outputs in the model's layout are no stage of their own."""
        for step in stage.steps:
            if step.inputs and step.inputs[0] in self.makers:
                self.makers[step.output] = self.makers[step.inputs[0]]


def _record_layer(view: NetView, index: int, stage: int, net: int) -> Layer:
    record, estimate = view.net.records[index], view.estimate
    name = view.names[index] or f"{record.type.name} {index}"
    layer = Layer(name, record.type.name, ", ".join(details(record)), stage, net=net, record=index)
    layer.shape = ", ".join(map(_shape, record.outputs))
    if view.manifest:
        info = view.manifest.layers[index]
        layer.model_layers, layer.rewrites = info.model_layers, info.rewrites
    for tensor in record.outputs:
        layer.facts.append(
            (f"Output, data {tensor.data_id}", f"{_shape(tensor)} {tensor.type_name}")
        )
    layer.q = view.q(index)
    if record.type == LayerType.Data:
        return layer
    eve, dsp = estimate.eve[index], estimate.dsp[index]
    on_dsp = estimate.grouped_ms is not None and record.group == DSP_GROUP
    layer.core, layer.milliseconds = ("DSP", dsp) if on_dsp else ("EVE", eve)
    layer.group, layer.macs = record.group, cost.macs(record)
    low, high = record.outputs[0].range
    if low <= high:
        layer.facts.append(("Accumulator range", f"{low} to {high}"))
    layer.facts.append(("Estimated ms on EVE, DSP", f"{eve:.2f}, {dsp:.2f}"))
    layer.parameters = [pair for pair in record.parameters.named().items() if pair[1]]
    return layer


def _shape(tensor: Descriptor) -> str:
    return _joined(list(tensor.shape))


def _joined(sides: list[int]) -> str:
    return "\N{MULTIPLICATION SIGN}".join(map(str, sides))
