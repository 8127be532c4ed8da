"""The convert.txt that imports a dequantised export again."""

from pathlib import Path

from tidl_proto.manifest import InputInfo


def reimport_settings(model: Path, signed: bool, info: InputInfo | None) -> list[str]:
    """The export takes the net's input bytes: the net's own mean and scale are in its weights."""
    lines = [
        f'inputNetFile = "{model.name}"',
        "outputNetFile = again.bin",
        "outputParamsFile = again.params.bin",
        f"inElementType = {int(signed)}",
        "inScale = 1",
    ]
    if info is None:
        mean = "inMean, " if signed else ""
        return [*lines, f"# For pictures, add the application's {mean}inDataFormat and resizing."]
    if info.subtract_file:
        lines.append(f"# Add the inMeanFile that {info.subtract_file} was made from.")
    else:
        lines.append(f"inMean = {' '.join(map(str, info.subtract))}")
    if info.shape[0] == 3:
        lines.append(f"inDataFormat = {info.colour_order}")
    if info.pixel_max:
        lines.append(f"inPixelMax = {info.pixel_max:g}")
    return lines + _geometry(info)


def _geometry(info: InputInfo) -> list[str]:
    if info.letterbox:
        colour = " ".join(map(str, reversed(info.letterbox)))
        return ["inResizeType = letterbox", f"inPadColour = {colour}"]
    lines = [f"inResizeType = {'shorter' if info.keep_aspect else 'exact'}"]
    if info.resize:
        lines += [f"resizeHeight = {info.resize[0]}", f"resizeWidth = {info.resize[1]}"]
    if info.centre_fraction != 1 or info.spares_exact_size:
        lines.append("# Add the first import's preProcType, which crops as no other key does.")
    return lines
