"""Model files: a model, the cells that it applies to and the settings of the search, in TOML."""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import date
from typing import Any

import numpy as np
import xarray as xr

from polyad.errors import InputError, whole_number
from polyad.files import PathLike, reading
from polyad.io.entry import POSITIONS
from polyad.io.layout import OPTIONS, Layout
from polyad.labels import Labels, same_labels, show
from polyad.linalg import Array
from polyad.models import Model, model_from_dict
from polyad.models.options import Options

FORMAT = 1
LARGEST_BYTES = 50 * 2**20
SELECTORS = ("from", "to", "keep", "drop", "step")


@dataclass(frozen=True)
class ModelFile:
    """What a model file says."""

    model: Model[Any]
    variable: str | None = None
    weights: str | None = None
    """The name of the variable that holds the weights."""
    cells: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    """Arguments for ``model.fit``."""
    reading: Mapping[str, Any] = field(default_factory=dict)
    """Options for ``polyad.read``."""

    def select(self, data: xr.DataArray) -> xr.DataArray:
        """The cells that the file picks. A mode without labels gets its positions as labels."""
        labels = Labels.of(data)
        for mode, rule in labels.by_position(self.cells, "[data.cells]").items():
            name = labels.modes[mode]
            levels = data[name].values
            if name not in data.coords:
                data = data.assign_coords({name: (name, levels, dict(POSITIONS))})
            data = data.isel({name: _chosen(levels, rule, name)})
        return data


def read_model(path: PathLike) -> ModelFile:
    """Read a model file. Its ``model`` can be fitted, and its ``select`` picks the cells."""
    with reading(path, "a TOML model file") as file:
        if file.stat().st_size > LARGEST_BYTES:
            raise InputError(f"a model file may have at most {LARGEST_BYTES // 2**20} MiB")
        description = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        if whole_number(description.pop("format", FORMAT), "format") > FORMAT:
            raise InputError(f"this version reads formats up to {FORMAT}, so upgrade Polyad")
        allowed = ("variable", "weights", "cells", *OPTIONS)
        data = _table(description.pop("data", {}), "[data]", allowed)
        layout = {key: data.pop(key) for key in OPTIONS if key in data}
        Layout.of(layout)
        options = _table(description.pop("fit", {}), "[fit]", [f.name for f in fields(Options)])
        Options(**options)
        for key in ("variable", "weights"):
            if not isinstance(data.get(key, ""), str):
                raise InputError(f"{key} in [data] must be the name of a variable, in quotes")
        for mode, rule in _table(data.get("cells", {}), "[data.cells]").items():
            _table(rule, f"{mode} in [data.cells]", SELECTORS)
        if "type" not in description:
            raise InputError('the first lines must name the model, as in type = "parafac"')
        return ModelFile(model_from_dict(description), **data, options=options, reading=layout)


def _table(table: Any, where: str, allowed: Any = None) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table of settings, not {table!r}")
    for key in table:
        if allowed is not None and key not in allowed:
            raise InputError(f"{where} has no setting {key!r}; it takes {', '.join(allowed)}")
    return table


def _chosen(levels: Array, rule: Mapping[str, Any], mode: str) -> Array:
    """The positions of the levels that a rule picks."""
    chosen = np.ones(len(levels), dtype=bool)
    for key, compare in ("from", np.greater_equal), ("to", np.less_equal):
        if key in rule:
            limit = _as_level(rule[key], levels)
            kinds = {np.asarray(limit).dtype.kind, levels.dtype.kind}
            if not (kinds <= set("iuf") or kinds == {"M"}):
                raise InputError(
                    f"{key!r} on mode {mode!r} needs labels and a limit that are numbers or dates"
                )
            chosen &= compare(levels, limit) | _equal_to(levels, limit)
    for key in ("keep", "drop"):
        if key in rule:
            named = np.zeros(len(levels), dtype=bool)
            for label in rule[key] if isinstance(rule[key], list) else [rule[key]]:
                found = _equal_to(levels, label)
                if not found.any():
                    raise InputError(
                        f"{key!r} names {show(label)}, which is no label of mode {mode!r}"
                    )
                named |= found
            chosen &= named if key == "keep" else ~named
    if not chosen.any():
        raise InputError(f"[data.cells] leaves no level of mode {mode!r}")
    return np.flatnonzero(chosen)[:: whole_number(rule.get("step", 1), "step")]


def _equal_to(levels: Array, label: Any) -> Array:
    return same_labels(levels, np.full(len(levels), _as_level(label, levels)))


def _as_level(label: Any, levels: Array) -> Any:
    if levels.dtype.kind == "M" and isinstance(label, date | str):
        with suppress(ValueError):
            return np.datetime64(label)
    return label
