"""The order of the rewrites."""

from dataclasses import dataclass

from tidl_importer.device import sizes as device
from tidl_importer.device.forms import has_depthwise, mixes_methods
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph
from tidl_importer.ir.rewrite import Rewrite, Rule, rewrite
from tidl_importer.passes import (
    channels,
    convolutions,
    edges,
    fold,
    merges,
    offsets,
    pools,
    published_forms,
    rearrange,
    scales,
    simplify,
    upsampling,
)
from tidl_proto.net import MAX_RECORDS, Layout


@dataclass(frozen=True)
class Options:
    fold_batch_norm: bool = True
    # None prefers the older one.
    layout: Layout | None = None


def legalise(graph: Graph, options: Options | None = None) -> tuple[Graph, list[Rewrite]]:
    """As legal a graph as the rules can make, and what was done. `target.limits` has the rest."""
    options = options or Options()
    result, log = _within_records(graph, options, centre=True)
    if _keeps_centring(result, log, options.layout):
        return result, log
    return _within_records(graph, options, centre=False)


def _keeps_centring(graph: Graph, log: list[Rewrite], layout: Layout | None) -> bool:
    """Whether strideOffsetMethod 1, where it was used, gains something and suits the layout."""
    centred = [node.op for node in graph.nodes if isinstance(node.op, ops.Conv) and node.op.centred]
    if not centred:
        return True
    shrunk = any(entry.summary == offsets.centre_window.summary for entry in log)
    if not shrunk and not has_depthwise(graph):
        return False
    if layout is Layout.CURRENT or not mixes_methods(graph):
        return True
    # The older layout cannot mix methods. Without method 1, a centred kernel grows by 2.
    return layout is None and any(op.window.kernel[0] + 2 > device.MAX_KERNEL for op in centred)


def _within_records(graph: Graph, options: Options, centre: bool) -> tuple[Graph, list[Rewrite]]:
    result, log = _apply(graph, options, centre, exact_edges=True)
    costly = {rule.summary for rule in _EXACT_EDGES}
    if not _has_room(result) and any(entry.summary in costly for entry in log):
        return _apply(graph, options, centre, exact_edges=False)
    return result, log


def _has_room(graph: Graph) -> bool:
    return len(graph.nodes) + len(graph.outputs) <= MAX_RECORDS


# These cost several records each, so they give way in a net that is short of records.
_EXACT_EDGES = [edges.edge_scale_as_convolution, upsampling.bilinear_resize]

_TIDY = [
    simplify.drop_no_op,
    simplify.merge_clips,
    simplify.eltwise_coefficients,
    simplify.drop_softmax_before_argmax,
    simplify.whole_map_pool_as_global,
    simplify.spatial_slice_as_crop,
    simplify.merge_pad,
    simplify.flatten_softmax,
    simplify.argmax_over_channels,
    rearrange.merge_rearrangements,
    rearrange.reorder_dense_inputs,
]


def _apply(
    graph: Graph, options: Options, centre: bool, exact_edges: bool
) -> tuple[Graph, list[Rewrite]]:
    log: list[Rewrite] = []
    backward = [
        fold.fuse_activation,
        *([fold.fold_into_convolution] if options.fold_batch_norm else []),
        fold.fold_into_dense_or_affine,
        fold.hoist_affine,
    ]
    sizes = [
        convolutions.split_stride,
        convolutions.write_out_dilation,
        convolutions.split_wide_kernel,
        *([offsets.centre_window, offsets.centre_even_kernel] if centre else []),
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
        merges.flat_prelu_as_dense,
        merges.flat_affine_as_dense,
    ]
    exact = _EXACT_EDGES if exact_edges else []

    def run(*phases: list[Rule]) -> None:
        nonlocal graph
        for rules in phases:
            graph = rewrite(graph, rules, log)

    # Patterns first, while the model still has the shape that its author gave it.
    run([rearrange.planar_detection], _TIDY)
    run([rearrange.shuffle_as_convolution, rearrange.depth_to_space_as_deconvolution])
    graph = rearrange.leave_views_to_host(graph)
    run([simplify.rectifier_as_affine, simplify.clip_as_affine])
    run([published_forms.pointwise_depthwise_as_affine])
    # Folding backward leaves an activation less to round, so it goes before folding forward.
    run([*_TIDY, *backward], [*_TIDY, *backward, fold.fold_forward, fold.fold_selection])
    run([fold.mean_as_channel])
    run([*_TIDY, rearrange.convolution_as_dense], [*_TIDY, rearrange.dense_as_convolution])
    run([merges.flat_prelu_as_dense, merges.flat_affine_as_dense, merges.fold_sparse_dense])
    run(
        [
            upsampling.embed_deconvolution,
            upsampling.deconvolution_as_convolution,
            upsampling.nearest_resize,
            *exact,
            upsampling.approximate_resize,
        ],
        [simplify.merge_pad],
    )
    # Pooling is fused once convolutions are final; the averages left then become convolutions.
    run(sizes, [fold.fuse_pooling], [pools.average_as_convolution])
    run([edges.fold_edge_scale], [*exact, edges.drop_edge_scale], sizes)
    graph = scales.compute_every_output(rearrange.leave_views_to_host(graph))
    run([scales.correct_global_average])
    run([scales.rescale_concatenated_input, merges.sign_concat_inputs, *sizes])
    if_room = [published_forms.sign_eltwise_inputs, published_forms.max_pool_in_steps]
    for optional in if_room:  # each adds records, and a net can do without it
        more: list[Rewrite] = []
        longer = rewrite(graph, [optional, *sizes], more)
        if _has_room(longer):
            graph, log = longer, log + more
    run([fold.flatten_global_pooling, published_forms.drop_idle_relu])
    run([published_forms.merge_narrow_groups, published_forms.give_bias])
    return graph, log
