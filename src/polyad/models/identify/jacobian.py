"""The null space of the model's Jacobian: the moves of the loadings that leave the model as it is.

Such a move stays within the span of each mode's loadings, unless components are redundant. So each
mode is reduced to that span, and the size of the Jacobian depends only on the rank.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, combinations, pairwise

import numpy as np

from polyad.linalg import TINY, Array, khatri_rao, norms, product, unit_rows, without
from polyad.models.identify.modes import FittedMode, column_space, span

NULL = 1e-12
"""Eigenvalues of JᵀJ, whose diagonal is one, below this are zero."""


class Jacobian:
    """The Jacobian for the ``chosen`` components; the others stand still.

    A *move* holds, mode after mode, each component's change within the mode's span, scaled so that
    its length is that of the change in the model.
    """

    def __init__(
        self, modes: Sequence[FittedMode], chosen: Array, spans: Sequence[Array] = ()
    ) -> None:
        self.modes, self.chosen = modes, chosen
        own = [mode.loadings[chosen] for mode in modes]
        self.spans = spans or [span(loadings).T for loadings in own]
        self.units = [unit_rows(loadings) @ basis for loadings, basis in zip(own, self.spans)]
        self.lengths = [norms(loadings) for loadings in own]
        self.reach = [product(without(self.lengths, mode)) for mode in range(len(modes))]
        edges = [0, *accumulate(unit.size for unit in self.units)]
        self.parts = [slice(*ends) for ends in pairwise(edges)]
        self.cosines = [unit @ unit.T for unit in self.units]
        allowed = [self._allowed(mode) for mode in range(len(modes))]
        self._basis = np.zeros((edges[-1], sum(own.shape[1] for own in allowed)))
        for part, basis, end in zip(self.parts, allowed, accumulate(a.shape[1] for a in allowed)):
            self._basis[part, end - basis.shape[1] : end] = basis
        self._allowed_gram = self._basis.T @ self._gram() @ self._basis

    @property
    def rank(self) -> int:
        """In how many directions the moves can change the model."""
        return int((np.linalg.eigvalsh(self._allowed_gram) >= NULL).sum())

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        values, vectors = np.linalg.eigh(self._allowed_gram)
        return values, self._basis @ vectors

    @property
    def null(self) -> Array:
        """An orthonormal (direction, move) basis of the null space. It includes the scalings."""
        values, vectors = self._spectrum
        return vectors[:, values < NULL].T

    def by_mode(self, moves: Array, mode: int) -> Array:
        """One mode's part of some moves, as (…, component, direction)."""
        return moves[..., self.parts[mode]].reshape(*moves.shape[:-1], *self.units[mode].shape)

    def changes(self, moves: Array, mode: int) -> Array:
        """What some moves add to all of a mode's loadings, as (…, component, level)."""
        result = np.zeros((*moves.shape[:-1], *self.modes[mode].loadings.shape))
        return self._lifted(self.by_mode(moves, mode), mode, result)

    def _lifted(self, reduced: Array, mode: int, result: Array) -> Array:
        reach = self.reach[mode]
        result[..., self.chosen, :] = reduced / (reach + (reach == 0))[:, None] @ self.spans[mode].T
        return result

    def _allowed(self, mode: int) -> Array:
        """An orthonormal basis of the moves in one mode that its H and its equalities permit."""
        fitted, (rank, width) = self.modes[mode], self.units[mode].shape
        basis: Array = np.eye(rank * width)
        if fitted.dependency is not None:
            reach = self.reach[mode] / (self.reach[mode].max() or 1.0)
            matrix = fitted.dependency[:, self.chosen] * reach
            basis = np.kron(column_space(unit_rows(matrix).T, 1e-13), np.eye(width))
            if fitted.estimated is not None and fitted.estimated[:, self.chosen].any():
                profiles = np.linalg.pinv(fitted.dependency.T) @ fitted.loadings @ self.spans[mode]
                rows, columns = np.nonzero(fitted.estimated[:, self.chosen])
                entries = khatri_rao([np.eye(rank)[columns], unit_rows(profiles)[rows]])
                basis = column_space(np.hstack([basis, entries.T]))
        if not any(
            c.strain(fitted.loadings[None], fitted.loadings, fitted.axis) is not None
            for c in fitted.constraints
        ):
            return basis
        moves = np.zeros((basis.shape[1], *fitted.loadings.shape))
        self._lifted(basis.T.reshape(-1, rank, width), mode, moves)
        # In units of the move's own size, a strain of rounding stays one for a weak component too.
        scale = (
            norms((moves / (norms(fitted.loadings)[:, None] + TINY)).reshape(len(moves), -1)) + TINY
        )
        strains = [c.strain(moves, fitted.loadings, fitted.axis) for c in fitted.constraints]
        strain = np.hstack([own for own in strains if own is not None]) / scale[:, None]
        values, vectors = np.linalg.eigh(strain @ strain.T)
        return column_space(unit_rows((basis / scale @ vectors[:, values < 1e-14]).T).T)

    def _gram(self) -> Array:
        """JᵀJ."""
        gram = np.empty((self.parts[-1].stop,) * 2)
        for n, (part, unit) in enumerate(zip(self.parts, self.units)):
            gram[part, part] = np.kron(product(without(self.cosines, n)), np.eye(unit.shape[1]))
        for n, m in combinations(range(len(self.units)), 2):
            link = product([np.ones_like(self.cosines[0]), *without(self.cosines, n, m)])
            cross = np.einsum("rs,si,rj->risj", link, self.units[n], self.units[m])
            gram[self.parts[n], self.parts[m]] = cross = cross.reshape(
                self.units[n].size, self.units[m].size
            )
            gram[self.parts[m], self.parts[n]] = cross.T
        return gram

    def turns(self) -> Array:
        """An orthonormal basis of the null space less the scalings."""
        null = self.null
        turned = []
        for mode, unit in enumerate(self.units):
            own = self.by_mode(null, mode)
            turned.append(
                (own - np.vecdot(own, unit)[..., None] * unit).reshape(len(null), unit.size)
            )
        _, strength, basis = np.linalg.svd(np.hstack(turned), full_matrices=False)
        return basis[strength > 1e-4]

    def escapes(self, mode: int) -> Array:
        """The components that can leave the mode's span, because others make up for them."""
        fitted = self.modes[mode]
        if self.spans[mode].shape[1] == fitted.loadings.shape[1] or fitted.axis.points.size < 2:
            return np.zeros(len(self.chosen), dtype=bool)
        basis = np.eye(len(self.chosen))
        if fitted.dependency is not None:
            basis = column_space(unit_rows(fitted.dependency[:, self.chosen] * self.reach[mode]).T)
        values, vectors = np.linalg.eigh(basis.T @ product(without(self.cosines, mode)) @ basis)
        return norms(basis @ vectors[:, values < NULL]) > 1e-4

    def towards(self, target: Sequence[Array]) -> Array:
        """The Gauss-Newton move towards the model of other (component, level) loadings."""
        theirs = [own[self.chosen] @ basis for own, basis in zip(target, self.spans)]
        sizes = product(self.lengths)[:, None]
        slope = []
        for mode, unit in enumerate(self.units):
            overlaps = [self.units[m] @ theirs[m].T for m in without(range(len(theirs)), mode)]
            mine = product(without(self.cosines, mode)) @ (sizes * unit)
            slope.append((product(overlaps) @ theirs[mode] - mine).ravel())
        values, vectors = self._spectrum
        values, vectors = values[values >= NULL], vectors[:, values >= NULL]
        return vectors @ (np.concatenate(slope) @ vectors / values)
