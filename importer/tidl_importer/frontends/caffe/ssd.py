"""SSD's PriorBox and DetectionOutput."""

import math
from dataclasses import replace

import numpy as np

from tidl_importer.frontends.caffe.context import Context, Priors
from tidl_importer.frontends.model import make_node
from tidl_importer.ir import ops
from tidl_importer.ir.base import as_map
from tidl_importer.ir.graph import Node, Source
from tidl_proto.priors import PriorHead
from tidl_runtime.boxes import CodeType
from tidl_sim.ssd import Decoder, prior_boxes


def prior_box(c: Context) -> Priors:
    if len(c.inputs) != 2:
        raise c.refuse("needs two bottoms: a feature map and the image")
    p = c.parameters("prior_box_param")
    (_, rows, columns), (_, height, width) = (as_map(x.shape) for x in c.inputs)
    side = p.integer("img_size", 0)
    image = p.integer("img_w", side) or width, p.integer("img_h", side) or height
    step = p.number("step", 0)
    steps = (
        p.number("step_w", step) or image[0] / columns,
        p.number("step_h", step) or image[1] / rows,
    )
    smallest, largest = p.numbers("min_size"), p.numbers("max_size")
    given, variances = p.numbers("aspect_ratio"), p.numbers("variance") or [0.1]
    if not smallest or len(largest) not in (0, len(smallest)) or len(variances) not in (1, 4):
        raise c.refuse("needs a min_size, as many max_size or none, and 1 or 4 variances")
    if min(smallest + largest + given) <= 0 or min(image) < 1:
        raise c.refuse("has a size or an aspect_ratio that is not positive")
    ratios, flip = [1.0], p.flag("flip", True)
    for ratio in given:
        if all(abs(ratio - seen) >= 1e-6 for seen in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for index, size in enumerate(smallest):
        sizes.append((size, size))
        sizes += [(math.sqrt(size * big),) * 2 for big in largest[index : index + 1]]
        sizes += [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios[1:]]
    offset = p.number("offset", 0.5)
    head = PriorHead((columns, rows), image, steps, offset, tuple(variances * 4)[:4], tuple(sizes))
    return Priors((head,), p.flag("clip", False), c.inputs[1])


def concat_priors(c: Context) -> Priors:
    axis = c.parameters("concat_param").integer("axis", 1)
    if c.inputs or axis not in (2, -1) or len({priors.clip for priors in c.priors}) > 1:
        raise c.refuse("must join only PriorBox outputs, along axis 2, all with the same clip")
    return replace(c.priors[0], heads=tuple(head for priors in c.priors for head in priors.heads))


def priors_as_output(source: Source, priors: Priors) -> Node:
    """Prior boxes that no layer reads: one row of corners, and one of variances."""
    values = np.reshape(prior_boxes(priors.heads, priors.clip), (2, -1)).astype(np.float32)
    op = ops.HostOnly("constant", {"values": values}, values.shape, "an output of prior boxes")
    return make_node(source, op, priors.image)


def detection_output(c: Context) -> Node:
    if len(c.inputs) != 2 or len(c.priors) != 1:
        raise c.refuse("needs three bottoms: offsets, scores and prior boxes")
    c.layer.message.skip("transform_param")  # only for drawing the results
    p, (priors,) = c.parameters("detection_output_param"), c.priors
    p.skip("save_output_param", "visualize", "visualize_threshold", "save_file")
    if not p.flag("share_location", True):
        raise c.refuse("has share_location: false, which we do not compute")
    nms, classes = p.child("nms_param"), p.integer("num_classes")
    top_k, keep = nms.integer("top_k", -1), p.integer("keep_top_k", -1)
    count = sum(head.count for head in priors.heads)
    decoder = Decoder(
        priors.heads,
        classes,
        p.integer("background_label_id", 0),
        CodeType[p.enum("code_type", *CodeType.__members__, first=1)],
        p.number("confidence_threshold", float(np.finfo(np.float32).min)),
        nms.number("nms_threshold", 0.3),
        nms.number("eta", 1),
        top_k,
        # The device needs a size for its list, so "all" becomes the most there can be.
        keep if keep > 0 else classes * (min(top_k, count) if top_k > 0 else count),
        p.flag("variance_encoded_in_target", False),
        priors.clip,
    )
    return c.add(ops.Detection(decoder), *c.inputs)
