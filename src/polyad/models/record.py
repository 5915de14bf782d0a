"""What a fit keeps of its search and of its cells."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from polyad.cells import Cells
from polyad.chunks import chunk_shape, is_lazy
from polyad.engine import Search, StopReason
from polyad.labels import Stored
from polyad.linalg import without
from polyad.models.options import Options

INHERITED = ("weights", "covered")


@dataclass(frozen=True)
class Record:
    """How the search went."""

    loss: float
    total: float
    stop_reason: str
    options: Options
    starts: tuple[tuple[float, int, str, bool], ...]
    """Each start's loss, iterations and stop reason, and whether it agrees with the best."""
    winner: int

    @staticmethod
    def of(found: Search, total: float, options: Options) -> "Record":
        """The record of a search."""
        loss = np.maximum(found.loss, 0.0).tolist()
        rows = zip(loss, found.iterations.tolist(), map(str, found.reasons), found.agrees.tolist())
        return Record(
            loss[found.winner], total, str(found.stop_reason), options, tuple(rows), found.winner
        )

    def stopped_as(self, reason: StopReason) -> "Record":
        """The record with another verdict on the best solution."""
        starts = tuple((*row[:2], str(reason), True) if row[3] else row for row in self.starts)
        return replace(self, stop_reason=str(reason), starts=starts)


def finding_arrays(
    rank: int, degenerate: Iterable[tuple[int, int]], **components: Sequence[int]
) -> dict[str, Stored]:
    """What a fit keeps of its degenerate pairs, and of each named list of components."""
    pairs = np.zeros((rank, rank), dtype=bool)
    for pair in degenerate:
        pairs[pair] = True
    arrays: dict[str, Stored] = {"degenerate": (("component", "other_component"), pairs)}
    for name, own in components.items():
        arrays[name] = ("component",), (np.arange(rank)[:, None] == own).any(axis=1)
    return arrays


def inherited_arrays(cells: Cells, sample: int) -> dict[str, Stored]:
    """The weights, and the cells that any sample has. New samples inherit both."""
    arrays: dict[str, Stored] = {}
    if cells.weights is not None:
        varying = tuple(mode for mode, size in enumerate(cells.weights.shape) if size > 1)
        arrays["weights"] = varying, cells.weights.squeeze()
    others = tuple(without(range(cells.values.ndim), sample))
    if cells.observed is not None and not (covered := cells.seen(*others)).all():
        arrays["covered"] = others, covered
    return arrays


def cell_arrays(cells: Cells, sample: int) -> dict[str, Stored]:
    """What a fit keeps of its cells: their weights, and what matters of their gaps."""
    arrays = inherited_arrays(cells, sample)
    for mode, counts in enumerate(cells.counts):
        arrays[f"observed_{mode}"] = (mode,), counts
    if is_lazy(cells.values):
        arrays["chunk_lengths"] = ("mode",), np.array(chunk_shape(cells.values))
    if cells.observed is not None and (unlinked := cells.unlinked()).any():
        arrays["unlinked"] = ("mode", "other_mode"), unlinked
    return arrays
