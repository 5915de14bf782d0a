"""``polyad eem``: from the files of a study to a corrected array and its indices."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from polyad import __version__, eem
from polyad.cli.eem_request import Request
from polyad.cli.outputs import require_folder
from polyad.eem.blanks import named_like_blanks
from polyad.eem.companions import stack_spectra
from polyad.eem.grids import span
from polyad.eem.layouts import Hints
from polyad.eem.pairing import matches
from polyad.eem.reading import require_grid, stack
from polyad.eem.record import AXES, STEPS, axes, has, names, some
from polyad.eem.sources import Source, files
from polyad.eem.study import Study, is_correction
from polyad.errors import InputError
from polyad.files import replacing
from polyad.io.arrays import read
from polyad.io.suffixes import NETCDF, WORKBOOKS
from polyad.io.tables import write_csv
from polyad.labels import listed

MARK = "polyad_eem"
INDEX_HEADER = "sample,B,T,A,M,C,"


def run(request: Request) -> dict[str, Any]:
    """Find, correct and write. Returns what was found and done, as plain data."""
    output = request.output
    table_path = request.indices or output.with_name(f"{output.stem}_indices.csv")
    _require_writable(output, table_path)
    require_grid(request.grid)
    study = Study.of(_files(request), Hints(request.rows, request.scans()), **request.text())
    notes: list[str] = []
    samples, blanks = _samples_and_blanks(study, request, notes)
    inputs, found = _inputs(study, request, samples, notes)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", eem.AbsorbanceWarning)
        data = _corrected(samples, blanks, inputs, request, notes)
    notes += [str(warning.message) for warning in caught]
    cut = data if "scatter" in request.skipped() else eem.remove_scatter(data, **request.scatter())
    cut = eem.interpolate(cut) if request.interpolate else cut
    # Peak B lies on the Raman line, where it is a measurement only once a blank is subtracted.
    measured = data if has(data, "blank").all() else cut
    table = eem.peaks(measured).join(eem.indices(measured))
    if gaps := [str(name) for name in table.columns[table.isna().any()]]:
        notes.append(f"{listed(gaps, 10)}: some values are empty, for lack of cells or of signal.")
    with replacing(output) as temporary:
        cut.assign_attrs({MARK: __version__}).to_netcdf(temporary, engine="h5netcdf")
        write_csv(table, table_path)
    return {
        "samples": names(cut),
        **{axis: cut[axis].values.tolist() for axis in AXES},
        "units": cut.attrs.get("units"),
        "missing": float(np.isnan(cut.values).mean()),
        "blanks": names(blanks),
        "found": found,
        "steps": cut.attrs.get("history", "").splitlines(),
        "notes": notes,
        "indices": {
            str(name): {str(key): None if np.isnan(own) else float(own) for key, own in row.items()}
            for name, row in table.iterrows()
        },
        "files": [str(output), str(table_path)],
    }


def summary(result: dict[str, Any]) -> str:
    """The result of ``run`` as text."""
    found = {
        "samples": f"{len(result['samples'])}: {listed(result['samples'])}",
        **{axis: span(result[axis]) for axis in AXES},
        "blanks": listed(result["blanks"]),
        **result["found"],
    }
    sections = {
        "Found": [f"{name + ':':23}{text}" for name, text in found.items() if text],
        "Applied": result["steps"],
        "Notes": result["notes"],
        "Wrote": result["files"],
    }
    return "\n\n".join("\n  ".join([title, *own]) for title, own in sections.items() if own)


def _require_writable(output: Path, table: Path) -> None:
    """Raise now if results cannot go there, or would replace what this command did not write."""
    if output.suffix.lower() not in NETCDF or table.suffix.lower() != ".csv":
        raise InputError("--output must name a .nc file, and --indices a .csv file")
    for path in (output, table):
        require_folder(path.parent)
        if path.exists() and not _is_result(path):
            raise InputError(
                f"{path} is not a result of polyad eem, and would be overwritten; choose another"
            )


def _is_result(path: Path) -> bool:
    with suppress(InputError, OSError):
        if path.suffix.lower() in NETCDF:
            return MARK in read(path).attrs
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            return stream.read(len(INDEX_HEADER)) == INDEX_HEADER
    return False


def _files(request: Request) -> list[Path]:
    """The files to sort: not those that an option explains, nor earlier results."""
    options = [request.emission_correction, request.excitation_correction, request.dilutions]
    explained = [path for path in (*options, *(request.absorbance or [])) if path]
    # The absorbance may lie in one folder with the EEMs.
    apart = {path.resolve() for own in explained if own not in request.paths for path in files(own)}
    paths = files([*request.paths, *(own for own in request.blank or [] if Path(own).exists())])
    for pattern in request.exclude or []:
        named = {path for path in paths if _is_called(path, pattern)}
        if not named and not any(path.suffix.lower() in WORKBOOKS for path in paths):
            raise InputError(f"--exclude: no file is called {pattern!r}")
        apart |= {path.resolve() for path in named}
    kept = [path for path in paths if not apart or path.resolve() not in apart]
    return [path for path in kept if not (path.suffix == ".csv" and _is_result(path))]


def _is_called(path: Path, pattern: str) -> bool:
    """Whether a file, with its ending or without, or a folder above it is meant."""
    forms = (path, path.with_suffix(""), *path.parents)
    return any(matches(own.as_posix(), Path(pattern).as_posix()) for own in forms)


def _samples_and_blanks(
    study: Study, request: Request, notes: list[str]
) -> tuple[xr.DataArray, xr.DataArray]:
    kept = {
        source: own
        for source, own in study.eems.items()
        if not any(matches(source.name, pattern) for pattern in request.exclude or [])
    }
    data = stack(kept, request.grid).sel(request.ranges())
    if not data.size:
        raise InputError("no wavelength lies in --emission-range and --excitation-range")
    which = request.blank and [
        name for own in request.blank for name in _blank_names(own, list(kept), names(data))
    ]
    samples, blanks = eem.split_blanks(data, which or None)
    if not len(samples):
        raise InputError(
            f"there are only blanks, {listed(names(blanks))}; name the real ones (--blank)"
        )
    if (which and not set(blanks.folder.values) & set(samples.folder.values)) or (
        which and len(blanks) == 1
    ):
        blanks = blanks.assign_coords(folder=("sample", ["."] * len(blanks)))
    if not which and (doubtful := named_like_blanks(samples)).any():
        notes.append(
            f"{some(samples, doubtful)}: taken as a sample in spite of the name, since it does not "
            "look like pure water. --blank names the blanks."
        )
    if request.grid == "overlap":
        notes.append("Samples on other grids were cut to the shared range, and interpolated.")
    return samples, blanks


def _blank_names(given: str, sources: list[Source], labels: list[str]) -> list[str]:
    """The samples that a value of --blank means, if it is a path; else the value itself."""
    paths = {path.resolve() for path in files(given)} if Path(given).exists() else set()
    return [
        name
        for source, name in zip(sources, labels)
        if source.path.resolve() in paths or matches(source.path.name, given)
    ] or [given]


def _inputs(
    study: Study, request: Request, samples: xr.DataArray, notes: list[str]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The arguments of ``correct`` but the blanks, and where each comes from."""
    skipped, text = request.skipped(), request.text()
    inputs: dict[str, Any] = {}
    found: dict[str, str] = {}
    given = {axis: getattr(request, f"{axis}_correction") for axis in AXES}
    if "spectral" not in skipped:
        for axis, path in given.items():
            if path:
                inputs[f"{axis}_correction"] = eem.read_correction(path, **text)
                found[f"{axis} correction"] = str(path)
        if not all(given.values()) and not has(samples, "spectral").all():
            for axis, own in study.corrections(axes(samples)).items():
                inputs.setdefault(f"{axis}_correction", own.labelled())
                found.setdefault(f"{axis} correction", str(own.source))
        if len(found) == 1:
            notes.append(f"Only the {next(iter(found))} was found, and none for the other axis.")
    spare = [own for own in study.unclaimed() if not is_correction(own)]
    if "inner-filter" not in skipped:
        if own_paths := [path for path in request.absorbance or [] if path not in request.paths]:
            inputs["absorbance"] = eem.read_absorbance(own_paths, **text)
        elif spectra := study.absorbance() or spare:
            inputs["absorbance"] = stack_spectra(spectra)
        if "absorbance" in inputs:
            found["absorbance"] = listed(names(inputs["absorbance"]))
            inputs["inner_filter"] = request.inner_filter()
    if "dilution" not in skipped:
        if request.dilutions:
            inputs["dilutions"] = eem.read_dilutions(request.dilutions, **text)
        else:
            inputs["dilutions"] = study.dilutions()
        if inputs["dilutions"] is not None:
            found["dilutions"] = str(request.dilutions or listed(list(study.dilution_tables)))
    if unused := list(dict.fromkeys([*study.others, *(own.source for own in spare)])):
        notes.append(f"Not used, as no EEM and no sample's spectrum: {listed(unused)}.")
    return inputs, found


def _corrected(
    samples: xr.DataArray,
    blanks: xr.DataArray,
    inputs: dict[str, Any],
    request: Request,
    notes: list[str],
) -> xr.DataArray:
    """The samples after every step before scatter. What all have had already is not repeated."""
    before = {step for step in STEPS if has(samples, step).all()}
    for step in STEPS.keys() - before:
        if (done := has(samples, step)).any():
            raise InputError(
                f"the instrument has applied {STEPS[step]} to {some(samples, done)}, but not to "
                f"{some(samples, ~done)}; export them alike, or leave some out (--exclude)"
            )
    left = {name.replace("-", "_") for name in request.skipped()} | before
    reference: Any = request.raman_area
    if reference is None and "raman" not in left and len(blanks):
        reference = blanks
    data = eem.correct(
        samples,
        blanks=blanks if len(blanks) and "blank" not in left else None,
        raman=False if reference is None else reference,
        scatter=False,
        average=request.average_blanks,
        **inputs,
    )
    needs = {
        "spectral": "correction factors (--emission-correction, --excitation-correction)",
        "blank": "blanks (--blank)",
        "inner_filter": "absorbance (--absorbance)",
        "raman": "blanks (--blank, --raman-area)",
        "dilution": "dilutions (--dilutions)",
    }
    for step, what in needs.items():
        if step in before:
            notes.append(f"The instrument had already applied {STEPS[step]}.")
        elif step not in left and not has(data, step).all():
            notes.append(f"No {STEPS[step]}: found no {what}.")
    return data
