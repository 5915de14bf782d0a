"""The scores of a fit of any model, as a calibration sees them."""

import numpy as np
import xarray as xr

from polyad.linalg import Array
from polyad.models import Fit, ParalindFit
from polyad.models.identify.verdict import Verdict


def shifts_scores(fit: Fit) -> bool:
    """Whether a sample without any analyte would have scores other than zero."""
    model = fit.model
    return bool(model._centred_terms(fit.labels) or model.offsets or model.scaling)


def sample_dependency(fit: Fit) -> Array:
    """The (profile, component) matrix H of the sample mode."""
    if isinstance(fit, ParalindFit):
        return fit.dependencies[fit.sample_mode].values
    return np.eye(fit.scores.shape[-1])


def sample_profiles(fit: Fit) -> xr.DataArray:
    """The (sample, profile) amounts. Without an H, they are the scores."""
    return fit.profiles[fit.sample_mode] if isinstance(fit, ParalindFit) else fit.scores


def verdict_of(fit: Fit) -> Verdict | None:
    """Which components are unique, for the models in which that is tested."""
    return fit.full_verdict if isinstance(fit, ParalindFit) else None


def determined_profiles(fit: Fit) -> xr.DataArray:
    """The sample mode's profiles, with NaN for a sample that has fewer cells than them."""
    profiles = sample_profiles(fit)
    counts = fit._counts[fit._sample]
    return profiles.where(np.broadcast_to(counts[:, None] >= profiles.shape[1], profiles.shape))
