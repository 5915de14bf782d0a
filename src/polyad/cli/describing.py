"""The command that describes a file."""

from collections.abc import Iterator, Mapping
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import polyad
from polyad.cli.placing import worth_streaming
from polyad.cli.result import Result, calibration_data, fit_data
from polyad.errors import InputError
from polyad.io.arrays import chosen, contents
from polyad.io.layout import Layout
from polyad.io.netcdf import global_attributes
from polyad.io.suffixes import NETCDF
from polyad.labels import listed, show


def info(path: Path, reading: Mapping[str, Any]) -> Result:
    """Say what a file holds."""
    if path.suffix.lower() in NETCDF and "polyad_format" in global_attributes(path):
        return _summary(polyad.load(path))
    layout, arrays = Layout.of(reading), {}
    with contents(path, layout) as entries:
        main = [name for name, entry in entries.items() if not entry.aside] or list(entries)
        lines = [f"{path}: {len(main)} array{'s' * (len(main) != 1)}"]
        for name in main:
            entry = entries[name]
            lines.append(f"\n{name}" + ("" if entry.fault else f": {entry}, {entry.dtype}"))
            try:
                arrays[name] = _described(
                    chosen(entries, name, layout, worth_streaming(path, entry))
                )
                lines += [f"  {line}".rstrip() for line in _lines(arrays[name])]
            except InputError as error:
                arrays[name] = {"error": str(error)}
                lines.append(f"  not read: {error}")
        if others := [name for name in entries if name not in main]:
            lines.append(f"\nAlso, by name: {listed(others, 20)}")
    return Result("\n".join(lines), {"arrays": arrays, "others": others})


def _summary(saved: Any) -> Result:
    if isinstance(saved, polyad.Fit):
        return Result(str(saved), fit_data(saved))
    both = {**fit_data(saved.fit), "calibration": calibration_data(saved)}
    return Result(f"{saved.fit}\n\n{saved}", both)


def _described(array: xr.DataArray) -> dict[str, Any]:
    ends, missing, infinite = [], 0, 0
    for values in map(np.asarray, array.data.blocks.ravel() if array.chunks else [array.values]):
        finite = np.isfinite(values)
        if (known := values if finite.all() else values[finite]).size:
            ends += [known.min(), known.max()]
        missing, infinite = missing + np.isnan(values).sum(), infinite + np.isinf(values).sum()
    return {
        "shape": dict(array.sizes),
        "dtype": str(array.dtype),
        "range": ends and [min(ends), max(ends)],
        "missing": missing,
        "infinite": infinite,
        "labels": {
            mode: {"first": own.values[0], "last": own.values[-1], "units": own.attrs.get("units")}
            for mode, own in array.coords.items()
            if mode in array.dims and own.size
        },
    }


def _lines(array: Mapping[str, Any]) -> Iterator[str]:
    if array["range"]:
        yield "values: {:.6g} to {:.6g}".format(*array["range"])
    size = prod(array["shape"].values())
    for kind in ("missing", "infinite"):
        if array[kind]:
            yield f"{kind}: {array[kind]} of {size} cells ({array[kind] / size:.1%})"
    for mode, own in array["labels"].items():
        yield f"{mode}: {show(own['first'])} to {show(own['last'])} {own['units'] or ''}"
