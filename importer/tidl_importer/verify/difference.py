"""Running sums from which two streams of values are compared."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from tidl_sim.fixed import Array, top

PERFECT_DB = 99.0
# Variation below this share of the energy cannot be told from the rounding of float32 sums.
_CONSTANT = 1e-5


@dataclass
class Difference:
    count: int = 0
    reference_sum: float = 0
    reference_energy: float = 0
    own_energy: float = 0
    error_energy: float = 0
    equal: int = 0
    largest: float = 0

    @classmethod
    def of(cls, values: Array, reference: Array, step: Array | float | None = None) -> Self:
        """With `step`, what a byte is worth, it also counts the bytes that are equal."""
        with np.errstate(all="ignore"):
            error = np.subtract(values, reference, dtype=np.float32)
            energies = _energy(reference), _energy(values), _energy(error)
            result = cls(error.size, float(reference.sum()), *energies)
            if step is not None:
                np.abs(error, out=error)
                error /= step
                result.equal, result.largest = (
                    int(np.count_nonzero(error <= 0.5)),
                    float(error.max()),
                )
        return result

    def add(self, other: "Difference") -> None:
        self.count += other.count
        self.reference_sum += other.reference_sum
        self.reference_energy += other.reference_energy
        self.own_energy += other.own_energy
        self.error_energy += other.error_energy
        self.equal += other.equal
        self.largest = max(self.largest, other.largest)

    @property
    def sqnr(self) -> float:
        """Signal over error, in dB."""
        return decibels(self.reference_energy, self.error_energy)

    @property
    def varying_sqnr(self) -> float:
        """As `sqnr`, giving no credit for a constant level."""
        varying = self.reference_energy - self.reference_sum**2 / max(self.count, 1)
        constant = varying <= _CONSTANT * self.reference_energy
        return self.sqnr if constant else decibels(varying, self.error_energy)

    @property
    def rms(self) -> float:
        return math.sqrt(self.error_energy / self.count)

    @property
    def cosine(self) -> float:
        lengths = math.sqrt(self.reference_energy * self.own_energy)
        shared = (self.reference_energy + self.own_energy - self.error_energy) / 2
        return min(shared / lengths, 1) if 0 < lengths < math.inf else float(not self.error_energy)

    @property
    def equal_share(self) -> float:
        return self.equal / max(self.count, 1)


@dataclass
class Usage:
    """How a tensor's bytes fill their range."""

    count: int = 0
    at_limit: int = 0
    range_used: float = 0

    def add(self, data: Array, floored: bool = False) -> None:
        signed = data.dtype == np.int8
        low, high = int(data.min()), int(data.max())
        self.count += data.size
        self.at_limit += int(np.count_nonzero(data == top(signed))) if high == top(signed) else 0
        self.at_limit += int(np.count_nonzero(data == -128)) if low == -128 and not floored else 0
        self.range_used = max(self.range_used, min(max(-low, high) / top(signed), 1))

    def merge(self, other: "Usage") -> None:
        self.count += other.count
        self.at_limit += other.at_limit
        self.range_used = max(self.range_used, other.range_used)

    @property
    def saturation(self) -> float:
        return self.at_limit / max(self.count, 1)


def _energy(values: Array) -> float:
    flat = values.ravel(order="K").astype(np.float32, copy=False)
    return float(flat @ flat)


def decibels(signal: float, noise: float) -> float:
    if not noise:
        return PERFECT_DB
    ratio = signal / noise
    return max(min(10 * math.log10(ratio), PERFECT_DB), -PERFECT_DB) if ratio > 0 else -PERFECT_DB
