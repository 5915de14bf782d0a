"""The feasible solutions of a model with two modes, whose surface has a closed form.

With any invertible T, the loadings T P and T⁻ᵀ S give the same model. So the walks of ``bands``
need no Jacobian here, and all of them run as one batch. A *mixing* is T and T⁻ᵀ, stacked.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from polyad.linalg import TINY, Array, identity, norms, unit_rows
from polyad.models.identify.bands import BREACH, ERRORS_ALLOWED, MOST_ERROR, MOST_STEPS
from polyad.models.identify.modes import FittedMode, column_space

ROUNDS = 3
"""Each round pushes every column up and down at a few more levels, from the best place yet."""
LONGEST_STEP, SHORTEST_STEP, LEAST_GAIN = 0.25, 1e-3, 2e-4
NEAREST = 4
"""How many of a column's inequalities a step heeds, for each component."""
HOLDING = 1e8
"""The weight of the equalities in a step, which makes them all but exact."""
BATCH_CELLS = 4e6
"""How many numbers the walks of one batch may hold."""


class Mixings:
    """The walks among the mixings within ``groups``. ``pinned`` components have a set scale."""

    def __init__(
        self, modes: Sequence[FittedMode], groups: Sequence[Array], noise: float, pinned: Array
    ) -> None:
        self.modes, self.noise, self.pinned, self.rank = modes, noise, pinned, len(pinned)
        self.moving = np.concatenate(groups)
        pairs = [a * self.rank + b for group in groups for a in group for b in group]
        self.steps = np.eye(self.rank**2)[pairs].reshape(-1, self.rank, self.rank)
        """A basis of the changes E that turn T into (I + E) T."""
        self.grams = np.array([own.loadings @ own.loadings.T for own in modes])
        self.origin = np.array([[identity(self.rank)] * 2])
        self.fitted_lengths, self.fitted_errors = self._sizes(self.origin)
        self.equalities = [self._equalities(own) for own in modes]

    def visited(self) -> Iterator[Array]:
        """Batches of feasible mixings, scaled so that free columns keep their fitted lengths."""
        ends, levels = self.origin, [_spread_levels(own.loadings) for own in self.modes]
        rows = sum(own.loadings.shape[1] for own in self.modes)
        cells = self.rank**2 * (rows + 2 * NEAREST * self.rank**2)
        for turn in range(ROUNDS):
            aims = np.array(
                [
                    np.einsum("m,r,t->mrt", identity(2)[mode], identity(self.rank)[column], aim)
                    for mode, own in enumerate(levels)
                    for level in own.T[turn % own.shape[1] :: ROUNDS]
                    for aim in (level, -level)
                    for column in self.moving
                ]
            )
            for some in np.array_split(
                aims, min(int(len(aims) * cells / BATCH_CELLS) + 1, len(aims))
            ):
                best = np.tensordot(some, self._scaled(ends), ([1, 2, 3], [1, 2, 3])).argmax(axis=1)
                reached = ends[best]
                yield from self._walk(reached, some)
                ends = np.concatenate([ends, reached])

    def _walk(self, reached: Array, aims: Array) -> Iterator[Array]:
        """Raise each aim's product with a mixing. ``reached`` follows the feasible places."""
        here, going = reached.copy(), np.arange(len(aims))
        stride = np.full(len(aims), LONGEST_STEP)
        for _ in range(MOST_STEPS):
            change, gain, length = self._step(here[going], aims[going], stride[going])
            first = (identity(self.rank) + change) @ here[going, 0]
            there = np.stack([first, np.linalg.pinv(first).mT], axis=1)
            breach = self._breach(there)
            # The next step mends the little by which curvature spoilt this one.
            taken, feasible = breach < 100 * BREACH, breach < 10 * BREACH
            here[going[taken]], reached[going[feasible]] = there[taken], there[feasible]
            stride[going] = np.where(
                taken, np.minimum(1.5 * stride[going], LONGEST_STEP), length / 2
            )
            yield self._scaled(there[feasible])
            done = (gain < LEAST_GAIN) & (breach < BREACH) | (stride[going] < SHORTEST_STEP)
            if not len(going := going[~done]):
                return

    def _step(self, here: Array, aims: Array, stride: Array) -> tuple[Array, Array, Array]:
        """The feasible E nearest to a stride towards the aims, with its gain and its length."""
        from polyad.kernels.quadratic import solve_constrained

        count, lengths = len(here), self._sizes(here)[0]
        # (walk, step, mode, component, fitted component)
        moves = np.stack([self.steps, -self.steps.mT], axis=1) @ here[:, None]
        relative = moves / lengths[:, None, ..., None]
        flat, bent = (
            own.reshape(count, len(self.steps), -1) for own in (relative, relative @ self.grams)
        )
        metric = flat @ bent.mT
        units = here / lengths[..., None]
        along = np.vecdot(aims, units) * ~self.pinned
        slope = (flat @ (aims - along[..., None] * units @ self.grams).reshape(count, -1, 1))[
            ..., 0
        ]
        steepest = np.linalg.solve(metric, slope[..., None])[..., 0]
        steepness = np.sqrt(abs(np.vecdot(slope, steepest)))
        target = (stride / np.maximum(steepness, 1e-3))[:, None, None] * slope[..., None]
        gram, effects, bounds = metric, [], []
        for mode, missed in enumerate(self._missed(here)):
            strain = moves[:, :, mode].reshape(count, len(self.steps), -1) @ self.equalities[mode]
            gram = gram + HOLDING * strain @ strain.mT
            target = target - HOLDING * strain @ missed[..., None]
        for mode, columns, normals, margins in self._inequalities(here):
            reach = np.sqrt(
                abs(
                    np.einsum(
                        "wclr,wclr,r->wcl", normals, normals, self.fitted_lengths[0, mode] ** -2
                    )
                )
            )
            heeded = min(NEAREST * self.rank, margins.shape[2])
            near = np.argpartition(margins / (reach + TINY**0.5), heeded - 1)[..., :heeded]
            normals = np.take_along_axis(normals, near[..., None], axis=2)
            own = normals @ relative[:, :, mode, columns].transpose(0, 2, 3, 1)
            effects.append(own.reshape(count, -1, len(self.steps)))
            bounds.append(-np.take_along_axis(margins, near, axis=2).reshape(count, 1, -1))
        rows = np.concatenate(effects, axis=1), np.concatenate(bounds, axis=2)
        step = np.nan_to_num(solve_constrained(gram, target, *rows, 0)[0])
        length = np.sqrt(abs(step.mT @ metric @ step))[:, 0, 0]
        step = step[..., 0] * np.minimum(1.0, 2 * stride / (length + TINY**0.5))[:, None]
        return np.tensordot(step, self.steps, 1), np.vecdot(step, slope), np.minimum(length, stride)

    def _sizes(self, mixings: Array) -> tuple[Array, Array]:
        """The (walk, mode, component) lengths, and the errors of loadings as shares of them."""
        grams = mixings @ self.grams @ mixings.mT
        lengths = np.sqrt(abs(grams.diagonal(0, 2, 3))) + TINY**0.25
        cosines = grams / lengths[..., None] / lengths[..., None, :] + 1e-12 * identity(self.rank)
        variances = self.noise * np.linalg.inv(cosines[:, ::-1]).diagonal(0, 2, 3)
        return lengths, np.sqrt(abs(variances)) / lengths.prod(axis=1, keepdims=True)

    def _scaled(self, mixings: Array) -> Array:
        ratios = np.where(self.pinned, 1.0, self.fitted_lengths / self._sizes(mixings)[0])
        return mixings * ratios[..., None]

    def _inequalities(
        self, mixings: Array, with_normals: bool = True
    ) -> Iterator[tuple[int, Array, Array, Array]]:
        """Each constraint's mode and columns, and its normals and margins by walk and column."""
        lengths, errors = self._sizes(mixings)
        # Mixing columns mixes their noise too.
        slack = ERRORS_ALLOWED * np.maximum(np.minimum(errors, MOST_ERROR), self.fitted_errors)
        for mode, own in enumerate(self.modes):
            for constraint in own.constraints:
                columns = np.intersect1d(constraint.columns(self.rank), self.moving)
                units = mixings[:, mode, columns] / lengths[:, mode, columns, None]
                like = (units @ own.loadings).reshape(-1, own.loadings.shape[1])
                basis = np.broadcast_to(own.loadings[:, None], (self.rank, *like.shape))
                stack = np.concatenate([like[None], basis[: self.rank * with_normals]])
                if len(like) and (found := constraint.margins(stack, like, own.axis)) is not None:
                    found = found.reshape(len(stack), *units.shape[:2], -1)
                    margins = found[0] + 1e-7 + slack[:, mode, columns, None]
                    yield mode, columns, np.moveaxis(found[1:], 0, -1), margins

    def _equalities(self, mode: FittedMode) -> Array:
        """Columns to which a change of the mode's matrix must be orthogonal."""
        lengths = norms(mode.loadings) + TINY**0.25
        ratios = np.outer(lengths, 1 / lengths).reshape(-1, 1)
        moves = (np.eye(self.rank**2) * ratios).reshape(-1, self.rank, self.rank) @ mode.loadings
        found = [own.strain(moves, mode.loadings, mode.axis) for own in mode.constraints]
        stated = [own for own in found if own is not None]
        return column_space(np.hstack([np.zeros((len(moves), 1)), *stated]), 1e-7) / ratios

    def _missed(self, mixings: Array) -> list[Array]:
        changes = (mixings - self.origin).reshape(len(mixings), 2, -1)
        return [changes[:, mode] @ own for mode, own in enumerate(self.equalities)]

    def _breach(self, mixings: Array) -> Array:
        short = [
            -own.min(axis=(1, 2), initial=0.0) for *_, own in self._inequalities(mixings, False)
        ]
        return np.max([*short, *map(norms, self._missed(mixings))], axis=0)


def _spread_levels(loadings: Array) -> Array:
    """The loadings of some strong levels, whose directions lie as far apart as can be."""
    seen = column_space(unit_rows(loadings).T)
    strong = np.flatnonzero(norms(seen) > 0.1 * norms(seen).max())
    directions, chosen = unit_rows(seen[strong]), [int(norms(seen[strong]).argmax())]
    # Directions multiply with the rank, but so does the cost of each.
    rank = len(loadings)
    while len(chosen) < min(len(strong), ROUNDS * min((rank - 1) ** 2, max(2, 200 // rank**2))):
        chosen.append(int(abs(directions @ directions[chosen].T).max(axis=1).argmin()))
    return loadings[:, strong[chosen]] / norms(seen[strong[chosen]])
