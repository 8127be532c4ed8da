"""Small models to deploy."""

import json
from pathlib import Path

import cv2

from support.caffe_net import CaffeNet
from support.common import pictures


def small_detector():
    """An SSD of one head and three classes."""
    net = CaffeNet((3, 24, 32))
    features, heads = net.conv(3, 8, more="stride: 2 pad: 1"), []
    features = net.add("ReLU")
    for values in (4, 3):
        net.conv(8, 4 * values, 1, bottom=features)
        net.add("Permute", "permute_param { order: 0 order: 2 order: 3 order: 1 }")
        heads.append(net.add("Flatten"))
    net.add("Reshape", "reshape_param { shape { dim: 0 dim: -1 dim: 3 } }")
    net.add("Softmax", "softmax_param { axis: 2 }")
    scores = net.add("Flatten")
    priors = net.add(
        "PriorBox",
        "prior_box_param { min_size: 8 max_size: 20 aspect_ratio: 2 flip: true clip: false"
        " variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2 }",
        bottom=[features, "data"],
    )
    net.add(
        "DetectionOutput",
        "detection_output_param { num_classes: 3 share_location: true background_label_id: 0"
        " keep_top_k: 20 confidence_threshold: 0.1 code_type: CENTER_SIZE"
        " nms_param { nms_threshold: 0.4 top_k: 50 } }",
        bottom=[heads[0], scores, priors],
    )
    return net


def write_pictures(count, folder="pictures"):
    Path(folder).mkdir()
    for number, planes in enumerate(pictures(count, (3, 48, 64), seed=5)):
        cv2.imwrite(f"{folder}/{number:02}.png", planes.transpose(1, 2, 0))
    return Path(folder)


def set_plan(folder, net=0, **fields):
    """Small models are quickest on one core, so tests give them more by hand."""
    path = Path(folder) / "plan.json"
    plan = json.loads(path.read_text())
    plan["nets"][net].update(fields)
    plan["frames_in_flight"] = 16
    path.write_text(json.dumps(plan))


def teams(**cores):
    return [{"kind": kind, "cores": n, "milliseconds": 1e5} for kind, n in cores.items()]
