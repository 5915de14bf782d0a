"""The rates of first- and second-order reactions, and their derivatives by the constants."""

import numpy as np

from polyad.kernels.compiler import entry
from polyad.linalg import Array


@entry
def rates(state: Array, time: float, constants: Array, reactants: Array, changes: Array) -> Array:
    """How fast the concentrations change, followed by their derivatives by each log constant.

    ``reactants`` holds each step's two species, the second −1 for first order, and ``changes`` is
    (step, species).
    """
    steps, species = changes.shape
    result = np.zeros(len(state))
    for step in range(steps):
        a, b = reactants[step, 0], reactants[step, 1]
        by_a = constants[step] * (state[b] if b >= 0 else 1.0)
        speed = by_a * state[a]
        for block in range(len(state) // species):
            at = block * species
            rate = by_a * state[at + a]
            if block > 0 and b >= 0:
                rate += constants[step] * state[a] * state[at + b]
            if block == step + 1:
                rate += speed
            for k in range(species):
                result[at + k] += changes[step, k] * rate
    return result
