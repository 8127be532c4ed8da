"""model.h: the contract and the plan of a model of one net, as C++ constants."""

import math
import re
import textwrap
from collections.abc import Iterator
from string import Template

from tidl_importer.device.cost import Core
from tidl_importer.device.plan import NetPlan
from tidl_proto.errors import some_of
from tidl_proto.manifest import InputInfo, Manifest, PortInfo, StageInfo
from tidl_runtime.pictures import Geometry

_TYPES = {"uint8": "kUint8", "int8": "kInt8", "float32": "kDetections"}
_WIDTH = 100
# Steps that leave every value where it is.
_VIEWS = {"reshape"}


def model_header(template: str, manifest: Manifest, plan: NetPlan) -> str:
    (stage,) = manifest.program.nets
    times = {team.core: team.milliseconds for team in plan.teams}
    groups = [f"{{{index}, {group}}}" for index, group in enumerate(plan.groups) if group]
    return Template(template).substitute(
        left_to_do=_comment([f"- {line}" for line in left_to_do(manifest) or ["nothing"]]),
        input_bytes=_offsets(stage.inputs)[-1],
        output_bytes=_offsets(stage.outputs)[-1],
        tensors="\n".join(_tensors(manifest, stage)),
        class_names="".join(f"\n    {_literal(n)}," for n in manifest.program.task.class_names),
        is_pipeline="true" if plan.groups else "false",
        eves=plan.cores(Core.EVE),
        dsps=plan.cores(Core.DSP),
        eve_ms=f"{times.get(Core.EVE, 0):.4g}",
        dsp_ms=f"{times.get(Core.DSP, 0):.4g}",
        net=stage.net,
        params=stage.params,
        param_heap=f"{plan.param_heap}u",
        network_heap=f"{plan.network_heap}u",
        groups="\n        ".join(textwrap.wrap(", ".join(groups), _WIDTH - 40)),
    )


def left_to_do(manifest: Manifest) -> list[str]:
    """The parts of the model that tidl_runtime does for Python, and nothing does for C++."""
    program, found = manifest.program, []
    place = program.stages.index(program.nets[0])
    for when, stages in (
        ("before", program.stages[:place]),
        ("after", program.stages[place + 1 :]),
    ):
        steps = [step for stage in stages for step in stage.steps if step.operation not in _VIEWS]
        if steps:
            kinds = some_of(list(dict.fromkeys(step.operation for step in steps)), 8)
            found.append(
                f"run the {len(steps)} host step(s) {when} the net ({kinds}), which the JSON's"
                ' "program" lists'
            )
    for info in program.inputs:
        if info.shape[0] <= 3:
            size = info.shape[1], info.shape[2]
            found.insert(0, f"for {info.name}: {Geometry.of(vars(info)).describe(size)}")
    if program.task.kind != "values" and program.task.decoder != "ssd":
        found.append(f"turn the outputs into an answer ({program.task.kind}), as app.py does")
    return found


def _tensors(manifest: Manifest, stage: StageInfo) -> Iterator[str]:
    pixels = dict(enumerate(manifest.program.inputs))
    yield "// name, type, offset, channels, height, width, step"
    yield "constexpr Tensor kInputs[] = {"
    offsets = _offsets(stage.inputs)
    for info, port, offset in zip(manifest.inputs, stage.inputs, offsets, strict=False):
        yield _comment(info.description, "    ")
        yield f"    {_tensor(info.name, port, offset)},"
    yield "};"
    if len(stage.inputs) == 1 and (first := pixels.get(stage.inputs[0].tensor)):
        yield from _picture(first)
    yield ""
    yield "constexpr Tensor kOutputs[] = {"
    names: dict[str, int] = {}
    offsets = _offsets(stage.outputs)
    for index, port in enumerate(stage.outputs):
        own = [output for output in manifest.outputs if output.byte_offset == offsets[index]]
        yield _comment([f"{output.name}: {output.description}" for output in own], "    ")
        yield f"    {_tensor(own[0].name, port, offsets[index])},"
        for output in own:
            names[_identifier(output.name, names)] = index
    yield "};"
    yield from (f"constexpr Tensor {name} = kOutputs[{index}];" for name, index in names.items())


def _picture(info: InputInfo) -> Iterator[str]:
    """Only where one number for each plane says what to subtract."""
    colours = info.shape[0]
    if colours in (1, 3) and not info.subtract_file:
        subtract = info.subtract if info.signed else [0]
        each = ", ".join(str(subtract[plane % len(subtract)]) for plane in range(3))
        is_rgb = "true" if info.colour_order == "RGB" else "false"
        yield f"constexpr Picture kPicture = {{kInputs[0], {colours}, {is_rgb}, {{{each}}}}};"


def _offsets(ports: list[PortInfo]) -> list[int]:
    """Where each starts in its buffer, and then where the last ends."""
    sizes = [math.prod(port.stored_shape) for port in ports]
    return [sum(sizes[:count]) for count in range(len(sizes) + 1)]


def _tensor(name: str, port: PortInfo, offset: int) -> str:
    sizes = ", ".join(map(str, [offset, *port.stored_shape]))
    return f"{{{_literal(name)}, Type::{_TYPES[port.type]}, {sizes}, {float(port.step)!r}f}}"


def _identifier(name: str, taken: dict[str, int]) -> str:
    identifier = "_".join(["kOutput", *re.findall(r"[A-Za-z0-9]+", name)])
    return f"{identifier}_{len(taken)}" if identifier in taken else identifier


def _literal(text: str) -> str:
    """Octal for all that could end it, or be a trigraph."""
    data = text.encode(errors="replace")
    plain = {byte for byte in data if 32 <= byte < 127 and chr(byte) not in '"\\?'}
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in data) + '"'


def _comment(lines: list[str], indent: str = "") -> str:
    """A backslash or its trigraph would draw the next line into the comment."""
    safe = (re.sub(r"[^ -~]|[\\?]", "_", line) for line in lines)
    first, later = f"{indent}// ", f"{indent}//   "
    return "\n".join(
        textwrap.fill(line, _WIDTH, initial_indent=first, subsequent_indent=later) for line in safe
    )
