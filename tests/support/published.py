"""The published test models: how each is configured, and what becomes of it."""

import gzip
import json
from pathlib import Path

import cv2
import numpy as np

from support.common import write_config, write_mnist

FACES = {"inDataFormat": "RGB", "inMean": 127.5, "inScale": "1/128", "inElementType": 0}
PIXELS = {"inScale": "1/255"}
BLAZE = {"inDataFormat": "RGB", "inMean": 127.5, "inScale": "1/127.5"}
CIFAR = {"inDataFormat": "RGB"}

# name: the stages (Device or Host), the file unless the manifest names it, and the keys that the
# model's files cannot give.
MODELS = {
    "caffe/lenet_nandahkrishna": ("D", "lenet.prototxt", {}),
    "caffe/lenet_arm": ("D", "lenet_train_test.prototxt", {"inWidth": 28, "inHeight": 28}),
    "caffe/cifar10_m4_arm": ("D", "cifar10_m4_train_test.prototxt", CIFAR),
    "caffe/cifar10_full_v1_everpeace": ("D H D H D", "cifar10_full.prototxt", CIFAR),
    "caffe/cifar10_quick_v1_ikkichung": ("D", "cifar10_quick.prototxt", CIFAR),
    "caffe/resnet20_cifar10": ("D", "res20_cifar_train_test.prototxt", CIFAR),
    "caffe/simplenet_slim_imagenet": (
        "D",
        "imagenet.prototxt",
        {"inMean": "104 117 123", "inElementType": 0},
    ),
    "caffe/mtcnn_det1": ("D", "det1.prototxt", FACES),
    "caffe/mtcnn_det3": ("D", "det3.prototxt", FACES),
    "caffe/yufacedetectnet_v1": ("D H D", "yufacedetectnet-open-v1.prototxt", {}),
    "caffe/ultraface_rfb320": ("D H", "RFB-320.prototxt", FACES),
    "caffe/wechat_qr_detect": ("D", "detect.prototxt", PIXELS),
    "caffe/wechat_qr_sr": ("D", "sr.prototxt", PIXELS),
    "caffe/yoloface_500k": (
        "D",
        "yoloface-500k-v2.prototxt",
        {"inDataFormat": "RGB", "inScale": "1/256"},
    ),
    "caffe/waifu2x_upconv7": ("D", "srcnn.prototxt", {"inDataFormat": "RGB", **PIXELS}),
    "other/onnx_mnist": ("D", None, PIXELS),
    "other/onnx_ultraface_slim320": ("D H", None, FACES),
    "other/tf_ffmpeg_srcnn": ("H D", None, {"inWidth": 56, "inHeight": 40, **PIXELS}),
    "other/tf_espcn_x2": ("D H", None, {"inWidth": 56, "inHeight": 40, **PIXELS}),
    "other/tf_mnet_arm": ("D", None, {"inMean": 128, "inScale": "1/128"}),
    "other/tflite_resnet8_cifar10": ("D", None, {"inScale": 1}),
    "other/tflite_mobilenet025_128_imagenet": (
        "D",
        None,
        {**FACES, "inScale": "1/127.5", "resizeWidth": 146, "inResizeType": 1},
    ),
    "other/tflite_meet_segm_full": ("D", None, PIXELS),
    "other/tflite_hair_segmentation": ("D H D H D H D", None, PIXELS),
    "modern/yolov5n": ("D H", "yolov5n.onnx", {"inDataFormat": "RGB", **PIXELS}),
    "modern/FastestDet": ("D H", "FastestDet.onnx", {"inDataFormat": "BGR", **PIXELS}),
    "modern/nanodet": (
        "D H",
        "nanodet.onnx",
        {
            "inDataFormat": "BGR",
            "inMean": "103.53 116.28 123.675",
            "inScale": "1/57.375 1/57.12 1/58.395",
        },
    ),
    "modern/face_detection_short_range": ("D H", "face_detection_short_range.tflite", BLAZE),
    "modern/face_detection_full_range_sparse": (
        "D",
        "face_detection_full_range_sparse.tflite",
        BLAZE,
    ),
    "modern/face_landmark": ("D", "face_landmark.tflite", PIXELS),
    "modern/pose_landmark_full": ("D H", "pose_landmark_full.tflite", PIXELS),
}


def facts(testdata, name):
    return json.loads((testdata / "manifest.json").read_text())["models"][name]


def model_file(testdata, name):
    if name.startswith("modern"):
        return testdata / "modern" / MODELS[name][1]
    return testdata / name / (MODELS[name][1] or facts(testdata, name)["file"])


def config_for(testdata, name, samples, **keys):
    files = {"inputNetFile": model_file(testdata, name)}
    if name.startswith("caffe"):
        files["inputParamsFile"] = testdata / name / facts(testdata, name)["weights"]
    return write_config(**files | MODELS[name][2] | {"sampleInData": samples} | keys)


def stages_of(result):
    return " ".join(stage["on"][0].upper() for stage in result.to_json()["stages"])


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
