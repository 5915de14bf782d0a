"""Intervals of the standard normal distribution, in loops without calls or branches.

Those compile to vector instructions, which exp and erfc would prevent.
"""

from math import factorial, log, pi, sqrt

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import erfcx

from polyad.kernels.compiler import entry, inlined, inner
from polyad.linalg import Array

ROOT = sqrt(2 * pi)
LOG_ROOT = log(ROOT)
NARROW = 0.25
"""Up to this reach of an interval, four terms of a series are exact to 1e-10."""
BLOCK = 64
"""Neighbouring cells mostly need the same one of the two formulas."""
KNEE = 4.0
"""Where Mills's ratio is split, so that a short polynomial covers all positive numbers."""
FAR = 1e100
"""Stands for an open end."""


def _mills_polynomial() -> Array:
    """Mills's ratio times x + KNEE, to 1e-13, in powers of (x − KNEE) / (x + KNEE)."""
    t = chebyshev.chebpts1(20)
    x = KNEE * (1 + t) / (1 - t)
    return chebyshev.cheb2poly(chebyshev.chebfit(t, (x + KNEE) * ROOT / 2 * erfcx(x / sqrt(2)), 19))


MILLS = _mills_polynomial()
EXPONENTIAL = np.array([1 / factorial(n) for n in range(12)])


@inlined
def _mills(x: float) -> float:
    """The upper tail over the density, for x ≥ 0."""
    inverse = 1 / (x + KNEE)
    t = (x - KNEE) * inverse
    square, even, odd = t * t, MILLS[18], MILLS[19]
    for power in range(16, -1, -2):
        even, odd = even * square + MILLS[power], odd * square + MILLS[power + 1]
    return (even + t * odd) * inverse


@inlined
def _decay(x: float) -> float:
    """exp(−x) for x ≥ 0, as the 64th power of a series. Its error is below 1e-14."""
    t = min(x, 50.0) * (-1 / 64)
    square, even, odd = t * t, EXPONENTIAL[10], EXPONENTIAL[11]
    for power in range(8, -1, -2):
        even, odd = even * square + EXPONENTIAL[power], odd * square + EXPONENTIAL[power + 1]
    result = even + t * odd
    for _ in range(6):
        result *= result
    return result if x < 50 else 0.0


@inlined
def _is_narrow(low: float, high: float) -> bool:
    return (high - low) * (abs(high + low) + 4) < 4 * NARROW


@inlined
def _narrow(low: float, high: float) -> tuple[float, float, float, float]:
    """The integral is a series in Hermite polynomials of the middle."""
    half, mid = 0.5 * (high - low), 0.5 * (high + low)
    h, c = half * half, mid * mid
    second = (c - 1) * (1 / 6)
    fourth = ((c - 6) * c + 3) * (1 / 120)
    sixth = (((c - 15) * c + 45) * c - 15) * (1 / 5040)
    width = half * (1 + h * (second + h * (fourth + h * sixth)))
    slope = h * (1 / 3 + h * ((c - 3) * (1 / 30) + h * ((c - 10) * c + 15) * (1 / 840)))
    inverse = 1 / width
    ends = (1 + h * (3 * second + h * (5 * fourth + 7 * h * sixth))) * inverse
    mean = mid * (1 - slope * half * inverse)
    return 2 * width, -0.5 * c - LOG_ROOT, 0.5 * (ends + mean), 0.5 * (ends - mean)


@inlined
def _wide(low: float, high: float) -> tuple[float, float, float, float]:
    """Mirrored into the upper half, and in units of the highest density, nothing underflows."""
    near, far = max(low, -high), max(high, -low)
    peak = 0.5 * max(near, 0.0) ** 2
    first, second = _decay(0.5 * near * near - peak), _decay(0.5 * far * far - peak)
    tail = first * _mills(abs(near))
    chance = (tail if near > 0 else ROOT - tail) - second * _mills(far)
    inverse, mirrored = 1 / chance, low < -high
    below, above = second if mirrored else first, first if mirrored else second
    return chance, -peak - LOG_ROOT, below * inverse, above * inverse


@inner
def intervals(low: Array, high: Array, found: Array) -> None:
    """The rows of ``found`` get each probability as a factor and an exponent, and the density of
    each end over it. The ends must be finite."""
    chance, exponent, below, above = found[0], found[1], found[2], found[3]
    for first in range(0, len(low), BLOCK):
        start, stop = np.uint64(first), np.uint64(min(first + BLOCK, len(low)))
        narrow = 0
        for i in range(start, stop):
            narrow += _is_narrow(low[i], high[i])
        if narrow < stop - start:
            for i in range(start, stop):
                chance[i], exponent[i], below[i], above[i] = _wide(low[i], high[i])
        if narrow:
            for i in range(start, stop):
                old = chance[i], exponent[i], below[i], above[i]
                new = _narrow(low[i], high[i]) if _is_narrow(low[i], high[i]) else old
                chance[i], exponent[i], below[i], above[i] = new


@entry
def fill_intervals(low: Array, high: Array, found: Array) -> None:
    """``intervals`` for callers in Python."""
    intervals(low, high, found)
