"""Fits and calibrations as netCDF files. The layout is described in docs/files.md.

Users' names appear only inside JSON attributes, since netCDF forbids many names.
"""

import json
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from polyad.description import plain
from polyad.diagnostics.calibration import Calibration
from polyad.diagnostics.calibration.concentrations import Concentrations
from polyad.errors import InputError
from polyad.files import PathLike, reading, replacing
from polyad.io.netcdf import open_netcdf
from polyad.labels import Labels, default_modes
from polyad.linalg import Array
from polyad.memory import require_memory
from polyad.models import Fit, model_from_dict
from polyad.models.options import Options
from polyad.models.record import Record
from polyad.version import __version__

FORMAT = 1
START_COLUMNS = ("start_loss", "start_iterations", "start_stop_reason", "start_agrees")


def save(result: Fit | Calibration, path: PathLike) -> None:
    """Write a fit, or a calibration with its fit."""
    dataset = _from_fit(result) if isinstance(result, Fit) else _from_calibration(result)
    with replacing(path) as temporary:
        dataset.to_netcdf(temporary, engine="h5netcdf")


def load(path: PathLike) -> Any:
    """Read a saved ``Fit``, or a saved ``Calibration``, whose ``fit`` is the fit.

    Loading runs no code from the file.
    """
    with reading(path, "a saved fit") as file, open_netcdf(file) as dataset:
        version = dataset.attrs.get("polyad_format")
        if version is None:
            raise InputError("this is no saved fit; arrays are read with polyad.read")
        if version > FORMAT:
            raise InputError(
                f"it has format {version}, from Polyad {dataset.attrs.get('polyad_version')}; "
                f"this version reads formats up to {FORMAT}, so upgrade Polyad"
            )
        require_memory(dataset.nbytes, "the saved fit", "use a machine with more memory")
        fit = _to_fit(dataset.load())
        return _to_calibration(fit, dataset) if "calibration" in dataset.attrs else fit


def _json(value: Any) -> str:
    return json.dumps(plain(value), default=str)


def _from_fit(fit: Fit) -> xr.Dataset:
    dims, record = default_modes(len(fit.modes)), fit.record
    variables: dict[str, Any] = {
        name: ([dims[axis] if isinstance(axis, int) else axis for axis in axes], values)
        for name, (axes, values) in fit.arrays.items()
    }
    variables |= {
        name: ("start", np.array(own)) for name, own in zip(START_COLUMNS, zip(*record.starts))
    }
    coords, labels = _from_labels(fit.labels)
    search = {key: getattr(record, key) for key in ("loss", "total", "stop_reason", "winner")}
    attrs = {
        "polyad_format": FORMAT,
        "polyad_version": __version__,
        "model": _json(fit.model),
        "labels": _json(labels),
        "search": _json({**search, "options": asdict(record.options)}),
        "arrays": _json(list(fit.arrays)),
    }
    return xr.Dataset(variables | coords, attrs=attrs)


def _to_fit(dataset: xr.Dataset) -> Fit:
    model_text, labels_text, search, names = (
        json.loads(dataset.attrs[key]) for key in ("model", "labels", "search", "arrays")
    )
    model, labels = model_from_dict(model_text), _to_labels(labels_text, dataset)
    positions = {dim: mode for mode, dim in enumerate(default_modes(len(labels.modes)))}
    arrays = {
        name: (
            tuple(positions.get(str(d), str(d)) for d in dataset[name].dims),
            dataset[name].values,
        )
        for name in names
    }
    starts = tuple(zip(*(dataset[name].values.tolist() for name in START_COLUMNS)))
    record = Record(**{**search, "options": Options(**search["options"]), "starts": starts})
    return model.fit_type()(model, labels, record, arrays)


def _storable(dims: list[str], values: Array) -> tuple[xr.Variable, str]:
    """Labels in a type that netCDF holds exactly, and the type to restore."""
    values = np.asarray(values)
    if values.dtype.kind in "mM":
        return xr.Variable(dims, values.view(np.int64)), values.dtype.str
    if values.dtype.kind == "S":
        return _storable(dims, np.char.decode(values, "latin-1"))[0], "bytes"
    values = values.astype(values.dtype.newbyteorder("="))
    if values.dtype.kind in "biu" or values.dtype in (np.float32, np.float64):
        return xr.Variable(dims, values), values.dtype.str
    texts = np.array([_json(label) for label in values.ravel().tolist()], dtype=object)
    return xr.Variable(
        dims, texts.reshape(values.shape)
    ), "str" if values.dtype.kind == "U" else "json"


def _restored(values: Array, kind: str) -> Array:
    if kind == "bytes":
        return np.char.encode(_restored(values, "str"), "latin-1")
    if kind not in ("str", "json"):
        return values.view(kind) if np.dtype(kind).kind in "mM" else values
    labels = np.empty(values.size, dtype=object)
    labels[:] = [json.loads(text) for text in values.ravel().tolist()]
    return (labels.astype(str) if kind == "str" else labels).reshape(values.shape)


def _from_labels(labels: Labels) -> tuple[dict[str, xr.Variable], dict[str, Any]]:
    dims = dict(zip(labels.modes, default_modes(len(labels.modes))))
    stacked = {
        mode: list(index.names)
        for mode in labels.modes
        if isinstance(index := labels.coords.indexes.get(mode), pd.MultiIndex)
    }
    variables: dict[str, xr.Variable] = {}
    described = []
    for name, own in labels.coords.variables.items():
        if name not in stacked:
            key = dims.get(str(name), f"labels_{len(variables)}")
            variables[key], kind = _storable([dims[str(d)] for d in own.dims], own.values)
            described.append({"name": str(name), "variable": key, "type": kind, "attrs": own.attrs})
    return variables, {
        "modes": labels.modes,
        "shape": labels.shape,
        "name": labels.name,
        "attrs": labels.attrs,
        "coords": described,
        "stacked": stacked,
    }


def _to_labels(text: dict[str, Any], dataset: xr.Dataset) -> Labels:
    modes = dict(zip(default_modes(len(text["modes"])), text["modes"]))
    coords = {}
    for one in text["coords"]:
        stored = dataset.variables[one["variable"]]
        dims = [modes[str(dim)] for dim in stored.dims]
        coords[one["name"]] = dims, _restored(stored.values, one["type"]), one["attrs"]
    restored = xr.Dataset(coords=coords).set_index(text["stacked"])
    return Labels(tuple(text["modes"]), tuple(text["shape"]), restored, text["name"], text["attrs"])


def _from_calibration(calibration: Calibration) -> xr.Dataset:
    fit, known = calibration.fit, calibration.known
    sample = default_modes(len(fit.modes))[fit.labels.position(fit.sample_mode)]
    names, kind = _storable(["analyte"], known.analytes)
    described = {"mode": known.mode, "type": kind, "attrs": known.attrs}
    return (
        _from_fit(fit)
        .assign(
            analyte=names,
            reference=((sample, "analyte"), known.values),
            mix=(("analyte", "sample_profile"), calibration.mix),
            slope=("analyte", calibration.lines[0]),
            intercept=("analyte", calibration.lines[1]),
        )
        .assign_attrs(calibration=_json(described))
    )


def _to_calibration(fit: Any, dataset: xr.Dataset) -> Calibration:
    text = json.loads(dataset.attrs["calibration"])
    names = _restored(dataset["analyte"].values, text["type"])
    known = Concentrations(dataset["reference"].values, names, text["mode"], text["attrs"])
    lines = np.array([dataset["slope"].values, dataset["intercept"].values])
    return Calibration(fit, known, dataset["mix"].values, lines)
