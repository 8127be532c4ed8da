"""The accuracy steps, which can be turned off one by one."""

from enum import Enum


class Step(Enum):
    RANGES = "ranges"
    BIAS = "bias"
    ROUNDING = "rounding"
    EQUALISE = "equalise"
    OFFSETS = "offsets"
    MIXING = "mixing"
    LOGITS = "logits"


Steps = frozenset[Step]
ALL_STEPS: Steps = frozenset(Step)

DESCRIPTIONS = {
    Step.RANGES: "ranges chosen by error",
    Step.BIAS: "bias correction",
    Step.ROUNDING: "rounding with error feedback",
    Step.EQUALISE: "channel equalisation",
    Step.OFFSETS: "signed channels centred",
    Step.MIXING: "bottlenecks' channels mixed",
    Step.LOGITS: "logits centred and clipped",
}
