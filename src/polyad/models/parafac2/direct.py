"""PARAFAC2 without a constraint on the varying mode, as a problem for the engine."""

from collections.abc import Sequence

import numpy as np

from polyad.constraints import Block
from polyad.engine import Point, Problem, State
from polyad.linalg import TINY, Array, identity, norms, product, solve_rows, without
from polyad.models.multilinear.problem import Multilinear
from polyad.models.parafac2.newton import newton_cost, newton_step
from polyad.models.parafac2.slabs import Held, Slabs, flat, mixed, times_grams

NUDGE = 1e-7
ROUNDS_WITH_WEIGHTS = 3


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

    def __init__(self, slabs: Slabs, blocks: Sequence[Block]) -> None:
        self.slabs, self.blocks, self.total = slabs, blocks, slabs.total
        self.rank, self.hold = blocks[0].rank, isinstance(blocks[-1], Kept)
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
        unequal = grams.shape[2] > 1
        bound = self._bound(grams) if unequal else grams
        if bound.shape[1] == 1:
            gram = bound[:, 0, 0] * (scores @ scores.mT)
        else:
            gram = np.einsum("skrt,srk,stk->srt", bound[:, :, 0], scores, scores)
        # A score of zero leaves its profile open. The nudge picks the one that would revive it.
        nudged = (
            scores if scores.all() else scores + NUDGE * norms(scores)[..., None] * (scores == 0)
        )
        excess = bound - grams
        for _ in range(ROUNDS_WITH_WEIGHTS if unequal else 1):
            target = targets
            if unequal:
                target = targets + times_grams(excess, mixed(mixing, frames) * scores[..., None])
            frames = self.nearest_frames(mixed(mixing.mT, target * nudged[..., None]))
            if not self.hold:
                mixing = solve_rows(gram, flat(target * scores[..., None]) @ flat(frames).mT)
        held = Held(self.slabs, mixed(mixing, frames), mixing @ mixing.mT)
        point = self.sweep_rest(held, [scores, *shared])
        return Point((frames, mixing, *point.state), *point[1:])

    def _bound(self, grams: Array) -> Array:
        """For each sample, a Gram matrix that exceeds those of all its rows.

        It gives a loss that lies above the real one and touches it at the current profiles.
        """
        rank, mean = self.rank, grams.mean(axis=2)
        mean = mean * (1 + 1e-10 * identity(rank)) + TINY**0.5 * identity(rank)
        whiten = np.linalg.inv(np.linalg.cholesky(mean))
        both = np.einsum("skpr,skqt->skrtpq", whiten, whiten).reshape(*mean.shape[:2], rank**2, -1)
        white = grams.reshape(*grams.shape[:3], -1) @ both
        # No eigenvalue lies further above their mean than √(R − 1) standard deviations.
        centre = white @ identity(rank).ravel() / rank
        variance = np.maximum(np.vecdot(white, white) / rank - centre**2, 0.0)
        largest = (centre + np.sqrt((rank - 1) * variance)).max(axis=2)
        return (mean * largest[..., None, None])[:, :, None]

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
