"""A fit applied to a Dask array: each chunk meets the part of the fit that covers it."""

from dataclasses import fields, replace
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from polyad.cells import as_floats
from polyad.chunks import LARGEST_CHUNK, Where, bounded, computed, generated, is_lazy, mapped
from polyad.devices import Large
from polyad.errors import InputError
from polyad.labels import Labels, spread
from polyad.linalg import Array

if TYPE_CHECKING:
    from polyad.models.fit import Fit
    from polyad.models.projection import Projection

NOT_OF_THE_MODEL = ("weights", "covered", "chunk_lengths")


def within(fit: "Fit", where: Where) -> "Fit":
    """The fit of a block of cells, without labels. Its model must be one that can stream."""
    arrays = {}
    for name, (axes, values) in fit.arrays.items():
        if name not in NOT_OF_THE_MODEL:
            own = tuple(where[axis] if isinstance(axis, int) else slice(None) for axis in axes)
            arrays[name] = axes, np.asarray(values[own])
    shape = tuple(own.stop - own.start for own in where)
    return replace(fit, labels=Labels(fit.modes, shape), arrays=arrays)


def lazy_model(fit: "Fit", space: str) -> Large:
    """What ``reconstruct`` gives, in chunks as long as those of the fitted data."""
    chunks = [
        tuple(min(length, size - first) for first in range(0, size, length))
        for length, size in zip(fit.arrays["chunk_lengths"][1].tolist(), fit.labels.shape)
    ]
    return generated(chunks, lambda where: partial(_model, within(fit, where), space))


def _model(part: "Fit", space: str) -> Array:
    return part.reconstruct(space).values


def lazy_residuals(fit: "Fit", values: Large, space: str) -> Large:
    """What ``residuals`` gives for a Dask array in the layout of the fit."""
    return mapped(bounded(values), lambda where: partial(_residuals, within(fit, where), space))


def _residuals(part: "Fit", space: str, chunk: Array) -> Array:
    return part.residuals(chunk, space).values if chunk.size else as_floats(chunk)


def errors(fit: "Fit", values: Large) -> Large:
    """The values of a fit's working cells less its components. They are lazy if those are."""
    if not is_lazy(values):
        return values - fit._modelled()
    return mapped(values, lambda where: partial(_errors, within(fit, where)))


def _errors(part: "Fit", chunk: Array) -> Array:
    return chunk - part._modelled() if chunk.size else chunk


def projected(fit: "Fit", new: Any, weights: Any) -> "Projection":
    """What ``project`` gives for a Dask array, from groups of whole samples."""
    from dask import delayed

    sample = fit._sample
    aligned = fit._aligned(new, "the new samples", free=sample)
    name, count, lengths = aligned.dims[sample], aligned.shape[sample], aligned.data.chunks[sample]
    if isinstance(new, list | tuple):
        new = aligned
    if new.ndim < aligned.ndim:
        return fit.project(new.compute(), weights=weights)
    axis = new.get_axis_num(name) if isinstance(new, xr.DataArray) else sample
    most = max(1, LARGEST_CHUNK * count // prod(aligned.shape))
    if apart := max(lengths) <= most:
        ends = np.unique([0, *np.cumsum(lengths)]).tolist()
    else:
        ends = [*range(0, count, most), count]
    if isinstance(weights, xr.DataArray) and name in weights.dims:
        own = Labels.of(weights)
        Labels.of(aligned).require_match(own, sample, "the weights", own.position(str(name)))

    def group(array: Any, samples: slice) -> Any:
        if isinstance(array, xr.DataArray):
            return array.isel({name: samples}, missing_dims="ignore")
        varies = np.ndim(array) == new.ndim and np.shape(array)[axis] == count
        return np.asanyarray(array)[*[slice(None)] * axis, samples] if varies else array

    calls = []
    for samples in map(slice, ends, ends[1:]):
        part = new[*[slice(None)] * axis, samples]
        call = partial(_project, fit, group(weights, samples))
        calls.append(delayed(call)(part))
    # Groups that share chunks would keep each other's in memory, so those go one at a time.
    batches = [calls] if apart else [[call] for call in calls]
    found = [own for batch in batches for own in computed(aligned.data, *batch)]
    if all(own is None for own in found):
        raise InputError("too few observed cells: the new samples have none")
    present = np.repeat([own is not None for own in found], np.diff(ends))
    return _joined([own for own in found if own is not None], present, Labels.of(aligned), sample)


def _project(fit: "Fit", weights: Any, samples: Any) -> "Projection | None":
    return None if np.isnan(as_floats(samples)).all() else fit.project(samples, weights=weights)


def _joined(parts: list["Projection"], present: Array, labels: Labels, sample: int) -> "Projection":
    """The groups as one. Samples that are not ``present`` in any had no observed cell."""
    name, places = labels.modes[sample], np.maximum(np.cumsum(present) - 1, 0)
    known = labels.restore(present, sample)

    def concatenated(own: list[Any]) -> Any:
        if not isinstance(own[0], xr.DataArray):
            return own[0]
        array = xr.concat(own, name, coords="minimal", compat="override", join="exact")
        return array.isel({name: places}).assign_coords(known.coords).where(known.variable)

    def modelled() -> Array:
        values = np.concatenate([part._modelled() for part in parts], sample).take(places, sample)
        return np.where(spread(((sample,), present), values.ndim), values, np.nan)

    joined = {f.name: concatenated([getattr(p, f.name) for p in parts]) for f in fields(parts[0])}
    joined |= {"sample_loss": joined["sample_loss"].fillna(0.0), "_modelled": modelled}
    return replace(parts[0], **joined)
