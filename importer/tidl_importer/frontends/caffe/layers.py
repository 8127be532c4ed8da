"""The layer types that we read, and the checks that they all share."""

from collections.abc import Callable, Sequence

from tidl_importer.frontends.caffe import pointwise, ssd, structural, windowed
from tidl_importer.frontends.caffe.batch_norm import batch_norm, segnet_bn
from tidl_importer.frontends.caffe.context import Context, Priors
from tidl_importer.frontends.caffe.dialect import PARAMETER_BLOCKS
from tidl_importer.frontends.model import failed_node, unread_node
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_proto.errors import InputError
from tidl_proto.prototxt import FieldError

Blob = Node | Priors

LAYERS: dict[str, Callable[[Context], Blob | Sequence[Blob]]] = {
    "AbsVal": lambda c: c.add(ops.Affine.of(c.x.channels, slopes=-1)),
    "ArgMax": structural.argmax,
    "BatchNorm": batch_norm,
    "Bias": pointwise.scale_or_bias,
    "BN": segnet_bn,
    "BNLL": lambda c: c.add(ops.HostOnly("softplus")),
    "Clip": pointwise.clip,
    "Concat": lambda c: ssd.concat_priors(c) if c.priors else structural.concat(c),
    "Convolution": windowed.convolution,
    "ConvolutionDepthwise": windowed.convolution,
    "Crop": structural.crop,
    "Deconvolution": windowed.convolution,
    "DepthwiseConvolution": windowed.convolution,
    "DetectionOutput": ssd.detection_output,
    "Dropout": pointwise.dropout,
    "Eltwise": pointwise.eltwise,
    "ELU": pointwise.elu,
    "Exp": pointwise.exp,
    "Flatten": structural.flatten,
    "InnerProduct": pointwise.inner_product,
    "Interp": windowed.interp,
    "Log": pointwise.log,
    "LRN": pointwise.local_response_norm,
    "Normalize": pointwise.normalize,
    "Permute": structural.permute,
    "Pooling": windowed.pooling,
    "Power": pointwise.power,
    "PReLU": pointwise.prelu,
    "PriorBox": ssd.prior_box,
    "ReLU": pointwise.relu,
    "ReLU6": pointwise.relu6,
    "Reshape": structural.reshape,
    "Scale": pointwise.scale_or_bias,
    "ShuffleChannel": structural.shuffle_channel,
    "Sigmoid": pointwise.unary,
    "Slice": structural.slice_,
    "Softmax": structural.softmax,
    "Split": structural.split,
    "Swish": pointwise.swish,
    "TanH": pointwise.unary,
    "Threshold": pointwise.threshold,
    "Upsample": windowed.upsample,
}
_BY_KIND = {name.lower(): translate for name, translate in LAYERS.items()}
_NEVER_IN_PLACE = ("convolution", "deconvolution", "innerproduct", "pooling", "eltwise")


def translate_layer(c: Context, tops: int) -> Sequence[Blob]:
    """A blob for each top."""
    layer = c.layer
    translate = structural.softmax if layer.is_softmax_loss else _BY_KIND.get(layer.kind)
    known = all(x.has_known_shape for x in c.inputs)
    if translate is None:
        dims = c.inputs[0].shape if layer.kind == "mvn" and known and c.inputs else None
        return [unread_node(layer.source, "layer", *c.inputs, dims=dims)] * tops
    if not known:
        return [failed_node(layer.source, None, *c.inputs)] * tops
    if not c.inputs and not c.priors:
        raise InputError(layer.source, "has no bottom", "name the tensor that it reads")
    if not layer.tops and not layer.is_softmax_loss:
        raise c.refuse("has no top", "name its result, or remove the layer")
    if c.priors and layer.kind not in ("concat", "detectionoutput"):
        raise c.refuse("reads prior boxes, which we give only to a DetectionOutput")
    if layer.kind in _NEVER_IN_PLACE and set(layer.tops).intersection(layer.bottoms):
        raise c.refuse(
            "works in place, which Caffe does not support for this type: it can overwrite values"
            " before it has read them",
            "give its top a name of its own",
        )
    try:
        result = translate(c)
    except ops.ShapeError as error:
        raise c.refuse(str(error), "check the input's size and this layer") from None
    except FieldError as error:
        raise c.refuse(f"cannot be read at {error.where}: {error.cause}", error.hint) from None
    results = result if isinstance(result, Sequence) else [result]
    if len(results) != tops:
        raise c.refuse(f"has {tops} tops, and we compute {len(results)}")
    unused = (item.name for item in layer.message.fields if not item.read)
    layer.message.skip(*set(unused).intersection(PARAMETER_BLOCKS))
    for unread in layer.message.unread():
        raise c.refuse(
            f"has the unknown field {unread.name} at"
            f" {layer.source.place._replace(line=unread.line)},"
            " which may change the result",
            "if it has no effect on inference, remove it",
        )
    return results
