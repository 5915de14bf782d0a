"""The result of fitting a shifted or a warped model."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from polyad.cells import Cells
from polyad.constraints import Axis, Block
from polyad.engine import StopReason
from polyad.errors import InputError
from polyad.labels import Labels, counted, listed
from polyad.linalg import Array, parameter_count
from polyad.models.drift.layout import Layout, Parts
from polyad.models.drift.notes import cautions, determinacy
from polyad.models.drift.precision import delay_errors
from polyad.models.drift.problem import Drift, mean_weight
from polyad.models.drift.project import project
from polyad.models.drift.timeline import Timeline, in_steps
from polyad.models.fit import Fit
from polyad.models.identify.verdict import NOT_UNIQUE
from polyad.models.multilinear.health import degeneracy_warning
from polyad.models.projection import Projection, require_covered, sample_losses

if TYPE_CHECKING:
    from polyad.models.drift.model import DriftModel


@dataclass(frozen=True, eq=False)
class DriftProjection(Projection):
    """New samples with their own shifts or warps. What the model does not have is None."""

    shifts: xr.DataArray
    shift_errors: xr.DataArray | None = None
    warps: xr.DataArray | None = None
    warp_errors: xr.DataArray | None = None


@dataclass(frozen=True, eq=False, repr=False)
class DriftFit(Fit):
    """Loadings, of which those of the ``along`` mode are unshifted, and each group's delays."""

    model: "DriftModel"

    @property
    def rank(self) -> int:
        """The number of components."""
        return self.arrays["coefficients"][1].shape[1]

    @property
    def shifts(self) -> xr.DataArray:
        """Delays in the units of the axis, with mean zero; NaN where the data do not give them.

        They are over the ``by`` modes, then over the components unless those are synchronised. The
        shift of a warp is the mean move of its nodes.
        """
        return self._reported("shifts")

    @property
    def shift_errors(self) -> xr.DataArray:
        """The standard errors of the ``shifts`` of a ``Shifted`` model."""
        return self._reported("shift_errors")

    @property
    def warps(self) -> xr.DataArray:
        """Where each node of a ``Warped`` model moves to. Its coordinate is where it started."""
        return self._reported("warps")

    @property
    def warp_errors(self) -> xr.DataArray:
        """The standard errors of the ``warps``; NaN where a node only follows its neighbours."""
        return self._reported("warp_errors")

    def _reported(self, name: str) -> xr.DataArray:
        if name not in (reports := self._reports(self.labels, *self._delays)):
            raise AttributeError(f"a {self.model.name} fit has {listed(list(reports))}, not {name}")
        return reports[name]

    @property
    def _delays(self) -> tuple[Array, Array]:
        """The (by, …, node, mover) delays and their errors, in steps."""
        return self.arrays["delays"][1], self.arrays["delay_errors"][1]

    def _reports(self, labels: Labels, delays: Array, errors: Array) -> dict[str, xr.DataArray]:
        """The labelled forms of delays and errors."""
        line, (along, by) = self.line, self.model.roles(self.labels)
        delays = line.step * np.where(np.isnan(errors).all(axis=-2, keepdims=True), np.nan, delays)
        errors, nodes = line.step * errors, line.origin + line.step * line.nodes
        found = {"shifts": delays.mean(axis=-2)}
        if len(nodes) > 1:
            found |= {"warps": nodes[:, None] + delays, "warp_errors": errors}
        else:
            found["shift_errors"] = errors[..., 0, :]
        unit = None
        if (levels := self.labels.coords.variables.get(self.modes[along])) is not None:
            unit = "s" if levels.dtype.kind in "mM" else levels.attrs.get("units")
        reports = {}
        for name, values in found.items():
            own = labels.restore(values, *by, *["node"] * ("warp" in name), "component", name=name)
            own = own.assign_coords(node=nodes) if "warp" in name else own
            own = own.isel(component=0, drop=True) if self.model.synchronized else own
            reports[name] = own.assign_attrs({"units": unit} if unit else {})
        return reports

    def results(self) -> dict[tuple[str, str], xr.DataArray]:
        reports = self._reports(self.labels, *self._delays)
        return super().results() | {(name, ""): own for name, own in reports.items()}

    @cached_property
    def line(self) -> Timeline:
        """The ``along`` mode as the splines see it."""
        origin, step, reach = self.arrays["timeline"][1].tolist()
        times = in_steps(self.labels.positions(self.model.roles(self.labels)[0]), origin, step)
        return Timeline(
            origin, step, reach, self.arrays["knots"][1], times, self.arrays["nodes"][1]
        )

    def layout(self, cells: Cells | None = None) -> Layout:
        """The model without constraints, on the levels that some cells use, or on all."""
        along, by = self.model.roles(self.labels)
        axes = [
            Axis.plain(size) if cells is None else cells.axis(mode)
            for mode, size in enumerate(self.labels.shape)
        ]
        blocks = [Block(axis, self.rank) for axis in axes]
        line = self.line.at(self.line.times[axes[along].used])
        counts = self._counts[0] if cells is None else cells.counts[0]
        return Layout(along, by, self.model.synchronized, line, blocks, int(counts.sum()))

    def parts(self, layout: Layout, weight: float = 1.0, unknown: int | None = None) -> Parts:
        """The solution on the levels of a layout, for cells of a mean ``weight``.

        Levels without loadings get zeros, as do all those of the ``unknown`` mode.
        """
        factors = []
        for mode, block in enumerate(layout.blocks):
            if mode == unknown:
                own = np.zeros((layout.shape[mode], self.rank))
            elif mode == layout.along:
                own = self.arrays["coefficients"][1]
            else:
                own = np.nan_to_num(self.arrays[f"loadings_{mode}"][1][block.axis.used])
            factors.append(own.T[None].copy())
        smoothing, stiffness = self.arrays["tuning"][1][:2, None] * [[1.0], [weight]]
        parts = layout.unmoved(factors)._replace(smoothing=smoothing, stiffness=stiffness)
        if unknown in layout.by:
            return parts
        delays, errors = (layout.on_groups(own)[None] for own in self._delays)
        return parts._replace(delays=delays, free=1.0 * ~np.isnan(errors))

    def _component_parameters(self) -> int:
        sizes, (nodes, movers) = self._sizes, self._delays[0].shape[-2:]
        groups = prod(sizes[mode] for mode in self.model.roles(self.labels)[1])
        loadings = parameter_count(sizes, [self.rank] * len(sizes), self.rank)
        return loadings + (groups - 1) * nodes * movers

    def _modelled(self) -> Array:
        layout = self.layout()
        parts = self.parts(layout)
        return self._blanked(layout.modelled(parts.factors, parts.delays)[0], np.nan)

    def _blanked(self, values: Array, fill: float, kept: int | None = None) -> Array:
        """The values, overwritten on the levels without loadings of all modes but ``kept``."""
        for mode in range(values.ndim):
            if mode != kept:
                np.moveaxis(values, mode, 0)[self._counts[mode] == 0] = fill
        return values

    def _project(self, cells: Cells) -> DriftProjection:
        sample = self._sample
        if sample == self.model.roles(self.labels)[0]:
            raise InputError(
                f"the samples of this fit are on {self.sample_mode!r}, the mode along which "
                "profiles move; fit it with sample_mode= set to the mode that holds the samples"
            )
        cells = cells.holding(self._blanked(cells.values.copy(), np.nan, sample))
        require_covered(cells.counts[0])
        layout = self.layout(cells)
        blocks = [*layout.blocks]
        blocks[sample] = Block(cells.axis(sample), self.rank, self._sample_constraints())
        layout = replace(layout, blocks=blocks)
        operand = layout.merged(cells.operand())
        weight = mean_weight(operand)
        noise = float(self.arrays["tuning"][1][2]) * weight
        parts = project(operand, layout, self.parts(layout, weight, sample), sample, noise)
        scores = blocks[sample].finished(parts.factors[sample][0])
        scores[:, cells.counts[sample] < self.rank] = np.nan
        delays, errors = self._delays
        if sample in layout.by:
            own = delay_errors(Drift(operand, layout, [sample]), parts, noise)
            delays = layout.on_all_levels(parts.delays[0], 0.0)
            errors = layout.on_all_levels(own, np.nan)
        modelled = self._for_samples(scores, delays, sample)
        loss = sample_losses(cells, modelled, sample)
        reports = self._reports(cells.labels, delays, errors)
        return DriftProjection.of(cells.labels, sample, scores.T, loss, lambda: modelled, **reports)

    def _for_samples(self, scores: Array, delays: Array, sample: int) -> Array:
        """The model's value for every cell of other samples."""
        layout = self.layout()
        factors = self.parts(layout).having(sample, scores[None]).factors
        blocks = [*layout.blocks]
        blocks[sample] = Block(Axis.plain(scores.shape[1]), self.rank)
        layout = replace(layout, blocks=blocks)
        return self._blanked(
            layout.modelled(factors, layout.on_groups(delays)[None])[0], np.nan, sample
        )

    def _title(self) -> str:
        return f"{self.model.name.capitalize()} PARAFAC with {counted(self.rank, 'component')}"

    def _own_facts(self) -> dict[str, str]:
        (along, by), segments = self.model.roles(self.labels), len(self.line.nodes) - 1
        text = f"along {self.modes[along]}, by {listed([self.modes[mode] for mode in by])}, "
        text += "synchronised" if self.model.synchronized else "for each component"
        text += f", over {counted(segments, 'segment')}" * bool(segments)
        delays, errors = (self.line.step * own for own in self._delays)
        known = ~np.isnan(errors)
        facts = {"Warps" if segments else "Shifts": text}
        if known.any():
            facts["Delays"] = (
                f"{delays[known].min():.3g} to {delays[known].max():.3g}, "
                f"median standard error {np.median(errors[known]):.2g}"
            )
        return facts

    def warnings(self) -> list[str]:
        if self.stop_reason != StopReason.DEGENERATE:
            return super().warnings()
        return [degeneracy_warning("a 'nonneg' constraint, or synchronized=True")]

    def _doubt(self, mode: int) -> str:
        return NOT_UNIQUE if len(self.modes) == 2 and self.model.synchronized else ""

    def notes(self) -> list[str]:
        return super().notes() + cautions(self) + determinacy(self)
