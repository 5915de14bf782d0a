"""Plots of results. Each one-panel plot takes the ``ax`` to draw in, and returns it."""

from polyad.plot.components import loadings, overview

__all__ = ["loadings", "overview"]
