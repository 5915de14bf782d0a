"""The rotational ambiguity of curve resolution: the bands that its constraints leave."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from textwrap import fill

import numpy as np
import xarray as xr

from polyad.constraints import Block, Fixed, Orthogonal
from polyad.diagnostics.determined import Uniqueness
from polyad.errors import InputError
from polyad.labels import ByMode
from polyad.linalg import TINY, Array, norms
from polyad.models.identify.bands import equivalent_solutions
from polyad.models.identify.mixings import Mixings
from polyad.models.identify.modes import FittedMode, cosines_of
from polyad.models.identify.of_fit import cell_noise, headline
from polyad.models.identify.verdict import BOUNDED, NOT_UNIQUE, UNIQUE, Freedom, Verdict, freedom
from polyad.models.mcr.fit import McrFit
from polyad.models.mcr.project import of_any_run
from polyad.models.mcr.remarks import rate_notes
from polyad.models.mcr.runs import RunsBlock

MOST_COMPONENTS = 12
MOST_MIXING = 8
"""The cost of the bands grows as the sixth power of the number of components that mix."""
NARROW = 0.02
"""A band that is nowhere wider than this share of its column's peak counts as a single curve."""


@dataclass(frozen=True, eq=False, repr=False)
class McrUniqueness(Uniqueness):
    """The verdict on curve resolution, which rests on the widths of its bands."""

    fit: McrFit
    envelopes: dict[int, Array]

    @cached_property
    def bands(self) -> ByMode:
        """For each mode, the loadings' range, with ``bound`` as a first axis.

        Each column keeps its fitted length, unless closure or a known value sets its scale. The
        range is NaN where nothing limits a component.
        """

        def array(mode: int) -> xr.DataArray:
            axes = self.fit.arrays[f"loadings_{mode}"][0]
            band = self.fit.labels.restore(self.envelopes[mode].copy(), "bound", *axes, name="band")
            return band.assign_coords(bound=["lower", "upper"])

        return ByMode(self.fit.modes, array)

    def __repr__(self) -> str:
        table = self.table
        for mode in self.fit.runs().modes[1:]:
            widths = _widths(self.envelopes[mode], self.fit.arrays[f"loadings_{mode}"][1])
            table[f"{self.fit.modes[mode]} band"] = [f"{w:.1%}".replace("nan%", "") for w in widths]
        notes = ["A band's figure is its greatest width, as a share of the column's peak."]
        if set(self.verdict.status) != {UNIQUE}:
            notes += rate_notes(self.fit) if self.fit.model.kinetics else []
            notes += ["More runs, absent species, known values, unimodality or closure narrow it."]
        lines = [f"Uniqueness: {headline(self.verdict)}", table.to_string()]
        return "\n".join([*lines, *(fill(note, 96) for note in notes)])


def ambiguity(fit: McrFit) -> McrUniqueness:
    """The feasible bands of a fit, and the verdict that follows from them."""
    if fit.rank > MOST_COMPONENTS:
        raise InputError(
            f"uniqueness covers Mcr up to {MOST_COMPONENTS} components, not {fit.rank}"
        )
    runs, blocks = fit.runs(), _blocks(fit)
    modes = [
        FittedMode(own.reshape(-1, fit.rank)[block.axis.used].T, block.axis, block.constraints)
        for own, block in zip(fit.factors(), blocks)
    ]
    exact = freedom(modes, cosines_of(modes), 2 * MOST_COMPONENTS**2)
    assert exact is not None
    bounded: Array = modes[0].bounded() | modes[1].bounded()
    limited: Array = np.zeros(fit.rank, dtype=bool)
    # Profiles that depend on each other let the other mode leave its span, and the walks with it.
    cosines = cosines_of(modes)
    for group in exact.groups:
        independent = np.linalg.eigvalsh(cosines[:, group[:, None], group]).min() > 1e-12
        limited[group] = independent and len(group) > 1 and bounded[group].any()
    groups = [group for group in exact.groups if limited[group[0]]]
    if (mixed := sum(map(len, groups))) > MOST_MIXING:
        raise InputError(
            f"uniqueness finds the bands of up to {MOST_MIXING} components that can mix, and this "
            f"fit has {mixed}; resolve a window of the runs that has fewer"
        )
    envelopes = _envelopes(fit, modes, blocks, groups)
    open_ = (exact.moving & ~limited) | _open_under_kinetics(fit)
    moving = np.zeros((3, fit.rank), dtype=bool)
    for mode, unlimited in zip(runs.modes, open_[[0, 0, 1]]):
        envelopes[mode][..., unlimited] = np.nan
        moving[mode] = ~(_widths(envelopes[mode], fit.arrays[f"loadings_{mode}"][1]) <= NARROW)
    moving[runs.modes[0]] &= moving[runs.modes[1]]
    loose = np.asarray(moving.any(axis=0))
    status = np.where(open_.any(axis=0), NOT_UNIQUE, np.where(loose, BOUNDED, UNIQUE))
    mixing = [group for group in exact.groups if loose[group].any()]
    verdict = Verdict(exact, Freedom(moving, mixing, exact.directions), status.tolist())
    return McrUniqueness(fit, verdict, envelopes)


def _blocks(fit: McrFit) -> tuple[RunsBlock, Block]:
    """What binds the concentrations, the scheme included, and the spectra."""
    runs, labels, kinetics = fit.runs(), fit.labels, fit.model.kinetics
    given = fit.model.on_concentrations(labels)
    constraints = [
        *of_any_run(given, fit.rank, kinetics),
        *(c for c in given if isinstance(c, Fixed)),
    ]
    if kinetics is not None:
        held = list(range(len(kinetics.absorbing)))
        constraints.append(Fixed(fit.factors()[0][..., held], components=held))
    channel = runs.modes[2]
    axis = replace(runs.whole_axis(labels, channel), positions=labels.positions(channel))
    axis = replace(axis, used=fit._counts[channel] > 0)
    on_channels = fit.model.constraints_by_mode(labels)[channel]
    return runs.block(fit.rank, constraints), Block(axis, fit.rank, on_channels)


def _envelopes(
    fit: McrFit, modes: Sequence[FittedMode], blocks: tuple[RunsBlock, Block], groups: list[Array]
) -> dict[int, Array]:
    """By mode, the lowest and highest loadings among the equivalent solutions."""
    runs = fit.runs()
    # Padding is no gap, so it does not thin the information.
    noise = cell_noise(fit) * runs.observed[np.ix_(*map(runs.observed.any, (1, 0)))].mean()
    fitted = [np.nan_to_num(fit.scores.values).T, *(own.loadings for own in modes)]
    bands = [np.array([own, own]) for own in fitted]
    for mixings in _mixings(modes, groups, noise, blocks[0].pinned | blocks[1].pinned):
        for band, own, mode in zip(bands, fitted, (0, 0, 1)):
            mixed = np.concatenate([band, mixings[:, mode] @ own])
            band[:] = mixed.min(axis=0), mixed.max(axis=0)
    profiles = np.array([blocks[0].unrolled(own, runs.observed) for own in bands[1]])
    areas = np.clip(bands[0].mT, runs.areas(profiles[0]), runs.areas(profiles[1]))
    spectra = np.array([blocks[1].finished(own).T for own in bands[2]])
    return dict(zip(runs.modes, (areas, profiles, spectra)))


def _mixings(
    modes: Sequence[FittedMode], groups: list[Array], noise: float, pinned: Array
) -> Iterator[Array]:
    """Batches of matrices that turn each mode's loadings into those of an equivalent solution."""
    if any(isinstance(c, Orthogonal) for own in modes for c in own.constraints):
        # This equality alone is not linear in the mixing, so it takes the general walks.
        back = [np.linalg.pinv(own.loadings) for own in modes]
        for visited in equivalent_solutions(modes, groups, noise):
            ratios = [
                norms(a.loadings) / (norms(b.loadings) + TINY) for a, b in zip(modes, visited)
            ]
            mixing = np.array([own.loadings @ inverse for own, inverse in zip(visited, back)])
            yield (mixing * np.where(pinned, 1.0, ratios)[..., None])[None]
    elif groups:
        yield from Mixings(modes, groups, noise, pinned).visited()


def _open_under_kinetics(fit: McrFit) -> Array:
    """The (factor, component) that change with constants which the data do not settle."""
    open_ = np.zeros((2, fit.rank), dtype=bool)
    if fit.model.kinetics is not None:
        open_ |= fit.arrays["moved_by_exchange"][1]
        open_[:, : len(fit.model.kinetics.absorbing)] |= np.isinf(fit.rate_errors.values).any()
    return open_


def _widths(band: Array, loadings: Array) -> Array:
    """Each component's greatest width, as a share of its peak; NaN if it has no band."""
    widths, peaks = (
        np.fmax.reduce(abs(own).reshape(-1, own.shape[-1])) for own in (band[1] - band[0], loadings)
    )
    return widths / (peaks + TINY)
