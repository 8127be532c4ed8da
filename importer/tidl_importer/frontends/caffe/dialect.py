"""A prototxt's layers in one form: V2 type names, TEST phase only."""

from dataclasses import dataclass

from tidl_importer.ir.graph import Source
from tidl_proto.errors import InputError, excerpt
from tidl_proto.operators import MAX_OPERATORS
from tidl_proto.prototxt import Message

_NET_FIELDS_WITHOUT_EFFECT = (
    "name", "force_backward", "state", "debug_info", "engine", "quantize",
    "net_quantization_param", "default_forward_type", "default_backward_type",
    "default_forward_math", "default_backward_math", "default_conv_algos_override",
    "default_cudnn_math_override", "global_grad_scale", "global_grad_scale_adaptive",
    "eltwise_mem_sharing", "reduce_buckets",
)  # fmt: skip
_LAYER_FIELDS_WITHOUT_EFFECT = (
    "param", "blobs_lr", "weight_decay", "blob_share_mode", "loss_weight", "propagate_down",
    "phase", "loss_param", "quantization_param", "forward_type", "backward_type", "forward_math",
    "backward_math", "cudnn_math_override", "debug", "engine",
)  # fmt: skip


@dataclass
class Layer:
    source: Source
    # Lower case with no underscores, which V1's and V2's names have in common.
    kind: str
    bottoms: list[str]
    tops: list[str]
    message: Message
    # For each blob: the name under which layers share it, and whether training left it alone.
    shared_names: list[str]
    frozen: list[bool]

    @property
    def name(self) -> str:
        return self.source.layer

    @property
    def is_data(self) -> bool:
        return not self.bottoms and (self.kind in ("input", "python") or "data" in self.kind)

    @property
    def only_trains(self) -> bool:
        scoring = ("accuracy", "silence", "detectionevaluate", "hdf5output")
        return self.kind in scoring or "loss" in self.kind

    @property
    def is_softmax_loss(self) -> bool:
        return self.kind in ("softmaxwithloss", "softmaxloss")


def read_layers(net: Message) -> list[Layer]:
    """Layers of the TEST phase, and any other data layer that they cannot do without."""
    if net.has("base_lr") or net.has("net"):
        raise InputError(net.place, "is a solver, not a net", "give the prototxt that it names")
    blocks = net.children("layer", "layers")
    if not blocks or len(blocks) > MAX_OPERATORS:
        raise InputError(
            net.place,
            f"has {len(blocks):,} layers",
            f"give a Caffe prototxt with 1 to {MAX_OPERATORS:,} `layer` blocks",
        )
    layers = [(_layer(block), _in_test_phase(block)) for block in blocks]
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
    return result


def _layer(block: Message) -> Layer:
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
    block.skip(*_LAYER_FIELDS_WITHOUT_EFFECT)
    source = Source(name, kind, block.place)
    plain = kind.lower().replace("_", "")
    return Layer(source, plain, block.texts("bottom"), tops, block, shared, frozen)


def _in_test_phase(block: Message) -> bool:
    includes, excludes = block.children("include"), block.children("exclude")
    block.skip("include", "exclude")
    return any(map(_matches, includes)) if includes else not any(map(_matches, excludes))


def _matches(rule: Message) -> bool:
    """Against Caffe's default state for testing: level 0, and no stages."""
    return (
        (not rule.has("phase") or rule.enum("phase", "TRAIN", "TEST") == "TEST")
        and rule.integer("min_level", 0) <= 0 <= rule.integer("max_level", 0)
        and not rule.has("stage")
    )
