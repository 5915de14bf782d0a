"""The commands that turn a saved fit into concentrations and scores."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import xarray as xr

import polyad
from polyad.cli.inputs import (
    load_fit,
    named_like,
    on_fitted_levels,
    on_fitted_samples,
    read_suitable,
    weights_for,
)
from polyad.cli.outputs import require_no_input, require_replaceable
from polyad.cli.result import Result, calibration_data, rows
from polyad.errors import InputError, UniquenessWarning
from polyad.io.entry import Entry
from polyad.io.saved import load
from polyad.io.tables import frame, write_csv
from polyad.io.xlsx import write_workbook
from polyad.labels import names_samples
from polyad.models import Fit


def calibrate(
    fit_path: Path,
    y_path: Path,
    variable: str | None,
    output: Path | None,
    intercept: bool,
    reading: Mapping[str, Any],
) -> Result:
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
    calibration.save(output)
    return Result(str(calibration), calibration_data(calibration), [output])


def predict(
    saved_path: Path,
    path: Path,
    variable: str | None,
    output: Path | None,
    weights: str | None,
    interferents: int,
    reading: Mapping[str, Any],
) -> Result:
    """Give the scores or concentrations of new samples."""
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
        stream=False if fitted.model.cannot_stream() else None,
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
    if output is not None and output.suffix.lower() == ".xlsx":
        write_workbook({"predictions": table}, output)
    elif output is not None:
        write_csv(table, output)
    result = _prediction(found, [str(note.message) for note in notes])
    return replace(result, files=[] if output is None else [output])


def _prediction(found: xr.DataArray, notes: list[str]) -> Result:
    table = frame(found)
    text, data = [table.to_string(float_format="{:.6g}".format)], {"table": rows(table)}
    if "selectivity" in found.coords:
        merits = found[0].reset_coords()[["sensitivity", "selectivity", "detection_limit"]]
        text += ["", merits.to_dataframe().to_string(float_format="{:.4g}".format)]
        data["merits"] = rows(merits.to_dataframe())
    if table.isna().any(axis=None):
        notes = [*notes, "NaN marks a sample with too few observed cells."]
    return Result("\n".join([*text, *notes]), {**data, "notes": notes})
