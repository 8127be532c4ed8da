"""Every op, under one name."""

from tidl_importer.ir.base import Activation, HostOp, InnerOp, Op, Rescaled, Shape, ShapeError
from tidl_importer.ir.curve import Curve
from tidl_importer.ir.elementwise import Clip, Combine, Eltwise
from tidl_importer.ir.heads import ArgMax, Detection, Softmax
from tidl_importer.ir.host import HostOnly, Unread
from tidl_importer.ir.movement import Concat, Input, Pad, Reshape, Slice, Transpose, flatten
from tidl_importer.ir.pooling import EdgeScale, GlobalPool, Grid, Pool, Resize
from tidl_importer.ir.weighted import Affine, Conv, Deconv, Dense, Weighted

__all__ = [
    "Activation", "Affine", "ArgMax", "Clip", "Combine", "Concat", "Conv", "Curve", "Deconv",
    "Dense", "Detection", "EdgeScale", "Eltwise", "GlobalPool", "Grid", "HostOnly", "HostOp",
    "InnerOp", "Input", "Op", "Pad", "Pool", "Rescaled", "Reshape", "Resize", "Shape", "ShapeError",
    "Slice", "Softmax", "Transpose", "Unread", "Weighted", "flatten",
]  # fmt: skip
