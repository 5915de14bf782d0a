"""A simulated study on disk, as a laboratory would have it."""

from pathlib import Path

import numpy as np
import pandas as pd

from polyad.eem.scatter import raman_line
from polyad.errors import InputError, whole_number
from polyad.files import PathLike, replacing
from polyad.linalg import Array
from polyad.simulate.truth import generator

FLUOROPHORES = ((280, 345), (320, 410), (360, 465))
"""Where each absorbs and emits most."""


def write_example(
    folder: PathLike, samples: int = 12, *, shape: tuple[int, int] = (76, 33), seed: int = 0
) -> Path:
    """Write a simulated study of three fluorophores into a new or empty folder, and return it.

    It holds ``eems`` of ``shape`` (emission, excitation) from two days, each with its blank, the
    ``absorbance`` of each sample, two ``corrections``, ``dilutions.csv``, and the true Fmax in
    Raman units as ``truth.csv``.
    """
    folder, rng = Path(folder).expanduser(), generator(seed)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder; choose a new one for the example")
    names = [f"river{i + 1:02}" for i in range(whole_number(samples, "samples"))]
    emission, excitation = np.linspace(280, 580, shape[0]), np.linspace(240, 400, shape[1])
    emission, excitation, wavelengths = emission.round(2), excitation.round(2), np.arange(230, 701)
    em, line = emission[:, None], raman_line(excitation)
    water = _band(em, line, 5) / (5 * np.sqrt(2 * np.pi)) + _band(em, excitation, 3)
    water += 0.2 * _band(em, 2 * excitation, 3) + 0.01 * _band(em, 2 * line, 4)
    landscapes = np.array(
        [_band(1e7 / em, 1e7 / b, 1400) * _band(excitation, a, 22) for a, b in FLUOROPHORES]
    )
    factors = {"emission": 1 + ((emission - 400) / 250) ** 2, "excitation": (400 / excitation) ** 2}
    for (name, own), axis in zip(factors.items(), (emission, excitation)):
        _write(folder / "corrections" / f"{name}.csv", pd.DataFrame(own, axis), header=False)

    def measure(name: str, day: int, signal: Array) -> None:
        noisy = signal + rng.normal(0, 3e-4, signal.shape)
        counts = noisy * (9e4, 7e4)[day] / np.outer(*factors.values())
        path = folder / "eems" / f"day{day + 1}" / f"{name}.csv"
        _write(path, pd.DataFrame(counts, emission, excitation))

    for day in range(min(samples, 2)):
        measure(f"blank{day + 1}", day, water)
    amounts, dilutions = rng.uniform(0.2, 2, (samples, 3)), rng.choice([1, 1, 2], samples)
    for i, (name, own) in enumerate(zip(names, amounts / dilutions[:, None])):
        absorbance = 0.06 * own.sum() * np.exp(-0.016 * (wavelengths - 250))
        _write(folder / "absorbance" / f"{name}.csv", pd.DataFrame(absorbance, wavelengths), False)
        total = np.interp(em, wavelengths, absorbance) + np.interp(
            excitation, wavelengths, absorbance
        )
        measure(
            name, 2 * i // samples, np.tensordot(own, landscapes, 1) / 10 ** (total / 2) + water
        )
    index = pd.Index(names, name="sample")
    _write(folder / "dilutions.csv", pd.DataFrame({"dilution": dilutions}, index))
    columns = [f"ex {a} em {b}" for a, b in FLUOROPHORES]
    _write(folder / "truth.csv", pd.DataFrame(amounts, index, columns))
    return folder


def _band(axis: Array, centre: Array | float, width: float) -> Array:
    return np.exp(-0.5 * ((axis - centre) / width) ** 2)


def _write(path: Path, table: pd.DataFrame, header: bool = True) -> None:
    with replacing(path) as temporary:
        table.to_csv(temporary, header=header, float_format="%.7g")
