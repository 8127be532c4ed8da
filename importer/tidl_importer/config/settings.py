"""convert.txt: its keys, and their checked values."""

import re
from dataclasses import dataclass
from pathlib import Path

from tidl_importer.config.steps import ALL_STEPS, Step, Steps
from tidl_importer.frontends import ModelType
from tidl_importer.frontends.model import InputSize
from tidl_proto.config import Config, Key, Overrides, Setting
from tidl_proto.errors import Place, excerpt
from tidl_proto.files import read_text
from tidl_proto.net import Layout

MAX_INPUT_SIDE = 16384
MAX_INPUT_CHANNELS = 1024
_NOT_DECIDING = re.compile("File$|[Ss]ample|Tool$")

_CONFIG_LINE = re.compile(r"^[ \t]*inputNetFile[ \t]*=", re.IGNORECASE | re.MULTILINE)

KEYS = (
    Key("inputNetFile", "required", "the model: `.prototxt`, `.onnx`, `.tflite` or frozen `.pb`"),
    Key("inputParamsFile", "required for Caffe", "the `.caffemodel`; ignored for other formats"),
    Key("modelType", "from the extension", "0 Caffe, 1 TensorFlow, 2 ONNX, 3 TFLite"),
    Key("outputNetFile", "required", "where net.bin goes"),
    Key("outputParamsFile", "required", "where params.bin goes"),
    Key(
        "outputNetLayout",
        "older, if the net allows",
        "`older` loads in every tidl-api; `current` needs 1.3 or later",
    ),
    Key("outDataNamesList", "the model's outputs", "tensors or layers at which to end the net"),
    Key("inWidth", "the model's", "the input's width"),
    Key("inHeight", "the model's", "the input's height"),
    Key("inNumChannels", "the model's", "the input's channels"),
    Key(
        "inElementType",
        "see below",
        "0 unsigned pixels; 1 signed, after the host subtracts the mean",
    ),
    Key("inQuantFactor", "255", "the input's Q: the model sees byte x 255 / Q"),
    Key(
        "inMean", "recorded, or 0", "subtracted from each pixel: one value, or one for each channel"
    ),
    Key("inMeanFile", "recorded", "a `mean.binaryproto` to subtract"),
    Key("inScale", "recorded, or required", "multiplies each pixel after the mean, as in `1/255`"),
    Key(
        "inPixelMax", "none", "in samples of more than 8 bits, the value that becomes the pixel 255"
    ),
    Key("inDataFormat", "BGR for Caffe, or RGB", "the order of the colour planes: 0 BGR, 1 RGB"),
    Key("preProcType", "none", "one of TI's presets, 0 to 6 or 256; other keys override its parts"),
    Key("resizeWidth", "the input's", "images are resized to this, then cropped in the centre"),
    Key("resizeHeight", "resizeWidth", "as resizeWidth"),
    Key(
        "inResizeType", "0", "0 resizes exactly; 1 keeps the aspect ratio and fits the shorter side"
    ),
    Key(
        "sampleInData",
        "required",
        "raw frames, an image, a video, a `.npy`, a folder, a glob or a list file",
    ),
    Key(
        "rawSampleInData",
        "from the extension",
        "1 for raw planar frames; `.y`, `.raw` and `.bin` are",
    ),
    Key("numSampleInData", "all", "use the first N frames; from a video, N spread evenly"),
    Key("sampleFrameRate", "every frame", "frames a second to take from a video"),
    Key("sampleCrops", "0", "random crops to add for each image"),
    Key("sampleMirror", "0", "1 adds the mirror image of each frame"),
    Key("sampleSeed", "0", "the seed of the random crops"),
    Key("sampleChecks", "1", "0 accepts samples that only look wrongly saved"),
    Key("numParamBits", "8", "bits in a weight, 4 to 12"),
    Key("quantMethod", "accurate", "`ti` selects TI's plain method"),
    Key("quantSkipSteps", "none", f"steps to leave out: {', '.join(f'`{s.value}`' for s in Step)}"),
    Key("quantRoundAdd", "50", "for TI's method: percent of a step added before truncating"),
    Key("foldBnInConv2D", "1", "0 keeps BatchNorm, Scale and Bias out of the convolution before"),
    Key("layersGroupId", "all 1", "each record's group, 1 for EVE and 2 for DSP; or `auto`"),
    Key("conv2dKernelType", "by cost", "each record's kernel: 0 sparse, 1 dense"),
    Key("quantizationStyle", "1", "only 1, as in TI's tool"),
    Key("randParams", "0", "only 0: weights are never made up"),
    Key("tidlStatsTool", "none", "accepted and not needed: the simulator is built in"),
)


@dataclass(frozen=True)
class Settings:
    """What does not depend on the model. Keys about pixels and cores are read where they apply."""

    config: Config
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
        config = Config.read(Path(path), KEYS, overrides)
        config.anchor("inputNetFile")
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
        named = {"inputNetFile": Setting(f'"{path}"', Place(str(path)))}
        return cls.of(Config(path, named).override(KEYS, overrides))

    def deciding(self) -> dict[str, str]:
        """The keys, other than files and samples, that make the binaries what they are."""
        return {
            key.name: " ".join(self.config.items(key.name))
            for key in KEYS
            if self.config.text(key.name) and not _NOT_DECIDING.search(key.name)
        }

    @classmethod
    def of(cls, config: Config) -> "Settings":
        model = config.required_path("inputNetFile")
        kind = config.choice("modelType", {member.name.lower(): member for member in ModelType})
        model_type = ModelType.of(model) if kind is None else ModelType(kind)
        if ModelType.of(model) not in (ModelType.CAFFE, model_type):
            expected = ModelType.of(model)
            raise config.error(
                "modelType",
                f"is {kind}, but the model is a {model.suffix} file",
                f"set it to {int(expected)}, or remove it",
            )
        if config.integer_or("quantizationStyle", 1, 0, 1) != 1:
            raise config.error("quantizationStyle", "is 0", "TI's runtime supports only 1")
        if config.flag("randParams"):
            raise config.error(
                "randParams", "asks for random weights", "remove it; `tidl check` needs no weights"
            )
        layout = config.choice("outputNetLayout", {"current": 0, "older": 1})
        ti_method = bool(config.choice("quantMethod", {"accurate": 0, "ti": 1}))
        round_add = config.integer_or("quantRoundAdd", 50, 0, 100)
        if round_add != 50 and not ti_method:
            config.notes.append("quantRoundAdd is not used: it applies to quantMethod = ti")
        return cls(
            config,
            model,
            model_type,
            config.path("inputParamsFile") if model_type is ModelType.CAFFE else None,
            InputSize(
                optional_size(config, "inNumChannels", MAX_INPUT_CHANNELS),
                optional_size(config, "inHeight", MAX_INPUT_SIDE),
                optional_size(config, "inWidth", MAX_INPUT_SIDE),
            ),
            None if layout is None else (Layout.CURRENT, Layout.OLDER)[layout],
            config.integer_or("numParamBits", 8, 4, 12),
            ti_method,
            ALL_STEPS - _skipped_steps(config),
            round_add,
            config.flag("foldBnInConv2D") is not False,
        )


def optional_size(config: Config, key: str, limit: int) -> int | None:
    """TI's configs write -1 for a size that is not set."""
    return None if config.text(key) == "-1" else config.integer(key, 1, limit)


def _skipped_steps(config: Config) -> set[Step]:
    known = {step.value: step for step in Step}
    names = [name.lower() for name in config.items("quantSkipSteps")]
    for name in names:
        if name not in known:
            raise config.error(
                "quantSkipSteps", f"names {excerpt(name)}", f"give any of {', '.join(known)}"
            )
    return {known[name] for name in names}
