"""A probe: a net, its frames, and the other ways in which a board might compute it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from tidl_importer.device.sizes import DSP_GROUP
from tidl_proto.net import LayerType, Net, encode_net
from tidl_proto.params import RecordParams, encode_params
from tidl_sim.fixed import Array
from tidl_sim.machine import Machine
from tidl_sim.ranges import FROZEN, History, MovingRanges


@dataclass(frozen=True)
class Trial:
    net: Net
    params: list[RecordParams]
    # For each input: frames x channels x height x width.
    frames: list[Array]
    # The index of the record that the trial is about.
    tested: int
    history: History = FROZEN

    def binaries(self) -> tuple[bytes, bytes]:
        return encode_net(self.net), encode_params(self.params, self.net)

    def machine(self) -> Machine:
        """A new one, which the caller may alter."""
        return Machine.from_bytes(*self.binaries())

    def output(self, machine: Machine | None = None) -> bytes:
        """Every frame's output block, as one core would return them."""
        machine = machine or self.machine()
        data_ids = [kernel.output.data_id for kernel in machine.rescaling.values()]
        ranges = MovingRanges(self.history, 1, range(len(self.frames[0])), data_ids, None)
        return machine.run(self.frames, ranges).output_bytes()

    def with_history(self, history: History) -> "Trial":
        return replace(self, history=history)

    @property
    def gives_boxes(self) -> bool:
        return self.net.records[self.tested].type == LayerType.DetectionOutput

    @property
    def placements(self) -> list[str]:
        """Where it is run. A plus sign joins the cores of its two groups."""
        if any(record.group == DSP_GROUP for record in self.net.records):
            return ["EVE+DSP"]
        return ["EVE"] if self.gives_boxes else ["EVE", "DSP"]


class Reading(NamedTuple):
    """Another rule that the device might follow, and the bytes that it would then give."""

    text: str
    output: Callable[[Trial], bytes]


class Probe(NamedTuple):
    name: str
    trial: Trial


class Rule(NamedTuple):
    subject: str
    assumed: str
    probes: list[Probe]
    readings: list[Reading]
