"""The commands that fit a model and write it."""

import sys
import warnings
from pathlib import Path

import xarray as xr

import polyad
from polyad.cli.inputs import load_fit, selected, spread_constraints
from polyad.cli.outputs import require_folder, require_no_input, require_replaceable, write_results
from polyad.cli.result import Result, calibration_data, fit_data
from polyad.devices import space_named
from polyad.errors import ConvergenceWarning, Interrupted
from polyad.files import replacing
from polyad.io.model_file import ModelFile
from polyad.labels import Labels


def demo(output: Path) -> Result:
    """Simulate, fit, calibrate and write everything."""
    require_folder(output)
    for name in ("data.nc", "fit.nc", "calibration.nc"):
        require_replaceable(output / name)
    study = polyad.simulate.flow_injection()
    fitted = polyad.Paralind(study.dependencies, constraints="nonneg").fit(study.data)
    calibration = polyad.calibrate(fitted, study.concentrations)
    with replacing(output / "data.nc") as temporary:
        xr.Dataset(
            {"X": study.data, "Y": study.concentrations},
            attrs={"polyad_version": polyad.__version__},
        ).to_netcdf(temporary, engine="h5netcdf")
    calibration.save(output / "calibration.nc")
    written = write_results(fitted, output, study.data, ModelFile(fitted.model, "X"))
    return Result(
        "Simulated flow-injection data: three analytes, each in an acid and a base form.\n\n"
        f"{fitted}\n\n{calibration}",
        {**fit_data(fitted), "calibration": calibration_data(calibration)},
        [output / "data.nc", output / "calibration.nc", *written],
    )


def fit(
    path: Path,
    job: ModelFile,
    output: Path,
    init: Path | None,
    device: str | None,
    stream: bool | None,
    checkpoint: Path | None,
    report: bool,
) -> Result:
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
        # The summary says what the warning would.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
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
    return Result(str(fitted), fit_data(fitted), write_results(fitted, output, data, job, report))
