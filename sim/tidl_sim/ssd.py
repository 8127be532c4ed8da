"""The settings of SSD's DetectionOutput, and its prior boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tidl_proto.priors import PriorHead
from tidl_sim.fixed import Array


@dataclass(frozen=True)
class Decoder:
    heads: tuple[PriorHead, ...]
    classes: int
    background: int
    code_type: int
    confidence_threshold: float
    nms_threshold: float
    eta: float
    top_k: int
    keep_top_k: int
    variance_encoded: bool = False
    clip_priors: bool = False

    @property
    def prior_count(self) -> int:
        return sum(head.count for head in self.heads)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """Those of `tidl_runtime.boxes.detect`, but for `planar`."""
        priors, variances = prior_boxes(self.heads, self.clip_priors)
        return {
            "priors": priors,
            "variances": np.ones_like(variances) if self.variance_encoded else variances,
            "heads": [(head.count, len(head.sizes)) for head in self.heads],
            "background": self.background,
            "code_type": self.code_type,
            "confidence_threshold": self.confidence_threshold,
            "nms_threshold": self.nms_threshold,
            "eta": self.eta,
            "top_k": self.top_k,
            "keep_top_k": self.keep_top_k,
        }


def prior_boxes(heads: Sequence[PriorHead], clip: bool) -> tuple[Array, Array]:
    """Each prior's corners, and its variances."""
    corners, variances = [], []
    for head in heads:
        grid = np.stack(np.meshgrid(*map(np.arange, head.cells)), axis=-1).reshape(-1, 1, 2)
        centres, half = (grid + head.offset) * head.step, np.array(head.sizes) / 2
        box = np.concatenate([centres - half, centres + half], axis=-1).reshape(-1, 4)
        corners.append(box / np.tile(head.image, 2))
        variances.append(np.tile(head.variances, (head.count, 1)))
    boxes = np.concatenate(corners)
    return boxes.clip(0, 1) if clip else boxes, np.concatenate(variances)
