"""Arrays that look like those of real instruments."""

from typing import Any

import numpy as np

from polyad.description import numbers
from polyad.errors import InputError, whole_number
from polyad.linalg import Array
from polyad.models.dependencies import groups
from polyad.simulate.truth import (
    Planted,
    assemble,
    band,
    checked_share,
    generator,
    noisy,
    outer_sum,
    require_room,
    sample_labels,
)

EMISSION, EXCITATION = np.arange(280.0, 521.0, 2.0), np.arange(230.0, 381.0, 5.0)
EEM_AXES = {"emission": (EMISSION, "nm"), "excitation": (EXCITATION, "nm")}
# fmt: off
_PAIR = (15, .5, 20, 15, .5, .5, 10, 0, 15, 0, 15, 10, .5, 10, 0, 0, 20, 10, 20, 20, 20, 0, 10)
TABLE_I = {
    "catechol": _PAIR,
    "hydroquinone": _PAIR,
    "indole": (0, .5, 15, .5, 10, 15, 0, .5, 10, 0, 15, 15,
               20, .5, 10, 15, .5, 10, 10, 0, 20, 20, 20),
    "tryptophan": (10, 10, 15, 20, 20, 20, 10, 0, 10, .5, 0, 0,
                   20, 15, 0, 15, .5, .5, 20, 0, .5, 10, 15),
}
# fmt: on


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
    rng = generator(seed)
    emission, excitation = EMISSION, EXCITATION
    amounts = _amounts(concentrations, samples, 4 if fluorophores is None else fluorophores, rng)
    count = amounts.shape[1]
    require_room((len(amounts), len(emission), len(excitation)))
    absorbs = 265 + 85 * (np.arange(count) + rng.uniform(0.2, 0.8, count)) / count
    emits = absorbs + rng.uniform(45, 85, count)
    absorbed = band(excitation, absorbs, rng.uniform(10, 16, count))
    absorbed += rng.uniform(0.3, 1.2, count) * band(
        excitation, absorbs - 45, rng.uniform(8, 12, count)
    )
    # Bands are symmetric in energy, which skews them on a wavelength axis.
    emitted = band(1e7 / emission, 1e7 / emits, rng.uniform(1200, 1700, count))
    loadings = [amounts * rng.uniform(50, 150, count), emitted, absorbed]
    clean = outer_sum(loadings)
    values = noisy(clean, noise, heteroscedastic, rng)
    first, second = emission[:, None] - excitation, emission[:, None] - 2 * excitation
    if scatter == "missing":
        values[:, (first <= 10) | (abs(second) <= 10)] = np.nan
    elif scatter == "present":
        raman = emission[:, None] - 1 / (1 / excitation - 3400e-7)
        ridges = sum(
            h * np.exp(-0.5 * (d / 3) ** 2) for h, d in ((2, first), (0.5, second), (0.05, raman))
        )
        values += clean.max() * rng.uniform(0.8, 1.2, (len(values), 1, 1)) * ridges
    return assemble(sample_labels(len(values), EEM_AXES), values, loadings, {}, amounts)


def collinear_fluorescence(
    *, interaction: float = 0.0, noise: float = 2e-4, seed: int = 0
) -> Planted:
    """The fluorescence experiment of Bro, Harshman, Sidiropoulos and Lundy (2009), simulated.

    The 23 samples have the concentrations of their Table I, in which catechol and hydroquinone
    are equal. The spectra are smooth imitations. Each seed is a replicate with new noise.

    Parameters
    ----------
    interaction
        The share of hydroquinone's fluorescence that the most tryptophan quenches.

    Examples
    --------
    >>> collinear_fluorescence().concentrations.shape
    (23, 4)
    """
    amounts = np.array([TABLE_I[name] for name in TABLE_I], dtype=float).T
    absorbed = band(EXCITATION, np.array([275.0, 290, 270, 280]), [11, 12, 14, 13])
    absorbed += [0.5, 0.7, 0.3, 0.45] * band(EXCITATION, np.full(4, 225.0), 10)
    emitted = band(1e7 / EMISSION, 1e7 / np.array([313.0, 330, 342, 358]), [1400, 1450, 1900, 2000])
    scores = amounts * [4, 6, 7, 5]
    scores[:, 1] *= (
        1 - checked_share(interaction, "interaction") * amounts[:, 3] / amounts[:, 3].max()
    )
    loadings = [scores, emitted, absorbed]
    values = noisy(outer_sum(loadings), noise, 0.0, generator(seed))
    values[:, abs(EMISSION[:, None] - EXCITATION) <= 10] = np.nan
    labels = sample_labels(len(values), EEM_AXES)
    return assemble(labels, values, loadings, {}, amounts, list(TABLE_I))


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
    rng = generator(seed)
    wavelength, time = np.arange(250.0, 450.0, 4.0), np.arange(1.0, 90.0, 2.0)
    amounts = _amounts(concentrations, samples, 3 if analytes is None else analytes, rng)
    count = amounts.shape[1]
    require_room((len(amounts), len(wavelength), len(time)))
    dispersion = band(np.log(time), np.log([38.0]), np.array([0.38]))
    acidity = 11.4 - 6.9 / (1 + np.exp(-(time - 40) / 9))
    pka = 6.8 + 2.4 * (np.arange(count) + rng.uniform(0.3, 0.7, count)) / count
    base_form = dispersion / (1 + 10 ** (pka - acidity[:, None]))
    by_sample = groups([2] * count)
    by_time = np.vstack([np.kron(np.eye(count), [1, -1]), np.tile([0, 1], count)])
    peaks = 275 + 75 * (rng.permutation(count) + rng.uniform(0.2, 0.8, count)) / count
    # Losing the proton moves the bands towards the red.
    peaks = np.column_stack([peaks + rng.uniform(35, 55, count), peaks]).ravel()
    spectra = band(wavelength, peaks, rng.uniform(13, 20, 2 * count))
    spectra += rng.uniform(0.2, 0.8, 2 * count) * band(
        wavelength, peaks - 55, rng.uniform(9, 14, 2 * count)
    )
    forms = np.maximum(np.hstack([base_form, dispersion]) @ by_time, 0)
    loadings = [amounts @ by_sample, spectra * rng.uniform(0.5, 1, 2 * count), forms]
    values = noisy(outer_sum(loadings), noise, heteroscedastic, rng)
    labels = sample_labels(len(values), {"wavelength": (wavelength, "nm"), "time": (time, "s")})
    return assemble(labels, values, loadings, {0: by_sample, 2: by_time}, amounts)


def _amounts(given: Any, samples: int, count: int, rng: np.random.Generator) -> Array:
    if given is None:
        shape = whole_number(samples, "samples"), whole_number(count, "the number of analytes")
        require_room(shape)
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
