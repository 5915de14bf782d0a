"""The ordered probit likelihood of sets of sorted cells, maximised over their thresholds."""

from math import inf, log, sqrt

import numpy as np

from polyad.kernels.compiler import entry, inner
from polyad.kernels.normal import FAR, intervals
from polyad.linalg import Array

MOST_STEPS = 60
"""A safeguard: from the last sweep's thresholds, one to three steps are usual."""
SMALL_MOVE = 0.7
"""Only a step that reaches less far, in units of the noise or of a width, counts as linear."""
MOST_SHRINKING = 0.8
"""The share of its width that a category may lose in one step."""
RIDGE = 1e-12
"""The least curvature for each unit of weight. Thresholds with no cell near them have none."""


@inner
def _survey(
    centred: Array,
    gain: float,
    weights: Array,
    cuts: Array,
    upper: Array,
    cell: Array,
    system: Array,
) -> tuple[float, float, float]:
    """One set's log-likelihood, with its slope and curvature in a further gain on the model.

    The first rows of ``cell`` get each error and its slopes in both thresholds. ``system`` gets, by
    threshold, the gradient, the two bands of minus the Hessian, and its column for the gain.
    """
    count, bottom = len(weights), -FAR
    lows, highs, chances, exponents = cell[1, :count], cell[2, :count], cell[3], cell[4]
    for k in range(len(upper)):
        top = min(upper[k], FAR)
        for i in range(np.uint64(cuts[k] - cuts[0]), np.uint64(cuts[k + 1] - cuts[0])):
            lows[i], highs[i] = bottom - gain * centred[i], top - gain * centred[i]
        bottom = top
    intervals(lows, highs, cell[3:])
    total = slope = bend = last_push = last_bend = last_gain = 0.0
    # Probabilities of one weight are multiplied up, since a logarithm costs more than all else.
    product, weight = 1.0, weights[0]
    for i in range(count):
        if weights[i] != weight or not 1e-250 < product < 1e250:
            total += weight * log(product)
            product, weight = 1.0, weights[i]
        product *= chances[i]
    for i in range(count):
        m, w, error = gain * centred[i], weights[i], cell[5, i] - cell[6, i]
        cell[0, i] = error
        lows[i], highs[i] = cell[5, i] * (error - lows[i]), cell[6, i] * (highs[i] - error)
        total += w * exponents[i]
        slope += w * m * error
        bend += w * m * m * (lows[i] + highs[i])
    for k in range(len(upper)):
        pull = push = lower_bend = upper_bend = link = lower_gain = upper_gain = 0.0
        for i in range(np.uint64(cuts[k] - cuts[0]), np.uint64(cuts[k + 1] - cuts[0])):
            m, w = gain * centred[i], weights[i]
            pull += w * cell[5, i]
            push += w * cell[6, i]
            link += w * cell[5, i] * cell[6, i]
            lower_bend += w * cell[1, i]
            upper_bend += w * cell[2, i]
            lower_gain += w * m * cell[1, i]
            upper_gain += w * m * cell[2, i]
        # Row k is the threshold below category k, so the first is unused.
        system[k, 0], system[k, 1] = last_push - pull, last_bend + lower_bend + link
        system[k, 2], system[k, 3] = link, last_gain + lower_gain
        last_push, last_bend, last_gain = push, upper_bend + link, upper_gain
    return total + weight * log(product), slope, bend


@inner
def _eliminate(system: Array, count: int, ridge: float) -> tuple[float, float, float]:
    """The forward pass through rows 1 to ``count`` − 1 of the tridiagonal system, in place.

    Returns twice the rise that the thresholds alone offer, and what they change in the slope and
    the curvature of the gain.
    """
    rise = slope = bend = link = carry = gradient = column = 0.0
    for k in range(1, count):
        gradient, column = system[k, 0] + carry * gradient, system[k, 3] + carry * column
        inverse = 1 / max(system[k, 1] + ridge - carry * link, ridge)
        link = system[k, 2]
        system[k, 2] = carry = link * inverse
        system[k, 0], system[k, 3] = gradient * inverse, column * inverse
        rise += gradient * gradient * inverse
        slope += gradient * column * inverse
        bend += column * column * inverse
    return rise, slope, bend


@inner
def _advance(upper: Array, system: Array, growth: float, step: Array) -> tuple[float, float]:
    """Move the thresholds to suit a model that grows by a share, as far as keeps them apart.

    Returns the share of the ``step`` that was taken, and how far the whole one reaches.
    """
    step[0] = step[len(upper)] = move = shrink = 0.0
    reach = abs(growth)
    for k in range(len(upper) - 1, 0, -1):
        step[k] = move = system[k, 0] + growth * system[k, 3] + system[k, 2] * move
        reach = max(reach, abs(move - growth * upper[k - 1]))
        shrink = max(shrink, (move - step[k + 1]) / (upper[k] - upper[k - 1]))
    length = MOST_SHRINKING / max(shrink, MOST_SHRINKING)
    for k in range(len(upper)):
        upper[k] += length * step[k + 1]
    return length, max(reach, shrink)


@inner
def _maximise(
    centred: Array,
    weights: Array,
    mass: float,
    cuts: Array,
    upper: Array,
    cell: Array,
    system: Array,
    step: Array,
    slack: float,
    limit: float,
) -> tuple[float, float, float, float]:
    """Newton's method on one set's thresholds and gain, in which the log-likelihood is concave.

    Returns the gain, the log-likelihood, its slope and its curvature. ``cell[0]`` gets the
    expected errors.
    """
    before, length, gain, change = -inf, 0.0, 1.0, 0.0
    for _ in range(MOST_STEPS):
        total, slope, bend = _survey(centred, gain, weights, cuts, upper, cell, system)
        if not total >= before:
            length *= 0.5
            gain -= length * change
            for k in range(len(upper)):
                upper[k] -= length * step[k + 1]
            continue
        rise, more_slope, less_bend = _eliminate(system, len(upper), RIDGE * mass)
        slope, bend = slope + more_slope, max(bend - less_bend, 0.0) + RIDGE * mass
        growth = min(max(1 + slope / bend, 1 / (limit * gain)), limit / gain) - 1
        rise += growth * (2 * slope - growth * bend)
        before, change = total, growth * gain
        length, reach = _advance(upper, system, growth, step)
        if rise * reach < slack * mass and reach < SMALL_MOVE:
            # So small a step is as good as linear, which saves another pass.
            for k in range(len(upper)):
                for i in range(np.uint64(cuts[k] - cuts[0]), np.uint64(cuts[k + 1] - cuts[0])):
                    own = change * centred[i]
                    cell[0, i] += cell[1, i] * (step[k] - own) + cell[2, i] * (step[k + 1] - own)
            # Erring low: no later sweep could beat a likelihood that is too high.
            return gain + change, total + rise * (0.5 - reach), slope, bend
        gain += length * change
    return gain, total, 0.0, 0.0


@entry
def latent(
    modelled: Array,
    cells: Array,
    weights: Array,
    cuts: Array,
    ends: Array,
    upper: Array,
    limits: Array,
    slack: float,
    found: Array,
    expected: Array,
) -> None:
    """Move the ``upper`` thresholds to their optimum, and write the ``expected`` latent cells.

    The layout is that of ``Sets``, and thresholds are measured from the mean of a set's model.
    That model gets the best gain that is within a factor of its entry in ``limits``. Each set's
    column of ``found`` gets the fields of ``Latent``, and must hold those of the last call. The
    log-likelihood of a cell may be off by about ``slack`` on average.
    """
    longest = 0
    for s in range(len(ends) - 1):
        longest = max(longest, cuts[ends[s + 1]] - cuts[ends[s]])
    cell, system = np.empty((7, longest)), np.empty((longest, 4))
    centred, step = np.empty(longest), np.empty(longest + 1)
    for s in range(len(ends) - 1):
        edges, thresholds = cuts[ends[s] : ends[s + 1] + 1], upper[ends[s] : ends[s + 1]]
        places, own = cells[edges[0] : edges[-1]], weights[edges[0] : edges[-1]]
        mass = mean = variance = squares = 0.0
        for i in range(len(own)):
            centred[i] = modelled[np.uint64(places[i])]
            mass += own[i]
            mean += own[i] * centred[i]
        mean /= mass
        for i in range(len(own)):
            centred[i] -= mean
            variance += own[i] * centred[i] ** 2
        # The last thresholds are a good start once they are stretched as the latent cells are.
        stretch = sqrt((1 + variance / mass) / (1 + found[1, s]))
        for k in range(len(thresholds)):
            thresholds[k] *= stretch
        gain, found[4, s], found[5, s], found[6, s] = _maximise(
            centred, own, mass, edges, thresholds, cell, system, step, slack, limits[s]
        )
        for i in range(len(own)):
            expected[np.uint64(places[i])] = gain * (mean + centred[i]) + cell[0, i]
            squares += own[i] * cell[0, i] ** 2
        found[0, s], found[1, s] = gain * mean, gain**2 * variance / mass
        found[2, s], found[3, s] = squares / mass, gain
