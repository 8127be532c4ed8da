"""What either method of quantising gives back."""

from dataclasses import dataclass, field

from tidl_importer.config.steps import Step
from tidl_importer.ir.graph import Node
from tidl_importer.quantise.encoding import Encoding
from tidl_proto.net import Net
from tidl_proto.params import RecordParams


@dataclass
class Quantised:
    net: Net
    params: list[RecordParams]
    encodings: dict[Node, Encoding] = field(default_factory=dict)
    skipped: list[Step] = field(default_factory=list)
    # The sample frames that any weight or bias was fitted on.
    fitted: list[int] = field(default_factory=list)
    # By estimate: how much less noise rounded tensors leave, thanks to copies of their channels.
    bought_db: float = 0.0
