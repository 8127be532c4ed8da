"""A task's kind and decoder: as the keys say, or as the outputs make plain."""

import math
from dataclasses import replace

import numpy as np

from tidl_importer.compiler.task.ends import End, Ends, Last
from tidl_importer.compiler.task.yolo import Known, find_head
from tidl_importer.config.keys import ImportConfig
from tidl_proto.errors import InputError, nearest
from tidl_proto.manifest import TaskInfo
from tidl_runtime.yolo import FAMILIES

# Logits of these lengths are ImageNet's classes, with or without a background.
_IMAGENET_CLASSES = (1000, 1001)
# A full-size map of fewer channels may be a picture, a depth or a flow.
_FEWEST_MASK_CLASSES = 5
# Coordinates that all stay under this are shares of the input, not pixels.
_LARGEST_SHARE = 2
_EVEN_ODDS = 0.5
_OWN_FUNCTION = "name a function of your own with taskDecoder = FILE.py:FUNCTION"


def recognise(config: ImportConfig, ends: Ends, known: Known, named_classes: int) -> TaskInfo:
    """`known` is what the model's metadata says, and `named_classes` how many have names."""
    kind, decoder = config.task, config.decoder
    ends = _named_outputs(config, ends)
    if decoder and decoder.file:
        if not kind:
            hint = "say what the function gives: classify, detect, segment, keypoints or values"
            raise config.error("task", "must be set when taskDecoder names a function", hint)
        function = f"{decoder.file.name}:{decoder.name}"
        return TaskInfo(kind, "function", [end.name for end in ends.outputs], function=function)
    family = decoder.name if decoder else ""
    found = None
    if kind in (None, "detect", "keypoints") or family:
        found = _boxes(ends, known._replace(family=family, anchors=config.anchors or ()))
    if family and not found:
        hint = "YOLOv5 without three grids needs taskAnchors; for another head, " + _OWN_FUNCTION
        raise config.error(
            "taskDecoder", f"is {family}, which does not give {ends.describe()}", hint
        )
    if found and kind in (None, "detect", found.kind):
        return found
    if family:
        raise config.error("task", f"is {kind}, and this {family} head gives boxes", "remove it")
    kind = kind or _plain_kind(ends, named_classes)
    if kind == "values":
        return TaskInfo(decoder="values")
    return _of_one_output(config, ends, kind)


def _named_outputs(config: ImportConfig, ends: Ends) -> Ends:
    if not config.task_outputs:
        return ends
    by_name = {end.name: end for end in ends.outputs}
    names = config.task_outputs.items(by_name)
    for name in names:
        if name not in by_name:
            hint = f'did you mean "{nearest(name, by_name)}"?'
            raise config.error("taskOutputs", f'names "{name}", which is no output', hint)
    return replace(ends, outputs=[by_name[name] for name in names] or ends.outputs)


def _boxes(ends: Ends, known: Known) -> TaskInfo | None:
    lists = [end for end in ends.outputs if end.last is Last.DETECTION]
    if lists and known.family in ("", "ssd"):
        return TaskInfo("detect", "ssd", [lists[0].name], classes=lists[0].classes)
    if known.family not in ("", *FAMILIES) or not (found := find_head(ends, known)):
        return None
    head, parameters = found.head, found.head._asdict()
    del parameters["family"]
    kind = "keypoints" if head.points else "detect"
    return TaskInfo(kind, head.family, found.outputs, parameters, classes=head.classes)


def _plain_kind(ends: Ends, named_classes: int) -> str:
    end, *others = ends.outputs
    chooses = end.last in (Last.SOFTMAX, Last.ARGMAX)
    if others:
        return "values"
    if end.is_vector:
        is_plain = chooses or end.size in (*_IMAGENET_CLASSES, named_classes)
        return "classify" if is_plain and (end.size == 1) == (end.last is Last.ARGMAX) else "values"
    if len(end.shape) == 2 and end.last is Last.ARGMAX:
        return "segment"
    if len(end.shape) != 3:
        return "values"
    channels, *grid = _as_map(end, ends)
    enlarged = end.last is Last.RESIZE and tuple(grid) == ends.size
    is_plain = chooses or (enlarged and channels >= _FEWEST_MASK_CLASSES)
    return "segment" if is_plain or 1 < channels == named_classes else "values"


def _fields_last(end: End, ends: Ends) -> bool:
    """A map has the input's proportions."""
    if len(end.shape) != 3:
        return False
    first, last = (
        abs(math.log(height / width * ends.size[1] / ends.size[0]))
        for height, width in (end.shape[1:], end.shape[:2])
    )
    return last < first


def _as_map(end: End, ends: Ends) -> tuple[int, ...]:
    if len(end.shape) == 2:
        return (1, *end.shape)
    return (end.shape[2], *end.shape[:2]) if _fields_last(end, ends) else end.shape


def _of_one_output(config: ImportConfig, ends: Ends, kind: str) -> TaskInfo:
    def unfit(hint: str) -> InputError:
        return config.error("task", f"is {kind}, and the model gives {ends.describe()}", hint)

    end, *others = ends.outputs
    if kind == "detect":
        raise unfit(f"for a YOLO's bare maps, set taskDecoder to its family; or {_OWN_FUNCTION}")
    if others:
        raise unfit(f"choose one output with taskOutputs, or {_OWN_FUNCTION}")
    is_map = len(end.shape) in (2, 3) and not end.is_vector
    if kind == "keypoints" and (config.point_values or len(end.shape) != 3 or not is_map):
        values = config.point_values or (end.shape[-1] if is_map and end.shape[-1] <= 5 else 0)
        if values < 2 or end.size % values:
            raise unfit("set taskPointValues to the numbers that each point has: 2 for x and y")
        places = ends.blank[end.name].reshape(-1, values)[:, :2]
        normalised = bool(np.abs(places).max() < _LARGEST_SHARE)
        return TaskInfo(kind, "points", [end.name], {"values": values, "normalised": normalised})
    if not (end.is_vector if kind == "classify" else is_map):
        raise unfit(_OWN_FUNCTION)
    parameters = {"fields_last": is_map and _fields_last(end, ends)}
    if end.last is Last.ARGMAX and kind != "keypoints":
        return TaskInfo(kind, "labels", [end.name], parameters, classes=end.classes)
    parameters["logits"] = ends.are_logits(end)
    channels = _as_map(end, ends)[0] if is_map else end.size
    if kind == "keypoints":
        return TaskInfo(kind, "heatmaps", [end.name], parameters, classes=channels)
    # One score stands for two classes.
    task = TaskInfo(kind, "scores", [end.name], parameters, classes=max(channels, 2))
    return replace(task, score_threshold=_EVEN_ODDS)
