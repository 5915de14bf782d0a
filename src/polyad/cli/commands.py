"""What each command does: a thin shell over the library."""

import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import polyad
from polyad.cli.inputs import (
    load_fit,
    named_like,
    on_fitted_levels,
    on_fitted_samples,
    read_suitable,
    selected,
    spread_constraints,
    weights_for,
)
from polyad.cli.outputs import (
    report,
    require_folder,
    require_no_input,
    require_replaceable,
    write_figure,
    write_results,
)
from polyad.devices import space_named
from polyad.errors import ConvergenceWarning, InputError, Interrupted, UniquenessWarning
from polyad.io.arrays import NETCDF, chosen, contents
from polyad.io.entry import Entry
from polyad.io.files import replacing
from polyad.io.layout import Layout
from polyad.io.model_file import ModelFile
from polyad.io.saved import is_saved, load
from polyad.io.tables import frame, write_csv, write_workbook
from polyad.io.tabular.levels import names_samples
from polyad.labels import Labels, listed, show
from polyad.models import Fit


def demo(output: Path) -> None:
    """Simulate, fit, calibrate and write everything."""
    require_folder(output)
    for name in ("data.nc", "fit.nc", "calibration.nc"):
        require_replaceable(output / name)
    study = polyad.simulate.flow_injection()
    print("Simulated flow-injection data: three analytes, each in an acid and a base form.\n")
    fitted = polyad.Paralind(study.dependencies, constraints="nonneg").fit(study.data)
    calibration = polyad.calibrate(fitted, study.concentrations)
    print(fitted, calibration, sep="\n\n")
    with replacing(output / "data.nc") as temporary:
        xr.Dataset(
            {"X": study.data, "Y": study.concentrations},
            attrs={"polyad_version": polyad.__version__},
        ).to_netcdf(temporary, engine="h5netcdf")
    calibration.save(output / "calibration.nc")
    written = write_results(fitted, output, study.data, ModelFile(fitted.model, "X"))
    report([output / "data.nc", output / "calibration.nc", *written])


def info(path: Path, reading: Mapping[str, Any]) -> None:
    """Print what a file holds."""
    if path.suffix.lower() in NETCDF and is_saved(path):
        saved = load(path)
        print(saved if isinstance(saved, Fit) else f"{saved.fit}\n\n{saved}")
        return
    layout = Layout.of(reading)
    with contents(path, layout) as entries:
        main = [name for name, entry in entries.items() if not entry.aside] or list(entries)
        print(f"{path}: {len(main)} array{'s' * (len(main) != 1)}")
        for name in main:
            entry = entries[name]
            print(f"\n{name}" + ("" if entry.fault else f": {entry}, {entry.dtype}"))
            try:
                _describe(chosen(entries, name, layout))
            except InputError as error:
                print(f"  not read: {error}")
        if others := [name for name in entries if name not in main]:
            print(f"\nAlso, by name: {listed(others, 20)}")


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


def fit(
    path: Path,
    job: ModelFile,
    output: Path,
    init: Path | None,
    device: str | None,
    stream: bool | None,
    checkpoint: Path | None,
) -> None:
    """Fit, and write the results."""
    require_folder(output)
    for name in ("fit.nc", "interrupted.nc"):
        require_replaceable(output / name)
    require_no_input(output / "fit.xlsx", path)
    space_named(device)  # A missing GPU should show before the data are read.
    if stream is None and job.model.cannot_stream():
        stream = False
    data, weights = selected(path, job, stream)
    start = None if init is None else load_fit(init)
    try:
        with warnings.catch_warnings(
            action="ignore", category=ConvergenceWarning
        ):  # It is printed.
            fitted = spread_constraints(job.model, Labels.of(data)).fit(
                data,
                weights=weights,
                init=start,
                device=device,
                checkpoint=checkpoint,
                **job.options,
            )
    except Interrupted as stop:
        stop.fit.save(output / "interrupted.nc")
        way = "run the same command" if checkpoint else f"add --init {output / 'interrupted.nc'}"
        print(f"Interrupted. To go on from here, {way}", file=sys.stderr)
        sys.exit(130)
    print(fitted)
    report(write_results(fitted, output, data, job))


def rank(
    path: Path,
    jobs: Sequence[ModelFile],
    ranks: str | None,
    workers: int | None,
    output: Path | None,
    checkpoint: Path | None,
) -> None:
    """Choose among ranks, or among the models of several files."""
    if output is not None:
        require_folder(output)
    first = jobs[0]
    if len({repr((job.variable, job.weights, job.cells, job.reading)) for job in jobs}) > 1:
        raise InputError("the model files must have the same [data] table, or they cannot compare")
    if len(jobs) > 1 and ranks is not None:
        raise InputError("give either --ranks, or several model files as the candidates")
    numbers = None if ranks is None else _ranks(ranks)
    data, weights = selected(path, first)
    models = [spread_constraints(job.model, Labels.of(data)) for job in jobs]
    options = {name: first.options[name] for name in ("starts", "seed") if name in first.options}
    candidates = models if len(models) > 1 else numbers
    choice = polyad.choose_rank(
        models[0],
        data,
        candidates,
        weights=weights,
        workers=workers,
        checkpoint=checkpoint,
        **options,
    )
    print(choice)
    if output is not None:
        from matplotlib.figure import Figure

        write_csv(choice.table, output / "rank.csv")
        figure = Figure((8, 4), layout="constrained")
        polyad.plot.choose_rank(choice, ax=figure.subplots())
        write_figure(figure, output / "rank.png")
        report([output / "rank.csv", output / "rank.png"])


def _ranks(text: str) -> list[int]:
    ranks: list[int] = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*(\d{1,4})(?:\s*-\s*(\d{1,4}))?\s*", part)
        if found is None or int(found[2] or found[1]) < int(found[1]):
            raise InputError(f"--ranks takes ranges or numbers, as in 2-6 or 2,4,6, not {text!r}")
        ranks.extend(range(int(found[1]), int(found[2] or found[1]) + 1))
    return ranks


def calibrate(
    fit_path: Path,
    y_path: Path,
    variable: str | None,
    output: Path | None,
    intercept: bool,
    reading: Mapping[str, Any],
) -> None:
    """Calibrate, and save the fit with its regressions."""
    output = output or fit_path.with_name("calibration.nc")
    if output.is_dir() or not output.suffix:
        output = output / "calibration.nc"
    require_replaceable(output)
    require_no_input(output, fit_path, y_path)
    fitted = load_fit(fit_path)
    sample = fitted.sample_mode

    def suits(_: str, entry: Entry) -> bool:
        sizes = [n for m, n in entry.sizes.items() if m in (sample, "mode_0") or names_samples(m)]
        return (
            len(entry.sizes) <= 2
            and max(sizes, default=0) >= fitted.labels.shape[fitted.labels.position(sample)]
        )

    y = on_fitted_samples(read_suitable(y_path, variable, reading, suits), fitted)
    with warnings.catch_warnings(action="ignore", category=UniquenessWarning):  # It is printed.
        calibration = polyad.calibrate(fitted, y, intercept=intercept or None)
    print(calibration)
    calibration.save(output)
    report([output])


def predict(
    saved_path: Path,
    path: Path,
    variable: str | None,
    output: Path | None,
    weights: str | None,
    interferents: int,
    reading: Mapping[str, Any],
) -> None:
    """Print the scores or concentrations of new samples."""
    if output is not None:
        if output.is_dir() or not output.suffix:
            output = output / "predictions.csv"
        if output.suffix.lower() not in (".csv", ".xlsx"):
            raise InputError(f"predictions are a table, so {output} must end in .csv or .xlsx")
        require_no_input(output, path)
    saved = load(saved_path)
    fitted = saved if isinstance(saved, Fit) else saved.fit
    new = read_suitable(
        path,
        variable,
        reading,
        lambda name, entry: len(entry.sizes) >= len(fitted.modes) and name != weights,
        fitted.labels.name,
    )
    held = [mode for mode in fitted.modes if mode != fitted.sample_mode]
    new = named_like(new, held if new.ndim == len(held) else fitted.modes)
    given = (
        None
        if weights is None
        else on_fitted_levels(weights_for(new, path, weights, reading), fitted, held)
    )
    new = on_fitted_levels(new, fitted, held)
    if interferents and isinstance(saved, Fit):
        raise InputError(
            "--interferents needs a calibration, not a fit; run polyad calibrate first"
        )
    with warnings.catch_warnings(record=True, action="always", category=UniquenessWarning) as notes:
        if isinstance(saved, Fit):
            found = saved.project(new, weights=given).scores
        else:
            found = saved.predict(new, weights=given, interferents=interferents)
    table = frame(found)
    print(table.to_string(float_format="{:.6g}".format))
    if interferents:
        merits = found[0].reset_coords()[["sensitivity", "selectivity", "detection_limit"]]
        print("", merits.to_dataframe().to_string(float_format="{:.4g}".format), sep="\n")
    for note in notes:
        print(note.message)
    if table.isna().any(axis=None):
        print("NaN marks a sample with too few observed cells.")
    if output is not None:
        if output.suffix.lower() == ".xlsx":
            write_workbook({"predictions": table}, output)
        else:
            write_csv(table, output)
        report([output])
