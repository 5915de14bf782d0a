"""Plots of results. Each one-panel plot takes the ``ax`` to draw in, and returns it."""

from polyad.plot.bands import bands
from polyad.plot.components import loadings, overview, scores
from polyad.plot.diagnostics import audit, calibration, core_consistency, find_dependencies
from polyad.plot.drift import shifts, synchrony, warps
from polyad.plot.landscapes import component, landscape, residuals
from polyad.plot.structure import core, dependencies, offsets, transformations
from polyad.plot.validation import (
    bootstrap,
    choose_rank,
    cross_validate,
    jackknife,
    outliers,
    split_half,
)

uniqueness = bands

__all__ = [
    "audit",
    "bands",
    "bootstrap",
    "calibration",
    "choose_rank",
    "component",
    "core",
    "core_consistency",
    "cross_validate",
    "dependencies",
    "find_dependencies",
    "jackknife",
    "landscape",
    "loadings",
    "offsets",
    "outliers",
    "overview",
    "residuals",
    "scores",
    "shifts",
    "split_half",
    "synchrony",
    "transformations",
    "uniqueness",
    "warps",
]
