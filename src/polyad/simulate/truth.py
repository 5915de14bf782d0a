"""A simulation with the truth behind it, and how well a fit recovers that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from polyad.errors import InputError, whole_number
from polyad.labels import ByMode, Labels, Mode
from polyad.linalg import Array, product, sum_of_components, unit_rows
from polyad.memory import require_memory


@dataclass(frozen=True, eq=False)
class Planted:
    """A simulated array with the truth behind it."""

    data: xr.DataArray
    """The array with its noise and its missing cells."""
    loadings: ByMode
    dependencies: Mapping[str, Array]
    """The H of each dependent mode, as ``Paralind`` takes it."""
    concentrations: xr.DataArray | None = None

    @property
    def clean(self) -> xr.DataArray:
        """The array without noise or missing cells."""
        return self.data.copy(data=outer_sum([own.values for own in self.loadings.values()]))


def congruence(truth: Any, estimate: Any, modes: Sequence[Mode] | None = None) -> Array:
    """How well each true component is recovered: the product of its cosines over the modes.

    ``truth`` and ``estimate`` are fits or simulations. Components are matched one to one, and a
    true one that is left without a match gets zero. A value of 0.95 or more is the usual sign of
    recovery.

    Examples
    --------
    >>> from polyad.simulate import planted
    >>> truth = planted((5, 6, 7), 2)
    >>> congruence(truth, truth).round(6)
    array([1., 1.])
    """
    from scipy.optimize import linear_sum_assignment

    cosines = []
    for mode in range(len(truth.loadings)) if modes is None else modes:
        first, second = truth.loadings[mode].values, estimate.loadings[mode].values
        known = ~np.isnan(first).any(axis=1) & ~np.isnan(second).any(axis=1)
        cosines.append(abs(unit_rows(first[known].T) @ unit_rows(second[known].T).T))
    together = product(cosines)
    rows, columns = linear_sum_assignment(together, maximize=True)
    result = np.zeros(len(together))
    result[rows] = together[rows, columns]
    return result


def generator(seed: int) -> np.random.Generator:
    """The random numbers of a seed."""
    # A stream of its own, so that a fit with the same seed does not draw the planted numbers.
    return np.random.default_rng([whole_number(seed, "seed", 0), 1])


def require_room(shape: Sequence[int]) -> None:
    """Raise if an array of this shape would not fit in memory."""
    require_memory(24.0 * prod(shape), "the simulated array", "choose a smaller one")


def checked_share(value: float, name: str) -> float:
    """The value, if it is a share."""
    if not 0 <= value < 1:
        raise InputError(f"{name} is a share, from 0 up to but not including 1, not {value!r}")
    return value


def band(axis: Array, centres: Array, widths: Any) -> Array:
    """(level, component): Gaussian peaks of height one."""
    return np.exp(-0.5 * ((axis[:, None] - centres) / widths) ** 2)


def sample_labels(samples: int, axes: Mapping[str, tuple[Array, str]]) -> Labels:
    """Numbered samples, and further modes with their positions and units."""
    coords: dict[str, Any] = {name: (name, v, {"units": unit}) for name, (v, unit) in axes.items()}
    coords["sample"] = np.arange(1, samples + 1)
    shape = (samples, *(len(values) for values, _ in axes.values()))
    return Labels(("sample", *axes), shape, xr.Dataset(coords=coords))


def outer_sum(loadings: Sequence[Array]) -> Array:
    """The array of (level, component) loadings."""
    return sum_of_components([own.T for own in loadings])


def noisy(clean: Array, constant: float, proportional: float, rng: np.random.Generator) -> Array:
    """The array with its shares of both kinds of noise."""
    values = clean.copy()
    for share, name in (constant, "noise"), (proportional, "heteroscedastic"):
        if checked_share(share, name) and clean.any():
            error = rng.standard_normal(clean.shape)
            if name == "heteroscedastic":
                error *= clean
            error *= np.sqrt(share / (1 - share)) * np.linalg.norm(clean) / np.linalg.norm(error)
            values += error
    return values


def assemble(
    labels: Labels,
    values: Array,
    loadings: Sequence[Array],
    dependencies: Mapping[int, Array],
    amounts: Array | None = None,
    analytes: Sequence[str] = (),
) -> Planted:
    """The labelled simulation."""
    concentrations = None
    if amounts is not None:
        names = list(analytes) or [f"analyte {n + 1}" for n in range(amounts.shape[1])]
        concentrations = labels.restore(amounts, 0, "analyte", name="Y").assign_coords(
            analyte=names
        )
    arrays = [labels.restore(own, mode, "component") for mode, own in enumerate(loadings)]
    return Planted(
        labels.restore(values, *range(values.ndim), name="X"),
        ByMode(labels.modes, arrays.__getitem__),
        {labels.modes[mode]: matrix for mode, matrix in dependencies.items()},
        concentrations,
    )
