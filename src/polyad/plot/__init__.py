"""Plots of results. Each one-panel plot takes the ``ax`` to draw in, and returns it."""

from polyad.plot.bands import bands
from polyad.plot.components import loadings, overview
from polyad.plot.validation import (
    bootstrap,
    choose_rank,
    cross_validate,
    jackknife,
    outliers,
    split_half,
)

__all__ = [
    "bands",
    "bootstrap",
    "choose_rank",
    "cross_validate",
    "jackknife",
    "loadings",
    "outliers",
    "overview",
    "split_half",
]
