"""ONNX's operators that stand for others: branches, functions, and operators on integers."""

from pathlib import Path

import numpy as np

from tidl_importer.frontends.operators.call import Call, Value
from tidl_proto.operators import Operator, OperatorModel
from tidl_sim.fixed import Array


def evaluated(c: Call) -> list[Array] | None:
    """Any operator on constants, by ONNX's reference evaluator."""
    constants = [x for x in c.inputs if x is None or isinstance(x, np.ndarray)]
    if c.native is None or len(constants) < len(c.inputs):
        return None
    from tidl_proto.onnx_tools import evaluate

    results = evaluate(c.native, constants, c.opset)
    return [np.asarray(x) for x in results] if results and len(results) == c.output_count else None


def defined(c: Call) -> OperatorModel | None:
    """Any operator that the standard defines by others."""
    if c.native is None:
        return None
    from tidl_proto.onnx_tools import definition

    types = [
        (str(x.dtype), x.shape) if isinstance(x, Value | np.ndarray) else None for x in c.inputs
    ]
    body = definition(c.native, types, c.opset, Path(c.source.place.file))
    for operator in body.operators if body else []:
        operator.name = c.source.layer
    return body


def branch(c: Call) -> OperatorModel:
    branches: list[OperatorModel] = [
        c.require(name, OperatorModel()) for name in ("then_branch", "else_branch")
    ]
    return branches[0] if c.number(0) else branches[1]


class _OnReals:
    """Builds the float form of an operator on integers: dequantise, compute, quantise."""

    def __init__(self, c: Call) -> None:
        self.c = c
        self.names = [f"input {index}" for index in range(len(c.inputs))]
        self.model = OperatorModel(inputs=dict.fromkeys(self.names), opset=c.opset)
        c.read_inputs.update(range(len(c.inputs)))

    def given(self, index: int) -> str:
        return self.names[index] if self.c.has(index) else ""

    def add(self, kind: str, *inputs: str, **attributes: object) -> str:
        result = f"step {len(self.model.operators)}"
        operator = Operator(self.c.source.layer, kind, list(inputs), [result], attributes)
        self.model.operators.append(operator)
        return result

    def real(self, first: int, axis: int = 1) -> str:
        """The tensor at input `first`, whose scale and zero point follow it."""
        return self.add("DequantizeLinear", *map(self.given, range(first, first + 3)), axis=axis)

    def bias(self, index: int) -> str:
        """A bias has the product of the scales of the input and the weights."""
        if not self.c.has(index):
            return ""
        scale = self.add("Mul", self.given(1), self.given(4))
        return self.add("DequantizeLinear", self.given(index), scale, axis=-1)

    def result(self, kind: str, inputs: list[str], scale: int) -> OperatorModel:
        """The operator takes over the attributes. Its result has the scale at input `scale`."""
        attributes = {k: v for k, v in self.c.attributes.items() if k not in self.c.read}
        self.c.ignore(*attributes)
        result = self.add(kind, *inputs, **attributes)
        if self.c.has(scale):
            result = self.add("QuantizeLinear", result, self.given(scale), self._zero(scale + 1))
        self.model.outputs = [result]
        return self.model

    def _zero(self, index: int) -> str:
        """A zero point that is left out is 0, of the input's type."""
        if self.c.has(index):
            return self.given(index)
        self.model.constants["zero"] = np.zeros((), self.c.type_of(0))
        return "zero"


def quantised_conv(c: Call) -> OperatorModel:
    body = _OnReals(c)
    return body.result("Conv", [body.real(0), body.real(3, axis=0), body.bias(8)], scale=6)


def quantised_gemm(c: Call) -> OperatorModel:
    body, axis = _OnReals(c), 0 if c.attributes.get("transB") else 1
    c.choice("alpha", 1.0)
    return body.result("Gemm", [body.real(0), body.real(3, axis), body.bias(6)], scale=7)


def quantised_pair(c: Call, kind: str) -> OperatorModel:
    body = _OnReals(c)
    return body.result(kind, [body.real(0, axis=-2), body.real(3, axis=-1)], scale=6)


def quantised_single(c: Call, kind: str) -> OperatorModel:
    body = _OnReals(c)
    c.choice("channels_last", 0)
    body.model.opset = c.get("opset", c.opset)  # QLinearSoftmax says whose Softmax it is
    return body.result(kind, [body.real(0)], scale=3)


def quantised_concat(c: Call) -> OperatorModel:
    body = _OnReals(c)
    return body.result("Concat", [body.real(i) for i in range(2, len(c.inputs), 3)], scale=0)
