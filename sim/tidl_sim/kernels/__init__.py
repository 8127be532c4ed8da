"""One integer kernel for each family of layers."""

from tidl_proto import record_parameters as rp
from tidl_proto.net import LayerType
from tidl_sim.kernels import heads, merging, moving, pooling, weighted
from tidl_sim.kernels.base import Kernel, Layer

_KERNELS: dict[LayerType, type[Kernel]] = {
    LayerType.Convolution: weighted.Convolution,
    LayerType.Deconv2D: weighted.Convolution,
    LayerType.InnerProduct: weighted.InnerProduct,
    LayerType.BatchNorm: weighted.BatchNorm,
    LayerType.Pooling: pooling.MaxPooling,
    LayerType.Concat: merging.Concat,
    LayerType.EltWise: merging.EltWise,
    LayerType.Flatten: moving.Flatten,
    LayerType.Slice: moving.Slice,
    LayerType.Crop: moving.Crop,
    LayerType.SoftMax: heads.SoftMax,
    LayerType.ArgMax: heads.ArgMax,
    LayerType.DetectionOutput: heads.DetectionOutput,
}


def kernel_for(layer: Layer) -> Kernel:
    p = layer.record.parameters
    if isinstance(p, rp.PoolParameters) and p.pool_type == rp.PoolType.AVERAGE:
        return pooling.AveragePooling(layer)
    return _KERNELS[layer.record.type](layer)
