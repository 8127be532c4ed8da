"""ONNX Runtime's int8 quantiser, on the same float graph and frames as ours."""

import contextlib
import io
import logging

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization

from tidl_importer.ir import ops
from tidl_importer.ir.rewrite import rewrite
from tidl_importer.passes.canonicalise import detection, rearrange, simplify
from tidl_importer.passes.fold import affine
from tidl_importer.quantise.ends import real_ends
from tidl_sim.onnx_form.builder import Builder, Port
from tidl_sim.onnx_form.floats import Float
from tidl_sim.onnx_form.operations import write_operation

logging.disable(logging.WARNING)
onnxruntime.set_default_logger_severity(3)


def folded(graph):
    """With BatchNorm folded, as ONNX Runtime's own preparation would have it."""
    tidy = [simplify.drop_no_op, simplify.merge_pad, rearrange.merge_rearrangements]
    graph, _ = rewrite(graph, [detection.planar_detection])
    return rewrite(graph, [*tidy, affine.fold_into_convolution, affine.fold_into_dense_or_affine])[
        0
    ]


def export(graph, path):
    """The graph up to its logits or heads."""
    names = {node: f"t{index}" for index, node in enumerate(graph.nodes)}
    nodes, constants, ends = [], [], real_ends(graph)

    def add(kind, inputs, output=None, **attributes):
        for index, given in enumerate(inputs):
            if not isinstance(given, str):
                array = np.asarray(given)
                array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
                inputs[index] = f"c{len(constants)}"
                constants.append(numpy_helper.from_array(array, inputs[index]))
        output = output or f"h{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [output], f"n{len(nodes)}", **attributes))
        return output

    for node in graph.nodes:
        op, x, y = node.op, [names[source] for source in node.inputs], names[node]
        if window := getattr(op, "window", None):
            placed = {
                "kernel_shape": window.kernel,
                "strides": window.stride,
                "pads": np.maximum(window.before + window.after, 0).tolist(),
            }
        match op:
            case ops.Conv() | ops.Deconv():
                assert isinstance(op, ops.Conv) or op.groups == op.inputs == op.outputs
                kind = "Conv" if isinstance(op, ops.Conv) else "ConvTranspose"
                add(
                    kind,
                    [*x, op.weights, op.biases],
                    y,
                    group=op.groups,
                    dilations=window.dilation,
                    **placed,
                )
            case ops.Dense():
                add("Gemm", [*x, op.matrix, op.biases], y, transB=1)
            case ops.Affine() if op.slopes is not None:
                add("LeakyRelu", x, y, alpha=float(np.unique(op.slopes).item()))
            case ops.Affine():
                add("Conv", [*x, op.weights, op.biases], y, group=op.groups)
            case ops.Clip():
                add("Relu", x, y) if op.high == np.inf else add(
                    "Clip", [*x, float(op.low), float(op.high)], y
                )
            case ops.Pool():
                add("AveragePool" if op.average else "MaxPool", x, y, **placed)
            case ops.GlobalPool():
                add("GlobalAveragePool" if op.average else "GlobalMaxPool", x, y)
            case ops.Eltwise():
                add("Add", x, y)
            case ops.Concat():
                add("Concat", x, y, axis=1)
            case ops.Reshape():
                add("Reshape", [*x, [1, *op.dims]], y)
            case ops.Pad():
                add("Pad", [*x, [0, 0, *op.before, 0, 0, *op.after]], y)
            case _:
                assert not node.inputs or node in graph.output_nodes, node
    inputs, outputs = (
        [
            helper.make_tensor_value_info(names[n], onnx.TensorProto.FLOAT, (1, *n.shape))
            for n in group
        ]
        for group in (graph.inputs, ends)
    )
    model = helper.make_model(
        helper.make_graph(nodes, "peer", inputs, outputs, constants),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,
    )
    onnx.save(model, path)
    return path


def export_whole(graph, path):
    """A model with one input, in any format, down to its outputs."""
    builder, (source,) = Builder(), graph.inputs
    port = Port("input", np.float32, (1, *source.shape))
    tensors = {source: Float(builder, builder.input(port), port.shape)}
    for node in graph.nodes:
        if node.inputs:
            tensors[node] = write_operation(*node.op.on_host(), [tensors[x] for x in node.inputs])
    for output in graph.outputs:
        y = tensors[output.node]
        for op in output.view:
            y = write_operation(*op.on_host(), [y])
        builder.output(y.name, Port(output.name, np.float32, y.shape))
    model = builder.finish("peer")
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(model, path)
    return path


def sparing(path):
    """The options that suit it best: only convolutions are rounded, and not the last ones."""
    needed, last = set(), []
    for node in reversed(onnx.load(path).graph.node):
        is_inner = not needed.isdisjoint(node.output)
        if node.op_type == "Conv" and not is_inner:
            last.append(node.name)
        if node.op_type in ("Conv", "MatMul") or is_inner:
            needed.update(node.input)
    return {"op_types_to_quantize": ["Conv"], "nodes_to_exclude": last}


def quantise(path, frames, calibrator, per_channel, output="int8.onnx", **options):
    name = onnx.load(path).graph.input[0].name
    feeds = iter({name: frame[None]} for frame in frames)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    with contextlib.redirect_stdout(io.StringIO()):
        quantization.quantize_static(
            path,
            output,
            Reader(),
            per_channel=per_channel,
            activation_type=quantization.QuantType.QUInt8,
            calibrate_method=quantization.CalibrationMethod[calibrator],
            **options,
        )
    return output


def each_frame(path, frames):
    """The rounding is done in float: its fast kernels saturate on processors without VNNI."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(path, options)
    name = session.get_inputs()[0].name
    return (session.run(None, {name: frame[None]}) for frame in frames)


def run(path, frames):
    return [np.concatenate(parts) for parts in zip(*each_frame(path, frames), strict=True)]
