"""PARAFAC2 without a constraint on the varying mode, as a problem for the engine."""

from collections.abc import Sequence

import numpy as np

from polyad.constraints import Block
from polyad.engine import Point, Problem, State
from polyad.linalg import Array, norms, product, solve_rows, without
from polyad.models.multilinear.problem import Multilinear
from polyad.models.parafac2.newton import newton_cost, newton_step
from polyad.models.parafac2.slabs import Held, Slabs, flat, mixed, with_scores
from polyad.models.parafac2.unequal import best_frames, best_mixing

NUDGE = 1e-7


class Kept(Block):
    """The block of a mode whose loadings are held."""

    def update(
        self,
        gram: Array,
        target: Array,
        current: Array,
        dependency: Array | None = None,
        hold: bool = False,
    ) -> tuple[Array, None]:
        return current, None


class Profiled(Problem):
    """A step in the profiles, then a PARAFAC sweep of the other modes.

    With ``Kept`` shared modes the cross-product is held too, which leaves each sample's own part.
    """

    changing = ("_rest._rng",)

    def __init__(self, slabs: Slabs, blocks: Sequence[Block]) -> None:
        self.slabs, self.blocks, self.total = slabs, blocks, slabs.total
        self.rank, self.hold = blocks[0].rank, isinstance(blocks[-1], Kept)
        self.samples = len(slabs.layout.present)
        # One object for all sweeps, so that it revives dead components with new random numbers.
        self._rest = Multilinear(slabs.operand, blocks)

    def sweep_rest(self, held: Held, factors: Sequence[Array]) -> Point:
        """The point after a sweep of all modes but the varying one."""
        self._rest.operand = held
        return self._rest.sweep(tuple(factors))

    def nearest_frames(self, matrices: Array) -> Array:
        """Each sample's nearest orthonormal rows."""
        from polyad.kernels.polar import polar

        return polar(matrices, self.slabs.layout.present)

    def sweep_cost(self) -> float:
        return 2 * self.slabs.operand.cost(self.rank)

    def reach(self, factors: Sequence[Array]) -> list[Array]:
        """How much a unit change in each entry of a PARAFAC model's factors moves it."""
        lengths = [norms(factor)[..., None] for factor in factors]
        return [
            np.broadcast_to(product(without(lengths, mode)) / self.total**0.5, factor.shape)
            for mode, factor in enumerate(factors)
        ]


class Direct(Profiled):
    """Each sample's profiles are ``mixing @ frame``, where its frame has orthonormal rows.

    The state is the frames, the (start, component, direction) mixing, and the other factors. Where
    a slab's rows have equal weights, the best frames follow from the rest, whatever they were.
    """

    def sweep(self, state: State) -> Point:
        frames, mixing, scores, *shared = state
        grams, targets = self.slabs.grams(shared), self.slabs.targets(shared)
        # A score of zero leaves its profile open. The nudge picks the one that would revive it.
        nudged = scores
        if not scores.all():
            nudged = scores + NUDGE * norms(scores)[..., None] * (scores == 0)
        targets = targets * nudged[..., None]
        if grams.shape[2] > 1:
            grams = with_scores(grams, nudged)
            frames = best_frames(grams, targets, mixing, frames, self.nearest_frames)
            mixing = mixing if self.hold else best_mixing(grams, targets, frames)
        else:
            frames = self.nearest_frames(mixed(mixing.mT, targets))
            if not self.hold:
                gram = (
                    grams[:, 0, 0] * (nudged @ nudged.mT)
                    if grams.shape[1] == 1
                    else with_scores(grams, nudged).sum(axis=(1, 2))
                )
                mixing = solve_rows(gram, flat(targets) @ flat(frames).mT)
        held = Held(self.slabs, mixed(mixing, frames), mixing @ mixing.mT)
        point = self.sweep_rest(held, [scores, *shared])
        return Point((frames, mixing, *point.state), *point[1:])

    def influence(self, state: State) -> State:
        frames, *factors = state
        reach = self.reach(factors)
        if self.slabs.mask is None:
            return np.zeros(frames.shape), *reach
        sizes = norms((reach[1] * factors[1]).mT) / self.rank**0.5
        return np.broadcast_to(sizes[:, None, :, None], frames.shape), *reach

    def newton_cost(self, starts: int) -> float:
        return newton_cost(self.slabs, self.rank, starts)

    def newton_step(self, state: State, damping: Array) -> tuple[State, Array]:
        moved = newton_step(self.slabs, self.blocks, state, damping, self.hold)
        return moved, np.full(len(damping), np.inf)
