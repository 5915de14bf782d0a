"""The loss under a rate law, as a problem for the engine."""

from collections.abc import Sequence

import numpy as np

from polyad.constraints import Axis, Block, Constraint, Fixed
from polyad.engine import Point, Problem, State
from polyad.linalg import TINY, Array, identity, norms, per_level, solve_rows, times_rows
from polyad.models.mcr.rate_law import ACCURACY, RateLaw
from polyad.models.multilinear.problem import Multilinear, evaluate
from polyad.operands import Data

TRIALS = 8
"""How many sets of constants one sweep may try."""
LEAST_GAIN = 1e-11
"""The share of the loss for which another set is worth trying."""
DAMPINGS = np.r_[0.0, np.geomspace(1e-9, 1.0, 60)]
"""Those to choose from, as shares of one that keeps any step within its radius."""
RIDGE = 1e-11
"""Where profiles depend on each other, this picks the smallest of the spectra that fit alike."""
STIFFNESS = 1e9
"""A constraint on the spectra acts as a spring, this much stiffer than the data."""


class SchemeHeld(Block):
    """All concentrations, for a Gauss-Newton step in which those of the scheme stand still."""

    def __init__(self, axis: Axis, rank: int, constraints: Sequence[Constraint], held: int) -> None:
        # The values only mark the columns, since the real ones change with the constants.
        marks = Fixed(np.ones((len(axis.used), held)), components=range(held))
        super().__init__(axis, rank, [marks, *constraints])
        self._in_scheme = (np.arange(rank) < held)[:, None]

    def held_rows(self, factor: Array) -> Array:
        return super().held_rows(np.where(self._in_scheme, 1.0, factor))


class Reaction(Problem):
    """The state is the concentrations, the spectra and the logs of the constants.

    ``free`` updates the components after those of the scheme, if there are any. With ``joint``,
    those and the spectra can take Gauss-Newton steps together.
    """

    def __init__(
        self,
        operand: Data,
        law: RateLaw,
        spectra: Block,
        free: Block | None,
        joint: SchemeHeld | None = None,
    ) -> None:
        self.operand, self.law, self.spectra, self.free = operand, law, spectra, free
        self.total, self.held = operand.total, len(law.absorbing)
        self._joint = None if joint is None else Multilinear(operand, [joint, spectra])

    def sweep(self, state: State) -> Point:
        if self.free is not None:
            state = self._free_profiles(self.free, *state[:2]), *state[1:]
        return self._descend(state)

    def _free_profiles(self, block: Block, profiles: Array, spectra: Array) -> Array:
        factors, held = [profiles, spectra], self.held
        gram, target = self.operand.gram(factors, 0), self.operand.contract(factors, 0)
        target = target[:, held:] - times_rows(gram[..., held:, :held], profiles[:, :held])
        found = block.update(gram[..., held:, held:], target, profiles[:, held:])[0]
        return np.concatenate([profiles[:, :held], found], axis=1)

    def at(self, state: State, logs: Array) -> tuple[Point, Array]:
        """The starts with these constants and their best spectra, and the profiles' derivatives.

        Those are (constant, start, component, row).
        """
        logs = np.clip(logs, *self.law.limits)
        solved = np.zeros((1 + logs.shape[1], *state[0].shape))
        solved[:, :, : self.held] = self.law.solve(logs)[:, :, self.law.absorbing]
        solved[0, :, self.held :] = state[0][:, self.held :]
        factors = [solved[0], state[1]]
        gram, target = self.operand.gram(factors, 1), self.operand.contract(factors, 1)
        factors[1] = self.spectra.update(_ridged(gram), target, state[1])[0]
        point = evaluate(self.operand, factors, gram, target, (logs,))
        rounding = point.rounding + ACCURACY * np.sqrt(abs(point.loss) * self.total)
        return point._replace(rounding=rounding), solved[1:]

    def information(self, state: State, slopes: Array, inequalities: bool) -> tuple[Array, Array]:
        """Each start's JᵀWJ of the logs, and the part that a change of spectra could make up for.

        Spectra stay on the equalities that bind them and, if asked, on the inequalities.
        """
        factors, spectra, rows = state[:2], state[1], self.spectra.rows
        curved = [self.operand.curvature(factors, [own, np.zeros_like(spectra)]) for own in slopes]
        pushes, overlaps = map(np.array, zip(*curved))
        whole, gram = _inner(slopes, pushes), _ridged(self.operand.gram(factors, 1))
        if count := len(rows) if inequalities else rows.equalities:
            gram = per_level(gram)
            normals = rows.coefficients[:count] * gram.diagonal(0, 2, 3).max(axis=1)[:, None] ** 0.5
            springs = (normals[..., None] * normals[..., None, :]).reshape(len(gram), count, -1)
            held = STIFFNESS * self.spectra.held_rows(spectra)[..., :count]
            gram = gram + (held @ springs).reshape(len(gram), -1, *gram.shape[2:])
        return whole, _inner(overlaps, np.array([solve_rows(gram, own) for own in overlaps]))

    def _descend(self, state: State) -> Point:
        """A few steps on the constants by variable projection, each within a trusted radius."""
        best, slopes = self.at(state, state[2])
        going, radius = np.arange(len(best.loss)), np.ones(len(best.loss))
        for _ in range(TRIALS - 1):
            point = best.take(going)
            step, hoped = self._step(point.state, slopes[:, going], radius[going])
            worth = hoped > LEAST_GAIN * point.loss + 1e-3 * point.rounding
            going, point, step, hoped = going[worth], point.take(worth), step[worth], hoped[worth]
            if not len(going):
                break
            trial, its_slopes = self.at(point.state, point.state[2] + step)
            share = (point.loss - trial.loss) / hoped
            longer = np.maximum(radius[going], 2 * norms(step) * (share > 0.75))
            radius[going] = np.where(share > 0.25, longer, norms(step) / 4)
            better = share > 0
            slopes[:, going[better]] = its_slopes[:, better]
            best = _with(best, going[better], trial.take(better))
        return best

    def _step(self, state: State, slopes: Array, radius: Array) -> tuple[Array, Array]:
        """The least damped Gauss-Newton step within the radius, and the gain that it promises."""
        gram, target = self.operand.gram(state[:2], 0), self.operand.contract(state[:2], 0)
        pull = target - times_rows(gram, state[0])
        whole, shared = self.information(state, slopes, inequalities=True)
        values, turn = np.linalg.eigh((whole - shared) / self.total)
        values = np.maximum(values, 1e-12 * whole.trace(0, 1, 2)[:, None] / self.total + TINY**0.5)
        along = (_inner(pull[None], slopes) @ turn)[:, 0] / self.total
        steps = along / (values + DAMPINGS[:, None, None] * (norms(along) / radius)[:, None])
        step = steps[(norms(steps) <= 1.01 * radius).argmax(axis=0), np.arange(len(radius))]
        return np.vecdot(turn, step[:, None]), self.total * np.vecdot(
            step, 2 * along - values * step
        )

    def newton_cost(self, starts: int) -> float:
        return np.inf if self._joint is None else self._joint.newton_cost(starts)

    def newton_step(self, state: State, damping: Array) -> tuple[State, Array]:
        assert self._joint is not None
        moved, gain = self._joint.newton_step(state[:2], damping)
        return (*moved, state[2]), gain

    def influence(self, state: State) -> State:
        profiles, spectra, logs = state
        reach = np.linalg.norm(profiles, axis=2, keepdims=True) / self.total**0.5
        return np.zeros_like(profiles), np.broadcast_to(reach, spectra.shape), np.zeros_like(logs)


def _ridged(gram: Array) -> Array:
    return gram * (1 + RIDGE * identity(gram.shape[-1]))


def _inner(first: Array, second: Array) -> Array:
    """For each start, the products of two stacks of factors."""
    first, second = (own.reshape(*own.shape[:2], -1).swapaxes(0, 1) for own in (first, second))
    return first @ second.mT


def _with(point: Point, starts: Array, other: Point) -> Point:
    """The point with the other's starts in the given places."""
    result = point.take(np.arange(len(point.loss)))
    for kept, new in zip([*result.state, *result[1:]], [*other.state, *other[1:]]):
        kept[starts] = new
    return result
