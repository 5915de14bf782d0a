"""The course of first- and second-order reactions, with its derivatives by the constants.

A state is the concentrations, followed by their derivatives by each log constant. ``reactants``
holds each step's two species, the second −1 for first order, and ``changes`` is (step, species).
"""

import numpy as np

from polyad.kernels.compiler import entry
from polyad.linalg import Array

DEGREE = 20
FREE_STEPS, MOST_STEPS = 60, 1000
"""After the first, a course that would need more steps than the second counts as stiff."""


@entry
def expand(series: Array, constants: Array, reactants: Array, changes: Array) -> None:
    """Fill the rows after the first, which is a state, with its Taylor coefficients in time."""
    steps, species = changes.shape
    for power in range(len(series) - 1):
        for place in range(series.shape[1]):
            series[power + 1, place] = 0.0
        for step in range(steps):
            a, b, speed = reactants[step, 0], reactants[step, 1], 0.0
            for block in range(steps + 1):
                at = block * species
                rate = series[power, at + a] if b < 0 else 0.0
                for own in range(0 if b < 0 else power + 1):
                    rate += series[own, at + a] * series[power - own, b]
                    rate += series[own, a] * series[power - own, at + b] if block else 0.0
                speed = speed if block else rate
                rate = (rate + speed * (block == step + 1)) * constants[step] / (power + 1)
                for k in range(species):
                    series[power + 1, at + k] += changes[step, k] * rate


@entry
def integrate(
    states: Array, times: Array, error: float, constants: Array, reactants: Array, changes: Array
) -> bool:
    """Fill in the states at ascending times after the first. False if the reactions are stiff.

    Each step follows the Taylor series for as long as its last two terms stay below ``error``.
    """
    size = states.shape[1]
    series = np.empty((DEGREE + 1, size))
    now, row = times[0], 1
    for place in range(size):
        series[0, place] = states[0, place]
    for taken in range(FREE_STEPS + MOST_STEPS):
        expand(series, constants, reactants, changes)
        reach = 2 * times[-1]
        for power in range(DEGREE - 1, DEGREE + 1):
            term = 0.0
            for place in range(size):
                term += abs(series[power, place])
            if not term < np.inf:
                return False
            reach = min(reach, (error / term) ** (1 / power))
        if taken > FREE_STEPS and times[-1] - now > MOST_STEPS * reach:
            return False
        # The row after the last one within reach briefly holds the state at the end of the step.
        while row < len(times):
            span = min(times[row] - now, reach)
            for place in range(size):
                value = 0.0
                for power in range(DEGREE, -1, -1):
                    value = value * span + series[power, place]
                states[row, place] = value
            if span == reach:
                break
            row += 1
        if row == len(times):
            return True
        now += reach
        for place in range(size):
            series[0, place] = states[row, place]
    return False
