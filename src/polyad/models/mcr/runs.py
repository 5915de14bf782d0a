"""Constraints on the concentrations of several runs, which are one factor over all their rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from polyad.cells import Cells
from polyad.chunks import Where, cut, summed
from polyad.constraints import Axis, Block, Closure, Constraint, Fixed, NonNeg
from polyad.devices import Large, on_host, space_of
from polyad.errors import InputError
from polyad.labels import Labels
from polyad.linalg import Array
from polyad.models.padding import own_positions


@dataclass(frozen=True)
class Runs:
    """The rows of all runs. Every array is (sample, level)."""

    labels: Labels
    modes: tuple[int, int, int]
    """The positions of the sample mode, the varying mode and the channels."""
    observed: Array
    """Which rows have any observed cell."""
    zero: Array
    """Which of those hold nothing but zeros."""

    @staticmethod
    def of(cells: Cells, sample: int, varying: int) -> "Runs":
        """The runs in three-way cells."""
        channel, rows = 3 - sample - varying, sorted([sample, varying])

        def filled_rows(weights: Array | None, chunk: Large) -> list[Array]:
            space = space_of(chunk)
            filled = abs(chunk) > 0
            filled = filled if weights is None else filled & space.put(weights > 0)
            return [on_host(space.xp.any(filled, axis=channel))]

        def job(where: Where) -> Callable[[Large], list[Array]]:
            return partial(
                filled_rows, None if cells.weights is None else cut(cells.weights, where)
            )

        filled = summed(cells.values, job, [rows])[0] > 0
        observed = np.ones_like(filled) if cells.observed is None else cells.seen(*rows) > 0
        filled, observed = (own if sample < varying else own.T for own in (filled, observed))
        return Runs(cells.labels, (sample, varying, channel), observed, observed & ~filled)

    @cached_property
    def positions(self) -> Array:
        """Where each row lies on the varying mode."""
        return own_positions(self.labels, *self.modes[:2])

    def product(self, concentrations: Array, spectra: Array) -> Array:
        """The model's value for every cell."""
        return (concentrations @ spectra.T).transpose(np.argsort(self.modes))

    def areas(self, concentrations: Array) -> Array:
        """The (sample, component) areas under (sample, level, component) curves, by trapezoids."""
        areas = np.full((len(concentrations), concentrations.shape[2]), np.nan)
        for run, (curves, points) in enumerate(zip(concentrations, self.positions)):
            rows = np.flatnonzero(~np.isnan(curves).any(axis=1))
            rows = rows[np.argsort(points[rows], kind="stable")]
            if len(rows):
                spans = np.ptp(points[rows]) > 0
                own = curves[rows]
                areas[run] = np.trapezoid(own, points[rows], axis=0) if spans else own.sum(axis=0)
        return areas

    def known(self, constraints: Sequence[Constraint], rank: int) -> Array:
        """The (sample, level, component) values that the Fixed constraints give, else NaN."""
        known = np.full((*self.observed.shape, rank), np.nan)
        for fixed in (own for own in constraints if isinstance(own, Fixed)):
            values = self._spread(fixed, rank)
            if (abs(values - known) > 0).any():
                raise InputError(
                    "the known concentrations contradict each other, or a component that is absent"
                )
            known = np.fmax(known, values)
        return known

    def _spread(self, fixed: Fixed, rank: int) -> Array:
        """Values for each run, or the same for all, with an axis for the runs."""
        (samples, levels), values = self.observed.shape, fixed.values
        by_run, by_level = (self.whole_axis(self.labels, mode) for mode in self.modes[:2])
        shared = len(values) == levels and values.shape[1] in (rank, len(fixed.columns(rank)))
        if values.ndim == 2 and (shared or values.shape != (samples, levels)):
            return fixed.known(by_level, rank)[None]
        values = values.reshape(*values.shape[:2], -1)
        if len(values) != samples or values.shape[1] > levels:
            raise InputError(
                f"Fixed on mode {by_level.name!r} needs values of shape {(samples, levels, rank)} "
                f"(sample, level, component), not {values.shape}"
            )
        fixed.require_labels(by_run)
        values = np.pad(
            values, ((0, 0), (0, levels - values.shape[1]), (0, 0)), constant_values=np.nan
        )
        flat = Fixed(values.reshape(samples * levels, -1), components=fixed.components)
        rows = replace(Axis.plain(samples * levels), name=by_level.name)
        return flat.known(rows, rank).reshape(samples, levels, rank)

    @staticmethod
    def whole_axis(labels: Labels, mode: int) -> Axis:
        """A mode with all its levels, to check known values against."""
        plain = Axis.plain(labels.shape[mode])
        return replace(plain, name=labels.modes[mode], labels=labels.levels(mode))

    def block(self, rank: int, constraints: Sequence[Constraint]) -> "RunsBlock":
        """The update of the concentrations. An empty row has none, so closure spares it."""
        known, kept = self.known(constraints, rank), self.observed
        others = [own for own in constraints if not isinstance(own, Fixed)]
        if any(isinstance(own, Closure) for own in others):
            kept = kept & ~(self.zero & ~(abs(known) > 0).any(axis=2)) & ~(known == 0).all(axis=2)
        name = self.labels.modes[self.modes[1]]
        axis = Axis(name, self.positions.ravel(), kept.ravel())
        return RunsBlock(axis, rank, others, known)


class RunsBlock(Block):
    """A block whose shapes and splines hold within each run. ``known`` is as ``Runs`` gives it."""

    def __init__(
        self, axis: Axis, rank: int, constraints: Sequence[Constraint], known: Array
    ) -> None:
        by_row = [own for own in constraints if isinstance(own, NonNeg | Closure)]
        by_run = [own for own in constraints if not isinstance(own, NonNeg | Closure)]
        super().__init__(axis, rank, [*by_row, *_fixed(known.reshape(-1, rank))])
        self.kept = axis.used.reshape(known.shape[:2])
        self._runs: list[tuple[slice, Block]] = []
        if not by_run:
            return
        ends, positions = np.cumsum(self.kept.sum(axis=1)), axis.positions.reshape(self.kept.shape)
        alike: dict[bytes, tuple[Block, list[Array]]] = {}
        for end, points, used, values in zip(ends, positions, self.kept, known):
            if not used.any():
                continue
            if (key := points.tobytes() + used.tobytes() + values.tobytes()) not in alike:
                bound = [*constraints, *_fixed(values)]
                alike[key] = Block(Axis(axis.name, points, used), rank, bound), []
            block, rows = alike[key]
            rows.append(np.arange(end - used.sum(), end))
            self._runs.append((slice(end - used.sum(), end), block))
            self.signed |= block.signed
        self._alike = [(block, np.array(rows)) for block, rows in alike.values()]
        within = [EachRun(own, self._runs, components=own.components) for own in by_run]
        self.constraints, self.free, self.linear = [*self.constraints, *within], False, False

    def _solve(self, gram: Array, target: Array, current: Array, dependency: Array | None) -> Array:
        if not self._runs:
            return super()._solve(gram, target, current, dependency)
        result = np.empty(target.shape)
        for block, rows in self._alike:
            # Runs that are bound alike go in as further starts.
            own = gram[:, None].repeat(len(rows), axis=1) if gram.ndim == 3 else gram[:, rows]
            parts = own, *(array[..., rows].swapaxes(1, 2) for array in (target, current))
            own, pull, before = (array.reshape(-1, *array.shape[2:]) for array in parts)
            found = block.update(own, pull, before)[0]
            result[..., rows] = found.reshape(parts[1].shape).swapaxes(1, 2)
        return result

    def unrolled(self, factor: Array, observed: Array) -> Array:
        """A (component, row) factor as (sample, level, component), NaN on rows without data."""
        whole = np.nan_to_num(self.finished(factor)).T.reshape(*observed.shape, -1)
        return np.where(observed[..., None], whole, np.nan)


def _fixed(known: Array) -> list[Constraint]:
    return [] if np.isnan(known).all() else [Fixed(known)]


@dataclass(frozen=True, eq=False, repr=False)
class EachRun(Constraint):
    """A constraint on whole columns, as it acts on the rows of all runs."""

    name = "each run"

    inner: Constraint
    runs: Sequence[tuple[slice, Block]]

    def strain(self, moves: Array, loadings: Array, axis: Axis) -> Array | None:
        strain = self.inner.strain
        return _joined([strain(moves[..., r], loadings[:, r], b.axis) for r, b in self.runs])

    def margins(self, columns: Array, like: Array, axis: Axis) -> Array | None:
        margins = self.inner.margins
        return _joined([margins(columns[..., r], like[:, r], b.axis) for r, b in self.runs])


def _joined(parts: Sequence[Array | None]) -> Array | None:
    found = [part for part in parts if part is not None]
    return np.concatenate(found, axis=-1) if found else None
