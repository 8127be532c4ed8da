"""What earlier stages really deliver to a net, on which it is then calibrated."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tidl_importer.compiler.nets import NetDraft
from tidl_importer.compiler.program import ProgramWriter
from tidl_importer.ir.base import MAX_MAGNITUDE
from tidl_importer.ir.graph import Node
from tidl_importer.progress import Progress
from tidl_importer.quantise.observe.scenes import Content
from tidl_importer.quantise.observe.statistics import FrameReader, margin
from tidl_proto.errors import InputError
from tidl_runtime.program import Port
from tidl_sim import parallel
from tidl_sim.fixed import Array, byte_type, top
from tidl_sim.machine import Machine

# Values this close to whole steps came from bytes with that step.
_ON_THE_GRID = 1e-3
# Clipping what a whole net reads is dear, but so is a coarser step.
_MOST_MARGIN = 1.3


@dataclass(frozen=True)
class Delivered(Content):
    """The same frames, as a later net receives them. `samples` gives them ready made."""

    def read(self, frames: Sequence[int]) -> list[Array]:
        return self.samples(frames)


@dataclass(frozen=True)
class Upstream:
    """The stages so far, and the frames that they are fed."""

    writer: ProgramWriter
    machines: list[Machine]
    read: FrameReader
    count: int
    progress: Progress

    def steps(self, sources: list[Node]) -> dict[Node, float]:
        """Bytes that the host only moved keep their step, so that they are not rounded twice."""
        made = [source for source in sources if source.inputs]
        known = [1.0, *(port.step for stage in self.writer.info.nets for port in stage.outputs)]
        grids, peaks = dict.fromkeys(made, known), dict.fromkeys(made, 0.0)
        for values in self._values(made):
            for node, x in zip(made, values, strict=True):
                if not (peak := float(np.abs(x).max())) < MAX_MAGNITUDE:
                    hint = "check the model's weights, and inMean and inScale"
                    raise InputError(node.sources[0], "overflows in float on these samples", hint)
                peaks[node] = max(peaks[node], peak)
                grids[node] = [step for step in grids[node] if _fits(x / step, node.signed)]
        room = min(margin(self.count), _MOST_MARGIN)
        return {
            node: max(grids[node], default=(peaks[node] or 1) * room / top(node.signed))
            if peaks[node]
            else 1 / top(node.signed)
            for node in made
        }

    def bytes_for(self, net: NetDraft) -> FrameReader:
        """Worked out once and kept on disk, since the quantiser reads each frame several times."""
        ports, stores = [], []
        for source, step, node in zip(net.sources, net.steps, net.graph.inputs, strict=True):
            kind = np.dtype(byte_type(node.signed))
            shape = (source.size * node.channels // node.size, *node.shape[1:])
            ports.append(Port(0, source.shape, shape, kind.name, step))
            with tempfile.TemporaryFile() as file:
                stores.append(np.memmap(file, kind, "w+", shape=(self.count, *shape)))
        start = 0
        for values in self._values(net.sources):
            for port, store, x in zip(ports, stores, values, strict=True):
                store[start : start + len(x)] = port.encode(x)
            start += len(values[0])
        return lambda frames: [np.array(store[list(frames)]) for store in stores]

    def _values(self, nodes: list[Node]) -> Iterator[list[Array]]:
        program, devices = self.writer.program(), [device_of(m) for m in self.machines]
        for machine in self.machines:
            machine.expect(self.count)

        def run(frames: Sequence[int]) -> list[Array]:
            tensors = program.run(self.read(frames), devices)
            return [tensors[self.writer.tensors[node]] for node in nodes]

        size = parallel.batch_size(max(node.size for node in self.writer.whole.nodes))
        with self.progress("Running the stages before", self.count) as advance:
            for values in parallel.ordered_map(run, parallel.in_batches(range(self.count), size)):
                yield values
                advance(len(values[0]))


def device_of(machine: Machine) -> Callable[[list[Array]], list[Array]]:
    """The simulator in the place of a core."""
    return lambda inputs: [tensor.data for tensor in machine.run_frozen(inputs).outputs]


def _fits(steps: Array, signed: bool) -> bool:
    """Whether these are bytes."""
    inside = steps.max() < top(signed) + 0.5 and steps.min() > (-128.5 if signed else -0.5)
    return bool(inside and np.abs(steps - np.rint(steps)).max() < _ON_THE_GRID)
