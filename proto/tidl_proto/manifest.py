"""The JSON beside a net: names, the input and output contract, and each tensor's encoding."""

import dataclasses
import hashlib
import json
import math
import re
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, get_args, get_origin

from tidl_proto.errors import InputError, Place
from tidl_proto.files import MAX_LIST_BYTES, read_bytes, read_text

FORMAT = "tidl-import"
VERSION = 4


@dataclass
class InputInfo:
    name: str
    data_id: int
    # The model's own; the net has two planes where this has one.
    shape: list[int]
    signed: bool
    q: int
    colour_order: str
    resize: list[int]
    keep_aspect: bool
    centre_fraction: float
    spares_exact_size: bool
    # The application subtracts these from the pixels, or else the planar bytes of this file.
    subtract: list[int]
    subtract_file: str
    # The model sees (pixel - mean) * scale.
    mean: list[float]
    scale: list[float]
    description: list[str]
    # In pictures of more than 8 bits, the value that becomes the pixel 255; 0 if none was given.
    pixel_max: float = 0.0
    # The blue, green and red of the bars around a letterboxed picture; empty for no letterbox.
    letterbox: list[int] = field(default_factory=list)


@dataclass
class OutputInfo:
    name: str
    data_id: int
    # Where its bytes start in the output buffer, which holds channels x height x width.
    byte_offset: int
    shape: list[int]
    signed: bool
    q: int
    model_shape: list[int]
    description: str


@dataclass
class TensorInfo:
    """The model's value = byte * 255 / q * gain + offset. An empty list means 1, or 0."""

    data_id: int
    q: int
    gain: list[float]
    offset: list[float]
    centred: bool
    floored: bool
    # How many times in a row each channel is stored. The model's value is the mean of its copies.
    copies: list[int] = field(default_factory=list)


@dataclass
class MixingInfo:
    """In these tensors, the model's channel i = the sum of matrix[i][j] * decoded channel j."""

    data_ids: list[int]
    matrix: list[list[float]]


@dataclass
class LayerInfo:
    name: str
    model_layers: list[str]
    tensors: list[TensorInfo]
    # The rewrites that shaped it, and the subjects of the assumed rules that it rests on.
    rewrites: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)


@dataclass
class PortInfo:
    """How a net's input or output holds one of the program's tensors: value = byte * step."""

    tensor: int
    shape: list[int]
    stored_shape: list[int]
    # "uint8", "int8", or "float32" for a DetectionOutput.
    type: str
    step: float


@dataclass
class StepInfo:
    """One operation of `tidl_runtime`. `arrays` are attributes that the program's file holds."""

    name: str
    operation: str
    attributes: dict[str, Any]
    arrays: dict[str, str]
    inputs: list[int]
    output: int


@dataclass
class StageInfo:
    """A net's two files and its ports or, with no `net`, steps for the host."""

    net: str = ""
    params: str = ""
    net_sha256: str = ""
    params_sha256: str = ""
    inputs: list[PortInfo] = field(default_factory=list)
    outputs: list[PortInfo] = field(default_factory=list)
    steps: list[StepInfo] = field(default_factory=list)


@dataclass
class ResultInfo:
    name: str
    tensor: int
    # Without the frames, which come first.
    shape: list[int]


@dataclass
class TaskInfo:
    """How `tidl_runtime.tasks` turns the outputs into an answer."""

    kind: str = "values"
    # One of the runtime's decoders, with the outputs that it reads and its parameters.
    decoder: str = ""
    outputs: list[str] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)
    # Or the user's own, as "file.py:function". Opening the JSON never runs it.
    function: str = ""
    # The defaults of YOLO's own tools.
    score_threshold: float = 0.25
    nms_threshold: float = 0.45
    class_names: list[str] = field(default_factory=list)
    # How many classes the model tells apart; 0 if that is not known.
    classes: int = 0


@dataclass
class ProgramInfo:
    """The whole model, for `tidl_runtime`. Only the first net's JSON has any stages."""

    inputs: list[InputInfo] = field(default_factory=list)
    stages: list[StageInfo] = field(default_factory=list)
    outputs: list[ResultInfo] = field(default_factory=list)
    arrays_file: str = ""
    arrays_sha256: str = ""
    task: TaskInfo = field(default_factory=TaskInfo)

    @property
    def nets(self) -> list[StageInfo]:
        return [stage for stage in self.stages if stage.net]


@dataclass
class StageSummary:
    """`on` is "device" or "host", and `milliseconds` an estimate."""

    on: str
    model_layers: list[str]
    macs: int
    records: int
    milliseconds: float


@dataclass
class PurchaseInfo:
    """What was spent on accuracy, besides the tensors' copies. The figures are estimates."""

    # The net's time with nothing bought, and what all that was bought brings.
    plain_milliseconds: float = 0.0
    noise_removed_db: float = 0.0
    # The activations that got more ramps, and how many they have.
    ramps: dict[str, int] = field(default_factory=dict)
    # The time of the last layers that were moved from this net to the host.
    host_milliseconds: float = 0.0
    # The bits in a weight, if the import chose more than it was asked for.
    weight_bits: int = 0


@dataclass
class Manifest:
    format: str
    version: int
    net_sha256: str
    params_sha256: str
    params_file: str
    # The model's files, the samples' bytes, and the keys that decide the binaries.
    model_sha256: str
    samples_sha256: str
    settings: dict[str, str]
    inputs: list[InputInfo]
    outputs: list[OutputInfo]
    layers: list[LayerInfo]
    mixings: list[MixingInfo]
    # For people to read. The layers hold the first and the last for programs.
    rewrites: list[str]
    left_for_host: list[str]
    assumptions: list[str]
    stages: list[StageSummary] = field(default_factory=list)
    program: ProgramInfo = field(default_factory=ProgramInfo)
    purchase: PurchaseInfo = field(default_factory=PurchaseInfo)
    # The model's last layers that were left to the host, for their accuracy.
    host_tail: list[str] = field(default_factory=list)
    # Whether the import failed its check against the float model.
    rejected: bool = False

    def encode(self) -> bytes:
        """One line for each entry of a list, which keeps the long lists of gains readable."""
        fields = []
        for key, value in dataclasses.asdict(self).items():
            text = json.dumps(value)
            if value and isinstance(value, list):
                text = "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"
            fields.append(f'  "{key}": {text}')
        return ("{\n" + ",\n".join(fields) + "\n}\n").encode()


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def beside(net: Path, ending: str = "tidl.json") -> Path:
    """A file that goes with a net: lenet.tidl.json for lenet.bin."""
    return net.parent / f"{net.stem}.{ending}"


def net_beside(path: Path) -> Path:
    """The net that a JSON describes: the file of its name that has its hash, or else NAME.bin."""
    if not path.name.endswith(".tidl.json"):
        raise InputError(path, "is not an import's JSON", "give the NAME.tidl.json beside the net")
    stem = path.name.removesuffix(".tidl.json")
    usual = path.with_name(f"{stem}.bin")
    manifest = read_manifest(usual)
    others = (
        file for file in sorted(path.parent.iterdir()) if file.stem == stem and file.is_file()
    )
    wanted = manifest.net_sha256 if manifest else ""
    return next((file for file in others if digest(read_bytes(file)) == wanted), usual)


def read_manifest(net: Path) -> Manifest | None:
    path = beside(net)
    if not path.exists():
        return None
    try:
        content = json.loads(read_text(path, MAX_LIST_BYTES))
    except (ValueError, RecursionError) as error:
        raise damaged_manifest(
            Place(str(path), getattr(error, "lineno", 0)), "it is not JSON"
        ) from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise damaged_manifest(path, f'its "format" is not "{FORMAT}"')
    if content.get("version") == 1:
        content |= {"version": 2, "mixings": []}
    if content.get("version") == 2:
        lines = _checked(list[str], content.get("settings"), '"settings"', path)
        settings = {key: value for key, _, value in (line.partition(" = ") for line in lines)}
        content |= {"version": 3, "settings": settings, "samples_sha256": ""}
    if content.get("version") == 3:
        stages = _checked(list[StageSummary], content.get("stages", []), '"stages"', path)
        moved = stages[-1].model_layers if stages and content.get("scores_on_host") else []
        content |= {"version": 4, "host_tail": moved}
    if content.get("version") != VERSION:
        cause = f"is not of a format version that this release reads (1 to {VERSION})"
        raise InputError(path, cause, "upgrade this tool, or import the model again")
    manifest: Manifest = _checked(Manifest, content, "the file", path)
    if "program" not in content:
        manifest.program = _program_of_one_net(manifest, net)
    return manifest


def _program_of_one_net(manifest: Manifest, net: Path) -> ProgramInfo:
    """Versions 1 and 2 gave an output's layout and boxes only in its description."""
    stage = StageInfo(net.name, manifest.params_file, manifest.net_sha256, manifest.params_sha256)
    numbers, views, results = count(), StageInfo(), []
    for info in manifest.inputs:
        kind = "int8" if info.signed else "uint8"
        stage.inputs.append(PortInfo(next(numbers), info.shape, info.shape, kind, 1.0))
    ports: dict[int, PortInfo] = {}
    for output in manifest.outputs:
        kind, shape = "int8" if output.signed else "uint8", output.shape
        if "rows of 7 float32" in output.description:
            kind, shape = "float32", [math.prod(shape) // 28, 7]
        port = PortInfo(next(numbers), shape, output.shape, kind, 255 / max(output.q, 1))
        tensor = ports.setdefault(output.data_id, port).tensor
        steps = re.findall(r"transpose (\[[\d, ]+\]) to|reshape to ([\dx]+)", output.description)
        for order, dims in [*steps, ("", "x".join(map(str, output.model_shape)))]:
            operation, attributes = "reshape", {"dims": [int(n) for n in dims.split("x") if n]}
            if order:
                operation, attributes = "transpose", {"order": json.loads(order)}
            views.steps.append(
                StepInfo(output.name, operation, attributes, {}, [tensor], next(numbers))
            )
            tensor = views.steps[-1].output
        results.append(ResultInfo(output.name, tensor, output.model_shape))
    stage.outputs = list(ports.values())
    return ProgramInfo(manifest.inputs, [stage, views], results)


def damaged_manifest(where: object, cause: str) -> InputError:
    return InputError(where, f"is damaged: {cause}", "import the model again, or remove this file")


def _checked(kind: Any, value: Any, name: str, path: Path) -> Any:
    if kind is Any:
        return value
    if kind is float and type(value) in (int, float) and abs(value) < 1e30:
        return float(value)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        # A field with a default is one that earlier releases did not write.
        fields = [
            f
            for f in dataclasses.fields(kind)
            if f.name in value or f.default is f.default_factory  # neither is set
        ]
        return kind(
            **{f.name: _checked(f.type, value.get(f.name), f'"{f.name}"', path) for f in fields}
        )
    if get_origin(kind) is list and isinstance(value, list):
        (inner,) = get_args(kind)
        return [_checked(inner, item, name, path) for item in value]
    if get_origin(kind) is dict and isinstance(value, dict):
        return {key: _checked(get_args(kind)[1], item, name, path) for key, item in value.items()}
    if type(value) is kind and kind is not float and (kind is not int or abs(value) < 2**53):
        return value
    raise damaged_manifest(path, f"{name} is missing or of the wrong type")
