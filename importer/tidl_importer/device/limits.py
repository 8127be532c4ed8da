"""What the device cannot do. The check, its messages and the docs' table all come from here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from tidl_importer.device import sizes
from tidl_importer.device.forms import MAX_SPLIT_SPAN, deconvolution_fits, window_fits
from tidl_importer.device.records import RECORDS
from tidl_importer.ir import ops
from tidl_importer.ir.base import describe
from tidl_importer.ir.elementwise import is_product
from tidl_importer.ir.graph import Graph, Node, Source, is_head
from tidl_proto.net import MAX_BUFFERS, MAX_LAYER_INPUTS, MAX_RECORDS

MANUAL = "TI's SDK 6.3 manual"
HEADER = "tidl_create_params.h"
TVM = "TI's TVM bridge"
NETS = "TI's published nets"
# Hints are read only when the host cannot, or may not, take a layer. So they are about the model.
REPLACE = "train the model with layers that the device has, or move this one to the model's end"
LEAVE_OUT = "export the model without it, or end the net before it with outDataNamesList"


@dataclass(frozen=True)
class Limit:
    """A node whose op is of `kind` must pass `holds`. `found` describes one that does not."""

    kind: Any
    rule: str
    source: str
    holds: Callable[[Node, Any], bool]
    found: Callable[[Node, Any], str]
    hint: str


class Violation(NamedTuple):
    source: Source
    found: str
    rule: str
    hint: str

    def __str__(self) -> str:
        return f"{self.source} {self.found}\n  rule: {self.rule}\n  hint: {self.hint}"

    def to_json(self) -> dict[str, object]:
        words = {"found": self.found, "rule": self.rule, "hint": self.hint}
        return self.source.place._asdict() | {"layer": self.source.layer} | words


def _window(_: Node, op: ops.Conv | ops.Deconv | ops.Pool) -> str:
    w = op.window
    if w.kernel == (1, 1) and max(w.stride) > 1:  # all that a rewrite left of the layer
        return f"has stride {describe(w.stride)}"
    return (
        f"has a {describe(w.kernel)} kernel, stride {describe(w.stride)},"
        f" dilation {describe(w.dilation)} and padding {describe(w.before)}"
    )


def _resizing(node: Node, _: ops.Op) -> str:
    return f"resizes {describe(node.input.shape[1:])} to {describe(node.shape[1:])}"


def _pool_fits(_: Node, op: ops.Pool) -> bool:
    w = op.window
    small = max(w.kernel) <= sizes.MAX_SPAN and max(w.before) <= sizes.MAX_PAD
    return small and min(w.before) >= 0 and max(w.stride) <= sizes.MAX_POOL_STRIDE


def _dense_fits(_: Node, op: ops.Dense) -> bool:
    return op.inputs <= sizes.MAX_DENSE_INPUTS_TVM and op.inputs % sizes.DENSE_ALIGNMENT == 0


def _has_ramps(node: Node, op: ops.Curve) -> bool:
    aligned = len(node.shape) == 3 or node.size % sizes.DENSE_ALIGNMENT == 0
    return op.ramps > 0 and aligned


def _axis(op: ops.Op) -> int:
    return op.axis if isinstance(op, ops.Concat | ops.Slice | ops.ArgMax) else 0


def _along(node: Node, op: ops.Op) -> str:
    return f"works along axis {_axis(op) + 1} of {describe(node.input.shape)}"


def _is_along_channels(node: Node, op: ops.Op) -> bool:
    ranks = (1, 3) if isinstance(op, ops.Concat) else (3,)
    return _axis(op) == 0 and len(node.shape) in ranks


def _argmax_fits(node: Node, op: ops.ArgMax) -> bool:
    return _is_along_channels(node, op) and node.input.channels <= sizes.MAX_ARGMAX_CHANNELS


def _follows_no_head(node: Node, op: ops.Op) -> bool:
    if isinstance(op, ops.HostOnly):
        return True
    return not any(map(is_head, node.inputs))


def _has_record(_: Node, op: ops.Op) -> bool:
    return type(op) in (*RECORDS, ops.Curve)


def _lacking(_: Node, op: ops.Op) -> str:
    what = (op.what or op.kind) if isinstance(op, ops.HostOnly) else f"a {type(op).__name__}"
    return f"is {what}, which the device lacks"


# Reported only for a node that breaks none of the limits below, which say more.
HAS_RECORD = Limit(
    ops.Op,
    "every layer is one that the device has, or can be rewritten exactly as such",
    MANUAL,
    _has_record,
    _lacking,
    REPLACE,
)
LAYER_LIMITS = (
    HAS_RECORD,
    Limit(
        ops.Conv,
        f"a convolution has stride 1 or 2, dilation 1, 2 or 4, a window up to {sizes.MAX_SPAN}"
        f" wide and padding up to {sizes.MAX_PAD}; windows up to {MAX_SPLIT_SPAN} are split",
        f"{MANUAL}, {TVM}",
        lambda _, op: window_fits(op),
        _window,
        "train the model with a smaller kernel or dilation",
    ),
    Limit(
        ops.Conv,
        f"one group of a convolution has at most {sizes.MAX_CHANNELS:,} channels; more are split",
        f"{NETS} (the manual says 1,024)",
        lambda _, op: max(op.inputs, op.outputs) <= sizes.MAX_CHANNELS,
        lambda _, op: f"has {op.inputs} inputs and {op.outputs} outputs",
        "train the model with fewer channels",
    ),
    Limit(
        ops.Deconv,
        "a deconvolution upsamples by a power of two, the same along both axes",
        f"{MANUAL}, {NETS}",
        lambda _, op: deconvolution_fits(op),
        _resizing,
        "train the model with a stride of 2, 4 or 8",
    ),
    Limit(
        ops.Resize,
        "a resize is made of doublings, a filter and a stride, so its grid must repeat",
        f"{MANUAL}, {NETS}",
        lambda *_: False,
        _resizing,
        "choose an input size for which the factor is a power of two",
    ),
    Limit(
        ops.Pool,
        f"a pooling stride is a product of twos and threes, and its padding 0 to {sizes.MAX_PAD}",
        f"{MANUAL}, {TVM}",
        _pool_fits,
        _window,
        "train the model with strides of 1, 2 or 4",
    ),
    Limit(
        ops.Dense,
        f"an InnerProduct's inputs are a multiple of {sizes.DENSE_ALIGNMENT}, and at most"
        f" {sizes.MAX_DENSE_INPUTS_TVM:,}; over {sizes.MAX_DENSE_NODES:,} are split if they can"
        " be",
        f"{MANUAL}, {TVM}",
        _dense_fits,
        lambda _, op: f"has {op.inputs:,} inputs",
        "pool before it",
    ),
    Limit(
        ops.Curve,
        "an activation that the device lacks is followed by ramps, on a map or a flat vector",
        NETS,
        _has_ramps,
        lambda node, op: f"is {op.name} of {describe(node.shape)}",
        REPLACE,
    ),
    Limit(
        ops.Softmax,
        "a softmax takes one flat vector",
        MANUAL,
        lambda node, _: len(node.shape) <= 1,
        lambda node, _: f"works along one axis of {describe(node.shape)}",
        REPLACE,
    ),
    Limit(
        ops.ArgMax,
        f"ArgMax works across at most {sizes.MAX_ARGMAX_CHANNELS} channels",
        MANUAL,
        _argmax_fits,
        _along,
        REPLACE,
    ),
    Limit(
        ops.Concat | ops.Slice | ops.Affine,
        "Concat, Slice, scales and shifts work along the channels of a map or a flat vector",
        MANUAL,
        _is_along_channels,
        _along,
        REPLACE,
    ),
    Limit(
        ops.Reshape | ops.Transpose | ops.Pad,
        "values are rearranged only by flattening, shuffling channels, depth-to-space,"
        " space-to-depth and SSD's heads",
        MANUAL,
        lambda node, op: isinstance(op, ops.Reshape) and len(node.shape) == 1,
        lambda node, _: f"rearranges {describe(node.input.shape)} as {describe(node.shape)}",
        REPLACE,
    ),
    Limit(
        ops.Detection,
        "DetectionOutput takes SSD's own heads (Permute, Flatten, Concat, Softmax), and priors"
        " that are not clipped",
        f"{MANUAL}, {NETS}",
        lambda _, op: op.planar and not op.decoder.clip_priors,
        lambda _, op: (
            "has clipped priors" if op.decoder.clip_priors else "has inputs of another form"
        ),
        REPLACE,
    ),
    Limit(
        ops.Op,
        "SoftMax, ArgMax and DetectionOutput are last: no file shows what Q they pass on",
        NETS,
        _follows_no_head,
        lambda *_: "follows a softmax, an ArgMax or a DetectionOutput",
        REPLACE,
    ),
)

NET_SIZE = f"a net has at most {MAX_RECORDS} records and {MAX_BUFFERS} tensors"
NET_ENDS = f"a net has at most {MAX_LAYER_INPUTS} inputs and {MAX_LAYER_INPUTS} outputs"
NET_LIMITS = ((NET_SIZE, HEADER), (NET_ENDS, HEADER))
READABLE = "a layer is read in full or refused, never guessed"
NEEDS_FITTING = "TI's method cannot fit the ramps of an activation, or the scale of a product"


def violations(graph: Graph) -> list[Violation]:
    """Every limit that a legalised graph breaks, each once for a layer."""
    found = [*layer_violations(graph), *_of_net(graph)]
    return list({(violation.source, violation.rule): violation for violation in found}.values())


def tensor_count(graph: Graph) -> int:
    """Each node of a legal graph has one, and a curve has its ramps too."""
    return len(graph.nodes) + sum(isinstance(node.op, ops.Curve) for node in graph.nodes)


def record_count(graph: Graph) -> int:
    """One for each tensor and each output, except that the Slices of one tensor share theirs."""
    later_slices = sum(isinstance(n.op, ops.Slice) and n.op.start > 0 for n in graph.nodes)
    return tensor_count(graph) - later_slices + len(graph.outputs)


def layer_violations(graph: Graph) -> Iterator[Violation]:
    """Those that would remain however many records a net could hold."""
    for node in graph.nodes:
        source, op = node.sources[0], node.op
        if fault := node.fault:
            yield Violation(source, fault.cause, READABLE, fault.hint or LEAVE_OUT)
        if isinstance(op, ops.Unread):  # it has a fault, or follows a layer that has one
            continue
        broken = [x for x in LAYER_LIMITS if isinstance(op, x.kind) and not x.holds(node, op)]
        for limit in [x for x in broken if x is not HAS_RECORD] or broken:
            yield Violation(source, limit.found(node, op), limit.rule, limit.hint)


def ti_method_violations(graph: Graph) -> list[Violation]:
    """The layers that only the accurate method can put on the device."""
    found = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Curve):
            found[node.sources[0]] = f"is {node.op.name}"
        elif is_product(node.op):
            found[node.sources[0]] = "is a product of two tensors"
    return [Violation(*each, NEEDS_FITTING, "remove quantMethod = ti") for each in found.items()]


def _of_net(graph: Graph) -> Iterator[Violation]:
    records, tensors = record_count(graph), tensor_count(graph)
    if records > MAX_RECORDS or tensors > MAX_BUFFERS:
        needed = f"{records} records" if records > MAX_RECORDS else f"{tensors} tensors"
        first = graph.nodes[min(MAX_RECORDS - MAX_LAYER_INPUTS, len(graph.nodes) - 1)]
        found = f"is about where the net, which needs {needed}, is full"
        yield Violation(first.sources[0], found, NET_SIZE, "train a model with fewer layers")
    for ends in (graph.inputs, [output.node for output in graph.outputs]):
        if len(ends) > MAX_LAYER_INPUTS:
            found = f"is one of {len(ends)} inputs or outputs"
            yield Violation(
                ends[-1].sources[0], found, NET_ENDS, "keep fewer with outDataNamesList"
            )
