"""What a frozen TensorFlow 1 graph keeps from training: its learning phase, and dropout."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tidl_importer.frontends.operators.call import Call, Operand, Random, Result
from tidl_proto.operators import OperatorModel
from tidl_runtime.arrays import floats

_PHASE_NAME = re.compile(r"learning_phase|is_?train|phase_train|(^|/)train(ing)?(_mode)?$", re.I)
_KEEP_NAME = re.compile(r"keep_?prob", re.I)
# TensorFlow's uniform numbers have 23 random bits, and stay below 1.
_HIGHEST_UNIFORM = 1 - 2.0**-23


def for_inference(file: OperatorModel) -> OperatorModel:
    """With false for a placeholder of the learning phase, and 1 for dropout's keep probability."""
    # Dropout's mask is floor(keep probability + random numbers).
    random = {op.name for op in file.operators if op.kind == "RandomUniform"}
    for op in file.operators:
        if op.kind in ("Mul", "Add", "AddV2") and random.intersection(op.inputs):
            random.add(op.name)
    floored = {name for op in file.operators if op.kind == "Floor" for name in op.inputs}
    floored &= random
    keeps = {name for op in file.operators if op.name in floored for name in op.inputs}
    fixed = {}
    for name in (name for name, dims in file.inputs.items() if dims is None):
        if file.types[name] == "bool" and _PHASE_NAME.search(name):
            fixed[name] = np.array(False)
        elif name in keeps or _KEEP_NAME.search(name):
            fixed[name] = floats(1)
    inputs = {name: dims for name, dims in file.inputs.items() if name not in fixed}
    return replace(file, inputs=inputs, constants=file.constants | fixed)


def switch(c: Call) -> list[Result | None]:
    """The second output is the branch for a true condition."""
    return [None, c.input()] if c.number(1) else [c.input(), None]


def merge(c: Call) -> Result:
    if len(c.inputs) != 1:
        raise c.refuse("joins branches, and we cannot tell which of them runs")
    return c.input()


def uniform(c: Call) -> Random:
    c.ignore("seed", "seed2")
    c.choice("dtype", 1)
    shape = c.broadcast(c.integers(0))
    return Random(
        np.broadcast_to(floats(0), shape), np.broadcast_to(floats(_HIGHEST_UNIFORM), shape)
    )


def monotonic(translate: Callable[[Call], Operand]) -> Callable[[Call], Result]:
    """Lets an operator whose result moves one way with each input take random numbers.

    A dropout that keeps everything has the same mask whatever they are, and that is a constant.
    """

    def on_limits(c: Call) -> Result:
        random = [x for x in c.inputs if isinstance(x, Random)]
        constants = [x for x in c.inputs if isinstance(x, np.ndarray)]
        if len(random) != 1 or len(constants) != len(c.inputs) - 1:
            return translate(c)
        low, high = (
            np.asarray(
                translate(replace(c, inputs=[end if x is random[0] else x for x in c.inputs]))
            )
            for end in (random[0].low, random[0].high)
        )
        return low if np.array_equal(low, high) else Random(low, high)

    return on_limits
