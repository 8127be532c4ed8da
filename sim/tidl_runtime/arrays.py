"""The array type, which numpy 1.16 cannot spell with its element type."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    Array = np.ndarray[Any, np.dtype[Any]]
else:
    Array = np.ndarray


def floats(values: object) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(values, np.float32)
