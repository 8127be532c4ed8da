"""A prototxt's layers in one form: V2 type names, TEST phase only."""

from dataclasses import dataclass

from tidl_importer.ir.graph import Source
from tidl_proto.errors import InputError, excerpt
from tidl_proto.operators import MAX_OPERATORS
from tidl_proto.prototxt import Message

_NET_FIELDS_WITHOUT_EFFECT = (
    "name", "force_backward", "debug_info", "engine", "quantize",
    "net_quantization_param", "default_forward_type", "default_backward_type",
    "default_forward_math", "default_backward_math", "default_conv_algos_override",
    "default_cudnn_math_override", "global_grad_scale", "global_grad_scale_adaptive",
    "eltwise_mem_sharing", "reduce_buckets",
)  # fmt: skip
_LAYER_FIELDS_WITHOUT_EFFECT = (
    "param", "blobs_lr", "weight_decay", "blob_share_mode", "loss_weight", "propagate_down",
    "loss_param", "quantization_param", "forward_type", "backward_type", "forward_math",
    "backward_math", "cudnn_math_override", "debug", "engine",
)  # fmt: skip
# Caffe lets any layer hold any of these blocks, and a layer looks only at its own.
PARAMETER_BLOCKS = tuple(
    f"{kind}_param"
    for kind in (
        "accuracy", "argmax", "batch_norm", "bias", "clip", "concat", "contrastive_loss",
        "convolution", "crop", "data", "dropout", "dummy_data", "eltwise", "elu", "embed", "exp",
        "flatten", "hdf5_data", "hdf5_output", "hinge_loss", "image_data", "infogain_loss",
        "inner_product", "input", "log", "lrn", "memory_data", "mvn", "parameter", "pooling",
        "power", "prelu", "python", "recurrent", "reduction", "relu", "reshape", "scale", "sigmoid",
        "slice", "softmax", "spp", "swish", "tanh", "threshold", "tile", "transform", "window_data",
    )
)  # fmt: skip
_WEIGHTED_KINDS = (
    "convolution", "convolutiondepthwise", "depthwiseconvolution", "deconvolution",
    "innerproduct", "batchnorm", "bn", "scale", "bias", "prelu", "normalize",
)  # fmt: skip


@dataclass
class CaffeLayer:
    source: Source
    # Lower case with no underscores, which V1's and V2's names have in common.
    kind: str
    bottoms: list[str]
    tops: list[str]
    message: Message
    # For each blob: the name under which layers share it, and whether training left it alone.
    shared_names: list[str]
    frozen: list[bool]
    # The layer's own `phase: TRAIN`, which Caffe obeys even in a net that it is testing.
    acts_as_in_training: bool
    has_loss_weight: bool

    @property
    def name(self) -> str:
        return self.source.layer

    @property
    def is_data(self) -> bool:
        return not self.bottoms and (self.kind in ("input", "python") or "data" in self.kind)

    @property
    def has_weights(self) -> bool:
        return self.kind in _WEIGHTED_KINDS

    @property
    def scores(self) -> bool:
        """Whether it is a loss, or another measure of a prediction against its target."""
        if self.kind == "python":
            return self.has_loss_weight
        if "loss" in self.kind:
            return self.kind.endswith("loss") or len(self.bottoms) > 1
        return self.kind in ("accuracy", "detectionevaluate")

    @property
    def only_trains(self) -> bool:
        return self.scores or self.kind in ("silence", "hdf5output")

    @property
    def is_softmax_loss(self) -> bool:
        return self.kind in ("softmaxwithloss", "softmaxloss")


def read_layers(net: Message) -> list[CaffeLayer]:
    """Layers of the TEST phase, and any other data layer that they cannot do without."""
    return read_phases(net)[0]


def read_phases(net: Message) -> tuple[list[CaffeLayer], list[CaffeLayer]]:
    """What `read_layers` gives, and every layer of the file whatever its phase."""
    if net.has("base_lr") or net.has("net"):
        raise InputError(net.place, "is a solver, not a net", "give the prototxt that it names")
    blocks = net.children("layer", "layers")
    if not blocks or len(blocks) > MAX_OPERATORS:
        raise InputError(
            net.place,
            f"has {len(blocks):,} layers",
            f"give a Caffe prototxt with 1 to {MAX_OPERATORS:,} `layer` blocks",
        )
    state = net.child("state")
    state.skip("phase")  # whoever loads the net chooses it
    stages, level = set(state.texts("stage")), state.integer("level", 0)
    _refuse_unread(state)
    layers = [(_layer(block), _is_included(block, stages, level)) for block in blocks]
    made = {top for layer, kept in layers if kept and layer.is_data for top in layer.tops}
    made |= set(net.texts("input"))
    wanted = {bottom for layer, kept in layers if kept for bottom in layer.bottoms} - made
    result = []
    for layer, kept in layers:
        if kept or (layer.is_data and layer.tops[:1] and layer.tops[0] in wanted):
            result.append(layer)
            wanted -= set(layer.tops)
    net.skip(*_NET_FIELDS_WITHOUT_EFFECT)
    for item in net.fields:
        if not item.read and item.name not in ("input_dim", "input_shape"):
            raise net.error(item.name, "is not a field of a Caffe net that we know", "remove it")
    return result, [layer for layer, _ in layers]


def _layer(block: Message) -> CaffeLayer:
    if block.has("layer") and not block.has("type"):
        raise InputError(
            block.place,
            "is in Caffe's V0 format",
            "upgrade it with Caffe's own tool: upgrade_net_proto_text OLD NEW",
        )
    kind, tops = block.text("type"), block.texts("top")
    name = block.text("name") or next(iter(tops), kind)
    if not kind:
        raise InputError(block.place, f"layer {excerpt(name)} has no type", 'add type: "..."')
    specs = [item.value for item in block.fields if item.name == "param"]
    shared = [spec.text("name") if isinstance(spec, Message) else spec for spec in specs]
    rates = [spec.number("lr_mult", 1) for spec in specs if isinstance(spec, Message)]
    frozen = [rate == 0 for rate in rates or block.numbers("blobs_lr")]
    trains = block.enum("phase", "TRAIN", "TEST") == "TRAIN" and block.has("phase")
    weighs = any(block.numbers("loss_weight"))
    block.skip(*_LAYER_FIELDS_WITHOUT_EFFECT)
    source = Source(name, kind, block.place)
    plain = kind.lower().replace("_", "")
    return CaffeLayer(
        source, plain, block.texts("bottom"), tops, block, shared, frozen, trains, weighs
    )


def _is_included(block: Message, stages: set[str], level: int) -> bool:
    """Whether the layer's rules keep it in the TEST phase of a net in this state."""
    includes, excludes = block.children("include"), block.children("exclude")
    block.skip("include", "exclude")
    if includes and excludes:
        raise InputError(block.place, "the layer has both include and exclude", "keep one kind")

    def at_level(value: int) -> bool:
        met = [_is_met(rule, stages, value) for rule in includes or excludes]
        return any(met) if includes else not any(met)

    if at_level(level) != at_level(0):
        raise InputError(
            block.place,
            f"whether this layer runs depends on who loads the net: Caffe's solver uses the"
            f" state's level, {level}, where pycaffe and `caffe test` use 0 unless told otherwise",
            "remove the layer if it is not wanted, or its min_level and max_level if it is",
        )
    return at_level(level)


def _is_met(rule: Message, stages: set[str], level: int) -> bool:
    conditions = [
        not rule.has("phase") or rule.enum("phase", "TRAIN", "TEST") == "TEST",
        rule.integer("min_level", level) <= level,
        rule.integer("max_level", level) >= level,
        stages.issuperset(rule.texts("stage")),
        stages.isdisjoint(rule.texts("not_stage")),
    ]
    _refuse_unread(rule)
    return all(conditions)


def _refuse_unread(block: Message) -> None:
    for item in block.unread():
        hint = "states and rules hold a phase, levels and stages; check the spelling"
        raise block.error(item.name, "is not a field that we know", hint)
