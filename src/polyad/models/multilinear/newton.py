"""The damped Gauss-Newton step of a multilinear model.

Without weights, the modes interact only through the R × R products of each factor with its step.
The step therefore follows from N R² unknowns, however long the modes are. Where weights spoil that
structure, or the rank makes it large, conjugate gradients finish the solution.
"""

from collections.abc import Sequence
from functools import cache, reduce
from operator import add

import numpy as np

from polyad.constraints import Block
from polyad.linalg import TINY, Array, without
from polyad.models.multilinear.tangent import Tangent
from polyad.operands import Operand

MOST_DIRECT_UNKNOWNS = 450
CG_STEPS = 25
CG_STEPS_WITH_WEIGHTS = 8
CG_STEPS_IN_SWAMPS = 100
CG_REDUCTION = 1e-4
LONG_MODE = 6
STEP_OVERHEAD = 2e6
"""The interpreter's time for one sweep, in the multiplications that would take as long."""


def newton_cost(operand: Operand, blocks: Sequence[Block], starts: int) -> float:
    """Roughly how many sweeps one Gauss-Newton step is worth."""
    rank, levels = blocks[0].rank, sum(operand.shape)
    held = sum(size for size, block in zip(operand.shape, blocks) if len(block.rows))
    if starts * held * rank**2 > 2e7:
        return np.inf
    one_pass = operand.cost(rank)
    sweep = STEP_OVERHEAD + starts * (2 * one_pass + 20 * (levels + 10 * held) * rank**2)
    unknowns = len(blocks) * rank**2
    work = one_pass + held * rank**2 * (rank**2 + 600)
    if unknowns <= MOST_DIRECT_UNKNOWNS:
        work += unknowns**3 / 3 + 100 * unknowns**2
        rounds = CG_STEPS_WITH_WEIGHTS if operand.weighted else 0
    else:
        rounds = CG_STEPS
    per_round = operand.curvature_cost(rank)
    work += rounds * (per_round + 20 * (levels + 10 * held) * rank**2)
    return (
        1
        + ((2 + rounds * (2 if operand.weighted else 0.5)) * STEP_OVERHEAD + starts * work) / sweep
    )


def newton_steps(
    operand: Operand,
    blocks: Sequence[Block],
    factors: Sequence[Array],
    dependencies: dict[int, Array],
    slopes: Sequence[Array],
    damping: Array,
) -> tuple[list[Array], list[Array]]:
    """The step in every mode's loadings, and each estimated H after it."""
    factors, slopes, bases = list(factors), list(slopes), {}
    rank = blocks[0].rank
    if not operand.weighted and len(blocks) * rank**2 > MOST_DIRECT_UNKNOWNS:
        for mode, block in enumerate(blocks):
            # Where all levels are treated alike, the step lies in the span of the loadings and the
            # slopes. So conjugate gradients can run on 2 R coordinates.
            if not len(block.rows) and factors[mode].shape[2] > LONG_MODE * rank:
                both = np.concatenate([factors[mode], slopes[mode]], axis=1)
                bases[mode], coordinates = np.linalg.qr(both.mT)
                factors[mode], slopes[mode] = np.split(coordinates.mT.copy(), 2, axis=1)
    system = NewtonSystem(operand, blocks, factors, dependencies, damping)
    steps = system.solve(slopes)
    turned = [system.dependency_after(mode, steps[mode]) for mode in dependencies]
    return [s @ bases[m].mT if m in bases else s for m, s in enumerate(steps)], turned


@cache
def _others(modes: int) -> tuple[Array, Array, Array]:
    """For each mode, the others; for each pair, the rest; and which pairs are two modes."""
    every = range(modes)
    rest = [[without(every, n, m)[: modes - 2] for m in every] for n in every]
    return (
        np.array([without(every, n) for n in every]),
        np.array(rest, dtype=int),
        1 - np.eye(modes)[..., None],
    )


class NewtonSystem:
    """(JᵀWJ + damping) step = slope, within what each mode's H and active constraints allow."""

    def __init__(
        self,
        operand: Operand,
        blocks: Sequence[Block],
        factors: Sequence[Array],
        dependencies: dict[int, Array],
        damping: Array,
    ) -> None:
        self.operand, self.factors = operand, factors
        # Weights that are an outer product only rescale the levels. Others are approximated so.
        self._roots = [np.sqrt(w) for w in operand.level_weights()] if operand.weighted else []
        scaled = [f * root for f, root in zip(factors, self._roots)] or factors
        grams = np.stack([factor @ factor.mT for factor in scaled], axis=1)
        lengths = np.sqrt(grams.diagonal(0, 2, 3))
        lengths = (lengths + (lengths == 0))[..., None]
        self._units = [factor / lengths[:, mode] for mode, factor in enumerate(scaled)]
        self._cosines = grams / (lengths * lengths.mT)
        # In these units every mode's own block has ones on its diagonal, whatever the data's units.
        others = _others(len(blocks))[0]
        reach, own = lengths[:, others].prod(axis=2), self._cosines[:, others].prod(axis=2)
        self._scales = [reach[:, mode] for mode in range(len(blocks))]
        if operand.weighted:
            self._scales = [scale * root for scale, root in zip(self._scales, self._roots)]
        self._tangents = [
            Tangent(
                block,
                factors[m],
                scaled[m],
                dependencies.get(m),
                reach[:, m, :, 0],
                own[:, m],
                damping,
            )
            for m, block in enumerate(blocks)
        ]
        self._direct = len(blocks) * blocks[0].rank ** 2 <= MOST_DIRECT_UNKNOWNS
        self._exact = self._direct and not operand.weighted
        self._rounds = CG_STEPS_WITH_WEIGHTS if self._direct else CG_STEPS
        if not self._direct and not operand.weighted and damping.min() < 1e-6:
            self._rounds = CG_STEPS_IN_SWAMPS
        if self._direct:
            self._couple()

    def _couple(self) -> None:
        """Set up the equations for W_n = factor_n step_nᵀ, with the first mode's eliminated."""
        starts, modes, rank, _ = self._cosines.shape
        size = rank**2
        _, thirds, apart = _others(modes)
        self._links = self._cosines.reshape(starts, modes, size)[:, thirds].prod(axis=3) * apart
        responses = np.empty((starts, modes, size, 1, size))
        for n, tangent in enumerate(self._tangents):
            responses[:, n, :, 0] = tangent.response(self._units[n], self._cosines[:, n])
        links = self._links[:, :, None]
        self._from_rest = (responses[:, 0] * links[:, 0, :, 1:]).reshape(starts, size, -1)
        self._from_first = (responses[:, 1:] * links[:, 1:, :, :1]).reshape(starts, -1, size)
        reduced = (responses[:, 1:] * links[:, 1:, :, 1:]).reshape(starts, (modes - 1) * size, -1)
        reduced -= self._from_first @ self._from_rest
        reduced.reshape(starts, -1)[:, :: (modes - 1) * size + 1] += 1
        self._reduced = reduced if self._exact else np.linalg.inv(reduced)

    def _approximate(self, slopes: Sequence[Array]) -> list[Array]:
        """The solution without the weights' fine structure; at a high rank, mode by mode."""
        slopes = [slope / scale for slope, scale in zip(slopes, self._scales)]
        steps = [tangent.solve(slope) for tangent, slope in zip(self._tangents, slopes)]
        if self._direct:
            starts, _, rank, _ = self._cosines.shape
            alone = [(u @ step.mT).reshape(starts, -1, 1) for u, step in zip(self._units, steps)]
            target = np.concatenate(alone[1:], axis=1) - self._from_first @ alone[0]
            rest = np.linalg.solve(self._reduced, target) if self._exact else self._reduced @ target
            turns = np.concatenate([alone[0] - self._from_rest @ rest, rest], axis=1)
            pulls = (self._links * turns.reshape(starts, 1, len(steps), -1)).sum(axis=2)
            pulls = pulls.reshape(starts, -1, rank, rank)
            steps = [
                tangent.solve(slopes[n] - pulls[:, n] @ self._units[n])
                for n, tangent in enumerate(self._tangents)
            ]
        return [step / scale for step, scale in zip(steps, self._scales)]

    def _apply(self, steps: Sequence[Array]) -> list[Array]:
        curved = self.operand.curvature(self.factors, steps)
        parts = zip(curved, self._tangents, steps, self._scales)
        return [
            own + tangent.restraint(step * scale) * scale for own, tangent, step, scale in parts
        ]

    def solve(self, slopes: Sequence[Array]) -> list[Array]:
        """The step in every mode's loadings."""
        direction = self._approximate(slopes)
        if self._exact:
            return direction
        steps = [np.zeros_like(slope) for slope in slopes]
        left = first = inner(slopes, direction)
        for _ in range(self._rounds):
            image = self._apply(direction)
            bend = inner(direction, image)
            going = (left > CG_REDUCTION * first) & (bend > 0)
            length = np.where(going, left, 0.0) / np.where(going, bend, 1.0)
            steps = [step + length * d for step, d in zip(steps, direction)]
            slopes = [slope - length * i for slope, i in zip(slopes, image)]
            guess = self._approximate(slopes)
            left, before = inner(slopes, guess), left
            going &= left > CG_REDUCTION * first
            if not going.any():
                break
            carry = np.where(going, left, 0.0) / (abs(before) + TINY)
            direction = [g + carry * d for g, d in zip(guess, direction)]
        return steps

    def dependency_after(self, mode: int, step: Array) -> Array:
        """The estimated H that goes with a step in a mode's loadings."""
        return self._tangents[mode].dependency_after(step * self._scales[mode])


def inner(first: Sequence[Array], second: Sequence[Array]) -> Array:
    """Each start's inner product over all factors, shaped to multiply a factor."""
    return reduce(add, map(np.vecdot, first, second)).sum(axis=1)[:, None, None]
