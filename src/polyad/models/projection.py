"""What ``Fit.project`` returns, and what all models need to build it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import xarray as xr

from polyad.cells import Cells
from polyad.errors import InputError
from polyad.labels import Labels
from polyad.linalg import TINY, Array, without


@dataclass(frozen=True, eq=False)
class Projection:
    """New samples, described by the loadings of a fit.

    ``scores`` is (sample, component) and ``profiles`` (sample, profile); they differ only if the
    sample mode is dependent. A sample whose cells do not determine them has NaN there.
    """

    scores: xr.DataArray
    profiles: xr.DataArray
    sample_loss: xr.DataArray
    _modelled: Callable[[], Array] = field(repr=False)
    """The value of the components for every new cell."""
    offsets: Mapping[Any, xr.DataArray] = field(default_factory=dict, kw_only=True)
    """The new samples' own offsets: those of the terms that the sample mode indexes."""

    @classmethod
    def of(
        cls,
        labels: Labels,
        sample: int,
        scores: Array,
        loss: Array,
        modelled: Callable[[], Array],
        /,
        profiles: xr.DataArray | None = None,
        **more: Any,
    ) -> Self:
        """From plain (sample, component) scores, which by default are the profiles too."""
        if profiles is None:
            profiles = labels.restore(scores, sample, "profile", name="profiles")
        labelled = labels.restore(scores, sample, "component", name="scores")
        return cls(labelled, profiles, labels.restore(loss, sample, name="loss"), modelled, **more)

    @property
    def loss(self) -> float:
        """Σ w e² over the observed cells of all new samples."""
        return float(self.sample_loss.sum())


def sample_losses(cells: Cells, modelled: Array, sample: int) -> Array:
    """Each sample's Σ w e², over the cells that both the data and the model have."""
    squares = (cells.values - modelled) ** 2
    if cells.weights is not None:
        squares *= cells.weights
    return np.nansum(squares, axis=tuple(without(range(squares.ndim), sample)))


def undetermined(grams: Array, whole: Array) -> Array:
    """Which Gram matrices of observed cells fix fewer scores than that of all cells does."""
    lengths = np.sqrt(whole.diagonal()) + TINY**0.5

    def rank(gram: Array) -> Array:
        values = np.linalg.eigvalsh(gram / lengths / lengths[:, None])
        return (values > 1e-13 * values[..., -1:]).sum(axis=-1)

    return rank(grams) < rank(whole)


def require_covered(usable: Array) -> None:
    """Raise unless something of the new samples is marked as usable."""
    if not usable.any():
        raise InputError("too few observed cells: the new samples have none that the fit covers")
