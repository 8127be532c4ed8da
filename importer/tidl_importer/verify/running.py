"""A model's stages, with the simulator in the place of each core."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import NamedTuple, TypeVar

from tidl_runtime.program import Program
from tidl_sim import parallel
from tidl_sim.fixed import Array
from tidl_sim.machine import Machine, Run
from tidl_sim.ranges import FROZEN, History, MovingRanges

T = TypeVar("T")
R = TypeVar("R")
# Runs one net, given its number and its inputs' bytes.
NetRunner = Callable[[int, list[Array]], Run]


class Ran(NamedTuple):
    """One batch: every net's tensors, and the model's own outputs."""

    runs: list[Run]
    outputs: dict[str, Array]

    @property
    def frames(self) -> int:
        return len(self.runs[0].outputs[0].q)


@dataclass(frozen=True)
class StagedMachine:
    program: Program
    machines: list[Machine]

    @property
    def batch_size(self) -> int:
        return min(machine.batch_size for machine in self.machines)

    @property
    def long_batch_size(self) -> int:
        return min(machine.long_batch_size for machine in self.machines)

    def expect(self, frames: int) -> None:
        """Say that so many frames will follow at the stored ranges. See `Machine.expect`."""
        for machine in self.machines:
            machine.expect(frames)

    def run(self, inputs: Sequence[Array], run_net: NetRunner | None = None) -> Ran:
        """`inputs` are the bytes that the contract asks for."""
        runs: list[Run] = []

        def device(index: int, data: list[Array]) -> list[Array]:
            runs.append(run_net(index, data) if run_net else self.machines[index].run(data))
            return [tensor.data for tensor in runs[-1].outputs]

        devices = [partial(device, index) for index in range(len(self.machines))]
        outputs = self.program.outputs(self.program.run(inputs, devices))
        return Ran(runs, outputs)

    def stream(self, batches: Iterable[Sequence[Array]]) -> Iterator[Ran]:
        return self.map(lambda _, ran: ran, batches, lambda batch: batch)

    def map(
        self,
        then: Callable[[T, Ran], R],
        items: Iterable[T],
        inputs_of: Callable[[T], Sequence[Array]],
        history: History = FROZEN,
        cores: int = 1,
    ) -> Iterator[R]:
        """Batches in order, with the ranges moving, and `then` done on the thread that ran each."""
        rescaled = [[k.output.data_id for k in m.rescaling.values()] for m in self.machines]

        def linked() -> Iterator[tuple[T, list[MovingRanges]]]:
            frames, ranges = range(0), list[MovingRanges]()
            for item in items:
                frames = range(frames.stop, frames.stop + len(inputs_of(item)[0]))
                ranges = [
                    MovingRanges(history, cores, frames, data_ids, before)
                    for data_ids, before in zip_longest(rescaled, ranges)
                ]
                if history == FROZEN:
                    self.expect(frames.stop)
                yield item, ranges

        def work(job: tuple[T, list[MovingRanges]]) -> R:
            item, ranges = job

            def run_net(index: int, data: list[Array]) -> Run:
                machine = self.machines[index]
                if history == FROZEN:
                    return machine.run_frozen(data)
                return machine.run(data, ranges[index])

            try:
                ran = self.run(inputs_of(item), run_net)
            finally:
                for own in ranges:
                    own.abandon()
            return then(item, ran)

        return parallel.ordered_map(work, linked())
