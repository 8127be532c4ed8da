"""A case or more of every kind of operation that the runtime has."""

import numpy as np

from tidl_importer.ir import ops
from tidl_proto.priors import PriorHead
from tidl_runtime import pointwise, reductions
from tidl_runtime.windows import Window
from tidl_sim.ssd import Decoder

MAP = (4, 6, 8)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def operation_cases():
    """Triples of a kind, its attributes and its inputs."""
    window = Window((3, 3), (2, 1), before=(1, 1), after=(1, 1))
    head = PriorHead((3, 2), (30, 20), (10, 10), 0.5, (0.1, 0.1, 0.2, 0.2), ((8, 8), (12, 6)))
    for op, shapes in [
        (ops.Conv(normal(6, 2, 3, 3), normal(6), groups=2, window=window), [MAP]),
        (ops.Conv(normal(4, 1, 3, 3), groups=4, window=window, pool=ops.Pool(window)), [MAP]),
        (ops.Conv(normal(6, 4, 1, 1), window=Window((1, 1))), [MAP]),
        (ops.Deconv(normal(2, 4, 3, 3), normal(2), window=window), [MAP]),
        (ops.Dense.of(normal(3, 5), normal(3)), [(5,)]),
        (ops.Affine.of(4, normal(4), normal(4, seed=1), slopes=0.2), [MAP]),
        *((ops.Eltwise(combine), [MAP, MAP]) for combine in ops.Combine),
        (ops.Pool(window, True, ((1, 1), (0, 0))), [MAP]),
        (ops.GlobalPool(flat=True), [MAP]),
        (ops.Resize(np.arange(12) / 2, np.arange(4) * 2), [MAP]),
        (ops.Detection(Decoder((head,), 3, 0, 2, 0.1, 0.5, 1, 20, 5)), [(48,), (36,)]),
    ]:
        yield (*op.on_host(), [normal(2, *shape, seed=i) for i, shape in enumerate(shapes)])

    x, y = normal(2, *MAP), normal(2, *MAP, seed=1)
    halves = ops.Pool(Window((2, 2), (2, 2))).on_host().attributes["window"]
    term = {"kind": "tanh", "attributes": {}, "arrays": {}, "sources": [0]}
    of_one_input = {
        **{kind: {} for kind in pointwise.UNARY},
        "clip": {"low": -1.0, "high": None, "step": 0.5},
        "filled": {"value": normal(1)},
        "with constant": {"function": "sum", "constant": normal(1, 4, 1, 1)},
        "with array": {"function": "product", "constant": normal(1, *MAP)},
        "curve": {"terms": [term, term | {"kind": "product", "sources": [0, 1]}]},
        "window argmax": {"window": halves},
        "map argmax": {"window": halves},
        "argmax": {"axis": 0},
        "mean of copies": {"counts": [1, 3]},
        "softmax": {"axis": 1},
        "log-softmax": {"axis": 0},
        "standardise": {"axes": [1, 2], "epsilon": 1e-5},
        "L2 normalisation": {"axes": [0], "epsilon": 1e-9},
        "local response normalisation": {"size": 3, "alpha": 1.0, "beta": 0.75, "k": 2.0},
        "reshape": {"dims": [8, 24]},
        "transpose": {"order": [2, 0, 1]},
        "slice": {"start": 1, "stop": 3, "axis": 2},
        "gather": {"indices": np.array([2, 0]), "axis": 1},
        "tile": {"repeats": [1, 2, 1]},
        "constant": {"values": normal(3, 2)},
        "pad map": {"before": [1, -1], "after": [0, 2]},
        "add planes": {"channels": 6},
    }
    yield from ((kind, attributes, [x]) for kind, attributes in of_one_input.items())
    yield from ((kind, {}, [x, y]) for kind in pointwise.BINARY)
    yield from (("reduce", {"function": f, "axes": [0, 2]}, [x]) for f in reductions.REDUCTIONS)
    for mode in ("constant", "edge", "reflect"):
        amounts = [[0, 0], [1, 2], [2, 0]]
        yield "pad", {"amounts": amounts, "mode": mode, "value": np.array(2, np.float32)}, [x]
    yield "concat", {"axis": 1}, [x, y]
    yield "where", {}, [np.rint(x), x, y]
    yield "matrix product", {}, [x, y.swapaxes(2, 3)]
    places = np.arange(x.size, dtype=np.float32).reshape(x.shape)
    yield "max unpooling", {"window": halves, "size": [12, 16]}, [x, places % 4]
    yield "scatter", {"size": [12, 16]}, [x, places % 48]
