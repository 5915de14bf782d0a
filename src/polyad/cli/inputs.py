"""From files and options to what the library takes."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import xarray as xr

import polyad
from polyad.cli.commands.options import reading_options
from polyad.cli.placing import worth_streaming
from polyad.diagnostics.calibration.concentrations import named_like_fit
from polyad.errors import InputError
from polyad.io.arrays import chosen, contents, read, request
from polyad.io.entry import POSITIONS, Entry
from polyad.io.model_file import ModelFile, read_model
from polyad.io.saved import load
from polyad.labels import Labels, default_modes, names_samples
from polyad.models import Fit


def job(
    model_file: Path | None,
    rank: int | None,
    constraints: Sequence[str],
    variable: str | None,
    weights: str | None,
    options: Mapping[str, Any],
    reading: Sequence[str] | None,
) -> ModelFile:
    """What to fit: a model file or a rank, with the command's options laid over it."""
    if model_file is not None and rank is None:
        if constraints:
            raise InputError("--constraint goes with --rank; put the constraints in the model file")
        base = read_model(model_file)
    elif rank is not None and model_file is None:
        by_mode: dict[str, list[str]] = {}
        for mode, _, name in (text.rpartition("=") for text in constraints):
            by_mode.setdefault(mode, []).append(name)
        base = ModelFile(polyad.Parafac(rank, constraints=by_mode or None))
    else:
        raise InputError("give either --rank N for PARAFAC, or --model FILE")
    return replace(
        base,
        variable=variable or base.variable,
        weights=weights or base.weights,
        options={**base.options, **{k: v for k, v in options.items() if v is not None}},
        reading={**base.reading, **reading_options(reading)},
    )


def spread_constraints(model: Any, labels: Labels) -> Any:
    """The model with its constraints for all modes, kept under an empty name, given to each."""
    if not isinstance(model.constraints, Mapping) or "" not in model.constraints:
        return model
    named = labels.by_position({k: v for k, v in model.constraints.items() if k}, "--constraint")
    everywhere = model.constraints[""]
    merged = {name: everywhere + named.get(mode, ()) for mode, name in enumerate(labels.modes)}
    return replace(model, constraints=merged if named else everywhere)


def selected(
    path: Path, job: ModelFile, stream: bool | None = False
) -> tuple[xr.DataArray, xr.DataArray | None]:
    """The cells that a job picks, and their weights. ``stream`` is as for ``read_suitable``."""
    whole = read_suitable(
        path,
        job.variable,
        job.reading,
        lambda name, entry: len(entry.sizes) >= 3 and name != job.weights,
        stream=stream,
    )
    if job.weights is None:
        return job.select(whole), None
    weights = weights_for(whole, path, job.weights, job.reading)
    constant = {mode: 0 for mode in whole.dims if mode not in weights.dims}
    spread = weights.broadcast_like(whole).transpose(*whole.dims, ...)
    return job.select(whole), job.select(spread).isel(constant, drop=True)


def weights_for(
    data: xr.DataArray, path: Path, variable: str, reading: Mapping[str, Any]
) -> xr.DataArray:
    """Weights from the data's file. Those of a NumPy file lose their modes of length one."""
    weights = read(path, variable, **{k: v for k, v in reading.items() if k != "names"})
    if "names" in reading and weights.ndim == data.ndim:
        weights = read(path, variable, **reading)
    if weights.dims != default_modes(weights.ndim):
        return weights
    if weights.ndim != data.ndim or any(a not in (1, b) for a, b in zip(weights.shape, data.shape)):
        raise InputError(f"the weights have shape {weights.shape} and the data {data.shape}")
    return xr.DataArray(weights.values, dims=data.dims).squeeze()


def read_suitable(
    path: Path,
    variable: str | None,
    reading: Mapping[str, Any],
    suits: Callable[[str, Entry], bool],
    usual: str | None = None,
    stream: bool | None = False,
) -> xr.DataArray:
    """The named array; without a name, the one that the fit used, or the only one that suits.

    With ``stream`` it stays on disk, and with None it does if that is worth it.
    """
    layout, variable = request(path, variable, reading)
    with contents(path, layout) as entries:
        main = [name for name, entry in entries.items() if not entry.aside]
        if variable is None:
            suitable = [name for name in main if suits(name, entries[name])]
            variable = usual if usual in suitable else suitable[0] if len(suitable) == 1 else None
            if variable is not None and len(main) > 1:
                print(f"Using variable {variable!r} of {path}.", file=sys.stderr)
        if stream is None:
            stream = variable in entries and worth_streaming(path, entries[variable])
        return chosen(entries, variable, layout, stream)


def named_like(array: xr.DataArray, modes: Sequence[str]) -> xr.DataArray:
    """The array with the fit's spelling of its modes, and its names for those that have none."""
    spelt = {mode.casefold(): mode for mode in modes}
    names = [
        mode if mode in modes else spelt.get(str(mode).casefold(), mode) for mode in array.dims
    ]
    if len(names) == len(modes):
        for place, name in enumerate(names):
            unnamed = name == f"mode_{place}" or modes[place] == f"mode_{place}"
            alike = names_samples(str(name)) and names_samples(modes[place])
            if (unnamed or alike) and name not in modes and modes[place] not in names:
                names[place] = modes[place]
    renamed = {old: new for old, new in zip(array.dims, names) if old != new}
    return array.rename(renamed) if len(set(names)) == len(names) else array


def on_fitted_samples(y: xr.DataArray, fitted: Fit) -> xr.DataArray:
    """A file's concentrations, without the samples that a model file left out."""
    sample = fitted.sample_mode
    if y.dims == default_modes(2):  # The rows are the samples, even if the fit's are its mode_1.
        y = y.rename(mode_1="variable")
    y = named_like_fit(y, fitted)
    if sample not in y.dims and y.ndim:
        y = named_like_fit(y.rename({y.dims[0]: sample}), fitted)
    if "analyte" not in (sample, *y.coords):
        if y.ndim == 1:
            y = y.assign_coords(analyte=y.name)
        elif y.dims[1:] == ("variable",):
            y = y.rename(variable="analyte")
    return on_fitted_levels(y, fitted, [sample])


def on_fitted_levels(array: xr.DataArray, fitted: Fit, modes: Sequence[str]) -> xr.DataArray:
    """The levels that the fit used, if the file also holds those that a model file left out."""
    for mode in set(modes) & set(array.dims):
        levels = fitted.labels.levels(fitted.labels.position(mode))
        if levels is None or array.sizes[mode] <= len(levels):
            continue
        # Without labels, positions can be matched only if the fit's own labels are positions.
        if mode in array.coords or fitted.labels.coords[mode].attrs == POSITIONS:
            index = array.get_index(mode)
            if index.is_unique and (found := index.get_indexer(levels)).min() >= 0:  # type: ignore[arg-type]
                array = array.isel({mode: found})
    return array


def load_fit(path: Path) -> Fit:
    """The fit in a saved fit or calibration."""
    saved = load(path)
    return saved if isinstance(saved, Fit) else saved.fit
