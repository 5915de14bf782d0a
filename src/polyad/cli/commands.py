"""What each command does: a thin shell over the library."""

import os
import re
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import polyad
from polyad.diagnostics.rank import choose_rank
from polyad.errors import ConvergenceWarning, InputError, Interrupted
from polyad.io.arrays import NETCDF, Entry, contents, read
from polyad.io.files import replacing
from polyad.io.model_file import ModelFile, read_model
from polyad.io.saved import is_saved, load
from polyad.io.tables import frame, write_csv, write_tables
from polyad.labels import Labels, default_modes, show
from polyad.models import Fit, ParalindFit


def demo(output: Path) -> None:
    """Simulate, fit, calibrate and write everything."""
    _require_folder(output)
    study = polyad.simulate.flow_injection()
    print("Simulated flow-injection data: three analytes, each in an acid and a base form.\n")
    fitted = polyad.Paralind(study.dependencies, constraints="nonneg").fit(study.data)
    calibration = polyad.calibrate(fitted, study.concentrations)
    print(fitted, calibration, sep="\n\n")
    with replacing(output / "data.nc") as temporary:
        xr.Dataset({"X": study.data, "Y": study.concentrations}).to_netcdf(
            temporary, engine="h5netcdf"
        )
    calibration.save(output / "calibration.nc")
    _report([output / "data.nc", output / "calibration.nc", *_write_results(fitted, output)])


def info(path: Path) -> None:
    """Print what a file holds."""
    if path.suffix.lower() in NETCDF and is_saved(path):
        saved = load(path)
        print(saved if isinstance(saved, Fit) else f"{saved.fit}\n\n{saved}")
        return
    with contents(path) as found:
        entries = dict(found)
    print(f"{path}: {len(entries)} array{'s' * (len(entries) != 1)}")
    for name, entry in entries.items():
        print(f"\n{name}: {entry}, {entry.dtype}")
        try:
            _describe(read(path, name))
        except InputError as error:
            print(f"  not read: {error}")


def _describe(array: xr.DataArray) -> None:
    values = array.values
    finite = np.isfinite(values)
    if finite.any():
        low, high = (
            pick.reduce(values, None, where=finite, initial=values.flat[finite.argmax()])
            for pick in (np.minimum, np.maximum)
        )
        print(f"  values: {low:.6g} to {high:.6g}")
    for kind, count in ("missing", np.isnan(values).sum()), ("infinite", np.isinf(values).sum()):
        if count:
            print(f"  {kind}: {count} of {values.size} cells ({count / values.size:.1%})")
    for mode in array.dims:
        if mode in array.coords and array.sizes[mode]:
            first, last = map(show, array[mode].values[[0, -1]])
            print(f"  {mode}: {first} to {last} {array[mode].attrs.get('units', '')}".rstrip())


def job(
    model_file: Path | None,
    rank: int | None,
    constraints: Sequence[str],
    variable: str | None,
    weights: str | None,
    options: Mapping[str, Any],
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
    )


def _spread(model: Any, labels: Labels) -> Any:
    """The model with its constraints for all modes, kept under an empty name, given to each."""
    if not isinstance(model.constraints, Mapping) or "" not in model.constraints:
        return model
    named = labels.by_position({k: v for k, v in model.constraints.items() if k}, "--constraint")
    everywhere = model.constraints[""]
    merged = {name: everywhere + named.get(mode, ()) for mode, name in enumerate(labels.modes)}
    return replace(model, constraints=merged if named else everywhere)


def fit(
    path: Path, job: ModelFile, output: Path, init: Path | None, model_file: Path | None
) -> None:
    """Fit, and write the results."""
    _require_folder(output)
    for name in ("fit.nc", "interrupted.nc"):
        _require_other_file(output / name, path, model_file)
    data, weights = _selected(path, job)
    start = None if init is None else _load_fit(init)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # The summary says it.
            fitted = _spread(job.model, Labels.of(data)).fit(
                data, weights=weights, init=start, **job.options
            )
    except Interrupted as stop:
        stop.fit.save(output / "interrupted.nc")
        print(
            f"Interrupted. To go on from here, add --init {output / 'interrupted.nc'}",
            file=sys.stderr,
        )
        sys.exit(130)
    print(fitted)
    _report(_write_results(fitted, output))


def _selected(path: Path, job: ModelFile) -> tuple[xr.DataArray, xr.DataArray | None]:
    """The cells that a job picks, and their weights."""
    whole = _read(
        path, job.variable, lambda name, entry: len(entry.sizes) >= 3 and name != job.weights
    )
    weights = None
    if job.weights is not None:
        given = read(path, job.weights)
        if given.dims == default_modes(given.ndim) and given.shape != whole.shape:
            raise InputError(f"the weights have shape {given.shape} and the data {whole.shape}")
        weights = job.select(given.broadcast_like(whole).transpose(*whole.dims, ...))
        weights = weights.isel(
            {mode: 0 for mode in whole.dims if mode not in given.dims}, drop=True
        )
    return job.select(whole), weights


def rank(
    path: Path,
    jobs: Sequence[ModelFile],
    ranks: str | None,
    workers: int | None,
    output: Path | None,
) -> None:
    """Choose among ranks, or among the models of several files."""
    if output is not None:
        _require_folder(output)
    first = jobs[0]
    if len({repr((job.variable, job.weights, job.cells)) for job in jobs}) > 1:
        raise InputError("the model files must have the same [data] table, or they cannot compare")
    if len(jobs) > 1 and ranks is not None:
        raise InputError("give either --ranks, or several model files as the candidates")
    numbers = _ranks(ranks or "1-8")
    data, weights = _selected(path, first)
    models = [_spread(job.model, Labels.of(data)) for job in jobs]
    options = {name: first.options[name] for name in ("starts", "seed") if name in first.options}
    candidates = models if len(models) > 1 else numbers
    choice = choose_rank(models[0], data, candidates, weights=weights, workers=workers, **options)
    print(choice)
    if output is not None:
        from matplotlib.figure import Figure

        write_csv(choice.table, output / "rank.csv")
        figure = Figure((8, 4), layout="constrained")
        polyad.plot.choose_rank(choice, ax=figure.subplots())
        with replacing(output / "rank.png") as temporary:
            figure.savefig(temporary, dpi=110)
        _report([output / "rank.csv", output / "rank.png"])


def _ranks(text: str) -> list[int]:
    ranks: list[int] = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*(\d{1,4})(?:\s*-\s*(\d{1,4}))?\s*", part)
        if found is None or int(found[2] or found[1]) < int(found[1]):
            raise InputError(f"--ranks takes ranges or numbers, as in 2-6 or 2,4,6, not {text!r}")
        ranks.extend(range(int(found[1]), int(found[2] or found[1]) + 1))
    return ranks


def calibrate(
    fit_path: Path, y_path: Path, variable: str | None, output: Path | None, intercept: bool
) -> None:
    """Calibrate, and save the fit with its regressions."""
    output = output or fit_path.with_name("calibration.nc")
    if output.is_dir() or not output.suffix:
        output = output / "calibration.nc"
    _require_other_file(output, fit_path, y_path)
    fitted = _load_fit(fit_path)
    sample = fitted.sample_mode
    y: Any = _read(
        y_path, variable, lambda _, e: len(e.sizes) <= 2 and bool({sample, "mode_0"} & set(e.sizes))
    )
    if y.dims == default_modes(y.ndim) and y.ndim in (1, 2):
        y = xr.DataArray(y.values, dims=(sample, "analyte")[: y.ndim])
    y = _on_fitted_levels(y, fitted, [sample])
    calibration = polyad.calibrate(fitted, y, intercept=intercept)
    print(calibration)
    calibration.save(output)
    _report([output])


def predict(saved_path: Path, path: Path, variable: str | None, output: Path | None) -> None:
    """Print the scores or concentrations of new samples."""
    if output is not None:
        if output.is_dir() or not output.suffix:
            output = output / "predictions.csv"
        if output.suffix.lower() != ".csv":
            raise InputError(f"predictions are written as CSV, so {output} must end in .csv")
    saved = load(saved_path)
    fitted = saved if isinstance(saved, Fit) else saved.fit
    new = _read(
        path, variable, lambda _, entry: len(entry.sizes) >= len(fitted.modes), fitted.labels.name
    )
    held = [mode for mode in fitted.modes if mode != fitted.sample_mode]
    if new.dims == default_modes(new.ndim) and new.ndim in (len(held), len(held) + 1):
        new = xr.DataArray(new.values, dims=held if new.ndim == len(held) else fitted.modes)
    new = _on_fitted_levels(new, fitted, held)
    table = frame(saved.project(new).scores if isinstance(saved, Fit) else saved.predict(new))
    print(table.to_string(float_format="{:.6g}".format))
    if table.isna().any(axis=None):
        print("NaN marks a sample with too few observed cells.")
    if output is not None:
        write_csv(table, output)
        _report([output])


def _read(
    path: Path, variable: str | None, suits: Callable[[str, Entry], bool], usual: str | None = None
) -> xr.DataArray:
    """The named array; without a name, the one that the fit used, or the only one that suits."""
    if variable is None:
        with contents(path) as entries:
            suitable = [name for name, entry in entries.items() if suits(name, entry)]
        variable = usual if usual in suitable else suitable[0] if len(suitable) == 1 else None
        if variable is not None and len(entries) > 1:
            print(f"Using variable {variable!r} of {path}.", file=sys.stderr)
    return read(path, variable)


def _on_fitted_levels(array: xr.DataArray, fitted: Fit, modes: Sequence[str]) -> xr.DataArray:
    """The levels that the fit used, if the file also holds those that a model file left out."""
    for mode in set(modes) & set(array.dims):
        levels = fitted.labels.levels(fitted.labels.position(mode))
        if levels is None or array.sizes[mode] <= len(levels):
            continue
        # Without labels, positions can be matched only if the fit's own labels are positions.
        if mode in array.coords or fitted.modes == default_modes(len(fitted.modes)):
            index = array.get_index(mode)
            if index.is_unique and (found := index.get_indexer(levels)).min() >= 0:  # type: ignore[arg-type]
                array = array.isel({mode: found})
    return array


def _load_fit(path: Path) -> ParalindFit:
    saved = load(path)
    return saved if isinstance(saved, ParalindFit) else saved.fit


def _require_folder(folder: Path) -> None:
    """Raise now, not after the fit, if results cannot go there."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not nearest.is_dir():
        raise InputError(f"cannot write to {folder}: {nearest} is a file, not a folder")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write to {folder}: {nearest} is read-only")


def _require_other_file(output: Path, *inputs: Path | None) -> None:
    for path in inputs:
        if path is not None and path.exists() and output.exists() and output.samefile(path):
            raise InputError(
                f"{output} is an input, and would be overwritten; choose another output"
            )


def _write_results(fitted: ParalindFit, folder: Path) -> list[Path]:
    fitted.save(folder / "fit.nc")
    tables = write_tables(fitted, folder)
    with replacing(folder / "loadings.png") as temporary:
        polyad.plot.overview(fitted).savefig(temporary, dpi=110)
    return [folder / "fit.nc", folder / "loadings.png", *tables]


def _report(paths: Sequence[Path]) -> None:
    print("\nWrote", *(f"  {path}" for path in paths), sep="\n")
