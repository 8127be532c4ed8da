"""Writing an ONNX graph, node by node."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tidl_runtime.windows import Window, pair
from tidl_sim.fixed import Array

# The first that has BitwiseXor and wrapping pads, and the file version that came with it.
OPSET, IR_VERSION = 19, 9
_END = np.iinfo(np.int64).max

# A tensor's name, or a constant. The empty name leaves an optional input out.
Operand = str | Array | np.generic


class Port(NamedTuple):
    """One input or output of a graph. A size that is a name is chosen at run time."""

    name: str
    dtype: Any
    shape: Sequence[int | str]


def integers(*values: int) -> Array:
    return np.array(values, np.int64)


class Builder:
    """New tensors are named after `scope`, which is the layer being written."""

    def __init__(self) -> None:
        self.scope = ""
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        # The tensor that each output is.
        self._results: list[str] = []
        self._wished: dict[str, str] = {}
        self._taken: Counter[str] = Counter()

    def input(self, port: Port) -> str:
        self.inputs.append(port._replace(name=self._unused(port.name)))
        return self.inputs[-1].name

    def output(self, tensor: str, port: Port) -> None:
        self.outputs.append(port._replace(name=self._unused(port.name)))
        self._results.append(tensor)

    def name(self, tensor: str, name: str) -> None:
        """Give a tensor this name, unless an input or output has it."""
        self._wished.setdefault(tensor, name)

    def add(self, kind: str, *inputs: Operand, **attributes: Any) -> str:
        return self.add_several(kind, 1, *inputs, **attributes)[0]

    def add_several(self, kind: str, count: int, *inputs: Operand, **attributes: Any) -> list[str]:
        """A node with `count` outputs."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        outputs = [self._unused(f"{self.scope}::{kind}") for _ in range(count)]
        self._nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs

    def constant(self, values: Array | np.generic) -> str:
        name = self._unused(f"{self.scope}::constant")
        self._constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def cast(self, x: str, dtype: Any) -> str:
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x: str, *dims: int) -> str:
        """Any number of frames, each of this shape."""
        return self.add("Reshape", x, integers(-1, *dims))

    def transpose(self, x: str, *order: int) -> str:
        return self.add("Transpose", x, perm=list(order))

    def slice(self, x: str, axis: int, start: int, stop: int = _END) -> str:
        return self.add("Slice", x, integers(start), integers(stop), integers(axis))

    def pad_map(self, x: str, before: Sequence[int], after: Sequence[int], fill: Operand) -> str:
        """A negative amount crops."""
        if max(*before, *after) > 0:
            x = self.add("Pad", x, integers(0, 0, *before, 0, 0, *after).clip(0), fill)
        for axis, first, last in zip((2, 3), before, after, strict=True):
            if min(first, last) < 0:
                x = self.slice(x, axis, max(-first, 0), last if last < 0 else _END)
        return x

    def windowed(self, x: str, window: Window, fill: Operand) -> tuple[str, dict[str, Any]]:
        """The input and the attributes of a convolution or pooling.

        Padding that not every such operator takes, negative or as wide as the kernel, is done here.
        """
        pads = np.array([window.before, window.after])
        own = pads.clip(0) if (pads < window.span).all() else np.zeros_like(pads)
        attributes = {
            "kernel_shape": list(window.kernel),
            "strides": list(window.stride),
            "pads": own.ravel().tolist(),
        }
        if window.dilation != (1, 1):
            attributes["dilations"] = list(window.dilation)
        before, after = pads - own
        return self.pad_map(x, pair(before), pair(after), fill), attributes

    def finish(self, title: str, metadata: Mapping[str, str] | None = None) -> onnx.ModelProto:
        """The model, without what no output needs. The builder is of no use afterward."""
        for tensor, port in zip(self._results, self.outputs, strict=True):
            self._nodes.append(helper.make_node("Identity", [tensor], [port.name]))
        needed, nodes = {port.name for port in self.outputs}, []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        nodes.reverse()
        names = self._final_names({name for node in nodes for name in node.output})
        for node in nodes:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
            node.name = node.output[0]
        graph = helper.make_graph(
            [node for node in nodes if node.input != node.output],
            title,
            [_declared(port) for port in self.inputs],
            [_declared(port) for port in self.outputs],
            [constant for constant in self._constants if constant.name in needed],
        )
        model = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="tidl-importer",
        )
        helper.set_model_props(model, dict(metadata or {}))
        return model

    def _final_names(self, computed: set[str]) -> dict[str, str]:
        names: dict[str, str] = {}
        for tensor, port in zip(self._results, self.outputs, strict=True):
            if tensor in computed:
                names.setdefault(tensor, port.name)
        for tensor, name in self._wished.items():
            if tensor in computed and tensor not in names:
                names[tensor] = self._unused(name)
        return names

    def _unused(self, name: str) -> str:
        unused = name or "tensor"
        while unused in self._taken:
            self._taken[name] += 1
            unused = f"{name}_{self._taken[name]}"
        self._taken[unused] = 1
        return unused


def _declared(port: Port) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
    return helper.make_tensor_value_info(port.name, kind, port.shape)
