"""The ops that the device has, and the record that each becomes."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_proto import record_parameters as rp
from tidl_proto.net import LayerType
from tidl_proto.priors import encode_priors


def _relu(op: ops.Rescaled) -> dict[str, float]:
    return {
        "enable_relu": op.activation is not ops.Activation.NONE,
        "relu_type": rp.ReluType.RELU6 if op.activation is ops.Activation.RELU6 else 0,
    }


def _window(op: ops.Conv | ops.Deconv | ops.Pool) -> dict[str, float]:
    window = op.window
    pairs = {
        "kernel": window.kernel,
        "stride": window.stride,
        "pad": window.before,
        **({} if isinstance(op, ops.Pool) else {"dilation": window.dilation}),
    }
    return {
        f"{name}_{axis}": values[i] for name, values in pairs.items() for i, axis in enumerate("hw")
    }


def _convolution(node: Node, op: ops.Conv | ops.Deconv) -> rp.Parameters:
    p = rp.ConvParameters.of(
        in_channels=op.inputs, out_channels=op.outputs, groups=op.groups, **_window(op), **_relu(op)
    )
    p.enable_bias = op.bias is not None
    if isinstance(op, ops.Conv):
        # Where the weights alone keep it from being negative, a ReLU says so to the runtime.
        p.enable_relu = not node.signed
        if op.pool:
            p.enable_pooling, p.pool_type = 1, op.pool.average
            p.pool_kernel_w = p.pool_kernel_h = p.pool_stride_w = p.pool_stride_h = 2
    return p


def _inner_product(node: Node, op: ops.Dense) -> rp.Parameters:
    return rp.InnerProductParameters.of(in_nodes=op.inputs, out_nodes=op.outputs, **_relu(op))


def _batch_norm(node: Node, op: ops.Affine) -> rp.Parameters:
    relu = _relu(op) if op.slopes is None else {"relu_type": rp.ReluType.PRELU}
    return rp.BatchNormParameters.of(channels=op.outputs, **relu)


def _eltwise(node: Node, op: ops.Eltwise) -> rp.Parameters:
    return rp.EltwiseParameters.of(
        channels=node.channels if len(node.shape) == 3 else 1,
        eltwise_type=rp.EltwiseType[op.combine.name],
        input_count=len(node.inputs),
        **_relu(op),
    )


def _pooling(node: Node, op: ops.Pool | ops.GlobalPool) -> rp.Parameters:
    window = _window(op) if isinstance(op, ops.Pool) else {}
    return rp.PoolParameters.of(channels=node.channels, pool_type=op.average, **window)


def _detection(node: Node, op: ops.Detection) -> rp.Parameters:
    settings = asdict(op.decoder)
    del settings["heads"], settings["clip_priors"]
    prior_floats = len(encode_priors(op.decoder.heads))
    return rp.DetectionParameters.of(prior_floats=prior_floats, share_location=1, **settings)


def _concat(node: Node, op: ops.Concat) -> rp.Parameters:
    return rp.ConcatParameters.of(axis=1 if len(node.shape) == 1 else 0)


def _argmax(node: Node, op: ops.ArgMax) -> rp.Parameters:
    return rp.ChannelParameters.of(channels=node.input.channels)


# The allow-list: any other op breaks a limit. None is a record that has no parameters.
RECORDS: dict[type[ops.Op], tuple[LayerType, Callable[[Node, Any], rp.Parameters] | None]] = {
    ops.Input: (LayerType.Data, None),
    ops.Conv: (LayerType.Convolution, _convolution),
    ops.Deconv: (LayerType.Deconv2D, _convolution),
    ops.Dense: (LayerType.InnerProduct, _inner_product),
    ops.Affine: (LayerType.BatchNorm, _batch_norm),
    ops.Eltwise: (LayerType.EltWise, _eltwise),
    ops.Pool: (LayerType.Pooling, _pooling),
    ops.GlobalPool: (LayerType.Pooling, _pooling),
    ops.Concat: (LayerType.Concat, _concat),
    ops.Slice: (LayerType.Slice, None),
    ops.Reshape: (LayerType.Flatten, None),
    ops.Softmax: (LayerType.SoftMax, None),
    ops.ArgMax: (LayerType.ArgMax, _argmax),
    ops.Detection: (LayerType.DetectionOutput, _detection),
}


def record_of(node: Node) -> tuple[LayerType, rp.Parameters]:
    layer_type, parameters = RECORDS[type(node.op)]
    return layer_type, parameters(node, node.op) if parameters else rp.Parameters()
