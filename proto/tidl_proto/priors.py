"""The prior boxes of a DetectionOutput, as params.bin stores them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class PriorHead(NamedTuple):
    """One feature map's priors. Pairs are (width, height); sizes and steps are in pixels."""

    cells: tuple[int, int]
    image: tuple[float, float]
    step: tuple[float, float]
    offset: float
    variances: tuple[float, ...]
    sizes: tuple[tuple[float, float], ...]

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.cells[0] * self.cells[1] * len(self.sizes)


def encode_priors(heads: Sequence[PriorHead]) -> NDArray[np.float32]:
    values: list[float] = [len(heads)]
    for head in heads:
        values += [len(head.sizes), *head.cells, *head.image, *head.step, head.offset]
        values += [*head.variances, *(side for size in head.sizes for side in size)]
    return np.array(values, np.float32)


def decode_priors(stored: NDArray[np.float32]) -> list[PriorHead]:
    """Raises ValueError if the floats do not describe whole heads."""
    if not np.isfinite(stored).all():
        raise ValueError("the prior boxes hold NaN or infinity")
    count, *rest = stored.tolist()
    heads = []
    while rest:
        per_cell, columns, rows, width, height, step_w, step_h, offset = rest[:8]
        end = 12 + 2 * int(per_cell)
        if min(per_cell, columns, rows, width, height) < 1 or len(rest) < end:
            raise ValueError("the prior boxes are cut short")
        sizes = tuple(zip(rest[12:end:2], rest[13:end:2], strict=True))
        cells, variances = (int(columns), int(rows)), tuple(rest[8:12])
        heads.append(PriorHead(cells, (width, height), (step_w, step_h), offset, variances, sizes))
        rest = rest[end:]
    if len(heads) != count:
        raise ValueError("the prior boxes do not match their head count")
    return heads
