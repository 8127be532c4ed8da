"""The largest numbers in TI's published nets. Larger ones may work on a board; nobody has seen it.

A layer stays within them wherever a coarser step for its weights, or its output, costs little.
"""

from tidl_sim import fixed

# The accumulator's Q with 8-bit weights, and with 12-bit ones; then an output's Q.
ACCUMULATOR_Q, WIDE_ACCUMULATOR_Q = 27_000_000, 154_000_000
OUTPUT_Q = 64_584
# The accumulator's peak at 8 bits. Each further bit of the weights doubles it.
PEAK = 445_162
# What the device multiplies a stored bias by, in 256ths: with 8-bit weights, and with wider ones.
BIAS_FACTOR, _WIDE_BIAS_FACTOR = 1000, 12_616
# Staying within a limit may add this share to the noise that is there anyway, which is 1 dB.
AFFORDABLE = 0.25
# An accQ beyond any of TI's comes near to overflowing a word, so avoiding it is worth more.
# The estimate of such coarse weights' noise is cautious: these 10 dB measure as 1 or 2.
_WORTH_MORE = 9.0
# A bias is 16 bits, in 256ths of its factor. Fitting may still move it, so it gets room too.
_LARGEST_BIAS, _BIAS_ROOM = 32767 / 256, (1, 1.05, 1.1, 1.15)
# Room for the rounding of the peak and of weightsQ.
_SLACK = 1.002


def least_ks(q: int, signed: bool, bias: float, shift: int) -> list[tuple[float, float]]:
    """For each limit, the least K that keeps to it, and the share of noise that it is worth.

    `bias` is the largest, in output steps.
    """
    one = 1 << shift
    ks = [
        (q * one / fixed.INT32_MAX, _WORTH_MORE),
        (q * one / WIDE_ACCUMULATOR_Q, _WORTH_MORE),
        ((fixed.top(signed) << fixed.SHIFT) / PEAK, AFFORDABLE),
    ]
    if shift == fixed.SHIFT:
        ks.append((q * one / ACCUMULATOR_Q, AFFORDABLE))
    largest = _LARGEST_BIAS * (BIAS_FACTOR if shift == fixed.SHIFT else _WIDE_BIAS_FACTOR)
    ks += [(room * bias * one / largest, AFFORDABLE) for room in _BIAS_ROOM]
    return [(k * _SLACK, share) for k, share in ks]
