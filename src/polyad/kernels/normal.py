"""Intervals of the standard normal distribution, without a call of exp, erfc or log in most."""

from math import erfc, exp, factorial, log, pi, sqrt

import numpy as np
from numpy.polynomial.hermite_e import hermevander

from polyad.kernels.compiler import entry, inlined, inner
from polyad.linalg import Array

LOG_ROOT = 0.5 * log(2 * pi)
NARROW = 0.25
"""Up to this reach of an interval, four terms of a series are exact to 1e-10."""
FIRST, LAST, DENSITY = -9.0, 12.0, 16
"""The range of the table, and its rows for each unit."""
REMOTE = 8.0
"""Intervals that begin beyond this are taken in logarithms."""


def _taylor_table() -> Array:
    """Eight coefficients of the upper tail at each point. At both ends it is constant."""
    points = np.arange(FIRST * DENSITY, LAST * DENSITY + 1) / DENSITY
    density = np.exp(-0.5 * points**2 - LOG_ROOT)
    density[[0, -1]] = 0.0
    slopes = hermevander(points, 6) * [(-1) ** n / factorial(n) for n in range(1, 8)]
    return np.column_stack([[erfc(x / sqrt(2)) / 2 for x in points], slopes * density[:, None]])


TABLE = _taylor_table()


@inlined
def _tail(x: float) -> tuple[float, float]:
    """The upper tail and the density."""
    x = min(max(x, FIRST), LAST)
    row = np.uint64((x - FIRST) * DENSITY + 0.5)
    d = x - (FIRST + row * (1 / DENSITY))
    tail, slope = TABLE[row, 7], 0.0
    for power in range(6, -1, -1):
        slope = slope * d + tail
        tail = tail * d + TABLE[row, power]
    return tail, -slope


@inner
def _mills(x: float) -> float:
    """The upper tail over the density, far out."""
    fraction = x
    for term in range(14, 0, -1):
        fraction = x + term / fraction
    return 1 / fraction


@inlined
def interval(low: float, high: float) -> tuple[float, float, float, float]:
    """The probability as a factor and an exponent, and each end's density over it."""
    half, mid = 0.5 * (high - low), 0.5 * (high + low)
    if half * (abs(mid) + 2) < NARROW:
        # The integral is a series in Hermite polynomials of the middle.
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
    # Mirrored so that the tail, which is known to all its digits, does the subtraction.
    near, far, exponent = max(low, -high), max(high, -low), 0.0
    if near > REMOTE:
        first, second = 1.0, exp(0.5 * (near - far) * (near + far))
        chance, exponent = _mills(near) - second * _mills(far), -0.5 * near * near - LOG_ROOT
    else:
        (chance, first), (beyond, second) = _tail(near), _tail(far)
        chance -= beyond
    inverse, mirrored = 1 / chance, low < -high
    below, above = second if mirrored else first, first if mirrored else second
    return chance, exponent, below * inverse, above * inverse


@entry
def expect(lower: Array, upper: Array, modelled: Array, errors: Array, logs: Array) -> None:
    """Each cell's expected latent error and log-probability, given the bounds of its category."""
    for i in range(len(modelled)):
        chance, exponent, below, above = interval(lower[i] - modelled[i], upper[i] - modelled[i])
        errors[i], logs[i] = below - above, log(chance) + exponent
