"""Models in OpenFluor's text format: write, read and match them."""

from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from polyad.eem.components import spectra
from polyad.eem.record import AXES
from polyad.eem.sources import Paths, Source, distinct_names, files
from polyad.errors import InputError
from polyad.files import PathLike, reading, replacing
from polyad.io.delimited import read_table
from polyad.linalg import Array, unit_rows
from polyad.models import ParalindFit
from polyad.version import __version__

FIELDS = (
    *("name", "creator", "email", "doi", "reference", "unit", "toolbox", "date", "fluorometer"),
    *("nSample", "constraints", "validation", "methods", "preprocess", "sources", "ecozones"),
    "description",
)
TAGS = {"excitation": "Ex", "emission": "Em"}
MAX_BYTES = 2**24
MEASURES = [f"{measure}_{axis}" for measure in ("tucker", "shift_shape") for axis in AXES]


def write_openfluor(fit: ParalindFit, path: PathLike, **fields: Any) -> None:
    """Write a fit's spectra for OpenFluor, each with its peak at 1, on whole wavelengths.

    ``fields`` fill the header, such as ``name=``, ``creator=``, ``email=`` and ``description=``.
    Those that the fit knows are filled in.
    """
    if unknown := sorted(set(fields) - set(FIELDS)):
        raise InputError(f"OpenFluor has no field {unknown[0]!r}, only {', '.join(FIELDS)}")
    loadings, attrs = spectra(fit), fit.labels.attrs
    bound = fit.model.constraints_by_mode(fit.labels)
    known = {
        "name": Path(path).stem,
        "unit": attrs.get("units", ""),
        "toolbox": f"Polyad {__version__}",
        "date": date.today().isoformat(),
        "nSample": len(fit.scores),
        "constraints": ", ".join(sorted({one.name for own in bound for one in own})),
        "preprocess": ", ".join(
            line.split(":")[0] for line in attrs.get("history", "").split("\n")
        ),
    } | fields
    lines = ["#", "# Fluorescence Model", "#"]
    lines += [f"{key}\t{' '.join(str(known.get(key, '')).split())}" for key in FIELDS]
    lines += ["#", "# Excitation/Emission (Ex, Em), wavelength (nm), component[n] (intensity)", "#"]
    for axis, tag in TAGS.items():
        for wavelength, row in zip(*_on_whole_wavelengths(loadings[axis])):
            lines.append("\t".join([tag, f"{wavelength:.0f}", *(f"{own:.8f}" for own in row)]))
    with replacing(path) as temporary:
        temporary.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _on_whole_wavelengths(loadings: xr.DataArray) -> tuple[Array, Array]:
    axis, values = loadings[loadings.dims[0]].values.astype(float), loadings.values
    if not (axis % 1).any() or len(axis) < 2:
        return axis, values
    from scipy.interpolate import PchipInterpolator

    step = max(round(float(np.median(np.diff(axis)))), 1)
    whole = np.arange(np.ceil(axis[0]), axis[-1] + 1e-9, step)
    values = PchipInterpolator(axis, values)(whole)
    return whole, values / np.where(values.any(axis=0), abs(values).max(axis=0), 1)


def read_openfluor(path: PathLike) -> xr.Dataset:
    """Read a model as ``emission_loadings`` and ``excitation_loadings``, its header as attrs."""
    with reading(path, "an OpenFluor model") as file:
        table = read_table(file, limit=MAX_BYTES)
        tags = [table.first_cell(row).lower() for row in range(len(table))]
        arrays, width = {}, 0
        for axis, tag in TAGS.items():
            if len(rows := [row for row, own in enumerate(tags) if own == tag.lower()]) < 2:
                raise InputError(f"this is no OpenFluor model: it lacks rows that begin with {tag}")
            width = width or max(len(table.cells(rows[0])), 3)
            values = table.numbers(rows[0], rows[-1] + 1, width, first=1)
            values = values[np.array(rows) - rows[0]]
            if not np.isfinite(values[:, 0]).all() or len(set(values[:, 0])) < len(values):
                raise table.error(rows[0], f"each {tag} row needs a wavelength of its own")
            coords = [(axis, values[:, 0], {"units": "nm"}), ("component", np.arange(width - 2))]
            arrays[f"{axis}_loadings"] = xr.DataArray(values[:, 1:], coords).sortby(axis)
        keys = {key.lower(): key for key in FIELDS}
        header = {
            keys[tag]: " ".join(table.cells(row)[1:]) for row, tag in enumerate(tags) if tag in keys
        }
    return xr.Dataset(arrays, attrs=header)


def match_openfluor(fit: Any, models: Paths, *, threshold: float = 0.95) -> pd.DataFrame:
    """Find the components of a fit, or of a model from ``read_openfluor``, among model files.

    Returns
    -------
    pandas.DataFrame
        A row for each pair of components whose Tucker congruence reaches ``threshold`` in both
        emission and excitation, best first within each ``component``, with the stricter
        shift-and-shape congruence too. Components count from 0. Spectra are compared at every
        nanometre that both cover, which must be half of the fit's range or more.
    """
    if not -1 <= threshold <= 1:
        raise InputError(f"threshold must be a congruence, at most 1, not {threshold!r}")
    ours = _loadings(fit) if isinstance(fit, xr.Dataset) else spectra(fit)
    sources = [Source(path) for path in files(models)]
    rows: list[tuple[Any, ...]] = []
    for source, name in zip(sources, distinct_names(sources, [own.name for own in sources])):
        theirs = _loadings(read_openfluor(source.path))
        measures = np.stack([_congruences(ours[axis], theirs[axis]) for axis in AXES], axis=1)
        for own, other in np.argwhere((measures[0] >= threshold).all(axis=0)):
            rows.append((own, name, other, *measures[:, :, own, other].ravel()))
    rows.sort(key=lambda row: (row[0], -row[3] * row[4]))
    return pd.DataFrame(rows, columns=["component", "model", "model_component", *MEASURES])


def _loadings(model: xr.Dataset) -> dict[str, xr.DataArray]:
    return {axis: model[f"{axis}_loadings"].dropna(axis) for axis in AXES}


def _congruences(ours: xr.DataArray, theirs: xr.DataArray) -> Array:
    """Tucker's and the shift-and-shape congruence, as (measure, our component, their component)."""
    x, y = (own[own.dims[0]].values for own in (ours, theirs))
    low, high = (max(x[0], y[0]), min(x[-1], y[-1])) if len(x) and len(y) else (0, 0)
    if high - low < 1 or high - low < np.ptp(x) / 2:
        return np.full((2, ours.shape[1], theirs.shape[1]), np.nan)
    shared = np.linspace(low, high, min(round(high - low) + 1, 5000))
    a, b = (
        np.array([np.interp(shared, axis, column) for column in own.values.T])
        for axis, own in ((x, ours), (y, theirs))
    )
    tucker = unit_rows(a) @ unit_rows(b).T
    peaks = [shared[own.argmax(axis=1)] / (high - low) for own in (a, b)]
    areas = [
        own.mean(axis=1) / np.where(own.any(axis=1), abs(own).max(axis=1), 1) for own in (a, b)
    ]
    penalty = abs(np.subtract.outer(*peaks)) + abs(np.subtract.outer(*areas))
    return np.array([tucker, tucker - penalty])
