"""Model files to float graphs."""

from enum import IntEnum
from pathlib import Path

from tidl_importer.frontends.model import InputSize, Model


class ModelType(IntEnum):
    CAFFE = 0
    TENSORFLOW = 1
    ONNX = 2
    TFLITE = 3

    @classmethod
    def of(cls, path: Path) -> "ModelType":
        kinds = {".pb": cls.TENSORFLOW, ".onnx": cls.ONNX, ".tflite": cls.TFLITE}
        return kinds.get(path.suffix.lower(), cls.CAFFE)


def load_model(
    path: Path,
    weights: Path | None = None,
    kind: ModelType | None = None,
    size: InputSize | None = None,
    mean_file: Path | None = None,
) -> Model:
    """A Caffe model with no weights gets stand-ins, which are enough to check it."""
    size = size or InputSize()
    match ModelType.of(path) if kind is None else kind:
        case ModelType.CAFFE:
            from tidl_importer.frontends.caffe import load_caffe

            return load_caffe(path, weights, size, mean_file)
        case ModelType.ONNX:
            from tidl_importer.frontends.onnx import load_onnx

            return load_onnx(path, size)
        case ModelType.TENSORFLOW:
            from tidl_importer.frontends.tensorflow import load_tensorflow

            return load_tensorflow(path, size)
        case ModelType.TFLITE:
            from tidl_importer.frontends.tflite import load_tflite

            return load_tflite(path, size)
