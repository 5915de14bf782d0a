"""Arrays with known components, for trying out models and for testing.

``noise`` is always a share p of the sum of squares: its norm is √(p / (1 − p)) times that of the
clean array.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from polyad.description import numbers
from polyad.errors import InputError, whole_number
from polyad.labels import ByMode, Labels, Mode, default_modes
from polyad.linalg import Array, khatri_rao, product, unit_rows
from polyad.memory import require_memory
from polyad.models.dependencies import dependency_pattern, groups

__all__ = ["Planted", "congruence", "flow_injection", "fluorescence", "planted"]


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
        return self.data.copy(data=_outer_sum([own.values for own in self.loadings.values()]))


def planted(
    shape: Sequence[int] | Mapping[str, int],
    rank: int | None = None,
    *,
    congruence: float = 0.0,
    noise: float = 0.0,
    heteroscedastic: float = 0.0,
    dependencies: Mapping[Any, Any] | None = None,
    missing: float = 0.0,
    seed: int = 0,
) -> Planted:
    """An array of random components with a chosen overlap.

    Parameters
    ----------
    shape
        The length of each mode, or a mapping from the modes' names to their lengths.
    rank
        The number of components. It follows from ``dependencies`` if those are given.
    congruence
        The cosine between every two loading vectors of a mode; on a dependent mode, between its
        profiles. A mode with fewer levels than vectors gets random ones.
    noise, heteroscedastic
        The shares of normal noise of constant size, and of a size proportional to each cell.
    dependencies
        A fixed H for some modes.
    missing
        The chance that a cell is missing.

    Examples
    --------
    >>> planted({"sample": 8, "emission": 30, "excitation": 20}, 3, congruence=0.5).data.dims
    ('sample', 'emission', 'excitation')
    """
    named = isinstance(shape, Mapping)
    lengths = shape.values() if isinstance(shape, Mapping) else shape
    sizes = tuple(whole_number(size, "each length in shape") for size in lengths)
    if len(sizes) < 2:
        raise InputError(f"shape needs at least two modes, not {sizes}")
    labels = Labels(tuple(map(str, shape)) if named else default_modes(len(sizes)), sizes)
    given = labels.by_position(dependencies or {}, "dependencies")
    matrices = {mode: dependency_pattern(H, labels.modes[mode]).H for mode, H in given.items()}
    ranks = {H.shape[1] for H in matrices.values()} | ({rank} - {None})
    if len(ranks) != 1 or any(np.isnan(H).any() for H in matrices.values()):
        raise InputError("give a rank, or fixed dependencies with that number of columns")
    rank = whole_number(ranks.pop(), "rank")
    if not -1 / max(rank - 1, 1) < congruence < 1:
        raise InputError(f"{rank} vectors cannot all have congruence {congruence} with each other")
    rng = _generator(seed)
    _require_room(sizes)
    loadings = []
    for mode, size in enumerate(sizes):
        matrix = matrices.get(mode, np.eye(rank))
        loadings.append(_congruent_columns(size, len(matrix), congruence, rng) @ matrix)
    values = _noisy(_outer_sum(loadings), noise, heteroscedastic, rng)
    if _share(missing, "missing"):
        values[rng.random(sizes) < missing] = np.nan
    return _assemble(labels, values, loadings, matrices)


def fluorescence(
    samples: int = 20,
    fluorophores: int | None = None,
    *,
    concentrations: Any = None,
    noise: float = 1e-4,
    heteroscedastic: float = 1e-4,
    scatter: str = "missing",
    seed: int = 0,
) -> Planted:
    """Excitation-emission matrices of mixtures: (sample, emission, excitation), in nanometres.

    Each fluorophore absorbs in two bands, and emits in one that is skewed towards the red.

    Parameters
    ----------
    samples, fluorophores
        How many of each; four fluorophores by default.
    concentrations
        A (sample, fluorophore) matrix to use instead of random ones. It sets both counts.
    scatter
        ``"missing"`` cuts out the Rayleigh lines and everything below the first, ``"present"``
        adds Rayleigh and Raman ridges, and ``"none"`` leaves the array trilinear.

    Examples
    --------
    >>> fluorescence(12, 3).data.sizes["sample"]
    12
    """
    if scatter not in ("missing", "present", "none"):
        raise InputError(f"scatter must be 'missing', 'present' or 'none', not {scatter!r}")
    rng = _generator(seed)
    emission, excitation = np.arange(280.0, 521.0, 2.0), np.arange(230.0, 381.0, 5.0)
    amounts = _amounts(concentrations, samples, 4 if fluorophores is None else fluorophores, rng)
    count = amounts.shape[1]
    _require_room((len(amounts), len(emission), len(excitation)))
    absorbs = 265 + 85 * (np.arange(count) + rng.uniform(0.2, 0.8, count)) / count
    emits = absorbs + rng.uniform(45, 85, count)
    absorbed = _band(excitation, absorbs, rng.uniform(10, 16, count))
    absorbed += rng.uniform(0.3, 1.2, count) * _band(
        excitation, absorbs - 45, rng.uniform(8, 12, count)
    )
    # Bands are symmetric in energy, which skews them on a wavelength axis.
    emitted = _band(1e7 / emission, 1e7 / emits, rng.uniform(1200, 1700, count))
    loadings = [amounts * rng.uniform(50, 150, count), emitted, absorbed]
    clean = _outer_sum(loadings)
    values = _noisy(clean, noise, heteroscedastic, rng)
    first, second = emission[:, None] - excitation, emission[:, None] - 2 * excitation
    if scatter == "missing":
        values[:, (first <= 10) | (abs(second) <= 10)] = np.nan
    elif scatter == "present":
        raman = emission[:, None] - 1 / (1 / excitation - 3400e-7)
        ridges = sum(
            h * np.exp(-0.5 * (d / 3) ** 2) for h, d in ((2, first), (0.5, second), (0.05, raman))
        )
        values += clean.max() * rng.uniform(0.8, 1.2, (len(values), 1, 1)) * ridges
    axes = {"emission": (emission, "nm"), "excitation": (excitation, "nm")}
    return _assemble(_sample_labels(len(values), axes), values, loadings, {}, amounts)


def flow_injection(
    samples: int = 12,
    analytes: int | None = None,
    *,
    concentrations: Any = None,
    noise: float = 1e-4,
    heteroscedastic: float = 0.0,
    seed: int = 0,
) -> Planted:
    """Absorbance of weak acids in a pH gradient: (sample, wavelength, time).

    Each analyte has an acid and a base form, with their own spectra. The two forms share the
    analyte's concentration, and their time profiles add up to one dispersion profile that all
    analytes share. ``dependencies`` holds both matrices.

    Parameters
    ----------
    samples, analytes
        How many of each; three analytes by default.
    concentrations
        A (sample, analyte) matrix to use instead of random ones. It sets both counts.

    Examples
    --------
    >>> sorted(flow_injection().dependencies)
    ['sample', 'time']
    """
    rng = _generator(seed)
    wavelength, time = np.arange(250.0, 450.0, 4.0), np.arange(1.0, 90.0, 2.0)
    amounts = _amounts(concentrations, samples, 3 if analytes is None else analytes, rng)
    count = amounts.shape[1]
    _require_room((len(amounts), len(wavelength), len(time)))
    dispersion = _band(np.log(time), np.log([38.0]), np.array([0.38]))
    acidity = 11.4 - 6.9 / (1 + np.exp(-(time - 40) / 9))
    pka = 6.8 + 2.4 * (np.arange(count) + rng.uniform(0.3, 0.7, count)) / count
    base_form = dispersion / (1 + 10 ** (pka - acidity[:, None]))
    by_sample = groups([2] * count)
    by_time = np.vstack([np.kron(np.eye(count), [1, -1]), np.tile([0, 1], count)])
    peaks = 275 + 75 * (rng.permutation(count) + rng.uniform(0.2, 0.8, count)) / count
    # Losing the proton moves the bands towards the red.
    peaks = np.column_stack([peaks + rng.uniform(35, 55, count), peaks]).ravel()
    spectra = _band(wavelength, peaks, rng.uniform(13, 20, 2 * count))
    spectra += rng.uniform(0.2, 0.8, 2 * count) * _band(
        wavelength, peaks - 55, rng.uniform(9, 14, 2 * count)
    )
    forms = np.maximum(np.hstack([base_form, dispersion]) @ by_time, 0)
    loadings = [amounts @ by_sample, spectra * rng.uniform(0.5, 1, 2 * count), forms]
    values = _noisy(_outer_sum(loadings), noise, heteroscedastic, rng)
    labels = _sample_labels(len(values), {"wavelength": (wavelength, "nm"), "time": (time, "s")})
    return _assemble(labels, values, loadings, {0: by_sample, 2: by_time}, amounts)


def congruence(truth: Any, estimate: Any, modes: Sequence[Mode] | None = None) -> Array:
    """How well each true component is recovered: the product of its cosines over the modes.

    ``truth`` and ``estimate`` are fits or simulations. Components are matched one to one, and a
    true one that is left without a match gets zero. A value of 0.95 or more is the usual sign of
    recovery.

    Examples
    --------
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


def _generator(seed: int) -> np.random.Generator:
    # A stream of its own, so that a fit with the same seed does not draw the planted numbers.
    return np.random.default_rng([whole_number(seed, "seed", 0), 1])


def _require_room(shape: Sequence[int]) -> None:
    require_memory(24.0 * prod(shape), "the simulated array", "choose a smaller one")


def _share(value: float, name: str) -> float:
    if not 0 <= value < 1:
        raise InputError(f"{name} is a share, from 0 up to but not including 1, not {value!r}")
    return value


def _congruent_columns(size: int, count: int, cosine: float, rng: np.random.Generator) -> Array:
    drawn = rng.standard_normal((size, count))
    overlap = np.linalg.cholesky((1 - cosine) * np.eye(count) + cosine).T
    return np.linalg.qr(drawn)[0] @ overlap if size >= count else unit_rows((drawn @ overlap).T).T


def _outer_sum(loadings: Sequence[Array]) -> Array:
    leading = khatri_rao([own.T for own in loadings[:-1]])
    return (leading.T @ loadings[-1].T).reshape([len(own) for own in loadings])


def _noisy(clean: Array, constant: float, proportional: float, rng: np.random.Generator) -> Array:
    values = clean.copy()
    for share, name in (constant, "noise"), (proportional, "heteroscedastic"):
        if _share(share, name) and clean.any():
            error = rng.standard_normal(clean.shape)
            if name == "heteroscedastic":
                error *= clean
            error *= np.sqrt(share / (1 - share)) * np.linalg.norm(clean) / np.linalg.norm(error)
            values += error
    return values


def _band(axis: Array, centres: Array, widths: Any) -> Array:
    return np.exp(-0.5 * ((axis[:, None] - centres) / widths) ** 2)


def _amounts(given: Any, samples: int, count: int, rng: np.random.Generator) -> Array:
    if given is None:
        shape = whole_number(samples, "samples"), whole_number(count, "the number of analytes")
        _require_room(shape)
        amounts = rng.uniform(0.1, 1.0, shape)
        # As in a designed experiment, a sample now and then lacks one analyte.
        if count > 1:
            lacking = np.arange(0, samples, 2)
            amounts[lacking, lacking // 2 % count] = 0.0
        return amounts
    amounts = np.array(numbers(given, "concentrations"))
    if amounts.ndim != 2 or not amounts.size or np.isnan(amounts).any():
        raise InputError("concentrations must be a complete (sample, analyte) matrix")
    return amounts


def _sample_labels(samples: int, axes: Mapping[str, tuple[Array, str]]) -> Labels:
    coords: dict[str, Any] = {name: (name, v, {"units": unit}) for name, (v, unit) in axes.items()}
    coords["sample"] = np.arange(1, samples + 1)
    shape = (samples, *(len(values) for values, _ in axes.values()))
    return Labels(("sample", *axes), shape, xr.Dataset(coords=coords))


def _assemble(
    labels: Labels,
    values: Array,
    loadings: Sequence[Array],
    dependencies: Mapping[int, Array],
    amounts: Array | None = None,
) -> Planted:
    concentrations = None
    if amounts is not None:
        names = [f"analyte {number + 1}" for number in range(amounts.shape[1])]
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
