"""What the sample frames show of a model's values, for the rules that ask."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar, cast

import numpy as np

from tidl_importer.ir.graph import Graph, Node
from tidl_sim.fixed import Array

T = TypeVar("T")


class Frames:
    """The untouched model and its inputs. Nothing is read or run until a rule asks."""

    def __init__(self, model: Graph, batches: Callable[[], Iterable[Sequence[Array]]]) -> None:
        self.model, self._batches = model, batches
        self._found: dict[object, object] = {}

    def walk(self) -> Iterator[tuple[Node, Array]]:
        """Each node's values, batch after batch; none if a layer cannot be computed."""
        if all(node.is_computable for node in self.model.nodes):
            for batch in self._batches():
                yield from self.model.walk(batch)

    def study(self, measure: Callable[["Frames"], T]) -> T:
        """measure(self), computed once however many rules and nodes ask for it."""
        if measure not in self._found:
            self._found[measure] = measure(self)
        return cast(T, self._found[measure])


def ranges(frames: Frames) -> dict[Node, tuple[Array, Array]]:
    """The least and the greatest value of each channel of each of the model's nodes."""
    found: dict[Node, tuple[Array, Array]] = {}
    for node, x in frames.walk():
        others = (0, *range(2, x.ndim))
        low, high = found.get(node, (np.inf, -np.inf))
        found[node] = np.minimum(low, x.min(others)), np.maximum(high, x.max(others))
    return found
