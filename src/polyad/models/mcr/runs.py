"""Constraints on the concentrations of several runs, which are one factor over all their rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from polyad.cells import Cells
from polyad.chunks import Where, cut, summed
from polyad.constraints import Axis, Block, Closure, Constraint, Fixed, NonNeg
from polyad.constraints.shape import Shape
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
        places = np.where(np.isnan(concentrations).any(axis=2), np.nan, self.positions)
        order = np.argsort(places, axis=1, kind="stable")
        steps = np.nan_to_num(np.diff(np.take_along_axis(places, order, axis=1)))
        widths = np.empty(places.shape)
        halves = np.pad(steps / 2, ((0, 0), (1, 1)))
        np.put_along_axis(widths, order, halves[:, 1:] + halves[:, :-1], axis=1)
        widths[~widths.any(axis=1)] = 1.0  # Rows that span nothing are added up.
        widths *= ~np.isnan(places)
        areas = (widths[:, None] @ np.nan_to_num(concentrations))[:, 0]
        return np.where(widths.any(axis=1, keepdims=True), areas, np.nan)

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
        self._batches: list[tuple[Block, Array]] = []
        if not by_run or not self.kept.any():
            return
        rows, axes = _each_run(axis, self.kept)
        if all(isinstance(own, Shape | NonNeg) for own in constraints):
            # The solver of shapes takes all runs in one call, whatever their lengths.
            runs = replace(axis, runs=np.indices(self.kept.shape)[0].ravel())
            bound = [*constraints, *_fixed(known.reshape(-1, rank))]
            self._batches = [(Block(runs, rank, bound), np.concatenate(rows)[None])]
        else:
            alike: dict[bytes, tuple[Block, list[Array]]] = {}
            for places, own, values in zip(rows, axes, known[self.kept.any(axis=1)]):
                key = own.positions.tobytes() + own.used.tobytes() + values.tobytes()
                if key not in alike:
                    alike[key] = Block(own, rank, [*constraints, *_fixed(values)]), []
                alike[key][1].append(places)
            self._batches = [(block, np.array(places)) for block, places in alike.values()]
        self.signed |= np.any([block.signed for block, _ in self._batches], axis=0)
        within = [EachRun(own, rows, axes, components=own.components) for own in by_run]
        self.constraints, self.free, self.linear = [*self.constraints, *within], False, False

    def _solve(self, gram: Array, target: Array, current: Array, dependency: Array | None) -> Array:
        if not self._batches:
            return super()._solve(gram, target, current, dependency)
        result = np.empty(target.shape)
        for block, rows in self._batches:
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


def _each_run(axis: Axis, kept: Array) -> tuple[list[Array], list[Axis]]:
    """The places in the factor, and the axis, of each run that has any rows."""
    filled, positions = kept.any(axis=1), axis.positions.reshape(kept.shape)
    rows = np.split(np.arange(kept.sum()), np.cumsum(kept[filled].sum(axis=1))[:-1])
    return rows, [Axis(axis.name, *own) for own in zip(positions[filled], kept[filled])]


def _fixed(known: Array) -> list[Constraint]:
    return [] if np.isnan(known).all() else [Fixed(known)]


@dataclass(frozen=True, eq=False, repr=False)
class EachRun(Constraint):
    """A constraint on whole columns, as it acts on the rows of all runs."""

    name = "each run"

    inner: Constraint
    rows_of_runs: Sequence[Array]
    axes: Sequence[Axis]

    def strain(self, moves: Array, loadings: Array, axis: Axis) -> Array | None:
        strain, runs = self.inner.strain, zip(self.rows_of_runs, self.axes)
        return _joined([strain(moves[..., r], loadings[:, r], own) for r, own in runs])

    def margins(self, columns: Array, like: Array, axis: Axis) -> Array | None:
        margins, runs = self.inner.margins, zip(self.rows_of_runs, self.axes)
        return _joined([margins(columns[..., r], like[:, r], own) for r, own in runs])


def _joined(parts: Sequence[Array | None]) -> Array | None:
    found = [part for part in parts if part is not None]
    return np.concatenate(found, axis=-1) if found else None
