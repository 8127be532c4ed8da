"""The published test models: how each is configured, and what becomes of it."""

import gzip
import json
from pathlib import Path

import cv2
import numpy as np

from support.common import write_config, write_mnist

WHOLE, CUT, REFUSED = "whole", "cut", "refused"
FACES = {"inDataFormat": "RGB", "inMean": 127.5, "inScale": "1/128", "inElementType": 0}
PIXELS = {"inScale": "1/255"}
CIFAR = {"inDataFormat": "RGB"}

# name: outcome, the prototxt as published, and the keys that the model's files cannot give.
MODELS = {
    "caffe/lenet_nandahkrishna": (WHOLE, "lenet.prototxt", {}),
    "caffe/lenet_arm": (WHOLE, "lenet_train_test.prototxt", {"inWidth": 28, "inHeight": 28}),
    "caffe/cifar10_m4_arm": (WHOLE, "cifar10_m4_train_test.prototxt", CIFAR),
    "caffe/cifar10_full_v1_everpeace": (CUT, "cifar10_full.prototxt", CIFAR),
    "caffe/cifar10_quick_v1_ikkichung": (WHOLE, "cifar10_quick.prototxt", CIFAR),
    "caffe/resnet20_cifar10": (WHOLE, "res20_cifar_train_test.prototxt", CIFAR),
    "caffe/simplenet_slim_imagenet": (
        WHOLE,
        "imagenet.prototxt",
        {"inMean": "104 117 123", "inElementType": 0},
    ),
    "caffe/mtcnn_det1": (WHOLE, "det1.prototxt", FACES),
    "caffe/mtcnn_det3": (WHOLE, "det3.prototxt", FACES),
    "caffe/yufacedetectnet_v1": (CUT, "yufacedetectnet-open-v1.prototxt", {}),
    "caffe/ultraface_rfb320": (CUT, "RFB-320.prototxt", FACES),
    "caffe/wechat_qr_detect": (WHOLE, "detect.prototxt", PIXELS),
    "caffe/wechat_qr_sr": (WHOLE, "sr.prototxt", PIXELS),
    "caffe/yoloface_500k": (
        CUT,
        "yoloface-500k-v2.prototxt",
        {"inDataFormat": "RGB", "inScale": "1/256"},
    ),
    "caffe/waifu2x_upconv7": (WHOLE, "srcnn.prototxt", {"inDataFormat": "RGB", **PIXELS}),
    "other/onnx_mnist": (WHOLE, None, PIXELS),
    "other/onnx_ultraface_slim320": (CUT, None, FACES),
    "other/tf_ffmpeg_srcnn": (REFUSED, None, {"inWidth": 56, "inHeight": 40, **PIXELS}),
    "other/tf_espcn_x2": (CUT, None, {"inWidth": 56, "inHeight": 40, **PIXELS}),
    "other/tf_mnet_arm": (WHOLE, None, {"inMean": 128, "inScale": "1/128"}),
    "other/tflite_resnet8_cifar10": (WHOLE, None, {"inScale": 1}),
    "other/tflite_mobilenet025_128_imagenet": (
        WHOLE,
        None,
        {**FACES, "inScale": "1/127.5", "resizeWidth": 146, "inResizeType": 1},
    ),
    "other/tflite_meet_segm_full": (CUT, None, PIXELS),
    "other/tflite_hair_segmentation": (CUT, None, PIXELS),
}


def facts(testdata, name):
    return json.loads((testdata / "manifest.json").read_text())["models"][name]


def config_for(testdata, name, samples, **keys):
    known, (_, prototxt, own) = facts(testdata, name), MODELS[name]
    files = {"inputNetFile": testdata / name / (prototxt or known["file"])}
    files |= {"inputParamsFile": testdata / name / known["weights"]} if prototxt else {}
    return write_config(**files | own | {"sampleInData": samples} | keys)


def write_list(path, files):
    Path(path).write_text("".join(f"{file}\n" for file in files))
    return Path(path)


def imagenet(testdata):
    """Every 16th picture to calibrate on, and the other 937 to test on."""
    lines = [
        f"{testdata}/data/imagenet/{line}"
        for line in (testdata / "data/imagenet/labels.txt").read_text().splitlines()
    ]
    return (
        write_list("samples.txt", lines[::16]),
        write_list("test.txt", [x for i, x in enumerate(lines) if i % 16]),
        None,
    )


def cifar(testdata):
    """As pictures, so that each model's own pre-processing applies."""
    lists = []
    for name, file, count in (("samples", "train256", 64), ("test", "test5k", 5000)):
        Path(name).mkdir(exist_ok=True)
        with np.load(testdata / f"data/cifar10/{file}.npz") as data:
            images, labels = data["images"][:count], data["labels"]
        for index, image in enumerate(images):
            cv2.imwrite(f"{name}/{index}.bmp", image[::-1].transpose(1, 2, 0))
        lists.append(
            write_list(f"{name}.txt", (f"{name}/{i}.bmp {labels[i]}" for i in range(count)))
        )
    return *lists, None


def mnist(testdata):
    training = gzip.decompress((testdata / "data/mnist/train1k-images-idx3-ubyte.gz").read_bytes())
    Path("samples.y").write_bytes(training[16:][: 64 * 28 * 28])
    return "samples.y", *write_mnist(testdata)


def qr_scenes(testdata, counts=(16, 8)):
    """The QR code at random sizes and places on photographs."""
    random, lists = np.random.default_rng(0), []
    code = cv2.imread(str(testdata / "data/photos/qr_synthetic.png"))
    backgrounds = iter(sorted((testdata / "data/imagenet").glob("*.jpg"))[::3])
    for name, count in zip(("samples", "test"), counts, strict=True):
        Path(name).mkdir(exist_ok=True)
        for index in range(count):
            scene, side = (
                cv2.resize(cv2.imread(str(next(backgrounds))), (384, 384)),
                random.integers(220, 384),
            )
            top, left = random.integers(0, 385 - side, 2)
            scene[top : top + side, left : left + side] = cv2.resize(
                code, (side, side), interpolation=cv2.INTER_AREA
            )
            cv2.imwrite(f"{name}/{index:03}.png", scene)
        lists.append(Path(name))
    return *lists, None
