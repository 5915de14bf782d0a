"""Slabs that have too much say in the loss."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from polyad.diagnostics.audit.case import Case, Finding
from polyad.diagnostics.squares import level_squares
from polyad.linalg import TINY, Array
from polyad.preprocess import Scale

LOUD = 6.0
"""A slab is loud when its mean squared residual is this many times that of the median slab."""
DOMINANT_SHARE = 0.25
"""Loud slabs that hold less of the loss cannot steer the fit."""
FALSE_ALARMS = 1e-3
"""The chance that any slab of a mode is loud by noise alone."""
MOSTLY_NOISE = 0.5
"""A scaled slab is noise when it is explained less than this share as well as the median one."""


def slab_findings(case: Case) -> Iterator[Finding]:
    """Dominant slabs in the modes that are not scaled, and blown-up ones in those that are."""
    labels, residuals = case.cells.labels, case.residuals
    for mode in range(len(labels.modes)):
        present = np.flatnonzero(residuals.counts[mode])
        if len(present) < 2:
            continue
        loss = level_squares(residuals.values, residuals.weights, mode)[present]
        steps = case.model.preprocess
        scaled = any(mode in step.scaled_modes(labels, case.sample) for step in steps)
        check = _blown_up if scaled else _dominant
        yield from check(case, mode, present, loss)


def _dominant(case: Case, mode: int, present: Array, loss: Array) -> Iterator[Finding]:
    counts, labels = case.residuals.counts[mode][present], case.cells.labels
    squares = loss / counts
    usual = np.quantile(squares, 0.5, method="lower") + case.floored(0.0) / counts.sum()
    # Slabs of few cells differ this much by chance, and the usual one may be low by chance too.
    freedom = np.maximum(counts * case.spare / counts.sum(), 1)
    chance = chdtri(freedom, FALSE_ALARMS / len(present)) / chdtri(freedom, 0.75)
    loud = squares > np.maximum(LOUD, chance) * usual
    share = loss[loud].sum() / (loss.sum() + TINY)
    if share < DOMINANT_SHARE:
        return
    name, order = labels.modes[mode], np.argsort(-squares)[: loud.sum()]
    step = Scale(within=name)
    evidence = (
        f"{share:.0%} of the loss comes from {name} {labels.name_levels(mode, present[order])}, "
        f"with {counts[loud].sum() / counts.sum():.1%} of the cells and up to "
        f"{squares.max() / usual:.3g} times the usual mean squared residual."
    )
    remedy = f"Add {step!r} to preprocess, or give weights of 1 / error variance."
    if mode == case.sample:
        remedy = f"Check these samples with outliers(). {remedy}"
    changed = replace(case.model, preprocess=[*case.model.preprocess, step])
    yield Finding("dominance", evidence, remedy, changed)


def _blown_up(case: Case, mode: int, present: Array, loss: Array) -> Iterator[Finding]:
    working, labels = case.working, case.cells.labels
    explained = 1 - loss / (level_squares(working.values, working.weights, mode)[present] + TINY)
    usual = np.quantile(explained, 0.5, method="higher")
    noisy = explained < MOSTLY_NOISE * usual
    if noisy.any():
        name, order = labels.modes[mode], np.argsort(explained)[: noisy.sum()]
        yield Finding(
            "noise",
            f"Scaling gives full say to {name} {labels.name_levels(mode, present[order])}, where "
            f"the model explains at most {max(explained[noisy].max(), 0):.0%}, against {usual:.0%} "
            f"of the median slab. That is {loss[noisy].sum() / loss.sum():.0%} of the loss.",
            "Drop these slabs, or replace the scaling by ResponseFactor or by weights of "
            "1 / error variance. If they hold a signal of their own, add a component.",
        )
