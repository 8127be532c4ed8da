"""`tidl simulate`: running the two binaries as an inference config says."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, field
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np

from tidl_importer.api.simulated_group import chosen_records, inner_batches
from tidl_importer.bundle.inference import matching_preset
from tidl_importer.bundle.load import contract_of, load_binaries
from tidl_importer.bundle.traces import write_board_traces, write_simulator_traces
from tidl_importer.compiler.contract.choice import choose_geometry, read_preset
from tidl_importer.compiler.contract.opening import are_raw
from tidl_importer.ir.base import describe
from tidl_importer.present.sections import Result, Section, listed
from tidl_importer.progress import Advance, Progress, silent
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.geometry import Geometry
from tidl_importer.samples.listing import Entry, list_samples
from tidl_importer.samples.presets import PRESETS
from tidl_importer.samples.reading import Reader
from tidl_proto import inference
from tidl_proto.config import Config, Overrides
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes, typed_path
from tidl_proto.manifest import Manifest, beside
from tidl_proto.net import Descriptor, encode_net
from tidl_proto.outputs import Outputs
from tidl_proto.traces import DEFAULT_PREFIX
from tidl_sim.calibration import calibrate
from tidl_sim.fixed import Array
from tidl_sim.kernels.heads import Boxes
from tidl_sim.machine import Inputs, Machine
from tidl_sim.ranges import BOARD_DEFAULT, History
from tidl_sim.ssd import DETECTION_FLOATS

_FRAMES_SHOWN = 20


@dataclass
class SimulationResult(Result):
    config: Path
    history: History
    outputs: list[Descriptor]
    frames: int = 0
    # For a net whose only output is a vector: each frame's largest byte's index, and that byte.
    classes: list[int] = field(default_factory=list)
    confidences: list[int] = field(default_factory=list)
    # The data ids of outputs that hold a DetectionOutput's float32 rows.
    boxes: list[int] = field(default_factory=list)
    last_q: list[int] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    # With compareRef: how many bytes differ from outData.
    mismatches: int | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.mismatches

    def sections(self) -> list[Section]:
        outputs = list(zip(self.outputs, self.last_q, strict=True))
        lines = [f"output {tensor.data_id}: {self._layout(tensor, q)}" for tensor, q in outputs]
        shown = enumerate(zip(self.classes[:_FRAMES_SHOWN], self.confidences, strict=False))
        lines += [f"frame {frame}: class {winner} (byte {byte})" for frame, (winner, byte) in shown]
        if len(self.classes) > _FRAMES_SHOWN:
            lines.append("... --json lists them all")
        fields = {
            "config": str(self.config),
            "frames": self.frames,
            "history": list(astuple(self.history)),
            "outputs": [
                {"data_id": t.data_id, "shape": t.shape, "signed": bool(t.signed), "last_q": q}
                for t, q in outputs
            ],
            "classes": self.classes,
            "mismatches": self.mismatches,
        }
        title = f"{self.config}: {self.frames:,} frame(s), ranges {self.history.describe()}"
        compared = (
            [] if self.mismatches is None else [f"{self.mismatches:,} byte(s) differ from outData"]
        )
        return [
            Section(title, lines, fields),
            listed("Notes", "notes", self.notes),
            listed("Written", "files", self.files),
            Section(lines=compared, style="good" if self.ok else "bad"),
        ]

    def _layout(self, tensor: Descriptor, q: int) -> str:
        if tensor.data_id in self.boxes:
            return (
                f"up to {tensor.size // (4 * DETECTION_FLOATS)} boxes of {DETECTION_FLOATS} float32"
            )
        return f"{describe(tensor.shape)} {tensor.type_name}, Q {q} on the last frame"


def simulate(
    config: Path | str, overrides: Overrides | None = None, progress: Progress = silent
) -> list[SimulationResult]:
    """One result for a config, or one for each config of a list file."""
    paths = inference.configs_in(Path(config))
    return [_simulate(Config.read(path, inference.ALL_KEYS, overrides), progress) for path in paths]


def _simulate(config: Config, progress: Progress) -> SimulationResult:
    config.anchor("netBinFile", prefer_folder=True)
    net_path, params_path = map(config.required_path, ("netBinFile", "paramsBinFile"))
    machine, manifest = load_binaries(net_path, params_path)
    chosen = chosen_records(config, machine)
    is_whole = chosen == set(machine.kernels)
    if not is_whole:
        if config.flag("updateNetWithStats"):
            raise config.error("updateNetWithStats", "needs the whole net", "set runFullNet = 1")
        _check_calibrated(machine, net_path)
    _check_against_net(config, machine)
    net_inputs = machine.inputs
    machine = machine if is_whole else machine.only(chosen)
    history = History(
        config.integer_or("quantHistoryParam1", BOARD_DEFAULT.early, 0, 100),
        config.integer_or("quantHistoryParam2", BOARD_DEFAULT.late, 0, 100),
        config.integer_or("quantMargin", BOARD_DEFAULT.margin, 0, 1000),
    )
    result = SimulationResult(config.file, history, machine.outputs, notes=config.notes)
    source = config.required_path("inData")
    files = [config.file, net_path, beside(net_path), params_path, source]
    if machine.inputs != net_inputs:
        with Outputs(files) as outputs, progress("Simulating", None) as advance:
            _run(config, machine, inner_batches(config, machine, history), outputs, result, advance)
        return result
    if config.flag("readQ"):
        raise config.error("readQ", "is supported only as 0 for the net's own input", "remove it")
    entries = list_samples(source, config.flag("rawImage"), result.notes)
    limit = config.integer("numFrames") or None
    reader = Reader(_contracts(config, machine, manifest, are_raw(entries)), limit)
    reader.grey_planes = config.integer("inNumChannels") or 2
    with Outputs([*files, *(own.path for e in entries for own in (e, *e.others))]) as outputs:
        if config.flag("updateNetWithStats"):
            calibrate(machine.net, machine.params, _batches(reader, entries, machine))
            machine = Machine(machine.net, machine.params, net_path)
            if path := config.path("outputNetBinFile"):
                outputs.write(path, encode_net(machine.net))
                result.files.append(path)
        _check_calibrated(machine, net_path)
        with progress("Simulating", limit or reader.count(entries)) as advance:
            _run(config, machine, _batches(reader, entries, machine), outputs, result, advance)
    result.notes += reader.notes
    return result


def _check_calibrated(machine: Machine, net_path: Path) -> None:
    for index in machine.uncalibrated():
        raise InputError(
            net_path,
            f"was never calibrated: record {index} has no range",
            "import it again with samples, or set updateNetWithStats = 1",
        )


def _run(
    config: Config,
    machine: Machine,
    batches: Iterator[Inputs],
    outputs: Outputs,
    result: SimulationResult,
    advance: Advance,
) -> None:
    out_path, with_q = config.path("outData"), bool(config.flag("writeQ"))
    expected, stream = None, None
    if config.flag("compareRef"):
        expected, result.mismatches = (
            np.frombuffer(read_bytes(config.required_path("outData")), np.uint8),
            0,
        )
    elif out_path and config.flag("writeOutput") is not False:
        stream = outputs.open(out_path)
        result.files.append(out_path)
    classifies = [t.size for t in machine.outputs] == [max(machine.outputs[0].shape)]
    for run in machine.stream(batches, result.history):
        data, first = run.output_bytes(with_q), run.outputs[0]
        if stream:
            stream.write(data)
        if expected is not None and result.mismatches is not None:
            shared, expected = expected[: len(data)], expected[len(data) :]
            same = np.frombuffer(data, np.uint8)[: len(shared)] == shared
            result.mismatches += len(data) - int(same.sum())
        if classifies and first.data[0].size > 1 and not isinstance(first, Boxes):
            result.classes += first.data.reshape(len(first.q), -1).argmax(axis=1).tolist()
            result.confidences += first.data.max(axis=(1, 2, 3)).tolist()
        result.frames += len(first.q)
        advance(len(first.q))
    result.last_q = [int(tensor.q[-1]) for tensor in run.outputs]
    result.boxes = [t.data_id for t in machine.outputs if isinstance(run.tensors[t.data_id], Boxes)]
    if config.flag("enableTrace"):
        write_board_traces(outputs, str(config.base / DEFAULT_PREFIX), machine, run)
        result.files.append(config.base / f"{DEFAULT_PREFIX}*.bin")
    if config.path("traceDumpBaseName"):
        prefix = config.text("traceDumpBaseName")
        prefix = str(config.base / typed_path(f"{prefix}*"))[:-1]
        write_simulator_traces(outputs, prefix, machine, run)
        result.files.append(Path(f"{prefix}*.y"))


def _batches(reader: Reader, entries: list[Entry], machine: Machine) -> Iterator[list[Array]]:
    """`numFrames` frames, starting again at the end of the data as tidl-api's examples do."""
    rounds = repeat(entries) if reader.limit else [entries]
    frames = islice(chain.from_iterable(map(reader.frames, rounds)), reader.limit)
    for batch in reader.batches(frames, machine.long_batch_size):
        yield [
            np.concatenate([x, np.zeros_like(x)], axis=1) if x.shape[1] < tensor.channels else x
            for x, tensor in zip(batch.data, machine.inputs, strict=True)
        ]


def _contracts(
    config: Config, machine: Machine, manifest: Manifest | None, raw: bool
) -> list[Contract]:
    preset, net_path = read_preset(config), config.required_path("netBinFile")
    if manifest and not raw:
        imported = [
            contract_of(*pair, net_path)
            for pair in zip(manifest.inputs, machine.inputs, strict=True)
        ]
        if preset is None or config.integer("preProcType") == matching_preset(imported[0]):
            return imported
    preset, contracts = preset or PRESETS[0], []
    for tensor in machine.inputs:
        shape = (1 if machine.is_grey() else tensor.channels, tensor.height, tensor.width)
        contract = Contract(f"input {tensor.data_id}", shape, bool(tensor.signed), tensor.q)
        if not raw:
            subtracts = bool(preset.mean) and (tensor.signed or not preset.scale)
            if subtracts != tensor.signed or (subtracts and len(preset.mean) not in (1, shape[0])):
                raise config.error(
                    "preProcType",
                    f"does not suit this net's {'signed' if tensor.signed else 'unsigned'} input",
                    "1, 2 and 5 subtract a mean, for signed inputs; 0, 3 and 4 do not",
                )
            geometry = choose_geometry(config, preset, shape, Geometry())
            mean = np.reshape(preset.mean if tensor.signed else 0.0, (-1, 1, 1))
            contract = Contract(
                contract.name,
                shape,
                contract.signed,
                tensor.q,
                preset.order or "RGB",
                geometry,
                mean,
            )
        contracts.append(contract)
    return contracts


def _check_against_net(config: Config, machine: Machine) -> None:
    first = machine.inputs[0]
    facts = {
        "inNumChannels": first.channels,
        "inHeight": first.height,
        "inWidth": first.width,
        "inElementType": int(first.signed),
    }
    for key, fact in facts.items():
        value = config.integer_or(key, fact)
        if value != fact and not (key == "inNumChannels" and value == 1 and machine.is_grey()):
            raise config.error(key, f"is {value}, and the net's is {fact}", f"set it to {fact}")
    for key, usual in inference.FIXED.items():
        if config.integer_or(key, usual) != usual:
            raise config.error(key, f"is supported only as {usual}", "remove it")
    for key in ("netBinFile", "paramsBinFile", "inData", "outData"):
        text = config.text(key)
        if text and config.settings[key].place.line and not inference.is_portable(text):
            config.notes.append(
                f"{config.settings[key].place}: on a board, tidl-api would cut {key} short;"
                " keep to ASCII names there"
            )
