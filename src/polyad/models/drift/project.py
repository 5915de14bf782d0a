"""The scores and delays of new samples, with everything else held."""

from dataclasses import replace

import numpy as np

from polyad.engine import Rule
from polyad.linalg import Array
from polyad.models.drift.jumps import Stage, jumped
from polyad.models.drift.layout import Layout, Parts
from polyad.models.drift.problem import Drift
from polyad.models.drift.review import ROUNDS, reviewed
from polyad.models.drift.traces import Placed
from polyad.operands import Operand

EXACTLY = Rule(tol=1e-11, max_iter=300)


def project(
    operand: Operand, layout: Layout, parts: Parts, sample: int, noise: float, rule: Rule = EXACTLY
) -> Parts:
    """The parts with the best scores, and with the best delays if those vary over the samples."""
    with np.errstate(invalid="ignore"):  # Samples may be all zero.
        if sample not in layout.by:
            return Parts.of(Drift(operand, layout, [sample]).advanced(parts, rule).state)
        variance, shifted = np.array([noise]), Drift(operand, layout.shifted, [sample])
        # Each component alone could be drawn to the strongest peak, so at first they move as one.
        together = Drift(operand, replace(layout.shifted, synchronized=True), [sample])
        blank = together.layout.unmoved(parts.factors)
        blank = parts._replace(delays=blank.delays, free=blank.free)
        parts = _settled(together, blank, variance, Stage.FIRST, rule)
        if not layout.synchronized:
            parts = _settled(shifted, parts.spread(layout.shifted), variance, Stage.LATE, rule)
        if not layout.synchronized and layout.rest and len(layout.by) == 1:
            # Peaks that move apart can then stand in for each other, unless they are unmixed.
            unmixed, blank = shifted.traces(blank).unmixed(), blank.spread(layout.shifted)
            apart = jumped(layout.shifted, unmixed, blank, np.zeros(1), Stage.FIRST)
            apart = shifted.with_amplitudes(apart, _placed(shifted, apart))
            parts = _better(shifted, parts, _settled(shifted, apart, variance, Stage.LATE, rule))
        if layout.warps:
            warped = Drift(operand, layout, [sample])
            parts = _settled(warped, parts.spread(layout), variance, Stage.LATE, rule)
    return parts


def _placed(problem: Drift, parts: Parts) -> Placed:
    return problem.traces(parts).placed(parts.factors[problem.layout.along], parts.delays)


def _better(problem: Drift, first: Parts, second: Parts) -> Parts:
    """For each sample, the scores and delays that fit it best."""
    (by,) = problem.layout.by
    before, after = (_placed(problem, own).gains(own.factors[by]) for own in (first, second))
    taken = (after > before)[:, None]
    return first.having(by, np.where(taken, second.factors[by], first.factors[by]))._replace(
        delays=np.where(taken[..., None], second.delays, first.delays),
        free=np.where(taken[..., None], second.free, first.free),
    )


def _settled(problem: Drift, parts: Parts, noise: Array, stage: Stage, rule: Rule) -> Parts:
    for round_ in range(ROUNDS):
        new, changed = reviewed(problem, parts, noise, Stage.LATE if round_ else stage)
        if round_ and not changed:
            break
        parts = Parts.of(problem.advanced(new, rule).state)
    return parts
