"""ONNX's own tests of single operators: each gives ONNX's result, or is refused with a reason."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from tidl_importer import InputError, load_model

# Wording that only Python and numpy use.
EXCEPTION_TEXT = re.compile(
    r"Error|NoneType|object |operands|unpack|index out of|out of bounds|zip\(|cannot reshape|ufunc"
)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def with_constants(case, inputs):
    """The case's model, with all inputs but the first made constant."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for declared, value in zip(model.graph.input[1:], inputs[1:], strict=True):
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), declared.name))
    Path("case.onnx").write_bytes(model.SerializeToString())
    return "case.onnx"


def agrees(ours, theirs):
    theirs = np.asarray(theirs)
    if ours.shape != theirs.shape or (ours.dtype.kind == "f") != (theirs.dtype.kind == "f"):
        return False
    if theirs.dtype.kind != "f":
        return np.array_equal(ours, theirs)
    tolerance = 1e-2 if theirs.dtype == np.float16 else 1e-3
    return np.allclose(ours, theirs, rtol=tolerance, atol=tolerance / 100, equal_nan=True)


def test_no_node_case_is_wrong_or_crashes():
    np.random.seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    computed, wrong, unexplained = 0, [], []
    for case in cases:
        inputs, outputs = ([as_array(x) for x in values] for values in case.data_sets[0])
        if not all(isinstance(x, np.ndarray | np.generic) for x in inputs[1:]):
            continue
        try:
            results = load_model(with_constants(case, inputs)).run(*inputs[:1])
        except InputError as error:
            if EXCEPTION_TEXT.search(error.cause):
                unexplained.append((case.name, error.cause))
            continue
        computed += 1
        names = [output.name for output in case.model.graph.output]
        if list(results) != names or not all(map(agrees, results.values(), outputs)):
            wrong.append(case.name)
    assert (wrong, unexplained) == ([], [])
    assert computed >= 1050
