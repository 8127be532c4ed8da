"""Which kernel runs each type of record."""

from tidl_proto import record_parameters as rp
from tidl_proto.net import LayerType
from tidl_sim.kernels import heads, merging, moving, pooling, weighted
from tidl_sim.kernels.base import Kernel, StoredLayer

KERNELS: dict[LayerType, type[Kernel]] = {
    LayerType.Convolution: weighted.ConvolutionKernel,
    LayerType.Deconv2D: weighted.ConvolutionKernel,
    LayerType.InnerProduct: weighted.InnerProductKernel,
    LayerType.BatchNorm: weighted.BatchNormKernel,
    LayerType.Pooling: pooling.MaxPoolingKernel,
    LayerType.Concat: merging.ConcatKernel,
    LayerType.EltWise: merging.EltWiseKernel,
    LayerType.Flatten: moving.FlattenKernel,
    LayerType.Slice: moving.SliceKernel,
    LayerType.Crop: moving.CropKernel,
    LayerType.SoftMax: heads.SoftMaxKernel,
    LayerType.ArgMax: heads.ArgMaxKernel,
    LayerType.DetectionOutput: heads.DetectionOutputKernel,
}


def kernel_for(layer: StoredLayer) -> Kernel:
    p = layer.record.parameters
    if isinstance(p, rp.PoolParameters) and p.pool_type == rp.PoolType.AVERAGE:
        return pooling.AveragePoolingKernel(layer)
    return KERNELS[layer.record.type](layer)
