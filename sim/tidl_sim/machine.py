"""The layer loop: two binaries and frames in, every tensor out."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

import numpy as np

from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.net import UNSET_RANGE, LayerType, Net, damaged, decode_net
from tidl_proto.net_checks import check_net
from tidl_proto.params import RecordParams, decode_params
from tidl_sim import parallel
from tidl_sim.fixed import Array, Tensor, byte_type
from tidl_sim.kernels.base import DeviceOverflowError, Kernel, LayerResult, Rescaling, StoredLayer
from tidl_sim.kernels.table import kernel_for
from tidl_sim.ranges import FROZEN, GivenRanges, History, MovingRanges, Ranges

if TYPE_CHECKING:
    from tidl_sim.onnx_form.session import Session

# Starting ONNX Runtime takes about as long as it saves on this many tensor values. It also takes
# a few frames' time to check.
_VALUES_TO_START, _FRAMES_TO_START = 150_000_000, 8

T = TypeVar("T")
R = TypeVar("R")
# For each input: frames x channels x height x width bytes, alone or with each frame's Q.
Inputs = Sequence[Array | Tensor]


class Trace(NamedTuple):
    tensors: dict[int, Tensor]
    steps: dict[int, LayerResult]


@dataclass
class Run:
    """One batch. After a quick run, what lies inside the net is computed when first asked for."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    trace: Callable[[], Trace]

    @property
    def tensors(self) -> dict[int, Tensor]:
        """By data id."""
        return self.trace().tensors

    @property
    def steps(self) -> dict[int, LayerResult]:
        """By record index."""
        return self.trace().steps

    def output_bytes(self, with_q: bool = False) -> bytes:
        """As in TI's outData: frame after frame, each holding every output."""
        parts = [x.data.reshape(len(x.q), -1).view(np.uint8) for x in self.outputs]
        if with_q:
            parts += [x.q.astype("<i4")[:, None].view(np.uint8) for x in self.outputs]
        return np.concatenate(parts, axis=1).tobytes()


class Machine:
    def __init__(self, net: Net, params: Sequence[RecordParams], name: object = "net.bin") -> None:
        self.net, self.params, self.name = net, params, name
        self.inputs, self.outputs = net.inputs, net.outputs
        self.kernels: dict[int, Kernel] = {}
        for index, (record, stored) in enumerate(zip(net.records, params, strict=True)):
            if record.type != LayerType.Data:
                try:
                    with self._reporting_overflow(index):
                        self.kernels[index] = kernel_for(StoredLayer.of(net, record, stored))
                except ValueError as error:
                    raise damaged(name, f"in record {index}, {error}") from None
        largest = max(output.size for record in net.records for output in record.outputs)
        # The first suits work that also runs the float model; the second, the simulator alone.
        self.batch_size = parallel.batch_size(largest)
        self.long_batch_size = parallel.long_batch_size(largest)
        self._session: Session | None = None
        self._tried_session = False

    @classmethod
    def from_bytes(
        cls, net: bytes, params: bytes, names: tuple[object, object] = ("net.bin", "params.bin")
    ) -> Self:
        decoded = decode_net(net, names[0])
        check_net(decoded, names[0])
        return cls(decoded, decode_params(params, decoded, names[1]), names[0])

    @classmethod
    def load(cls, net: Path | str, params: Path | str) -> Self:
        return cls.from_bytes(read_bytes(Path(net)), read_bytes(Path(params)), (net, params))

    @property
    def rescaling(self) -> dict[int, Rescaling]:
        return {i: kernel for i, kernel in self.kernels.items() if isinstance(kernel, Rescaling)}

    def uncalibrated(self) -> list[int]:
        """Records whose range no calibration has set."""
        kernels = self.rescaling.items()
        return [index for index, kernel in kernels if kernel.output.range == UNSET_RANGE]

    def is_grey(self) -> bool:
        """Whether the input is one plane, with the second that TIDL needs and nothing uses."""
        if [tensor.channels for tensor in self.inputs] != [2]:
            return False
        data_id = self.inputs[0].data_id
        for record, stored in zip(self.net.records, self.params, strict=True):
            if data_id in (used.data_id for used in record.inputs):
                p = record.parameters.named()
                if not stored.weights.size or p.get("groups", 1) != 1 or "in_nodes" in p:
                    return False
                second = stored.weights.reshape(int(p.get("out_channels", 1)), 2, -1)[:, 1]
                if (second != p["zero_weight"]).any():
                    return False
        return True

    def only(self, indices: Collection[int]) -> Self:
        """These records alone, as a core runs one group.

        Its inputs and outputs are the tensors that cross its edge, in the order of their writers.
        An input's Q is the one that the stored ranges give it.
        """
        records = self.net.records
        blank = self.run([np.zeros((1, *tensor.shape), np.uint8) for tensor in self.inputs])
        read_inside = {used.data_id for i in indices for used in records[i].inputs}
        read_outside = {tensor.data_id for tensor in self.outputs}
        for index, record in enumerate(records):
            if index not in indices:
                read_outside.update(used.data_id for used in record.inputs)
        part = copy(self)
        part.kernels = {i: kernel for i, kernel in self.kernels.items() if i in indices}
        part.inputs, part.outputs = [], []
        part._session, part._tried_session = None, False
        for index, record in enumerate(records):
            for tensor in record.outputs:
                if index in indices and tensor.data_id in read_outside:
                    part.outputs.append(tensor)
                elif index not in indices and tensor.data_id in read_inside:
                    part.inputs.append(tensor._replace(q=int(blank.tensors[tensor.data_id].q[0])))
        return part

    def run(self, inputs: Inputs, ranges: Ranges | None = None) -> Run:
        """One batch: for each input, frames x channels x height x width bytes."""
        tensors, steps = self._fed(inputs), {}
        for index, kernel in self.kernels.items():
            step = steps[index] = self.step(index, tensors, ranges)
            for tensor, result in zip(kernel.record.outputs, step.outputs, strict=True):
                tensors[tensor.data_id] = result
        return self.run_of(tensors, lambda: Trace(tensors, steps))

    def expect(self, frames: int) -> bool:
        """Start ONNX Runtime, if so many frames at the stored ranges repay it. True if it runs."""
        has_byte_weights = self.net.weight_bytes == 1  # for wider ones, numpy is the quicker
        if has_byte_weights and not self._tried_session and frames >= _FRAMES_TO_START:
            values = sum(kernel.output.size for kernel in self.kernels.values())
            if frames * values >= _VALUES_TO_START:
                self._tried_session = True
                with suppress(ImportError), parallel.single_threaded_blas():
                    from tidl_sim.onnx_form.session import open_session

                    self._session = open_session(self)
        return self._session is not None

    def run_frozen(self, inputs: Inputs) -> Run:
        """As `run` at the stored ranges, but in ONNX Runtime if `expect` has started it."""
        fed = self._fed(inputs)
        if not self._session or any((fed[x.data_id].q != x.q).any() for x in self.inputs):
            return self.run(inputs)
        return self.run_of(self._session.run(fed), cache(lambda: self.run(inputs).trace()))

    def _fed(self, inputs: Inputs) -> dict[int, Tensor]:
        tensors = {}
        for tensor, given in zip(self.inputs, inputs, strict=True):
            data = _bytes_of(given)
            if data.itemsize != 1 or data.shape[1:] != tensor.shape:
                raise ValueError(f"expected bytes of shape (frames, *{tensor.shape})")
            q = given.q if isinstance(given, Tensor) else np.full(len(data), tensor.q, np.int64)
            tensors[tensor.data_id] = Tensor(data.view(byte_type(tensor.signed)), q)
        return tensors

    def run_of(self, tensors: dict[int, Tensor], trace: Callable[[], Trace] | None = None) -> Run:
        """The run that has these tensors, which include the inputs and outputs."""
        inputs = [tensors[tensor.data_id] for tensor in self.inputs]
        outputs = [tensors[tensor.data_id] for tensor in self.outputs]
        return Run(inputs, outputs, trace or (lambda: Trace(tensors, {})))

    def step(
        self, index: int, tensors: dict[int, Tensor], ranges: Ranges | None = None
    ) -> LayerResult:
        """One record on the given tensors; with no `ranges`, the stored ones."""
        kernel = self.kernels[index]
        inputs = [tensors[used.data_id] for used in kernel.record.inputs]
        with self._reporting_overflow(index):
            step = kernel.run(inputs, ranges or GivenRanges({}))
        for tensor, result in zip(kernel.record.outputs, step.outputs, strict=True):
            result.data = result.data.view(byte_type(tensor.signed))
        return step

    def stream(
        self, batches: Iterable[Inputs], history: History = FROZEN, cores: int = 1
    ) -> Iterator[Run]:
        """Batches in order, with the ranges moving as on `cores` cores of the board."""
        return self.map(lambda _, run: run, batches, lambda batch: batch, history, cores)

    def map(
        self,
        then: Callable[[T, Run], R],
        items: Iterable[T],
        inputs_of: Callable[[T], Inputs],
        history: History = FROZEN,
        cores: int = 1,
    ) -> Iterator[R]:
        """As `stream`, with each batch's further work done on the thread that ran it."""
        data_ids = [kernel.output.data_id for kernel in self.rescaling.values()]

        def linked() -> Iterator[tuple[T, Inputs, MovingRanges]]:
            frames, ranges = range(0), None
            for item in items:
                inputs = inputs_of(item)
                frames = range(frames.stop, frames.stop + len(_bytes_of(inputs[0])))
                ranges = MovingRanges(history, cores, frames, data_ids, ranges)
                if history == FROZEN:
                    self.expect(frames.stop)
                yield item, inputs, ranges

        def work(job: tuple[T, Inputs, MovingRanges]) -> R:
            item, inputs, ranges = job
            try:
                run = self.run_frozen(inputs) if history == FROZEN else self.run(inputs, ranges)
            finally:
                ranges.abandon()
            return then(item, run)

        return parallel.ordered_map(work, linked())

    @contextmanager
    def _reporting_overflow(self, index: int) -> Iterator[None]:
        try:
            yield
        except DeviceOverflowError as error:
            raise InputError(
                self.name,
                f"record {index} ({self.net.records[index].type.name}) would overflow the"
                f" device's 32 bits: {error}",
                "calibrate on frames like these, or freeze the ranges with"
                " quantHistoryParam1, quantHistoryParam2 and quantMargin at 0",
            ) from None


def _bytes_of(given: Array | Tensor) -> Array:
    return given.data if isinstance(given, Tensor) else given
