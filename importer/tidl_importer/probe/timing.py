"""Nets whose times test the cost model. Each repeats one kind of layer between the same ends."""

from collections.abc import Callable
from functools import cache

import numpy as np

from tidl_importer.device.sizes import DSP_GROUP
from tidl_importer.probe.building import POINTWISE, Builder, square
from tidl_importer.probe.catalogue import built
from tidl_importer.probe.nets import Recipe
from tidl_importer.probe.trial import Probe, Trial
from tidl_proto.net import Descriptor
from tidl_proto.record_parameters import ReluType

Layers = Callable[[Builder, Descriptor], Descriptor]

# A map on which TI uses both kernels, with enough work to stand out from the ends.
_CHANNELS, _SIDE, _REPEATS = 64, 32, 4
# As `device.ramps` groups the channels of an activation.
_RAMPS, _RAMP_GROUP = 4, 8
# Low enough for the final average's accumulator to be like those of TI's nets.
_HEADROOM = 3


def _repeated(layers: Layers, repeats: int = _REPEATS) -> Recipe:
    def recipe(b: Builder) -> Trial:
        x = b.conv(b.input((3, _SIDE, _SIDE)), _CHANNELS)
        for _ in range(repeats):
            x = layers(b, x)
        x = b.conv(x, 16, POINTWISE, dense=True, headroom=_HEADROOM)
        return b.finish(b.inner_product(b.global_pool(x, average=True)))

    return recipe


def _convolution(dense: bool, zeros: float = 0, kernel: int = 3) -> Layers:
    def layers(b: Builder, x: Descriptor) -> Descriptor:
        weights = b.weights(_CHANNELS, _CHANNELS, kernel, kernel)
        weights[weights == 0] = 1
        weights[b.random.random_sample(weights.shape) < zeros] = 0
        return b.conv(x, _CHANNELS, square(kernel, pad=kernel // 2), dense=dense, weights=weights)

    return layers


def _ramps(b: Builder, x: Descriptor) -> Descriptor:
    groups = _CHANNELS // _RAMP_GROUP
    own = np.tile(np.eye(_RAMP_GROUP, dtype=int), (groups, 1))
    copying, adding = 40 * own.repeat(_RAMPS, axis=0), 40 * own.repeat(_RAMPS, axis=1)
    x = b.conv(x, len(copying), POINTWISE, groups=groups, relu=ReluType.RELU6, weights=copying)
    return b.conv(x, _CHANNELS, POINTWISE, groups=groups, weights=adding)


def _depthwise(b: Builder, x: Descriptor) -> Descriptor:
    return b.conv(x, _CHANNELS, groups=_CHANNELS, dense=True)


def _deconvolution(b: Builder, x: Descriptor) -> Descriptor:
    """Pooling brings the map back to its size."""
    window = square(4, stride=2, pad=1)
    x = b.conv(x, _CHANNELS, window, groups=_CHANNELS, transposed=True, relu=None, bias=False)
    return b.pool(x, square(2, stride=2))


def _hand_over(b: Builder, x: Descriptor) -> Descriptor:
    b.group = DSP_GROUP
    return x


@cache
def timed_probes() -> tuple[Probe, ...]:
    recipes = {
        "time-ends-only": _repeated(_depthwise, repeats=0),
        "time-dense": _repeated(_convolution(dense=True)),
        "time-dense-90-percent-zeros": _repeated(_convolution(dense=True, zeros=0.9)),
        "time-dense-1x1": _repeated(_convolution(dense=True, kernel=1)),
        "time-sparse": _repeated(_convolution(dense=False)),
        "time-sparse-50-percent-zeros": _repeated(_convolution(dense=False, zeros=0.5)),
        "time-sparse-90-percent-zeros": _repeated(_convolution(dense=False, zeros=0.9)),
        "time-ramps": _repeated(_ramps),
        "time-depthwise": _repeated(_depthwise),
        "time-deconvolution": _repeated(_deconvolution),
        "time-handover": _repeated(_hand_over, repeats=1),
    }
    return tuple(built(recipes))
