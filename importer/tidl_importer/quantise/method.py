"""What the default method is asked to do."""

from dataclasses import dataclass

from tidl_importer.config.steps import ALL_STEPS, Steps
from tidl_importer.quantise.tail import HostTail


@dataclass(frozen=True)
class Method:
    steps: Steps = ALL_STEPS
    bits: int = 8
    # The share by which the net's time may grow, where that buys accuracy.
    budget: float = 0
    may_widen_weights: bool = False
    # Whether the answers lie at the few places where the net responds most, as a detector's do.
    peaks_are_answers: bool = False
    # Whether a vector's largest value is the answer, even if no softmax follows.
    picks_a_class: bool = False
    tail: HostTail | None = None
