"""What ONNX's own package can say about one operator: its value, and its definition."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import checker, defs, helper, numpy_helper

from tidl_proto.onnx import STANDARD_DOMAINS, convert
from tidl_proto.operators import MAX_CONSTANT_SIZE, NUMBER_TYPES, OperatorModel

# One draw of random numbers is no constant, and a loop need not end.
_NEVER_CONSTANT = ("Random", "Bernoulli", "Multinomial", "Dropout", "Loop", "Scan", "If")
# Where a standard operator's definition is put, so that the inliner takes it as the model's own.
_LOCAL_DOMAIN = "definition"

# An element type, by numpy's name, and a shape.
TensorType = tuple[str, tuple[int, ...]]


def evaluate(
    node: Any, inputs: Sequence[NDArray[Any] | None], opset: int
) -> list[NDArray[Any]] | None:
    """The operator's outputs on constant inputs, or None if ONNX's evaluator cannot give them."""
    from onnx.reference import ReferenceEvaluator

    if node.op_type.startswith(_NEVER_CONSTANT) or not _is_valid(node, opset):
        return None
    given = dict(zip(node.input, inputs, strict=True))
    stored = [numpy_helper.from_array(x, name) for name, x in given.items() if x is not None]
    model = _model_of(node, opset, stored)
    try:
        for output in onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output:
            dims = output.type.tensor_type.shape.dim
            if math.prod(dim.dim_value for dim in dims) > MAX_CONSTANT_SIZE:
                return None
        with warnings.catch_warnings(action="ignore"):
            results: list[Any] = list(ReferenceEvaluator(model).run(None, {}))
    except Exception:  # the evaluator has no error type of its own
        return None
    are_arrays = all(isinstance(x, np.ndarray | np.generic) for x in results)
    return results if are_arrays and all(x.dtype.name in NUMBER_TYPES for x in results) else None


def definition(
    node: Any, inputs: Sequence[TensorType | None], opset: int, path: Path
) -> OperatorModel | None:
    """The simpler operators by which the standard defines this one, if it does.

    They read and write the operator's own tensors, by name.
    """
    if not _is_valid(node, opset):
        return None
    schema: Any = defs.get_schema(node.op_type, opset)
    call = onnx.NodeProto()
    call.CopyFrom(node)
    given = {attribute.name for attribute in node.attribute}
    defaults = (x.default_value for name, x in schema.attributes.items() if name not in given)
    call.attribute.extend(default for default in defaults if default.name)
    function = _function_of(schema, call, inputs, opset)
    if not function.node:
        return None
    function.domain = call.domain = _LOCAL_DOMAIN
    version = next(o.version for o in function.opset_import if o.domain in STANDARD_DOMAINS)
    model = _model_of(call, version)
    model.opset_import.append(helper.make_opsetid(_LOCAL_DOMAIN, 1))
    model.functions.append(function)
    body = convert(model, path)
    body.outputs = list(node.output)
    return body


def _function_of(schema: Any, node: Any, inputs: Sequence[TensorType | None], opset: int) -> Any:
    """The definition that is written for the nearest opset. It is empty if there is none."""
    fixed, typed = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    if not fixed and not typed:
        return onnx.FunctionProto()
    version = min([*fixed, *typed], key=lambda version: abs(version - opset))
    if version in fixed:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    types = [_type_of(x).SerializeToString() for x in inputs]
    try:
        written = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    except (RuntimeError, ValueError, onnx.shape_inference.InferenceError):
        written = b""
    return onnx.FunctionProto.FromString(written)


def _type_of(tensor: TensorType | None) -> Any:
    if tensor is None:
        return onnx.TypeProto()
    element = helper.np_dtype_to_tensor_dtype(np.dtype(tensor[0]))
    return helper.make_tensor_type_proto(element, [int(length) for length in tensor[1]])


def _is_valid(node: Any, opset: int) -> bool:
    """Whether it is a standard operator, with the inputs and attributes that it should have."""
    if node.domain not in STANDARD_DOMAINS or not 1 <= opset <= defs.onnx_opset_version():
        return False
    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {node.domain: opset}
    try:
        checker.check_node(node, context)
    except (checker.ValidationError, ValueError):
        return False
    return bool(defs.has(node.op_type))


def _model_of(node: Any, opset: int, constants: Sequence[Any] = ()) -> Any:
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], "one operator", [], outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
