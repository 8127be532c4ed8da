"""The order of the rewrites."""

from dataclasses import dataclass

from tidl_importer.ir.graph import Graph
from tidl_importer.ir.rewrite import Rewrite, Rule, rewrite
from tidl_importer.passes import (
    channels,
    convolutions,
    edges,
    fold,
    merges,
    pools,
    rearrange,
    scales,
    simplify,
    upsampling,
)
from tidl_proto.net import MAX_RECORDS


@dataclass(frozen=True)
class Options:
    fold_batch_norm: bool = True
    # The older net.bin has one strideOffsetMethod for the whole net.
    centred_windows: bool = True


def legalise(graph: Graph, options: Options | None = None) -> tuple[Graph, list[Rewrite]]:
    """As legal a graph as the rules can make, and what was done. `target.limits` has the rest."""
    result, log = _apply(graph, options or Options(), exact_edges=True)
    if len(result.nodes) + len(result.outputs) > MAX_RECORDS and any(
        entry.summary in (rule.summary for rule in _EXACT_EDGES) for entry in log
    ):
        return _apply(graph, options or Options(), exact_edges=False)
    return result, log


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


def _apply(graph: Graph, options: Options, exact_edges: bool) -> tuple[Graph, list[Rewrite]]:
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
        convolutions.square_kernel,
        *([convolutions.centre_window] if options.centred_windows else []),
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
    run([fold.flatten_global_pooling])
    return graph, log
