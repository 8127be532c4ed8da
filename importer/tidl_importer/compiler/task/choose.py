"""The task that a config asks for, with its thresholds, its class names and any function."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tidl_importer.compiler.task.ends import Ends
from tidl_importer.compiler.task.recognise import recognise
from tidl_importer.compiler.task.yolo import Known
from tidl_importer.config.keys import ImportConfig
from tidl_importer.samples.names import literal, names_in, read_names
from tidl_proto.errors import InputError, Place
from tidl_proto.files import read_bytes
from tidl_proto.manifest import TaskInfo
from tidl_runtime.answers import Answer
from tidl_runtime.pictures import Placement
from tidl_runtime.program import Program
from tidl_runtime.shortcut import Shortcut, find_shortcut
from tidl_runtime.tasks import DecoderError, Task, load_function
from tidl_sim.fixed import Array

if TYPE_CHECKING:
    from tidl_runtime.tasks import Function

# With none of these keys, a task that an import recorded still holds.
_DECIDING_KEYS = ("task", "taskDecoder", "taskOutputs", "taskAnchors", "taskPointValues")


@dataclass(frozen=True)
class ChosenTask:
    info: TaskInfo = field(default_factory=TaskInfo)
    # The file of the user's function. Only the user's own config or command line gives one.
    function_file: Path | None = None
    names_file: Path | None = None

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.function_file, self.names_file) if path]

    def answer(
        self, outputs: Mapping[str, Array], placement: Placement, threshold: float | None = None
    ) -> Answer:
        """For one frame. `threshold` takes the place of the task's own for scores."""
        description = self._description
        if threshold is not None:
            description = description | {"score_threshold": threshold}
        if self.function_file:  # it may change its arrays in place
            outputs = {name: values.copy() for name, values in outputs.items()}
        with self._blaming_the_function():
            return Task(description, self._function).answer(outputs, placement)

    def shortcut(self, program: Program, size: tuple[int, int]) -> Shortcut | None:
        """A quicker way to the same answers, if there is one."""
        return None if self.info.function else find_shortcut(program, Task(self._description), size)

    @cached_property
    def _description(self) -> dict[str, object]:
        return asdict(self.info)

    @cached_property
    def _function(self) -> "Function | None":
        file = self.function_file
        return load_function(self.info.function, file.parent) if file else None

    def check_function(self) -> None:
        """Loads it now, before work is spent on frames."""
        with self._blaming_the_function():
            _ = self._function

    @contextmanager
    def _blaming_the_function(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.function_file:
                raise
            file = str(self.function_file)
            lines = [
                f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file
            ]
            line = (lines[-1] if lines else getattr(error, "lineno", 0)) or 0
            kind = "" if isinstance(error, DecoderError) else f"{type(error).__name__}: "
            raise InputError(
                Place(file, line),
                f"the decoder {self.info.function.rpartition(':')[2]} failed: {kind}{error}",
                "it is called as function(outputs, width, height); see docs/tasks.md",
            ) from None


def choose_task(
    config: ImportConfig,
    ends: Ends,
    metadata: Mapping[str, str],
    recorded: TaskInfo | None = None,
) -> ChosenTask:
    """The keys come first, then the task `recorded` in an import's JSON, then the model."""
    given = read_names(config.class_names) if config.class_names else []
    own = recorded.class_names if recorded else names_in(literal(metadata.get("names", "")))
    if recorded and recorded.decoder and not any(map(config.has, _DECIDING_KEYS)):
        info = recorded
    else:
        known = Known(classes=len(own), points=_point_shape(metadata))
        info = recognise(config, ends, known, len(given or own))
        if recorded and recorded.kind == info.kind:
            info = _with_thresholds(info, recorded.score_threshold, recorded.nms_threshold)
    info = _with_thresholds(info, config.score_threshold, config.nms_threshold)
    names = _fitted(given or own, info)
    if given and not names:
        raise InputError(
            config.class_names,
            f"holds {len(given):,} names, and the model has {info.classes:,} classes",
            "give one name on each line and nothing else, starting with any background class",
        )
    function_file = (
        config.base / config.decoder.file if config.decoder and config.decoder.file else None
    )
    if function_file:
        read_bytes(function_file)  # says so if it cannot be read
    return ChosenTask(replace(info, class_names=names), function_file, config.class_names)


def _with_thresholds(info: TaskInfo, score: float | None, overlap: float | None) -> TaskInfo:
    return replace(
        info,
        score_threshold=info.score_threshold if score is None else score,
        nms_threshold=info.nms_threshold if overlap is None else overlap,
    )


def _fitted(names: list[str], info: TaskInfo) -> list[str]:
    """None, if their number shows that they are another model's."""
    if names and info.decoder == "ssd" and len(names) == info.classes - 1:
        return ["background", *names]
    return names if info.classes in (0, len(names)) else []


def _point_shape(metadata: Mapping[str, str]) -> tuple[int, ...]:
    """Ultralytics records a pose model's number of points, and of values in each."""
    match literal(metadata.get("kpt_shape", "")):
        case [int(count), 2 | 3 as values] if count > 0:
            return count, int(values)
    return ()
