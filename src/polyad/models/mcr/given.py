"""What users give to curve resolution beside the model: a single matrix, absences and a start."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from polyad.cells import Cells, as_array
from polyad.description import numbers
from polyad.errors import InputError
from polyad.labels import Labels, Mode, as_key, default_modes, position, show
from polyad.linalg import Array
from polyad.models.initial import given_by_mode, given_loadings
from polyad.models.mcr.runs import Runs, RunsBlock
from polyad.models.padding import is_sample_list


def as_runs(data: Any, weights: Any, sample: Mode) -> tuple[Any, Any]:
    """A single matrix and its weights as one run among runs. Anything else as it is."""
    if isinstance(data, list | tuple) and data and not is_sample_list(data):
        data = as_array(data, "the data")
    if getattr(data, "ndim", 0) != 2:
        return data, weights
    if not isinstance(data, xr.DataArray):
        return [data], None if weights is None else [weights]
    by_name = isinstance(sample, str) and not sample.removeprefix("-").isdecimal()
    place = 0 if by_name else position(default_modes(3), sample)
    name = str(sample) if by_name else "run" if "sample" in data.dims else "sample"
    if name in data.dims:
        raise InputError(
            f"a single matrix is one run, so {name!r} cannot be its sample_mode; leave that out"
        )
    if weights is not None and not isinstance(weights, xr.DataArray) and np.ndim(weights) == 2:
        weights = np.expand_dims(as_array(weights, "the weights"), place)
    return data.expand_dims(name, place), weights


def absent_cells(absent: Mapping[Any, Any], labels: Labels, sample: int, rank: int) -> Array:
    """Which (sample, component) are absent. A key is a run's label, or else its position."""
    count, levels = labels.shape[sample], labels.levels(sample)
    numbered = levels is not None and levels.dtype.kind in "iu"
    found = np.zeros((count, rank), dtype=bool)
    for run, components in absent.items():
        places = [] if levels is None else _places(run, levels)
        if not places and not numbered and str(run) in map(str, range(-count, count)):
            places = [int(run)]
        if not places:
            raise InputError(
                f"absent names {show(run)}, which is no run; mode {labels.modes[sample]!r} has "
                f"{labels.name_levels(sample, range(count))}"
            )
        if max(components) >= rank:
            raise InputError(
                f"absent names component {max(components)}, but the model's components are 0 to "
                f"{rank - 1}"
            )
        found[np.ix_(places, components)] = True
    for component in np.flatnonzero(found.all(axis=0))[:1]:
        raise InputError(f"component {component} is absent from every run; lower the rank instead")
    return found


def _places(label: Any, levels: Array) -> list[int]:
    """Where a label stands. A model file holds it as text, and dates have many spellings."""
    if levels.dtype.kind == "M":
        with suppress(ValueError):
            return np.flatnonzero(levels == np.datetime64(str(label))).tolist()
    spellings = zip(map(as_key, levels), map(as_key, levels.tolist()))
    return [place for place, own in enumerate(spellings) if as_key(label) in own]


def checked_start(init: Any, cells: Cells, runs: Runs, block: RunsBlock) -> str | dict[int, Array]:
    """The name of a start method, or the concentrations (0), the spectra (1) or both."""
    sample, varying, channel = runs.modes
    rank, given = block.rank, given_by_mode(init, cells.labels)
    if isinstance(given, str):
        return given
    spectra = profiles = None
    if channel in given:
        found = given_loadings({channel: given[channel]}, cells, rank)
        spectra = found[channel] if isinstance(found, dict) else None
    if varying in given:
        values, shape = numbers(given[varying], "the loadings of init"), (*block.kept.shape, rank)
        if values.shape in (shape, shape[1:]):
            profiles = np.nan_to_num(np.broadcast_to(values, shape)[block.kept]).T.copy()
        elif spectra is None:
            raise InputError(
                f"init for mode {cells.labels.modes[varying]!r} must have shape {shape} (sample, "
                f"level, component), not {values.shape}"
            )
    if spectra is None and profiles is None:
        raise InputError(
            f"init needs concentrations or spectra; the scores of mode "
            f"{cells.labels.modes[sample]!r} follow from those"
        )
    return {mode: own for mode, own in enumerate([profiles, spectra]) if own is not None}
