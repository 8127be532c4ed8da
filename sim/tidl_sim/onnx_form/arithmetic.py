"""Sums of products and their rescaling, as ONNX operators that give the simulator's bytes."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from tidl_runtime.windows import Pair, Window
from tidl_sim import fixed
from tidl_sim.fixed import Array, Integers
from tidl_sim.kernels.weighted import largest_sum
from tidl_sim.onnx_form.builder import Builder, integers
from tidl_sim.onnx_form.filters import Filter
from tidl_sim.onnx_form.rounding import SIGNED_ZERO, Linear, Rule, linear_forms, zero_of

_ONE = np.float32(1)
# Half of the least step of a product with K. Added to it, this leaves no ties to round.
_TIE_BREAK = 2.0 ** -(fixed.SHIFT + 1)


class Value(NamedTuple):
    """A tensor in a graph. Its bytes are held as uint8, whatever their sign."""

    name: str
    signed: int

    @property
    def zero(self) -> np.uint8:
        return np.uint8(zero_of(self.signed))


class Arithmetic:
    """Weights are uint8 with a zero point, which is exact on every processor.

    With `signed_weights` they are int8 where they fit. That is quicker, but x86 processors without
    VNNI add pairs of uint8 x int8 products in 16 bits, which saturate.
    """

    def __init__(self, graph: Builder, signed_weights: bool = False) -> None:
        self.graph, self.signed_weights = graph, signed_weights

    def convolve_map(self, x: Value, taps: Filter, bias: Integers, rule: Rule, size: Pair) -> Value:
        """In whichever arrangement is quickest. `size` is the output's."""
        graph, taps = self.graph, taps.with_wide_groups()
        count = taps.columns_at_once(size[1])
        if count == 1:
            return self.convolve(x, taps, bias, rule)
        y = self.convolve(x, taps.side_by_side(count), np.tile(bias, count), rule)
        pixels = graph.reshape(graph.transpose(y.name, 0, 2, 3, 1), *size, len(bias))
        return Value(graph.transpose(pixels, 0, 3, 1, 2), y.signed)

    def convolve(self, x: Value, taps: Filter, bias: Integers, rule: Rule) -> Value:
        """As QLinearConv, where that is proved exact."""
        planes = list(self._planes(taps.weights))
        # Half of int32 is left for a form's offset.
        fits = len(planes) == 1 and _largest(x, taps, bias) < fixed.INT32_MAX // 2
        if not fits or not (forms := linear_forms(rule)):
            return self.convolve_in_steps(x, taps, bias, rule)
        results = [self._linear(x, taps, planes[0], bias, form) for form in forms]
        y = results[0] if len(results) == 1 else self.graph.add("Max", *results)
        return self._clipped(y, rule)

    def convolve_in_steps(self, x: Value, taps: Filter, bias: Integers, rule: Rule) -> Value:
        """As the accumulator, and then its rescaling."""
        planes, largest = list(self._planes(taps.weights)), _largest(x, taps, bias)
        if len(planes) > 1:  # the higher planes' sum is off by the lowest's
            largest += largest_sum(planes[0][0].reshape(len(bias), -1), x.signed)
        wide = rule.shift != fixed.SHIFT or largest >= fixed.FLOAT32_EXACT
        dtype = np.int64 if wide else np.float32
        sums = [self.graph.cast(self._products(x, taps, plane), dtype) for plane in planes]
        total = reduce(
            lambda high, low: self.graph.add("Add", self.graph.add("Mul", high, dtype(256)), low),
            reversed(sums),
        )
        if bias.any():
            total = self.graph.add("Add", total, bias.astype(dtype).reshape(1, -1, 1, 1))
        return self._rescale_wide(total, rule) if wide else self._rescale(total, rule)

    def combine(self, kind: str, inputs: Sequence[Value], factors: Integers, rule: Rule) -> Value:
        """The inputs times their factors, joined by the operator `kind`, and rescaled."""
        wide = 255 * int(factors.sum()) >= fixed.FLOAT32_EXACT
        terms = []
        for x, factor in zip(inputs, factors, strict=True):
            if wide:
                whole = self.graph.cast(self.real(x, 1), np.int64)
                terms.append(self.graph.add("Mul", whole, np.int64(factor)))
            else:
                terms.append(self.real(x, factor))
        total = self.graph.add(kind, *terms)
        return self._rescale_wide(total, rule) if wide else self._rescale(total, rule)

    def scale(self, x: Value, rule: Rule) -> Value:
        """Each byte rescaled by itself."""
        every = np.arange(256)
        if (rule.held(every - int(x.zero)) == every).all():
            return Value(x.name, rule.signed)
        return self._round(self.real(x, rule.scale), rule)

    def real(self, x: Value, step: float) -> str:
        return self.graph.add("DequantizeLinear", x.name, np.float32(step), x.zero)

    def _planes(self, weights: Array) -> Iterator[tuple[Array, np.generic]]:
        """Bytes and their zero point. Wide weights take several, the least significant first."""
        while (high := max(weights.max(), 0)) - (low := min(weights.min(), 0)) > 255:
            yield (weights & 255).astype(np.uint8), np.uint8(0)
            weights = weights >> 8
        if self.signed_weights and low >= -128 and high <= 127:
            yield weights.astype(np.int8), np.int8(0)
        else:
            yield (weights - low).astype(np.uint8), np.uint8(-low)

    def _linear(
        self, x: Value, taps: Filter, plane: tuple[Array, np.generic], bias: Integers, form: Linear
    ) -> str:
        source, attributes = self.graph.windowed(x.name, taps.window, x.zero)
        weights, weight_zero = plane
        return self.graph.add(
            "QLinearConv",
            *(source, _ONE, x.zero),
            *(weights, form.scale, weight_zero),
            *(_ONE, np.uint8(form.zero)),
            (bias + form.offset).astype(np.int32),
            group=taps.groups,
            **attributes,
        )

    def _products(self, x: Value, taps: Filter, plane: tuple[Array, np.generic]) -> str:
        graph, (weights, weight_zero) = self.graph, plane
        if taps.groups == 1 and taps.window == Window((1, 1)):  # quicker than ConvInteger
            pixels, matrix = graph.transpose(x.name, 0, 2, 3, 1), weights[:, :, 0, 0].T
            sums = graph.add("MatMulInteger", pixels, matrix, x.zero, weight_zero)
            return graph.transpose(sums, 0, 3, 1, 2)
        source, attributes = graph.windowed(x.name, taps.window, x.zero)
        return graph.add(
            "ConvInteger", source, weights, x.zero, weight_zero, group=taps.groups, **attributes
        )

    def _rescale(self, accumulator: str, rule: Rule) -> Value:
        """From float32, which is exact for every product that does not saturate."""
        return self._round(self.graph.add("Mul", accumulator, np.float32(rule.scale)), rule)

    def _round(self, product: str, rule: Rule) -> Value:
        """Centred on the middle byte, a value has a bit to spare for the tie break."""
        shift = np.float32(zero_of(rule.signed) - SIGNED_ZERO + _TIE_BREAK)
        centred = self.graph.add("Add", product, shift)
        y = self.graph.add("QuantizeLinear", centred, _ONE, np.uint8(SIGNED_ZERO))
        return self._clipped(y, rule)

    def _rescale_wide(self, accumulator: str, rule: Rule) -> Value:
        """From int64. Div truncates, so the clip first makes every value positive."""
        graph, one = self.graph, 1 << rule.shift
        product = graph.add("Mul", accumulator, np.int64(rule.k))
        raised = graph.add("Add", product, np.int64(zero_of(rule.signed) * one + one // 2))
        inside = graph.add("Clip", raised, *(integers(*rule.held_limits) * one))
        return Value(graph.cast(graph.add("Div", inside, np.int64(one)), np.uint8), rule.signed)

    def _clipped(self, y: str, rule: Rule) -> Value:
        if rule.held_limits != (0, 255):
            y = self.graph.add("Clip", y, *map(np.uint8, rule.held_limits))
        return Value(y, rule.signed)


def _largest(x: Value, taps: Filter, bias: Integers) -> int:
    """The most that the accumulator can reach."""
    return largest_sum(taps.weights.reshape(len(bias), -1), x.signed) + int(np.abs(bias).max())
