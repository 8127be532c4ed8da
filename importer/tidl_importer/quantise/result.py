"""What either method of quantising gives back."""

from dataclasses import dataclass, field

from tidl_importer.config.steps import Step
from tidl_importer.ir.graph import Node
from tidl_importer.quantise.encoding import Encoding
from tidl_proto.net import Net
from tidl_proto.params import RecordParams


@dataclass(frozen=True)
class Bought:
    """What board time was spent on, besides the copies that the encodings give."""

    # The curves that got more ramps, and how many they have.
    ramps: dict[Node, int] = field(default_factory=dict)
    # The bits in a weight, if they are more than were asked for.
    weight_bits: int = 0
    # Estimates of the outputs' squared error, as a share of their power: before, and after.
    plain_error: float = 0.0
    error: float = 0.0


@dataclass
class Quantised:
    net: Net
    params: list[RecordParams]
    encodings: dict[Node, Encoding] = field(default_factory=dict)
    skipped: list[Step] = field(default_factory=list)
    # The sample frames that any weight or bias was fitted on.
    fitted: list[int] = field(default_factory=list)
    bought: Bought = field(default_factory=Bought)
