"""The nets that 8 bits find hard: each one's file, pre-processing, frames and measure."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from common import TIMM, published
from measures import Boxes, Classes, Pose, fastest_det, yolov5

YOLO = {"inScale": "1/255", "inDataFormat": "RGB", "inResizeType": "letterbox"}


def photos(testdata):
    return published.imagenet(testdata)[:2]


def every_third_photo(testdata):
    samples, test = photos(testdata)
    return samples, published.write_list(test, test.read_text().splitlines()[::3])


def people(testdata):
    """Square crops around the people that FastestDet finds. Every third is a sample."""
    session, crops = onnxruntime.InferenceSession(testdata / "modern/FastestDet.onnx"), []
    for file in sorted((testdata / "data/imagenet").glob("*.jpg")):
        picture = cv2.imread(str(file))
        given = {session.get_inputs()[0].name: cv2.dnn.blobFromImage(picture, 1 / 255, (352, 352))}
        centres, sides, scores, classes = fastest_det(session.run(None, given)[0])
        best, scale = (scores * (classes == 0)).argmax(), np.array(picture.shape[1::-1]) / 352
        if scores[best] > 0.7 and classes[best] == 0:
            zoom = 256 / (1.25 * max(sides[best] * scale))
            move = np.c_[zoom * np.eye(2), 128 - zoom * centres[best] * scale]
            crops.append(f"person{len(crops)}.png")
            cv2.imwrite(crops[-1], cv2.warpAffine(picture, move, (256, 256)))
    test = [crop for index, crop in enumerate(crops) if index % 3]
    return published.write_list("samples.txt", crops[::3]), published.write_list("test.txt", test)


def yolov5n_at_320(testdata, _):
    """The published file is fixed at 640, in its input and in its head's constants."""
    model = onnx.load(testdata / "modern/yolov5n.onnx")
    for tensor in (n.attribute[0].t for n in model.graph.node if n.op_type == "Constant"):
        values = numpy_helper.to_array(tensor).copy()
        if values.ndim == 5:  # a grid
            values = values[:, :, : values.shape[2] // 2, : values.shape[3] // 2].copy()
        elif values.shape == (5,):  # a head's shape
            values[3:] //= 2
        elif values.shape == (3,) and values[2] == 85:  # its rows' shape
            values[1] //= 4
        tensor.CopyFrom(numpy_helper.from_array(values))
    for side in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        side.dim_value //= 2
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value //= 4
    del model.graph.value_info[:]
    onnx.save(model, "yolov5n_320.onnx")
    return Path("yolov5n_320.onnx")


def exported(name):
    return lambda _, models: models / f"{name}.onnx"


def modern(name):
    return lambda testdata, _: testdata / "modern" / name


class Hard(NamedTuple):
    file: Callable
    keys: dict
    frames: Callable
    measure: object


MODELS = {
    "ResNet-50": Hard(exported("resnet50"), TIMM, photos, Classes()),
    "EfficientNet-B0": Hard(exported("efficientnet_b0"), TIMM, photos, Classes()),
    "MobileNetV2": Hard(exported("mobilenetv2"), TIMM, photos, Classes()),
    "MobileNetV3-Large": Hard(exported("mobilenetv3_large"), TIMM, photos, Classes()),
    "YOLOv5n, 320": Hard(yolov5n_at_320, YOLO, every_third_photo, Boxes(yolov5, 0.4)),
    "YOLOv5n, 640": Hard(modern("yolov5n.onnx"), YOLO, every_third_photo, Boxes(yolov5, 0.4)),
    "FastestDet": Hard(
        modern("FastestDet.onnx"),
        {"inScale": "1/255", "inDataFormat": "BGR"},
        every_third_photo,
        Boxes(fastest_det, 0.65),
    ),
    "Pose landmarks": Hard(
        modern("pose_landmark_full.tflite"), {"inScale": "1/255"}, people, Pose()
    ),
}
