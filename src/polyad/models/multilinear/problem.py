"""The PARALIND loss as a problem for the engine."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from polyad.constraints import Block, Orthogonal
from polyad.engine import Point, Problem, State
from polyad.linalg import Array, averaging, identity, norms, product, times_rows, without
from polyad.models.multilinear.newton import inner, newton_cost, newton_steps
from polyad.operands import Operand

ROUNDING = 4e-16
# Below this share of the terms that it is the difference of, a loss from Gram matrices is too
# rough to show a relative change of 1e-8.
GRAM_LOSS_SHARE = 1e-7
PENALTIES = np.geomspace(1e-1, 1e-3, 16)


class Multilinear(Problem):
    """The state is one factor for each mode, then one H for each mode in which it is estimated."""

    changing: tuple[str, ...] = ("_rng",)

    def __init__(self, operand: Operand, blocks: Sequence[Block]) -> None:
        self.operand, self.blocks, self.total = operand, blocks, operand.total
        self.modes, self.rank = len(blocks), blocks[0].rank
        self._constrained = any(block.constraints for block in blocks)

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def sweep(self, state: State) -> Point:
        return evaluate(self.operand, *self._update_all(state, 0.0))

    def anneal(self, state: State) -> State:
        """The state after sweeps under a fading penalty on the size of the components.

        The penalty keeps a start out of the valleys in which components grow and cancel. On
        flow-injection data, that triples the share of starts that reach the optimum.
        """
        for penalty in PENALTIES:
            factors, _, _, dependencies = self._update_all(state, penalty)
            state = (*factors, *dependencies)
        return state

    def _update_all(
        self, state: State, penalty: float, first: int = 0
    ) -> tuple[list[Array], Array, Array, State]:
        factors, dependencies = split_state(state, self.blocks)
        for mode, block in enumerate(self.blocks[first:], first):
            gram, target = self.operand.gram(factors, mode), self.operand.contract(factors, mode)
            if penalty:
                gram = gram * (1 + penalty * identity(self.rank))
            factor, dependency = block.update(gram, target, factors[mode], dependencies.get(mode))
            if self._constrained:
                factor = self._revived(factor, gram, block, dependency)
            factors[mode] = factor
            if dependency is not None:
                dependencies[mode] = dependency
        return factors, gram, target, tuple(dependencies.values())

    def _revived(self, factor: Array, gram: Array, block: Block, dependency: Array | None) -> Array:
        """The factor with fresh columns for components that a constraint has zeroed elsewhere.

        That leaves the model as it is, and gives those components a chance to come back.
        """
        diagonal = gram.diagonal(0, -2, -1)
        if (
            diagonal.all()
            or block.rows.equalities
            or isinstance(next(iter(block.constraints), None), Orthogonal)
        ):
            return factor
        alive = (diagonal if gram.ndim == 3 else diagonal.sum(axis=1)) @ block.sharing > 0
        if alive.all():
            return factor
        drawn = self._rng.standard_normal(factor.shape)
        fresh, _ = block.project(
            np.where(block.signed[:, None], abs(drawn), drawn), dependency, hold=True
        )
        return np.where(alive[..., None], factor, fresh)

    def influence(self, state: State) -> State:
        factors, dependencies = split_state(state, self.blocks)
        lengths = [norms(factor) for factor in factors]
        reach = [product(without(lengths, mode)) / self.total**0.5 for mode in range(self.modes)]
        return (
            *(np.broadcast_to(r[..., None], factor.shape) for r, factor in zip(reach, factors)),
            *(np.zeros_like(dependency) for dependency in dependencies.values()),
        )

    def sweep_cost(self) -> float:
        return 2 * self.operand.cost(self.rank)

    def newton_cost(self, starts: int) -> float:
        return newton_cost(self.operand, self.blocks, starts)

    def newton_step(self, state: State, damping: Array) -> tuple[State, Array]:
        factors, dependencies = split_state(state, self.blocks)
        self.operand.expect(factors, range(self.modes))
        slopes = [self._slope(factors, mode, dependencies.get(mode)) for mode in range(self.modes)]
        steps, turned = newton_steps(
            self.operand, self.blocks, factors, dependencies, slopes, damping
        )
        moved = [factor + step for factor, step in zip(factors, steps)]
        if self._constrained:
            # The step cannot see what releasing a constraint would gain.
            return (*self._balanced(moved), *turned), np.full(len(damping), np.inf)
        return (*moved, *turned), 2 * abs(inner(slopes, steps))[:, 0, 0]

    def _balanced(self, factors: list[Array]) -> list[Array]:
        """The same model, with each component about equally long in the modes that allow it.

        Steps that constraints undo could otherwise shift scale between modes until it overflows.
        """
        lengths = np.array([norms(factor) for factor in factors])
        logs, shifts = np.log(lengths + (lengths == 0)), np.zeros(lengths.shape)
        for mean, open_ in self._exchanges:
            own = (logs + shifts) @ mean
            shifts += open_ * ((open_ * own).sum(axis=0) / np.maximum(open_.sum(axis=0), 1) - own)
        return [factor * np.exp(shift)[..., None] for factor, shift in zip(factors, shifts)]

    @cached_property
    def _exchanges(self) -> list[tuple[Array, Array]]:
        """Sets of components that change scale as one, and the modes in which they may."""
        linked = averaging(np.vstack([block.sharing > 0 for block in self.blocks]))
        pinned = np.array([block.pinned for block in self.blocks])[:, None]
        alone = np.array([block.sharing.diagonal() == 1 for block in self.blocks])[:, None]
        return [(linked, pinned @ linked == 0), (identity(self.rank), alone & ~pinned)]

    def _slope(self, factors: Sequence[Array], mode: int, dependency: Array | None) -> Array:
        """Minus half the gradient of the loss in one mode's loadings."""
        gram, target = self.operand.gram(factors, mode), self.operand.contract(factors, mode)
        block, factor = self.blocks[mode], factors[mode]
        if block.linear:
            return target - times_rows(gram, factor)
        # The Newton system does not know this mode's constraints. The pull towards its exact
        # update, unlike the gradient, vanishes at a constrained optimum.
        return times_rows(gram, block.update(gram, target, factor, dependency)[0] - factor)


def split_state(state: State, blocks: Sequence[Block]) -> tuple[list[Array], dict[int, Array]]:
    """The factors, and the estimated H by mode."""
    estimated = [mode for mode, block in enumerate(blocks) if block.estimated]
    return list(state[: len(blocks)]), dict(zip(estimated, state[len(blocks) :]))


def evaluate(
    operand: Operand, factors: Sequence[Array], gram: Array, target: Array, extras: State = ()
) -> Point:
    """The point at the factors, given the normal equations of their last mode."""
    last, total = factors[-1], operand.total
    if gram.ndim == 3:
        fitted, squares = gram @ last, gram.diagonal(0, 1, 2) * np.vecdot(last, last)
    else:
        fitted, squares = times_rows(gram, last), np.vecdot(gram.diagonal(0, 2, 3).mT * last, last)
    loss = total + np.vecdot(fitted - 2 * target, last).sum(axis=1)
    magnitude = total + squares.sum(axis=1)
    rounding = ROUNDING * magnitude
    if (loss < GRAM_LOSS_SHARE * magnitude).any():
        loss = operand.residual(factors)
        rounding = ROUNDING * np.sqrt(loss) * np.sqrt(magnitude)
    return Point((*factors, *extras), loss, rounding, np.sqrt(squares / total))
