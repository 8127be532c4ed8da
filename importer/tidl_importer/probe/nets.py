"""The nets that try the rules. Apart from the layer under test, they use only what is verified.

All but those about ranges have one frame, since a core's first frame is known to use the stored
ranges.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tidl_importer.device.sizes import DSP_GROUP
from tidl_importer.probe.building import POINTWISE, SAME_3X3, Builder, square
from tidl_importer.probe.trial import Trial
from tidl_proto.net import Descriptor
from tidl_proto.priors import PriorHead
from tidl_proto.record_parameters import EltwiseType, ReluType
from tidl_runtime.windows import Pair, Window
from tidl_sim.ranges import EARLY_FRAMES, History

Recipe = Callable[[Builder], Trial]

# Unequal, so that swapped axes show.
_SIZE = (6, 8)
# An average's accumulator is 4,096 times its bytes, so these must be small for a usual peak.
_AVERAGE_HEADROOM = 3


def _features(
    b: Builder, size: Pair = _SIZE, channels: int = 8, signed: bool = False, **numbers: Any
) -> Descriptor:
    """A first layer like those of TI's nets."""
    return b.conv(b.input((3, *size)), channels, relu=_relu(signed), **numbers)


def _relu(signed: bool) -> ReluType | None:
    return None if signed else ReluType.RELU


def control(b: Builder) -> Trial:
    x = b.pool(_features(b, (8, 12)), square(2, stride=2))
    return b.show(b.concat(b.conv(x, 16, dense=True), b.conv(x, 8, POINTWISE, q=3000)))


def signed_control(b: Builder) -> Trial:
    return b.show(b.conv(_features(b, signed=True), relu=None))


def convolution(
    window: Window = SAME_3X3,
    channels: Pair = (8, 8),
    size: Pair = _SIZE,
    signed_input: bool = False,
    method: int = 0,
    relu: ReluType | None = None,
    **options: Any,
) -> Recipe:
    """`channels` are its inputs and outputs, and `options` those of `Builder.conv`."""

    def recipe(b: Builder) -> Trial:
        b.stride_offset_method = method
        x = _features(b, size, channels[0], signed_input)
        return b.show(b.conv(x, channels[1], window, relu=relu, **options))

    return recipe


def depthwise(window: Window = SAME_3X3, method: int = 1, **options: Any) -> Recipe:
    return convolution(window, (16, 16), (4, 6), method=method, groups=16, **options)


def deconvolution(bias: bool, signed: bool) -> Recipe:
    window = square(4, stride=2, pad=1)
    return convolution(
        window, size=(3, 4), signed_input=signed, groups=8, transposed=True, bias=bias
    )


def wide_dense_kernel(b: Builder) -> Trial:
    """Too large to be copied to the output, so random sums of the map stand for it."""
    x = b.conv(_features(b, (2, 128)), 16, dense=True)
    return b.finish(b.inner_product(x, 128))


def large_accumulator_q(b: Builder) -> Trial:
    """Over 100 million, with a peak and an output Q that TI's nets do have."""
    x = _features(b, channels=32)
    return b.show(b.conv(x, relu=None, weights=b.weights(8, 32, 3, 3, largest=127), q=60_000))


def large_average_q(b: Builder) -> Trial:
    """An average's is 4,096 times its input's, here 45 million."""
    x = _features(b, channels=32, headroom=2, q=11_000)
    return b.show(b.global_pool(x, average=True))


def large_peak(b: Builder) -> Trial:
    x = _features(b, channels=64)
    return b.show(b.conv(x, weights=b.random.randint(0, 128, (8, 64, 3, 3)), q=1000))


def long_weights(bits: int) -> Recipe:
    def recipe(b: Builder) -> Trial:
        b.use_bits(bits)
        weights = b.weights(8, 3, 3, 3, largest=(1 << (bits - 1)) - 1)
        return b.show(b.conv(b.input((3, *_SIZE)), relu=None, weights=weights))

    return recipe


def pooling(
    window: Window,
    size: Pair = _SIZE,
    signed: bool = False,
    method: int = 0,
    average: bool = False,
    round_up: bool = True,
) -> Recipe:
    def recipe(b: Builder) -> Trial:
        b.stride_offset_method = method
        x = _features(b, size, signed=signed, headroom=_AVERAGE_HEADROOM if average else 1)
        return b.show(b.pool(x, window, average=average, round_up=round_up))

    return recipe


def global_pooling(average: bool, flat: bool) -> Recipe:
    def recipe(b: Builder) -> Trial:
        x = _features(b, channels=32, headroom=_AVERAGE_HEADROOM)
        return b.show(b.global_pool(x, average=average, flat=flat))

    return recipe


def eltwise(kind: EltwiseType, signed: tuple[bool, bool], relu: ReluType | None = None) -> Recipe:
    def recipe(b: Builder) -> Trial:
        x = b.input((3, *_SIZE))
        # Far apart, so that formulas for the result's Q disagree, and with a ratio of 588.8 / 256.
        first, second = (
            b.conv(x, relu=_relu(s), q=q) for s, q in zip(signed, (2000, 4600), strict=True)
        )
        return b.show(b.eltwise(first, second, kind, relu))

    return recipe


def argmax(b: Builder) -> Trial:
    """Each channel has a twin, so there is a tie at every place."""
    weights = np.tile(b.weights(4, 3, 3, 3), (2, 1, 1, 1))
    x = b.conv(b.input((3, *_SIZE)), relu=None, weights=weights, largest_bias=0)
    return b.finish(b.argmax(x))


def detection(on_dsp: bool) -> Recipe:
    def recipe(b: Builder) -> Trial:
        x = _features(b, (4, 6))
        head = PriorHead(
            (6, 4), (96, 64), (16, 16), 0.5, (0.1, 0.1, 0.2, 0.2), ((36, 36), (40, 30))
        )
        # A cell's two priors score alike, so that one must often suppress the other.
        twins = np.tile(b.weights(4, 8, 3, 3), (2, 1, 1, 1))
        # These Qs make offsets and logits of up to 2 and 3.
        offsets = b.conv(x, relu=None, q=16_000)
        scores = b.conv(x, relu=None, weights=twins, q=11_000)
        if on_dsp:
            b.group = DSP_GROUP
        return b.finish(b.detection(offsets, scores, head))

    return recipe


def handover(b: Builder) -> Trial:
    x = _features(b)
    b.group = DSP_GROUP
    return b.show(b.conv(x, relu=None))


def long_inner_product(b: Builder) -> Trial:
    return b.finish(b.inner_product(_features(b, (24, 48))))


def two_inputs(b: Builder) -> Trial:
    first, second = b.input((3, 4, 6)), b.input((3, 4, 6))
    return b.show(b.concat(b.conv(first), b.conv(second)))


def many_planes(b: Builder) -> Trial:
    return b.show(b.conv(b.input((24, *_SIZE))))


def two_outputs(b: Builder) -> Trial:
    x = b.flatten(_features(b))
    return b.finish(b.inner_product(x, 21), b.inner_product(x, 32))


def map_output(signed: bool) -> Recipe:
    return lambda b: b.finish(b.conv(_features(b, (5, 7)), relu=_relu(signed)))


def output_that_is_read(b: Builder) -> Trial:
    """Enough layers follow the first output for its buffer to be wanted again."""
    first = b.inner_product(_features(b))
    return b.finish(first, b.inner_product(b.inner_product(b.inner_product(first))))


def ranges(history: History) -> Recipe:
    """One layer, on frames that are quieter than its range and then, late, as loud again."""

    def recipe(b: Builder) -> Trial:
        loudness = (255, *(60,) * (EARLY_FRAMES + 1), 255, 255, 120, 120)
        return b.finish(b.inner_product(b.input((2, 4, 4), loudness))).with_history(history)

    return recipe
