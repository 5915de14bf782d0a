"""What the modes are for, and which rows each sample's slab has."""

from dataclasses import dataclass
from math import prod

import numpy as np

from polyad.cells import Cells
from polyad.errors import InputError
from polyad.linalg import Array, without


@dataclass(frozen=True)
class Layout:
    """It describes ``cells.operand()``, which lacks the levels without any observed cell."""

    varying: int
    others: tuple[int, ...]
    """The sample mode, then the shared modes with the longest last."""
    present: Array
    """(sample, level): one for a row with any observed cell, else zero."""
    uniform: bool
    """Whether every cell of those rows has weight one."""

    @staticmethod
    def of(cells: Cells, sample: int, varying: int, rank: int) -> "Layout":
        """The layout, if every slab is large enough for ``rank`` components."""
        labels, used = cells.labels, [counts > 0 for counts in cells.counts]
        sizes = [int(own.sum()) for own in used]
        shared = sorted(without(range(len(sizes)), sample, varying), key=lambda mode: sizes[mode])
        present = np.ones((sizes[sample], sizes[varying]))
        if cells.observed is not None:
            seen = cells.seen(*sorted([sample, varying]))
            present *= (seen if sample < varying else seen.T)[used[sample]][:, used[varying]]
        rows, columns = present.sum(axis=1), prod(sizes[mode] for mode in shared)
        if (short := rows < rank).any():
            slabs = labels.name_levels(sample, np.flatnonzero(used[sample])[short])
            raise InputError(
                f"{rank} components need at least {rank} observed levels of "
                f"{labels.modes[varying]!r} in every slab, and {labels.modes[sample]} {slabs} "
                f"{'has only' if short.sum() == 1 else 'have as few as'} {rows.min():.0f}. Leave "
                f"out such samples, or use a rank of at most {rows.min():.0f}"
            )
        if columns < rank:
            first = labels.name_levels(sample, np.flatnonzero(used[sample])[:1])
            names = " × ".join(repr(labels.modes[mode]) for mode in shared)
            raise InputError(
                f"{rank} components need at least {rank} observed levels of {names} in every "
                f"slab, or the data cannot tell their profiles apart. Each slab, from "
                f"{labels.modes[sample]} {first} on, has only {columns}. "
                f"Use a rank of at most {columns}"
            )
        plain = cells.weights is None or np.isin(cells.weights, (0, 1)).all()
        uniform = plain and cells.count == rows.sum() * columns
        return Layout(varying, (sample, *shared), present, bool(uniform))
