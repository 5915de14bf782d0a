"""The scores and delays of new samples, with everything else held."""

from dataclasses import replace

import numpy as np

from polyad.engine import Als, Rule, StopReason, search
from polyad.linalg import Array
from polyad.models.drift.jumps import Stage
from polyad.models.drift.layout import Layout, Parts
from polyad.models.drift.problem import Drift
from polyad.models.drift.review import reviewed
from polyad.operands import Data

REVIEWS = 6
RULE = Rule(tol=1e-11, max_iter=300)


def project(operand: Data, layout: Layout, parts: Parts, sample: int, noise: float) -> Parts:
    """The parts with the best scores, and with the best delays if those vary over the samples."""
    if sample not in layout.by:
        return _converged(Drift(operand, layout, [sample]), parts)
    # Each component alone could be drawn to the strongest peak, so at first they move as one.
    together = replace(layout.shifted, synchronized=True)
    blank, variance = together.unmoved(parts.factors), np.array([noise])
    parts = parts._replace(delays=blank.delays, free=blank.free)
    parts = _settled(Drift(operand, together, [sample]), parts, variance, Stage.FIRST)
    if not layout.synchronized:
        problem = Drift(operand, layout.shifted, [sample])
        parts = _settled(problem, parts.spread(layout.shifted), variance, Stage.LATE)
    if len(layout.line.nodes) == 1:
        return parts
    return _settled(Drift(operand, layout, [sample]), parts.spread(layout), variance, Stage.LATE)


def _settled(problem: Drift, parts: Parts, noise: Array, stage: Stage) -> Parts:
    for round_ in range(REVIEWS):
        new, changed = reviewed(problem, parts, noise, Stage.LATE if round_ else stage)
        if round_ and not changed:
            break
        parts = _converged(problem, new)
    return parts


def _converged(problem: Drift, parts: Parts) -> Parts:
    with np.errstate(invalid="ignore"):  # Samples may be all zero.
        found = search(problem, Als(), parts.state, RULE)
    if found.stop_reason == StopReason.INTERRUPTED:
        raise KeyboardInterrupt
    return Parts.of(found.state)
