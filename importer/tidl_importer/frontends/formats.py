"""The model formats, and the front end for each. Only the one that is needed is imported."""

from enum import IntEnum
from pathlib import Path

from tidl_importer.frontends.model import InputSize, Model
from tidl_importer.frontends.operators.driver import Dialect
from tidl_importer.frontends.operators.ends import build
from tidl_proto.operators import OperatorModel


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
    kind = ModelType.of(path) if kind is None else kind
    if kind is ModelType.CAFFE:
        from tidl_importer.frontends.caffe.loading import load_caffe

        return load_caffe(path, weights, size, mean_file)
    return build(*read_operators(path, kind), size)


def read_operators(path: Path, kind: ModelType) -> tuple[OperatorModel, Dialect]:
    """A file of any format but Caffe's, and how to translate its operators."""
    if kind is ModelType.ONNX:
        from tidl_importer.frontends import onnx
        from tidl_proto.onnx import read_onnx

        return read_onnx(path), onnx.DIALECT
    if kind is ModelType.TFLITE:
        from tidl_importer.frontends import tflite
        from tidl_proto.tflite import read_tflite

        return read_tflite(path), tflite.DIALECT
    from tidl_importer.frontends import tensorflow
    from tidl_importer.frontends.operators.training import for_inference
    from tidl_proto.tensorflow import read_graph_def

    return for_inference(read_graph_def(path)), tensorflow.DIALECT
