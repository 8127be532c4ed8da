"""What a convert.txt asks for, once its keys are taken together."""

import re
from dataclasses import dataclass
from pathlib import Path

from tidl_importer.config.keys import ImportConfig
from tidl_importer.config.steps import ALL_STEPS, Steps
from tidl_importer.device.cores import CoreChoice
from tidl_importer.frontends import ModelType
from tidl_importer.frontends.model import InputSize
from tidl_proto.config import Overrides, Role
from tidl_proto.files import read_text
from tidl_proto.net import Layout

# The quantRoundAdd that adds half a step, which is what the accurate method does anyway.
_ROUND_TO_NEAREST = 50
_USUAL_BITS = 8
_CONFIG_LINE = re.compile(r"^[ \t]*inputNetFile[ \t]*=", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Settings:
    """What does not depend on the model. Keys about pixels and cores are read where they apply."""

    config: ImportConfig
    model: Path
    model_type: ModelType
    weights: Path | None
    size: InputSize
    layout: Layout | None
    bits: int
    ti_method: bool
    steps: Steps
    round_add: int
    fold_batch_norm: bool

    @classmethod
    def read(cls, path: Path | str, overrides: Overrides | None = None) -> "Settings":
        config = ImportConfig.read(Path(path), overrides)
        config.anchor(config.model)
        return cls.of(config)

    @classmethod
    def of_model_or_config(cls, path: Path, overrides: Overrides | None) -> "Settings":
        """A model file stands for a config that only names it."""
        is_binary = (
            ModelType.of(path) is not ModelType.CAFFE or path.suffix.lower() == ".caffemodel"
        )
        typed = any(key.lower() == "modeltype" for key in overrides or {}) and path.suffix != ".txt"
        if not is_binary and not typed and _CONFIG_LINE.search(read_text(path)):
            return cls.read(path, overrides)
        named = {"inputNetFile": f'"{path}"', **(overrides or {})}
        return cls.of(ImportConfig(path, "", named))

    def deciding(self) -> dict[str, str]:
        """The keys, other than files and samples, that make the binaries what they are."""
        return {own.key: " ".join(own.items()) for own in self.config.given(Role.BINARIES)}

    @property
    def cores(self) -> CoreChoice:
        config = self.config
        return CoreChoice(config.kernels or [], config.groups or [], config.place("layersGroupId"))

    @classmethod
    def of(cls, config: ImportConfig) -> "Settings":
        model = config.model
        model_type = ModelType.of(model) if config.model_type is None else config.model_type
        if ModelType.of(model) not in (ModelType.CAFFE, model_type):
            expected = ModelType.of(model)
            raise config.error(
                "modelType",
                f"is {int(model_type)}, but the model is a {model.suffix} file",
                f"set it to {int(expected)}, or remove it",
            )
        if config.round_add != _ROUND_TO_NEAREST and not config.ti_method:
            config.notes.append("quantRoundAdd is not used: it applies to quantMethod = ti")
        return cls(
            config,
            model,
            model_type,
            config.weights if model_type is ModelType.CAFFE else None,
            InputSize(config.channels, config.height, config.width),
            config.layout,
            config.bits or _USUAL_BITS,
            config.ti_method,
            ALL_STEPS.difference(config.skipped_steps or ()),
            config.round_add,
            config.fold_batch_norm,
        )
