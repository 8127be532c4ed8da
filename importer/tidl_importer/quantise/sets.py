"""Union-find."""

from collections.abc import Iterable

import numpy as np

from tidl_sim.fixed import Array


class DisjointSets:
    """Disjoint sets of integers, each named by its least member."""

    def __init__(self, count: int) -> None:
        self.parent = list(range(count))

    def find(self, item: int) -> int:
        while (parent := self.parent[item]) != item:
            self.parent[item] = self.parent[parent]
            item = parent
        return item

    def join(self, pairs: Iterable[tuple[int, int]]) -> None:
        for pair in pairs:
            low, high = sorted(map(self.find, pair))
            self.parent[high] = low

    def names(self) -> Array:
        return np.array([self.find(item) for item in range(len(self.parent))])
