"""The constraints of the varying mode, applied to each sample on its own rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.constraints import Block, Constraint, NonNeg
from polyad.errors import InputError
from polyad.linalg import Array, identity
from polyad.models.padding import own_positions
from polyad.models.parafac2.layout import Layout


class Varying:
    """One ``Block`` for each set of samples that have the same rows, at the same positions."""

    def __init__(
        self, cells: Cells, layout: Layout, rank: int, constraints: Sequence[Constraint]
    ) -> None:
        labels, sample, axis = cells.labels, layout.others[0], cells.axis(layout.varying)
        self.constraints, self.present = constraints, layout.present > 0
        self.groups: list[tuple[Any, Any, Block]] = []
        if all(isinstance(constraint, NonNeg) for constraint in constraints):
            # An absent row has a target of zero, which such a block keeps.
            self.groups.append((slice(None), slice(None), Block(axis, rank, constraints)))
        else:
            fitted = np.flatnonzero(cells.axis(sample).used)
            positions = np.nan_to_num(own_positions(labels, sample, layout.varying)[fitted])
            marks = np.hstack([self.present, positions[:, axis.used] * self.present])
            _, firsts, kinds = np.unique(marks, axis=0, return_index=True, return_inverse=True)
            for kind, first in enumerate(firsts):
                used = axis.used.copy()
                used[axis.used] = self.present[first]
                try:
                    block = Block(
                        replace(axis, positions=positions[first], used=used), rank, constraints
                    )
                except InputError as error:
                    name = labels.name_levels(sample, [fitted[first]])
                    raise InputError(f"in {labels.modes[sample]} {name}, {error}") from None
                self.groups.append((np.flatnonzero(kinds == kind), self.present[first], block))
        self.block = self.groups[0][2]
        """One of the blocks, for what they have in common."""

    def update(self, gram: Array, target: Array, current: Array) -> Array:
        """The profiles after an update, for Gram matrices by start, sample and level (or one)."""
        result = np.zeros(target.shape)
        for samples, rows, block in self.groups:
            own, before = (a.swapaxes(1, 2)[:, samples][..., rows] for a in (target, current))
            grams = gram[:, samples, 0] if gram.shape[2] == 1 else gram[:, samples][:, :, rows]
            stacked = (a.reshape(-1, *a.shape[2:]) for a in (grams, own, before))
            found = block.update(*stacked)[0].reshape(own.shape).swapaxes(1, 2)  # type: ignore[arg-type]
            if isinstance(samples, slice):
                return found * self.present
            result[:, :, samples[:, None], np.flatnonzero(rows)] = found
        return result

    def project(self, profiles: Array) -> Array:
        """Feasible profiles near the given ones."""
        starts, rank, samples, _ = profiles.shape
        gram = np.broadcast_to(identity(rank), (starts, samples, 1, rank, rank))
        return self.update(gram, profiles, profiles)

    def finished(self, profiles: Array) -> Array:
        """One start's as (sample, level, component) on every level: NaN where absent, and exact."""
        result = np.empty((len(self.present), len(self.block.axis.used), len(profiles)))
        for samples, rows, block in self.groups:
            for sample in np.arange(len(result))[samples]:
                result[sample] = block.finished(profiles[:, sample, rows]).T
        observed = np.zeros(result.shape[:2], dtype=bool)
        observed[:, np.any([block.axis.used for *_, block in self.groups], axis=0)] = self.present
        result[~observed] = np.nan
        return result
