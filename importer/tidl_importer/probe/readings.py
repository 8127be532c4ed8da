"""Other rules that the device might follow, each as a small change to the simulator."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

import numpy as np

from tidl_importer.probe.trial import Reading, Trial
from tidl_proto import record_parameters as rp
from tidl_runtime.boxes import DETECTION_FLOATS
from tidl_runtime.windows import Window, max_pool, sum_pool
from tidl_sim import fixed
from tidl_sim.fixed import Array, Integers, Tensor
from tidl_sim.kernels.base import Accumulator, Kernel, LayerResult, Rescaling
from tidl_sim.kernels.pooling import AVERAGE_ONE, pooling_window
from tidl_sim.kernels.weighted import WeightedKernel
from tidl_sim.machine import Machine
from tidl_sim.ranges import FROZEN, GivenRanges, History, Ranges

# Takes the simulator's own kernel for the tested record and its inputs, and gives the output.
Compute = Callable[[Kernel, list[Tensor]], Tensor]


class _Replaced(Kernel):
    def __init__(self, usual: Kernel, compute: Compute) -> None:
        super().__init__(usual.layer)
        self.usual, self.compute = usual, compute

    def run(self, inputs: list[Tensor], ranges: Ranges) -> LayerResult:
        return LayerResult([self.compute(self.usual, inputs)])


def _computed(text: str, compute: Compute) -> Reading:
    def output(trial: Trial) -> bytes:
        machine = trial.machine()
        machine.kernels[trial.tested] = _Replaced(machine.kernels[trial.tested], compute)
        return trial.output(machine)

    return Reading(text, output)


def _edited(text: str, edit: Callable[[Trial], None]) -> Reading:
    """The simulator's own rules, on a net that `edit` has changed."""

    def output(trial: Trial) -> bytes:
        trial = deepcopy(trial)
        edit(trial)
        return trial.output(Machine(trial.net, trial.params))

    return Reading(text, output)


def _usual(kernel: Kernel, inputs: list[Tensor]) -> Tensor:
    return kernel.run(inputs, GivenRanges({})).outputs[0]


def _accumulator(kernel: Kernel, inputs: list[Tensor]) -> Accumulator:
    assert isinstance(kernel, Rescaling)
    return kernel.accumulate(inputs)


def _peak(kernel: Kernel) -> Integers:
    return np.array([max(map(abs, kernel.output.range))])


def _rescaled(kernel: Kernel, accumulator: Accumulator, shift: int = fixed.SHIFT) -> Tensor:
    """With no ReLU but that of an unsigned output's saturation."""
    peak, signed = _peak(kernel), kernel.output.signed
    k = fixed.multiplier(peak, signed, shift)
    data = fixed.rescale(accumulator.values.astype(np.float64), k, signed, shift)
    return Tensor(data, fixed.output_q(accumulator.q, peak, signed))


def _pool_window(kernel: Kernel) -> Window:
    window = pooling_window(kernel.record)
    assert window
    return window


def _rounded_down(kernel: Kernel, inputs: list[Tensor]) -> Tensor:
    accumulator = _accumulator(kernel, inputs)
    k = fixed.multiplier(_peak(kernel), kernel.output.signed)
    half = (1 << (fixed.SHIFT - 1)) / k[0]
    return _rescaled(kernel, Accumulator(accumulator.values - half, accumulator.q))


def _wrapped(kernel: Kernel, inputs: list[Tensor]) -> Tensor:
    k = fixed.multiplier(_peak(kernel), kernel.output.signed)
    values = _accumulator(kernel, inputs).values.astype(np.int64)
    return Tensor(fixed.shr(values * k[0], fixed.SHIFT).astype(np.uint8), _usual(kernel, inputs).q)


def _overflowing(kernel: Kernel, inputs: list[Tensor]) -> Tensor:
    k = fixed.multiplier(_peak(kernel), kernel.output.signed)
    product = _accumulator(kernel, inputs).values.clip(0).astype(np.int64) * k[0]
    data = fixed.shr(product.astype(np.int32).astype(np.int64), fixed.SHIFT).clip(0, 255)
    return Tensor(data.astype(np.uint8), _usual(kernel, inputs).q)


def _last_largest(kernel: Kernel, inputs: list[Tensor]) -> Tensor:
    (x,) = inputs
    from_end = _usual(kernel, [Tensor(x.data[:, ::-1], x.q)])
    return Tensor(x.data.shape[1] - 1 - from_end.data, from_end.q)


def _average_inside(kernel: Kernel, inputs: list[Tensor]) -> Tensor:
    (x,), window = inputs, _pool_window(kernel)
    counts = sum_pool(np.ones_like(x.data), window, np.int64)
    sums = sum_pool(x.data, window, np.int64)
    return _rescaled(kernel, Accumulator(sums * (AVERAGE_ONE // counts), AVERAGE_ONE * x.q))


def _average_of_bytes(kernel: Kernel, inputs: list[Tensor]) -> Tensor:
    (x,), window = inputs, _pool_window(kernel)
    area = window.kernel[0] * window.kernel[1]
    return Tensor(fixed.div(sum_pool(x.data, window, np.int64), area).astype(x.data.dtype), x.q)


def _zeros_outside(kernel: Kernel, inputs: list[Tensor]) -> Tensor:
    (x,), window = inputs, _pool_window(kernel)
    inside = sum_pool(np.ones_like(x.data), window, np.int64) == np.prod(window.kernel)
    largest = max_pool(x.data, window)
    return Tensor(np.where(inside, largest, np.maximum(largest, 0)), x.q)


def _flip_kernels(trial: Trial) -> None:
    p = trial.net.records[trial.tested].parameters_as(rp.ConvParameters)
    params = trial.params[trial.tested]
    params.weights = params.weights.reshape(-1, p.kernel_h * p.kernel_w)[:, ::-1].ravel()


def _transpose_kernels(trial: Trial) -> None:
    p = trial.net.records[trial.tested].parameters_as(rp.ConvParameters)
    params = trial.params[trial.tested]
    params.weights = params.weights.reshape(-1, p.kernel_w, p.kernel_h).swapaxes(1, 2).ravel()


def _ignore_method(trial: Trial) -> None:
    for record in trial.net.records:
        record.stride_offset_method = 0


def _swap_pads(trial: Trial) -> None:
    p = trial.net.records[trial.tested].parameters_as(rp.ConvParameters)
    p.pad_h, p.pad_w = p.pad_w, p.pad_h


def _ignore_variances(trial: Trial) -> None:
    trial.net.records[trial.tested].parameters_as(rp.DetectionParameters).variance_encoded = 1


def _keep_overlapping(trial: Trial) -> None:
    trial.net.records[trial.tested].parameters_as(rp.DetectionParameters).nms_threshold = 1


def _swap_inputs(trial: Trial) -> None:
    trial.frames.reverse()


def _swapped_outputs(trial: Trial) -> bytes:
    machine = trial.machine()
    machine.outputs.reverse()
    return trial.output(machine)


def _late_margin(trial: Trial) -> bytes:
    first = sum(tensor.size for tensor in trial.net.outputs)
    return trial.with_history(FROZEN).output()[:first] + trial.output()[first:]


def _short_bias_factor(kernel: Kernel, inputs: list[Tensor]) -> Tensor:
    assert isinstance(kernel, WeightedKernel)
    factor = int(inputs[0].q[0]) * kernel.weights_q // kernel.bias_q
    whole, cut = (fixed.shr(kernel.bias * f, 8) for f in (factor, factor % (1 << 16)))
    accumulator = kernel.accumulate(inputs)
    accumulator.values += (cut - whole).reshape(-1, 1, 1)
    return _rescaled(kernel, accumulator)


def _boxes(text: str, change: Callable[[Array], Array]) -> Reading:
    def output(trial: Trial) -> bytes:
        return change(np.frombuffer(trial.output(), "<f4").reshape(-1, DETECTION_FLOATS)).tobytes()

    return Reading(text, output)


def with_q(text: str, change: Callable[[Integers], Integers]) -> Reading:
    def compute(kernel: Kernel, inputs: list[Tensor]) -> Tensor:
        usual = _usual(kernel, inputs)
        return Tensor(usual.data, change(usual.q))

    return _computed(text, compute)


def accumulator_q(text: str, of_inputs: Callable[[Integers, Integers], Integers]) -> Reading:
    def compute(kernel: Kernel, inputs: list[Tensor]) -> Tensor:
        q = of_inputs(inputs[0].q, inputs[1].q)
        return _rescaled(kernel, replace(_accumulator(kernel, inputs), q=q))

    return _computed(f"the accumulator's Q is {text}", compute)


def read_as(signed: bool) -> Reading:
    def compute(kernel: Kernel, inputs: list[Tensor]) -> Tensor:
        return _usual(kernel, [Tensor(x.data.view(fixed.byte_type(signed)), x.q) for x in inputs])

    return _computed(f"every input is read as {'signed' if signed else 'unsigned'}", compute)


def shift_of(bits: int) -> Reading:
    return _computed(
        f"the rescaling shift is always {bits}",
        lambda kernel, inputs: _rescaled(kernel, _accumulator(kernel, inputs), bits),
    )


def moving_as(text: str, history: History) -> Reading:
    return Reading(text, lambda trial: trial.with_history(history).output())


def _rounded_factors(kernel: Kernel, inputs: list[Tensor]) -> Tensor:
    q = 256 * np.maximum(inputs[0].q, inputs[1].q)
    first, second = (x.data * fixed.div(q, x.q)[0] for x in inputs)
    return _rescaled(kernel, Accumulator(first + second, q))


ROUNDS_DOWN = _computed("the rescaling rounds down", _rounded_down)
WRAPS = _computed("nothing clips, and a result outside the byte wraps around", _wrapped)
UNCLIPPED = _computed(
    "only the end of the range clips",
    lambda kernel, inputs: _rescaled(kernel, _accumulator(kernel, inputs)),
)
OVERFLOWS = _computed("it is rescaled before it is clipped, and overflows 32 bits", _overflowing)
ROUNDED_FACTORS = _computed("the factors are rounded to the nearest", _rounded_factors)
LAST_WINS = _computed("the last of equal channels wins", _last_largest)
AVERAGES_INSIDE = _computed("it divides by the part of the window inside the map", _average_inside)
AVERAGES_BYTES = _computed("it averages the bytes and keeps its input's Q", _average_of_bytes)
ZEROS_OUTSIDE = _computed("the outside is read as 0", _zeros_outside)
SHORT_BIAS_FACTOR = _computed("the factor is cut to 16 bits", _short_bias_factor)
LOSES_Q = with_q("its Q becomes 1, as a Crop's does", np.ones_like)
SHORT_Q = with_q("the Q is cut to 16 bits", lambda q: q % (1 << 16))
FLIPPED = _edited("the kernel is flipped along both axes", _flip_kernels)
BY_COLUMNS = _edited("the kernel is stored column by column", _transpose_kernels)
METHOD_IGNORED = _edited("windows are placed as under method 0", _ignore_method)
PADS_SWAPPED = _edited("the two paddings change places", _swap_pads)
NO_VARIANCES = _edited("the priors' variances are not applied", _ignore_variances)
NO_SUPPRESSION = _edited("overlapping boxes are all kept", _keep_overlapping)
INPUTS_SWAPPED = _edited("the inputs are taken in reverse order", _swap_inputs)
OUTPUTS_SWAPPED = Reading("the outputs come in reverse order", _swapped_outputs)
PLUS_128 = Reading(
    "128 is added to a signed output", lambda trial: bytes(byte ^ 0x80 for byte in trial.output())
)
BY_CLASS = _boxes(
    "the boxes are listed class by class", lambda rows: rows[np.argsort(rows[:, 1], kind="stable")]
)
CLIPPED_BOXES = _boxes(
    "the boxes are clipped to the picture",
    lambda rows: np.hstack([rows[:, :3], rows[:, 3:].clip(0, 1)]),
)
LATE_MARGIN = Reading("it applies from the second frame on", _late_margin)
