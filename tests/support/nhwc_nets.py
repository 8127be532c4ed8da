"""Writers of small TensorFlow and TFLite files."""

import warnings
from dataclasses import replace
from pathlib import Path

import flatbuffers
import numpy as np
import tflite
from ai_edge_litert.interpreter import Interpreter

from tidl_importer.ir import ops
from tidl_proto import tensorflow
from tidl_proto.tflite import read_tflite


class TensorFlowNet:
    def __init__(self, shape):
        self.file, self.top = tensorflow._classes()["Graph"](), "data"
        self._node("data", "Placeholder", [], shape=(-1, *shape))

    def add(self, kind, *inputs, **attributes):
        names = []
        for given in inputs or (...,):
            if not isinstance(given, str) and given is not ...:
                given = self._node(
                    f"const{len(self.file.nodes)}", "Const", [], value=np.asarray(given)
                )
            names.append(self.top if given is ... else given)
        self.top = self._node(f"{kind}{len(self.file.nodes)}", kind, names, **attributes)
        return self.top

    def _node(self, name, kind, inputs, **attributes):
        node = self.file.nodes.add(
            name=name.encode(), op=kind.encode(), inputs=[i.encode() for i in inputs]
        )
        for key, given in attributes.items():
            value = node.attributes.add(key=key.encode()).value
            if isinstance(given, np.ndarray):
                value.tensor.type = 1 if given.dtype.kind == "f" else 3
                value.tensor.content = given.astype(
                    "<f4" if given.dtype.kind == "f" else "<i4"
                ).tobytes()
                for size in given.shape:
                    value.tensor.shape.dims.add(size=size)
            elif isinstance(given, tuple):
                for size in given:
                    value.shape.dims.add(size=size)
            elif isinstance(given, list):
                value.list.i.extend(given)
            else:
                field = {str: "s", bool: "b", int: "i", float: "f"}[type(given)]
                setattr(value, field, given.encode() if field == "s" else given)
        return name

    def save(self):
        Path("net.pb").write_bytes(self.file.SerializeToString())
        return Path("net.pb")


class TfliteNet:
    def __init__(self, shape):
        self.tensors, self.operators, self.top = [((1, *shape), None, None)], [], 0

    def constant(self, values, scales=None):
        """With `scales`, the values are int8, scaled along their first axis."""
        values = np.asarray(values)
        values = values.astype(
            "i1" if scales is not None else "<f4" if values.dtype.kind == "f" else "<i4"
        )
        self.tensors.append((values.shape, values, scales))
        return len(self.tensors) - 1

    def add(self, kind, *inputs, options=None, **fields):
        indexes = [
            self.top if x is ... else x if isinstance(x, int) else self.constant(x)
            for x in inputs or (...,)
        ]
        self.tensors.append(((), None, None))
        self.top = len(self.tensors) - 1
        self.operators.append((kind, indexes, self.top, options, fields))
        return self.top

    def save(self):
        builder = flatbuffers.Builder()

        def table(kind, **fields):
            getattr(tflite, f"{kind}Start")(builder)
            for name, value in fields.items():
                getattr(tflite, f"{kind}Add{name}")(builder, value)
            return getattr(tflite, f"{kind}End")(builder)

        def tables(offsets):
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()

        def numbers(values, dtype="<i4"):
            return builder.CreateNumpyVector(np.array(values, dtype))

        buffers, tensors, codes, operators = [table("Buffer")], [], [], []
        for index, (shape, values, scales) in enumerate(self.tensors):
            fields = {"Name": builder.CreateString(f"t{index}"), "Shape": numbers(shape)}
            if values is not None:
                builder.Prep(16, values.nbytes)
                buffers.append(table("Buffer", Data=builder.CreateByteVector(values.tobytes())))
                fields |= {
                    "Buffer": len(buffers) - 1,
                    "Type": {"f": 0, "i": 2, "b": 9}[values.dtype.char],
                }
            if scales is not None:
                zeros = numbers([0] * len(scales), "<i8")
                fields["Quantization"] = table(
                    "QuantizationParameters", Scale=numbers(scales, "<f4"), ZeroPoint=zeros
                )
            tensors.append(table("Tensor", **fields))
        for kind, inputs, output, options, values in self.operators:
            code = getattr(tflite.BuiltinOperator, kind)
            codes.append(
                table(
                    "OperatorCode",
                    BuiltinCode=code,
                    DeprecatedBuiltinCode=min(code, 127),
                    Version=1,
                )
            )
            fields = {
                "OpcodeIndex": len(codes) - 1,
                "Inputs": numbers(inputs),
                "Outputs": numbers([output]),
            }
            if options:
                fields |= {
                    "BuiltinOptions": table(options, **values),
                    "BuiltinOptionsType": getattr(tflite.BuiltinOptions, options),
                }
            operators.append(table("Operator", **fields))
        graph = table(
            "SubGraph",
            Tensors=tables(tensors),
            Operators=tables(operators),
            Inputs=numbers([0]),
            Outputs=numbers([self.top]),
        )
        model = table(
            "Model",
            Version=3,
            OperatorCodes=tables(codes),
            Subgraphs=tables([graph]),
            Buffers=tables(buffers),
        )
        builder.Finish(model, b"TFL3")
        Path("net.tflite").write_bytes(builder.Output())
        return Path("net.tflite")


def run_tflite(path, frame):
    """`frame` is 1 x channels x height x width."""
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(
        interpreter.get_input_details()[0]["index"], frame.transpose(0, 2, 3, 1).astype(np.float32)
    )
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def with_litert_s_pooling_winners(graph, path, frame):
    """The graph, with ties in its 2x2 pooling settled as LiteRT settles them on this frame.

    Which of two values wins when they agree to their last bits depends on the CPU's order of
    addition, and unpooling then puts the value in another place. Only such ties may differ.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        lite = Interpreter(str(path), experimental_preserve_all_tensors=True)
    lite.allocate_tensors()
    lite.set_tensor(lite.get_input_details()[0]["index"], frame.transpose(0, 2, 3, 1).copy())
    lite.invoke()
    index = {details["name"]: details["index"] for details in lite.get_tensor_details()}
    by_rows = np.array([0, 2, 1, 3])  # LiteRT counts down a window's columns
    winners = {
        op.name: by_rows[lite.get_tensor(index[op.outputs[1]]).view(np.int32)].transpose(0, 3, 1, 2)
        for op in read_tflite(path).operators
        if op.kind == "MaxPoolingWithArgmax2D"
    }

    def settle(op, theirs, x):
        windows = np.stack([x[:, :, row::2, column::2] for row, column in np.ndindex(2, 2)])
        ours, other = (
            np.take_along_axis(windows, places.astype(int)[None], 0)
            for places in (op.run(x), theirs)
        )
        assert np.abs(ours - other).max() <= 1e-5 * np.abs(x).max()
        return theirs

    def change(_, node):
        if not isinstance(node.op, ops.HostOnly) or node.name not in winners:
            return node
        theirs = winners[node.name]

        class Settled(ops.HostOnly):
            def run(self, x):
                return settle(node.op, theirs, x)

        return replace(node, op=Settled(node.op.kind, dims=node.shape))

    return graph.map(change)
