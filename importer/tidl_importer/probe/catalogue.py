"""Which nets try each rule, and which other readings they tell from it."""

from functools import cache
from typing import NamedTuple

import numpy as np

from tidl_importer.probe import nets
from tidl_importer.probe import readings as r
from tidl_importer.probe.building import POINTWISE, Builder, oblong, square
from tidl_importer.probe.nets import Recipe, convolution, depthwise, eltwise, pooling
from tidl_importer.probe.trial import Probe, Reading, Rule
from tidl_proto.record_parameters import EltwiseType, ReluType
from tidl_runtime.windows import Window
from tidl_sim.assumptions import ASSUMPTIONS
from tidl_sim.ranges import BOARD_DEFAULT, FROZEN, History

CONTROL = "control"

_SUM, _PRODUCT = EltwiseType.SUM, EltwiseType.PRODUCT
_BOX_READINGS = (r.NO_VARIANCES, r.NO_SUPPRESSION, r.BY_CLASS, r.CLIPPED_BOXES)


class _Plan(NamedTuple):
    recipes: dict[str, Recipe]
    readings: tuple[Reading, ...] = ()


# By the subjects of `tidl_sim.assumptions`.
PLANS = {
    "Deconv2D": _Plan(
        {
            "deconv": nets.deconvolution(bias=False, signed=False),
            "deconv-signed-bias": nets.deconvolution(bias=True, signed=True),
        },
        (r.FLIPPED, r.ROUNDS_DOWN, r.LOSES_Q),
    ),
    "ArgMax": _Plan({"argmax": nets.argmax}, (r.LAST_WINS, r.read_as(signed=False))),
    "DetectionOutput": _Plan({"detection": nets.detection(on_dsp=True)}, _BOX_READINGS),
    "DetectionOutput outside group 2": _Plan(
        {"detection-on-eve": nets.detection(on_dsp=False)}, _BOX_READINGS
    ),
    "EltWise with a fused ReLU": _Plan(
        {
            "sum-relu": eltwise(_SUM, (True, True), ReluType.RELU),
            "sum-relu6": eltwise(_SUM, (True, True), ReluType.RELU6),
        },
        (r.WRAPS, r.read_as(signed=False)),
    ),
    "EltWise product": _Plan(
        {
            "product": eltwise(_PRODUCT, (False, False)),
            "product-signed": eltwise(_PRODUCT, (True, True)),
        },
        (
            r.accumulator_q("the true one, Q0 * Q1 / 255", lambda a, b: a * b // 255),
            r.accumulator_q("Q0 * Q1", lambda a, b: a * b),
            r.accumulator_q("512 times the larger Q", lambda a, b: 512 * np.maximum(a, b)),
            r.accumulator_q(
                "512 times the Qs' geometric mean",
                lambda a, b: (512 * np.sqrt(a * b)).astype(np.int64),
            ),
            r.read_as(signed=False),
        ),
    ),
    "EltWise of a signed and an unsigned input": _Plan(
        {
            "sum-signed-first": eltwise(_SUM, (True, False)),
            "sum-unsigned-first": eltwise(_SUM, (False, True)),
        },
        (r.read_as(signed=True), r.read_as(signed=False)),
    ),
    "windowed average pooling": _Plan(
        {
            "average-2x2": pooling(square(2, stride=2), average=True),
            "average-3x3-padded": pooling(square(3, pad=1), average=True),
        },
        (r.AVERAGES_INSIDE, r.AVERAGES_BYTES),
    ),
    "global average pooling that is not flattened": _Plan(
        {"global-average-map": nets.global_pooling(average=True, flat=False)}, (r.LOSES_Q,)
    ),
    "global max pooling": _Plan(
        {
            "global-max": nets.global_pooling(average=False, flat=True),
            "global-max-map": nets.global_pooling(average=False, flat=False),
        },
        (r.LOSES_Q,),
    ),
    "max pooling other than 1x1/1, 2x2/2, 3x3/1 and 3x3/2": _Plan(
        {
            "max-2x2-stride-1": pooling(square(2)),
            "max-4x4-stride-4": pooling(square(4, stride=4), (12, 16)),
            "max-5x5": pooling(square(5, pad=2)),
            "max-1x3": pooling(oblong((1, 3))),
        }
    ),
    "max pooling of signed data past the edge": _Plan(
        {
            "max-signed-padded": pooling(square(3, pad=1), signed=True),
            "max-signed-overhang": pooling(square(3, stride=2), signed=True),
        },
        (r.ZEROS_OUTSIDE, r.read_as(signed=False)),
    ),
    "pooling whose size is not Caffe's": _Plan(
        {"max-rounded-down": pooling(square(2, stride=2), (7, 9), round_up=False)}
    ),
    "pooling with stride 3 or unequal strides": _Plan(
        {
            "max-stride-3": pooling(square(3, stride=3), (9, 12)),
            "max-unequal-strides": pooling(oblong((2, 2), (2, 1))),
        }
    ),
    "strideOffsetMethod 1": _Plan(
        {
            "same-conv": convolution(square(3, 2, pad=1), size=(8, 12), method=1),
            "same-conv-odd": convolution(square(5, 2, pad=2), size=(7, 12), method=1),
            "same-max": pooling(square(3, 2, pad=1), (8, 12), method=1, round_up=False),
        },
        (r.METHOD_IGNORED,),
    ),
    "a convolution window other than 1x1/1, 3x3 (strided or dilated), 5x5 and 7x7/2": _Plan(
        {
            "conv-1x1-stride-2": convolution(square(1, stride=2)),
            "conv-2x2": convolution(square(2)),
            "conv-3x5": convolution(oblong((3, 5))),
            "conv-7x7": convolution(square(7, pad=3)),
            "conv-9x9": convolution(square(9, pad=4)),
            "conv-5x5-dilated": convolution(Window((5, 5), (1, 1), (2, 2), (4, 4), (4, 4))),
        },
        (r.BY_COLUMNS,),
    ),
    "convolution padding that is unequal or enlarges the map": _Plan(
        {
            "pad-unequal": convolution(oblong((3, 3), pad=(1, 0))),
            "pad-enlarging": convolution(square(3, pad=2), size=(4, 6)),
        },
        (r.PADS_SWAPPED,),
    ),
    "a convolution with under 2 inputs or 8 outputs to a group": _Plan(
        {
            "conv-3-outputs": convolution(channels=(8, 3)),
            "conv-narrow-groups": convolution(groups=4),
            "conv-1-input-a-group": convolution(channels=(8, 64), size=(2, 4), groups=8),
        }
    ),
    "a convolution without a bias": _Plan({"conv-no-bias": convolution(bias=False)}),
    "a depthwise convolution other than 3x3, padded by 1, with strideOffsetMethod 1": _Plan(
        {
            "depthwise-method-0": depthwise(method=0),
            "depthwise-stride-2": depthwise(square(3, 2, pad=1), method=0),
            "depthwise-5x5": depthwise(square(5, pad=2)),
            "depthwise-1x1": depthwise(POINTWISE),
        }
    ),
    "a depthwise convolution with 8-bit weights, signed data or no ReLU6": _Plan(
        {
            "depthwise-relu6": depthwise(relu=ReluType.RELU6, dense=True),
            "depthwise-signed": depthwise(signed_input=True, dense=True),
        },
        (r.read_as(signed=False),),
    ),
    "the dense kernel on odd channel counts, under 16 outputs or a map over 112 wide": _Plan(
        {
            "dense-odd": convolution(channels=(9, 17), size=(4, 6), dense=True),
            "dense-8-outputs": convolution(dense=True),
            "dense-wide": nets.wide_dense_kernel,
        }
    ),
    "InnerProduct over 4,096 nodes": _Plan({"inner-product-9216": nets.long_inner_product}),
    "weights over 8 bits": _Plan(
        {"weights-10-bits": nets.long_weights(10), "weights-12-bits": nets.long_weights(12)},
        (r.shift_of(16), r.shift_of(20), r.shift_of(24)),
    ),
    "an accumulator whose Q or peak is above any in TI's nets": _Plan(
        {
            "large-accumulator-q": nets.large_accumulator_q,
            "large-average-q": nets.large_average_q,
            "large-peak": nets.large_peak,
        },
        (r.shift_of(24),),
    ),
    "a tensor whose Q is above any in TI's nets": _Plan(
        {"large-q": convolution(POINTWISE, q=200_000)}, (r.SHORT_Q,)
    ),
    "a bias factor above any in TI's nets": _Plan(
        {
            "bias-factor-20000": convolution(bias_factor=20_000),
            "bias-factor-100000": convolution(bias_factor=100_000),
        },
        (r.SHORT_BIAS_FACTOR,),
    ),
    "several inputs, or one of over 8 planes": _Plan(
        {"two-inputs": nets.two_inputs, "many-planes": nets.many_planes}, (r.INPUTS_SWAPPED,)
    ),
    "several outputs": _Plan({"two-outputs": nets.two_outputs}, (r.OUTPUTS_SWAPPED,)),
    "an output that is not made by InnerProduct, SoftMax, ArgMax or DetectionOutput": _Plan(
        {"map-output": nets.map_output(False), "map-output-signed": nets.map_output(True)},
        (r.PLUS_128,),
    ),
    "an output that a layer also reads": _Plan({"output-read": nets.output_that_is_read}),
}

# Subject, rule and plan, for what no net's records can show it to depend on.
_OTHER_RULES = (
    (
        "frozen ranges",
        "with quantHistoryParam1, quantHistoryParam2 and quantMargin at 0, no range moves",
        _Plan(
            {"ranges-frozen": nets.ranges(FROZEN)},
            (r.moving_as("they move as by default", BOARD_DEFAULT),),
        ),
    ),
    (
        "moving ranges",
        "after each frame, a range moves by the given percentage toward what the frame reached",
        _Plan(
            {"ranges-moving": nets.ranges(BOARD_DEFAULT)},
            (
                r.moving_as("they do not move", FROZEN),
                r.moving_as("the percentage is the old range's weight", History(80, 95)),
                r.moving_as("quantHistoryParam1 applies to every frame", History(20, 20)),
                r.moving_as("quantHistoryParam2 applies to every frame", History(5, 5)),
            ),
        ),
    ),
    (
        "quantMargin",
        "it widens every range by its percentage, from the first frame on",
        _Plan(
            {"ranges-margin": nets.ranges(History(0, 0, 25))},
            (r.moving_as("it does nothing to frozen ranges", FROZEN), r.LATE_MARGIN),
        ),
    ),
    (
        "a ReLU6 whose range is above its clip",
        "the accumulator is clipped; TI's files cannot tell that from a capped range",
        _Plan({"relu6-clip": convolution(relu=ReluType.RELU6, q=2000, headroom=2)}, (r.UNCLIPPED,)),
    ),
    (
        "a ReLU6 whose accumulator goes far past its clip",
        "it saturates, as the steep ramps that make other activations need",
        _Plan(
            {
                "relu6-steep": convolution(
                    POINTWISE, (16, 16), (4, 6), groups=2, relu=ReluType.RELU6, q=25
                )
            },
            (r.OVERFLOWS, r.WRAPS),
        ),
    ),
    (
        "EltWise sum",
        "its factors are floored, which fits the ranges of TI's MobileNetV2",
        _Plan({"sum": eltwise(_SUM, (True, True))}, (r.ROUNDED_FACTORS,)),
    ),
    (
        "a tensor that goes from an EVE to a DSP",
        "its bytes and its Q arrive unchanged",
        _Plan({"handover": nets.handover}),
    ),
)


def built(recipes: dict[str, Recipe]) -> list[Probe]:
    return [Probe(name, recipe(Builder(name))) for name, recipe in recipes.items()]


@cache
def rules() -> tuple[Rule, ...]:
    """The control, then every assumption in the order of their list, then the other rules."""
    control = _Plan(
        {
            CONTROL: nets.control,
            "control-signed": nets.signed_control,
            "control-average": nets.global_pooling(average=True, flat=True),
        }
    )
    planned = [
        (CONTROL, "the rules that TI's files verify hold on this board", control),
        *((a.subject, a.rule, PLANS.get(a.subject, _Plan({}))) for a in ASSUMPTIONS),
        *_OTHER_RULES,
    ]
    return tuple(
        Rule(subject, assumed, built(plan.recipes), list(plan.readings))
        for subject, assumed, plan in planned
    )
