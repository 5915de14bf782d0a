"""The directions in which one mode's loadings can move, for a Gauss-Newton step."""

import numpy as np

from polyad.constraints import Block
from polyad.constraints.block import profiles_of
from polyad.linalg import TINY, Array, congruent, identity, norms, times_rows, unit_rows

# An active constraint acts as a stiff spring. Unlike elimination, that needs no care when the
# active constraints depend on each other, and the next sweep makes them exact again.
STIFFNESS = 1e5


class Tangent:
    """One mode's own block of the Newton system, in units that give it a diagonal of ones.

    ``reach`` converts the loadings of each component to those units, ``cosines`` is the block for
    one level, and ``scaled`` is the factor with its levels weighted.
    """

    def __init__(
        self,
        block: Block,
        factor: Array,
        scaled: Array,
        dependency: Array | None,
        reach: Array,
        cosines: Array,
        damping: Array,
    ) -> None:
        self._restraint = damping[:, None, None] * identity(block.rank)
        if len(block.rows):
            normals = unit_rows(block.rows.coefficients / reach[:, None])
            springs = (normals[..., None] * normals[..., None, :]).reshape(*normals.shape[:2], -1)
            held = (STIFFNESS * block.held_rows(factor)) @ springs
            self._restraint = self._restraint[:, None] + held.reshape(
                len(held), -1, *cosines.shape[1:]
            )
            cosines = cosines[:, None]
        own = cosines + self._restraint
        matrix = block.pattern if dependency is None else dependency
        if matrix is None and len(block.rows):
            from polyad.kernels.inverse import inverted

            self._inverse = inverted(own)
        elif matrix is None:
            self._inverse = np.linalg.inv(own)
        else:
            basis = np.linalg.qr((matrix * reach[:, None]).mT)[0]
            self._inverse = congruent(basis, np.linalg.inv(congruent(basis.mT, own)))
        self._dependency = dependency
        self._extra: Array | None = None
        if dependency is not None:
            assert block.pattern is not None
            self._free_entries(block, profiles_of(scaled, dependency), reach, own, damping)

    def _free_entries(
        self, block: Block, profiles: Array, reach: Array, own: Array, damping: Array
    ) -> None:
        """Add the moves of H's free entries, less what the profiles can do on their own."""
        assert block.pattern is not None and self._dependency is not None
        self._rows, self._columns = rows, columns = np.nonzero(np.isnan(block.pattern))
        starts, _, levels = profiles.shape
        moves = np.zeros((len(rows), starts, block.rank, levels))
        moves[np.arange(len(rows)), :, columns] = unit_rows(profiles)[:, rows].transpose(1, 0, 2)
        self._entry_scale = 1 / (norms(profiles)[:, rows] * reach[:, columns] + TINY)
        moves = np.stack([m - times_rows(self._inverse, times_rows(own, m)) for m in moves], axis=1)
        pushed = np.stack([times_rows(own, move) for move in moves.transpose(1, 0, 2, 3)], axis=1)
        self._extra, self._pushed = (
            moves.reshape(starts, len(rows), -1),
            pushed.reshape(starts, len(rows), -1),
        )
        stiffness = np.broadcast_to(damping[:, None], (starts, len(rows)))
        if block.nonneg_pattern:
            stiffness = stiffness + STIFFNESS * (self._dependency[:, rows, columns] <= 0)
        normal = self._extra @ self._pushed.mT
        self._extra_inverse = np.linalg.inv(
            normal + (1e-3 * stiffness[..., None] + 1e-10) * identity(len(rows))
        )

    def solve(self, slope: Array) -> Array:
        """The best step if the other modes stood still."""
        step = times_rows(self._inverse, slope)
        if self._extra is None:
            return step
        entries = self._extra_inverse @ (self._extra @ slope.reshape(len(slope), -1, 1))
        return step + (self._extra.mT @ entries).reshape(step.shape)

    def restraint(self, step: Array) -> Array:
        """The force with which the damping and the springs resist a step."""
        return times_rows(self._restraint, step)

    def response(self, unit: Array, cosines: Array) -> Array:
        """The matrix of S ↦ unit · solve(S · unit)ᵀ, on flattened R × R matrices."""
        starts, rank, levels = unit.shape
        if self._inverse.ndim == 3:
            response = cosines.reshape(starts, -1, 1) @ self._inverse.reshape(starts, 1, -1)
        else:
            pairs = (unit[:, :, None] * unit[:, None]).reshape(starts, -1, levels)
            response = pairs @ self._inverse.reshape(starts, levels, -1)
        response = response.reshape(starts, *[rank] * 4).transpose(0, 1, 3, 4, 2)
        response = response.reshape(starts, rank**2, rank**2)
        if self._extra is None:
            return response
        seen = self._extra.reshape(starts, -1, rank, levels) @ unit[:, None].mT
        flat, turned = seen.reshape(starts, -1, rank**2), seen.mT.reshape(starts, -1, rank**2)
        return response + turned.mT @ self._extra_inverse @ flat

    def dependency_after(self, step: Array) -> Array:
        """H after the part of a step that the profiles cannot make."""
        assert self._dependency is not None
        entries = self._extra_inverse @ (self._pushed @ step.reshape(len(step), -1, 1))
        result = self._dependency.copy()
        result[:, self._rows, self._columns] += entries[..., 0] * self._entry_scale
        return result
