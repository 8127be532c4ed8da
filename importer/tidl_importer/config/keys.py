"""Every key of convert.txt: its name, type, default, meaning and role."""

from tidl_importer.config.steps import Step
from tidl_importer.config.values import (
    colour,
    decoder,
    dynamic_style,
    factors,
    groups,
    means,
    percent,
    positive,
    real_weights,
    resize_type,
    share,
    size,
    steps,
)
from tidl_importer.frontends import ModelType
from tidl_proto.config import Config, Key, Role, optional, required
from tidl_proto.net import Layout
from tidl_proto.values import (
    INT32_MAX,
    as_written,
    choice,
    flag,
    input_path,
    integer,
    integers,
    named,
    numbers,
    output_path,
    preset_number,
)
from tidl_runtime.tasks import KINDS

# Far beyond what the device runs. They stop a mistyped number from filling the memory.
_MAX_TIME_BUDGET = 1000
_MAX_SIDE, _MAX_CHANNELS, _MAX_CROPS = 16384, 1024, 1000

_NET = Role.BINARIES
_PIXELS = Role.BINARIES | Role.INPUT


class ImportConfig(Config):
    """A convert.txt. The docs list the keys in this order."""

    model = required(
        "inputNetFile", input_path, "the model: `.prototxt`, `.onnx`, `.tflite` or frozen `.pb`"
    )
    weights = optional(
        "inputParamsFile",
        input_path,
        "required for Caffe",
        "the `.caffemodel`; ignored for other formats",
    )
    model_type = optional(
        "modelType",
        named(**{kind.name.lower(): kind for kind in ModelType}),
        "from the extension",
        "0 Caffe, 1 TensorFlow, 2 ONNX, 3 TFLite",
        _NET,
    )
    output_net = required("outputNetFile", output_path, "where net.bin goes")
    output_params = required("outputParamsFile", output_path, "where params.bin goes")
    layout = optional(
        "outputNetLayout",
        named(current=Layout.CURRENT, older=Layout.OLDER),
        "older, if the net allows",
        "`older` loads in every tidl-api; `current` needs 1.3 or later",
        _NET,
    )
    cut = optional(
        "outDataNamesList",
        as_written,
        "the model's outputs",
        "tensors or layers at which to end the net",
        _NET,
    )
    host_layers = Key(
        "hostLayers",
        named(none=False, auto=True),
        "auto",
        "`none` refuses a model that is not one net on the device",
        _NET,
    )
    width = optional("inWidth", size(_MAX_SIDE), "the model's", "the input's width", _NET)
    height = optional("inHeight", size(_MAX_SIDE), "the model's", "the input's height", _NET)
    channels = optional(
        "inNumChannels", size(_MAX_CHANNELS), "the model's", "the input's channels", _NET
    )
    signed = optional(
        "inElementType",
        named(unsigned=False, signed=True),
        "see below",
        "0 unsigned pixels; 1 signed, after the host subtracts the mean",
        _PIXELS,
    )
    input_q = optional(
        "inQuantFactor",
        size(INT32_MAX),
        "255",
        "the input's Q: the model sees byte x 255 / Q",
        _PIXELS,
    )
    mean = optional(
        "inMean",
        means,
        "recorded, or 0",
        "subtracted from each pixel: one value, or one for each channel",
        _PIXELS,
    )
    mean_file = optional(
        "inMeanFile", input_path, "recorded", "a `mean.binaryproto` to subtract", Role.INPUT
    )
    scale = optional(
        "inScale",
        factors,
        "recorded, or required",
        "multiplies each pixel after the mean, as in `1/255`",
        _PIXELS,
    )
    pixel_max = optional(
        "inPixelMax",
        positive("give 4095 for 12 bits"),
        "none",
        "in samples of more than 8 bits, the value that becomes the pixel 255",
        _NET,
    )
    colour_order = optional(
        "inDataFormat",
        named(bgr="BGR", rgb="RGB"),
        "BGR for Caffe, or RGB",
        "the order of the colour planes: 0 BGR, 1 RGB",
        _PIXELS,
    )
    preset = optional(
        "preProcType",
        preset_number,
        "none",
        "one of TI's presets, 0 to 6 or 256; other keys override its parts",
        _PIXELS,
    )
    resize_width = optional(
        "resizeWidth",
        integer(1, _MAX_SIDE),
        "the input's",
        "images are resized to this, then cropped in the centre",
        _PIXELS,
    )
    resize_height = optional(
        "resizeHeight", integer(1, _MAX_SIDE), "resizeWidth", "as resizeWidth", _PIXELS
    )
    resize_type = optional(
        "inResizeType",
        resize_type,
        "0; for a YOLO, 3",
        "0 `exact` stretches; 1 `shorter` keeps the shape and crops; 3 `letterbox` keeps the"
        " shape and pads",
        _PIXELS,
    )
    pad_colour = optional(
        "inPadColour", colour, "114", "a letterbox's bars: one grey, or red, green, blue", _PIXELS
    )
    task = optional(
        "task",
        choice({kind: kind for kind in KINDS}),
        "as the outputs show",
        "`classify`, `detect`, `segment`, `keypoints` or `values`",
        Role.TASK,
    )
    decoder = optional(
        "taskDecoder",
        decoder,
        "as the outputs show",
        "`ssd`, `yolov5`, `yolov8`, `yolox`, or your own `FILE.py:FUNCTION`",
        Role.TASK,
    )
    task_outputs = optional(
        "taskOutputs", as_written, "all", "the outputs that hold the answer", Role.TASK
    )
    anchors = optional(
        "taskAnchors",
        numbers,
        "YOLOv5's",
        "for YOLOv5's bare maps: each anchor's width and height in pixels",
        Role.TASK,
    )
    point_values = optional(
        "taskPointValues",
        integer(2, _MAX_CHANNELS),
        "none",
        "in a flat list of keypoints, the numbers that each has, from x and y on",
        Role.TASK,
    )
    score_threshold = optional(
        "scoreThreshold",
        share,
        "0.25; for a mask, 0.5",
        "a box, or a pixel of a one-channel mask, must score more than this",
        Role.TASK,
    )
    nms_threshold = optional(
        "nmsThreshold",
        share,
        "0.45",
        "of two boxes of one class whose IoU is over this, the worse is dropped",
        Role.TASK,
    )
    class_names = optional(
        "classNames", input_path, "the model's", "a file with one name on each line", Role.TASK
    )
    samples = required(
        "sampleInData",
        input_path,
        "raw frames, an image, a video, a `.npy`, a folder, a glob or a list file",
    )
    raw_samples = optional(
        "rawSampleInData",
        flag,
        "from the extension",
        "1 for raw planar frames; `.y`, `.raw` and `.bin` are",
    )
    sample_limit = optional(
        "numSampleInData",
        integer(1),
        "all",
        "use the first N frames; from a video, N spread evenly",
    )
    frame_rate = optional(
        "sampleFrameRate",
        positive("give frames a second"),
        "every frame",
        "frames a second to take from a video",
    )
    crops = Key("sampleCrops", integer(0, _MAX_CROPS), "0", "random crops to add for each image")
    mirror = Key("sampleMirror", flag, "0", "1 adds the mirror image of each frame")
    seed = Key("sampleSeed", integer(), "0", "the seed of the random crops")
    sample_checks = Key(
        "sampleChecks", flag, "1", "0 accepts samples, or a stated scale, that only look wrong"
    )
    bits = optional(
        "numParamBits",
        integer(4, 12),
        "8, or 12 if needed",
        "bits in a weight, 4 to 12; 8 forbids the import to [buy more](accuracy.md#wide-weights)",
        _NET,
    )
    ti_method = Key(
        "quantMethod",
        named(accurate=False, ti=True),
        "accurate",
        "`ti` selects TI's plain method",
        _NET,
    )
    time_budget = Key(
        "quantTimeBudget",
        percent(_MAX_TIME_BUDGET),
        "25",
        "percent more board time that may be spent on accuracy; 0 spends none",
        _NET,
    )
    skipped_steps = optional(
        "quantSkipSteps",
        steps,
        "none",
        "steps to leave out: " + ", ".join(f"`{step.value}`" for step in Step),
        _NET,
    )
    round_add = Key(
        "quantRoundAdd",
        integer(0, 100),
        "50",
        "for TI's method: percent of a step added before truncating",
        _NET,
    )
    fold_batch_norm = Key(
        "foldBnInConv2D",
        flag,
        "1",
        "0 keeps BatchNorm, Scale and Bias out of the convolution before",
        _NET,
    )
    groups = optional(
        "layersGroupId",
        groups,
        "all 1",
        "each record's group, 1 for EVE and 2 for DSP; or `auto`",
        _NET,
    )
    kernels = optional(
        "conv2dKernelType",
        integers(0, 1),
        "by cost",
        "each record's kernel: 0 sparse, 1 dense",
        _NET,
    )
    style = Key("quantizationStyle", dynamic_style, "1", "only 1, as in TI's tool", _NET)
    random_weights = Key("randParams", real_weights, "0", "only 0: weights are never made up", _NET)
    stats_tool = optional(
        "tidlStatsTool", as_written, "none", "accepted and not needed: the simulator is built in"
    )
