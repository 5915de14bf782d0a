"""The report on a saved fit, from the file of its data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import polyad
from polyad.cli.inputs import load_fit, named_like, on_fitted_levels, read_suitable
from polyad.cli.outputs import require_folder, require_no_input
from polyad.cli.result import Result, fit_data
from polyad.io.model_file import ModelFile
from polyad.models import Fit
from polyad.reports.page import page_path


def report(
    fit_path: Path,
    path: Path,
    output: Path | None,
    variable: str | None,
    weights: str | None,
    reading: Mapping[str, Any],
) -> Result:
    """Write the report on a saved fit."""
    output = output or fit_path.with_name("report.html")
    output = page_path(output / "report.html" if output.is_dir() or not output.suffix else output)
    require_folder(output.parent)
    require_no_input(output, fit_path)
    fitted = load_fit(fit_path)
    wide = [mode for mode, size in zip(fitted.modes, fitted.labels.shape) if size > 1]
    whole = read_suitable(
        path,
        variable,
        reading,
        lambda name, entry: len(entry.sizes) >= len(wide) and name != weights,
        fitted.labels.name,
        stream=False if fitted.model.cannot_stream() else None,
    )
    named = named_like(whole, fitted.modes if whole.ndim == len(fitted.modes) else wide)
    data = on_fitted_levels(named, fitted, fitted.modes)
    cells = {
        str(own): _selection(named, fitted, str(mode))
        for own, mode in zip(whole.dims, named.dims)
        if data.sizes[mode] < named.sizes[mode]
    }
    name = variable or (None if whole.name is None else str(whole.name))
    source = ModelFile(fitted.model, name, weights, cells, reading=reading)
    return Result("", fit_data(fitted), [polyad.report(fitted, data, output, source=source)])


def _selection(whole: xr.DataArray, fitted: Fit, mode: str) -> dict[str, Any]:
    """A short rule for ``[data.cells]`` that picks the fit's levels of a mode."""
    levels, used = whole[mode].values, fitted.labels.coords[mode].values
    kept = np.isin(levels, used)
    labels = (levels.astype(str) if levels.dtype.kind == "M" else levels).astype(object)
    steps = np.unique(np.diff(np.flatnonzero(kept)))
    if len(steps) == 1 and levels.dtype.kind in "iuf" and (levels[1:] > levels[:-1]).all():
        return {"from": labels[kept][0], "to": labels[kept][-1], "step": int(steps[0])}
    return (
        {"drop": labels[~kept].tolist()} if kept.mean() > 0.5 else {"keep": labels[kept].tolist()}
    )
