"""Wavelength axes: when two are the same, and how different ones are joined."""

from collections.abc import Sequence

import numpy as np

from polyad.linalg import Array

JITTER = 0.25
"""By how many nanometres a monochromator may miss the wavelength that it was set to."""


def tolerance(axis: Array) -> float:
    """How far a wavelength may lie from one of this ascending axis, and still be the same."""
    return float(np.min(np.diff(axis) / 4, initial=JITTER))


def same_axis(first: Array, second: Array) -> bool:
    """Whether two ascending axes differ only by jitter."""
    return len(first) == len(second) and bool(abs(first - second).max() <= tolerance(first))


def locate(axis: Array, wanted: Array) -> Array:
    """The position of each wanted wavelength on an ascending axis, or -1."""
    nearest = np.searchsorted((axis[1:] + axis[:-1]) / 2, wanted)
    return np.where(abs(axis[nearest] - wanted) <= tolerance(axis), nearest, -1)


def union(axes: Sequence[Array]) -> tuple[Array, list[Array]]:
    """Every wavelength of some ascending axes once, and where each axis lies among them."""
    distinct = list({axis.tobytes(): axis for axis in axes}.values())
    every, near = np.sort(np.concatenate(distinct)), min(map(tolerance, distinct))
    starts = [0]
    while (following := int(np.searchsorted(every, every[starts[-1]] + near, "right"))) < len(
        every
    ):
        starts.append(following)
    middles = (np.add(starts, [*starts[1:], len(every)]) - 1) // 2
    return every[middles], [np.searchsorted(every[starts], axis, "right") - 1 for axis in axes]


def resample(values: Array, axis: Array, wanted: Array, along: int, reach: float = 0.0) -> Array:
    """Values at other wavelengths: linear between neighbours, and NaN outside the axis.

    A measurement within jitter stands as it is; one within ``reach`` stands in for a gap.
    """
    values = np.moveaxis(values, along, -1)
    upper = np.searchsorted(axis, wanted).clip(0, len(axis) - 1)
    lower = (upper - 1).clip(0)
    with np.errstate(divide="ignore", invalid="ignore"):
        share = (wanted - axis[lower]) / (axis[upper] - axis[lower])
    share[~((share >= 0) & (share <= 1))] = np.nan
    result = values[..., lower] * (1 - share) + values[..., upper] * share
    nearest = np.where(abs(axis[lower] - wanted) < abs(axis[upper] - wanted), lower, upper)
    distance = abs(axis[nearest] - wanted)
    stands = (distance <= tolerance(axis)) | ((distance <= reach) & np.isnan(result))
    return np.moveaxis(np.where(stands, values[..., nearest], result), -1, along)


def span(axis: Array) -> str:
    """An axis in a few words."""
    return f"{axis[0]:g} to {axis[-1]:g} nm ({len(axis)} wavelengths)"
