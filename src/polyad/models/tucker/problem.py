"""The loss of a core times loadings, as problems for the engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polyad.constraints import Block, Constraint, Orthogonal, Smooth
from polyad.engine import Point, Problem, State
from polyad.linalg import TINY, Array, identity, norms, per_level, product, times_rows
from polyad.models.multilinear.problem import GRAM_LOSS_SHARE, PENALTIES, ROUNDING
from polyad.models.tucker.core import Core
from polyad.models.tucker.equations import CoreEquations, loading_equations
from polyad.models.tucker.newton import core_newton_cost, core_newton_step
from polyad.models.tucker.products import (
    Factors,
    along,
    grams,
    slab_products,
    transformed,
    triangle,
)
from polyad.models.tucker.view import View

POWER_STEP_COST = 1e7
"""The multiplications of a pass that take as long as one more step of the power method."""
MOST_POWER_STEPS = 6


def binds_only_the_span(constraints: Sequence[Constraint]) -> bool:
    """Whether any orthonormal basis of feasible loadings obeys the constraints."""
    return all(
        isinstance(own, Orthogonal) or (isinstance(own, Smooth) and own.components is None)
        for own in constraints
    )


@dataclass(frozen=True)
class Structure:
    """A model on given cells. Its state is a factor for each block, then the core's parameters."""

    blocks: Mapping[int, Block]
    core: Core

    @cached_property
    def free(self) -> bool:
        """Whether only the span of each mode's loadings matters."""
        return self.core.free and all(block.free for block in self.blocks.values())

    @cached_property
    def turnable(self) -> list[int]:
        """The modes in which any basis of the loadings will do."""
        blocks = self.blocks.items() if self.core.free else ()
        return [mode for mode, block in blocks if binds_only_the_span(block.constraints)]

    def split(self, state: State) -> tuple[dict[int, Array], State]:
        """The factors by mode, and the core's parameters."""
        return dict(zip(self.blocks, state)), state[len(self.blocks) :]

    def problem(self, view: View) -> "CoreProblem":
        """The least-squares problem."""
        plain = self.free and not view.operand.weighted
        return (Subspaces if plain else CoreProblem)(view, self)


class CoreProblem(Problem):
    """A sweep updates the core, then each reduced mode."""

    def __init__(self, view: View, structure: Structure) -> None:
        self.view, self.structure, self.total = view, structure, view.total
        self.blocks, self.core = structure.blocks, structure.core
        self.changing = ("_rng", "view.stage", *(f"core.{name}" for name in self.core.changing))

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def sweep(self, state: State, penalty: float = 0.0) -> Point:
        factors, parameters = self.structure.split(state)
        for mode in self.structure.turnable:
            # Nothing else holds the basis, which would drift until it is nearly singular.
            factors[mode], back = orthonormal(factors[mode])
            parameters = (along(back.mT, parameters[0], mode),)
        equations = CoreEquations(self.view, dict(factors), self.core.layout)
        parameters = self.core.updated(parameters, equations, penalty)
        core, parts = self.core.value(parameters), []
        for mode, block in self.blocks.items():
            gram, target = loading_equations(self.view, factors, core, mode)
            stiff = gram * (1 + penalty * identity(block.rank)) if penalty else gram
            factor = block.update(stiff, target, factors[mode])[0]
            factors[mode] = self._revived(factor, gram, block)
            diagonal = per_level(gram).diagonal(0, 2, 3).mT
            parts.append(np.vecdot(abs(diagonal) * factor, factor))
        fitted = times_rows(gram, factors[mode])
        loss = self.total + np.vecdot(fitted - 2 * target, factors[mode]).sum(axis=1)
        squares = np.hstack(parts)
        if self.structure.free:
            # Only the principal axes have sizes that do not depend on the basis.
            mean = per_level(gram).mean(axis=1)
            back = triangle(factors[mode]).mT
            squares = abs(np.linalg.eigvalsh(back @ mean @ back.mT))
        return self._point(factors, parameters, loss, squares)

    def _revived(self, factor: Array, gram: Array, block: Block) -> Array:
        """The factor with fresh columns where the core ignores them, so that they can come back."""
        dead = per_level(gram).diagonal(0, 2, 3).sum(axis=1) == 0
        if not dead.any() or not (block.linear and not block.rows.equalities):
            return factor
        return np.where(dead[..., None], self._rng.random(factor.shape), factor)

    def _point(self, factors: Factors, parameters: State, loss: Array, squares: Array) -> Point:
        magnitude = self.total + squares.sum(axis=1)
        rounding = ROUNDING * magnitude
        if not self.view.real:
            # A compression has no residuals to tell exact fits apart by.
            loss = np.where(loss > 4 * rounding, loss, 0.0)
        elif (loss < GRAM_LOSS_SHARE * magnitude).any():
            loss = self.view.misfit(factors, self.core.value(parameters))
            rounding = ROUNDING * np.sqrt(loss) * np.sqrt(magnitude)
        return Point(
            (*factors.values(), *parameters), loss, rounding, np.sqrt(squares / self.total)
        )

    def anneal(self, state: State) -> State:
        """The state after sweeps under a fading penalty, which keeps parts from cancelling."""
        for penalty in PENALTIES:
            state = self.sweep(state, penalty).state
        return state

    def influence(self, state: State) -> State:
        factors, parameters = self.structure.split(state)
        core, inner = self.core.value(parameters) / self.total**0.5, grams(factors)
        own, lengths = [], []
        for mode, factor in factors.items():
            squares = slab_products(transformed(core, inner, mode), core, mode).diagonal(0, 1, 2)
            own.append(np.broadcast_to(np.sqrt(abs(squares))[..., None], factor.shape))
            others = [axis for axis in range(1, core.ndim) if axis != mode + 1]
            lengths.append(np.expand_dims(norms(factor), others))
        return (*own, *self.core.influence(parameters, product(lengths) / self.total**0.5))

    def sweep_cost(self) -> float:
        return sum(self.view.operand.cost(block.rank) for block in self.blocks.values())

    def newton_cost(self, starts: int) -> float:
        if self.structure.free or not self.core.direct(self.view.operand.weighted):
            return np.inf
        return core_newton_cost(self.core, self.sweep_cost(), starts)

    def newton_step(self, state: State, damping: Array) -> tuple[State, Array]:
        factors, parameters = self.structure.split(state)
        moved = core_newton_step(self.view, self.blocks, self.core, factors, parameters, damping)
        return moved, np.full(len(damping), np.inf)


class Subspaces(CoreProblem):
    """A free model without weights: each mode in turn takes steps of the power method."""

    @cached_property
    def _power_steps(self) -> int:
        """With all modes reduced, further steps need no pass. They pay where a pass is dear."""
        steps = 1 + int(self.sweep_cost() / POWER_STEP_COST) * (not self.core.layout.whole)
        return min(steps, MOST_POWER_STEPS)

    def sweep(self, state: State, penalty: float = 0.0) -> Point:
        factors, _ = self.structure.split(state)
        for mode in factors:
            for _ in range(self._power_steps):
                # Of all bases, the polar factor stays nearest to the last one, as momentum needs.
                powered = self.view.powered(factors, mode)
                left, energy, right = np.linalg.svd(powered.mT, full_matrices=False)
                factors[mode] = right.mT @ left.mT
        core = self.view.projected(factors, mode)
        flat = core.reshape(len(core), -1)
        explained = np.vecdot(flat, flat)
        squares = energy * (explained / (energy.sum(axis=1) + TINY))[:, None]
        return self._point(factors, (core,), self.total - explained, squares)

    def influence(self, state: State) -> State:
        *factors, core = state
        return (*(np.ones(factor.shape) for factor in factors), np.zeros(core.shape))


def orthonormal(factor: Array) -> tuple[Array, Array]:
    """Orthonormal rows that vary smoothly with the factor, and the matrix that gives it back."""
    basis, back = np.linalg.qr(factor.mT)
    signs = np.copysign(1.0, back.diagonal(0, 1, 2))[..., None]
    return basis.mT * signs, (back * signs).mT
