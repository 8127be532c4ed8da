"""The order of the rewrites, as named phases, and the two choices made by trying both ways."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tidl_importer.device.forms import has_depthwise, mixes_methods
from tidl_importer.device.limits import record_count, tensor_count
from tidl_importer.device.sizes import MAX_KERNEL
from tidl_importer.ir import ops
from tidl_importer.ir.frames import Frames
from tidl_importer.ir.graph import Graph
from tidl_importer.ir.rewrite import Rewrite, Rule, rewrite
from tidl_importer.passes.canonicalise import (
    curves,
    detection,
    host_patterns,
    picks,
    rearrange,
    saturation,
    simplify,
)
from tidl_importer.passes.fold import affine, branches, neighbours
from tidl_importer.passes.legalise import (
    channels,
    convolutions,
    edges,
    flat,
    gates,
    merges,
    offsets,
    pools,
    published_forms,
    ramps,
    resizing,
    scales,
    upsampling,
)
from tidl_proto.net import MAX_RECORDS, Layout


@dataclass(frozen=True)
class Options:
    fold_batch_norm: bool = True
    # None prefers the older one.
    layout: Layout | None = None
    # Leave a layer as it is, for the host, rather than approximate it.
    exact_only: bool = False
    # Assume that there is always room for more records, as when a long net will be cut in two.
    unlimited: bool = False

    @property
    def records(self) -> float:
        return math.inf if self.unlimited else MAX_RECORDS


# The rules that change the float function. Ramps do not: their node keeps the true activation.
APPROXIMATIONS = frozenset([resizing.approximate_resize, edges.drop_edge_scale])


class Phase(NamedTuple):
    """Rules that are applied together until none matches. On one node, the earliest wins."""

    name: str
    reason: str
    rules: Sequence[Rule]
    # Changes to the graph's outputs, which no rule can make. They are done before the rules.
    outputs: Sequence[Callable[[Graph], Graph]] = ()
    # The phase adds records that a net can do without, and is undone if they do not fit.
    if_room: bool = False


_TIDY = [
    simplify.drop_no_op,
    simplify.merge_clips,
    simplify.eltwise_coefficients,
    simplify.drop_softmax_before_argmax,
    simplify.whole_map_pool_as_global,
    simplify.spatial_slice_as_crop,
    simplify.merge_pad,
    simplify.drop_idle_stride,
    host_patterns.merge_lowest_pad,
    host_patterns.spelled_softmax,
    simplify.flatten_softmax,
    simplify.argmax_over_channels,
    rearrange.merge_rearrangements,
    rearrange.reorder_dense_inputs,
]
_BACKWARD = [
    affine.fuse_activation,
    affine.fold_into_convolution,
    affine.fold_into_dense_or_affine,
    affine.hoist_affine,
]
# Any phase that makes new layers late needs these too.
_SIZES = [
    convolutions.split_stride,
    convolutions.write_out_dilation,
    convolutions.split_wide_kernel,
    offsets.centre_window,
    offsets.centre_even_kernel,
    published_forms.odd_kernel,
    convolutions.square_kernel,
    convolutions.even_out_padding,
    convolutions.peel_padding,
    convolutions.pad_as_convolution,
    pools.halve_first,
    pools.split_pool_stride,
    pools.split_wide_max,
    pools.shrink_global_pool,
    channels.split_outputs,
    channels.split_inputs,
    channels.slice_of_concat,
    channels.partial_slice_as_selection,
    channels.double_single_channel,
    channels.align_dense_input,
    merges.split_wide_concat,
    merges.split_wide_eltwise,
    flat.flat_prelu_as_dense,
    flat.flat_affine_as_dense,
]

# Exact, and as good for the host as for the device.
CANONICAL = [
    Phase("saturation", "idle limits would hide the patterns below",
          [saturation.drop_rounding, saturation.drop_idle_limits]),
    Phase("SSD heads", "tidying would change their shape", [detection.planar_detection]),
    Phase("tidy", "later rules then meet one spelling of each thing", _TIDY),
    Phase("picks", "a whole chain makes fewer layers than its parts", [picks.whole_chain_as_layer]),
    Phase("shuffles", "as layers with weights, they can be folded",
          [picks.part_of_chain_as_layer, rearrange.depth_to_space_as_deconvolution]),
    Phase("curves", "folding would take their parts away", [curves.gather_curve]),
    Phase("clips", "once merged, they become activations that can be fused",
          [simplify.rectifier_as_affine, simplify.clip_as_affine],
          outputs=[rearrange.leave_views_to_host]),
    Phase("channel scales", "a scale and shift can be folded, and a convolution cannot",
          [published_forms.pointwise_depthwise_as_affine]),
    Phase("fold backward", "it leaves less to round than folding forward",
          [*_TIDY, *_BACKWARD, branches.merge_branches]),
    Phase("selections", "a scale folded into one would hide it",
          [neighbours.fold_selection_backward, neighbours.fold_selection]),
    Phase("plain pixels", "folding backward would move the scale back again",
          [host_patterns.sink_input_affine]),
]  # fmt: skip
FOR_DEVICE = [
    Phase("gates", "the scale that they give up can then be folded",
          [gates.broadcast_as_copies, gates.scale_after_product, *_TIDY]),
    Phase("fold forward", "what no layer before could take, the one after may",
          [*_TIDY, *_BACKWARD, affine.fold_forward, neighbours.fold_selection]),
    Phase("input mean", "only a mean that could not be folded is left", [affine.mean_as_channel]),
    Phase("to vectors", "the device's softmax needs one", [*_TIDY, flat.convolution_as_dense]),
    Phase("to maps", "the device cannot make a vector a map",
          [*_TIDY, flat.dense_as_convolution, ramps.curve_on_map]),
    Phase("ramps", "each curve now has the shape that it will keep",
          [ramps.curve_as_ramps, ramps.widen_curve, ramps.split_curve]),
    Phase("flat scales", "on a vector the device has one scale and one slope for all values",
          [flat.flat_prelu_as_dense, flat.flat_affine_as_dense, neighbours.fold_sparse_dense]),
    Phase("upsampling", "it makes convolutions, whose sizes are not yet legal",
          [gates.repeat_pixel, upsampling.embed_deconvolution,
           upsampling.deconvolution_as_convolution, resizing.resize_as_filter,
           resizing.resize_with_edges, resizing.approximate_resize]),
    Phase("crops", "upsampling leaves some that the next layer can take", [simplify.merge_pad]),
    Phase("fewer parts", "what is narrow enough need not be split below",
          [merges.extend_earlier_concat, pools.narrow_before_average]),
    Phase("sizes", "the device limits windows, channels and inputs", _SIZES),
    Phase("fuse pooling", "convolutions are final by now", [neighbours.fuse_pooling]),
    Phase("averages", "those not fused have no verified rounding", [pools.average_as_convolution]),
    Phase("edges in weights", "an InnerProduct takes them at no cost", [edges.fold_edge_scale]),
    Phase("edges", "the device treats all positions alike",
          [edges.edge_scale_as_convolution, edges.drop_edge_scale]),
    Phase("fold into averages", "they are convolutions by now",
          [affine.fuse_activation, affine.fold_into_convolution]),
    Phase("sizes again", "averages and edges made new convolutions", _SIZES),
    Phase("global averages", "only now is it known whether a neighbour can take the correction",
          [scales.correct_global_average],
          outputs=[rearrange.leave_views_to_host, scales.compute_every_output]),
    Phase("products", "their readers are final by now",
          [gates.rescale_product, gates.signed_factor_first]),
    Phase("Concat inputs", "a Concat copies bytes, so its inputs need one sign and one scale",
          [scales.rescale_concatenated_input, merges.sign_concat_inputs, *_SIZES]),
    Phase("EltWise signs", "TI's nets never add a signed tensor to an unsigned one",
          [published_forms.sign_eltwise_inputs, *_SIZES], if_room=True),
    Phase("small max pooling", "TI's nets pool no wider than 3x3",
          [published_forms.max_pool_in_steps, *_SIZES], if_room=True),
    Phase("idle steps", "no later rule adds one",
          [neighbours.flatten_global_pooling, published_forms.drop_idle_relu]),
    Phase("published forms", "the zeros that they add would hide patterns from other rules",
          [published_forms.merge_narrow_groups, published_forms.give_bias]),
]  # fmt: skip
PHASES = CANONICAL + FOR_DEVICE

# These cost several records each, so they give way in a net that is short of records.
_COSTLY = {edges.edge_scale_as_convolution, resizing.resize_with_edges}
# These use strideOffsetMethod 1, which the older layout holds for the whole net or not at all.
_CENTRING = {offsets.centre_window, offsets.centre_even_kernel}


def canonicalise(
    graph: Graph, options: Options | None = None, frames: Frames | None = None
) -> tuple[Graph, list[Rewrite]]:
    """The same function, tidied and folded, before it is known what the host will compute."""
    return _run(graph, CANONICAL, options or Options(), frames, set())


def legalise(
    graph: Graph, options: Options | None = None, frames: Frames | None = None
) -> tuple[Graph, list[Rewrite]]:
    """As legal a graph as the rules can make, and what was done. `device.limits` has the rest."""
    options = options or Options()

    def within_records(without: set[Rule]) -> tuple[Graph, list[Rewrite]]:
        result, log = _run(graph, PHASES, options, frames, without)
        if _has_room(result, options) or not any(entry.rule in _COSTLY for entry in log):
            return result, log
        return _run(graph, PHASES, options, frames, without | _COSTLY)

    result, log = within_records(set())
    return (
        (result, log) if _keeps_centring(result, log, options.layout) else within_records(_CENTRING)
    )


def _run(
    graph: Graph, phases: list[Phase], options: Options, frames: Frames | None, without: set[Rule]
) -> tuple[Graph, list[Rewrite]]:
    if not options.fold_batch_norm:
        without = without | {affine.fold_into_convolution}
    if options.exact_only:
        without = without | APPROXIMATIONS
    log: list[Rewrite] = []
    for phase in phases:
        for change in phase.outputs:
            graph = change(graph)
        rules = [rule for rule in phase.rules if rule not in without]
        after, done = rewrite(graph, rules, options.records, frames)
        if not phase.if_room or _has_room(after, options):
            graph, log = after, log + done
    return graph, list(dict.fromkeys(log))


def _has_room(graph: Graph, options: Options) -> bool:
    return max(record_count(graph), tensor_count(graph)) <= options.records


def _keeps_centring(graph: Graph, log: list[Rewrite], layout: Layout | None) -> bool:
    """Whether strideOffsetMethod 1, where it was used, gains something and suits the layout."""
    centred = [node.op for node in graph.nodes if isinstance(node.op, ops.Conv) and node.op.centred]
    if not centred:
        return True
    shrunk = any(entry.rule is offsets.centre_window for entry in log)
    if not shrunk and not has_depthwise(graph):
        return False
    if layout is Layout.CURRENT or not mixes_methods(graph):
        return True
    # The older layout cannot mix methods. Without method 1, a centred kernel grows by 2.
    return layout is None and any(op.window.kernel[0] + 2 > MAX_KERNEL for op in centred)
