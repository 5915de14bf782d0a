"""What the summary of a shifted or warped fit says about how far it can be trusted."""

from typing import TYPE_CHECKING

import numpy as np

from polyad.constraints import Fixed
from polyad.labels import listed
from polyad.linalg import component_sizes
from polyad.models.multilinear.health import DEGENERATE_COSINE, triple_cosines

if TYPE_CHECKING:
    from polyad.models.drift.fit import DriftFit

CANCELLING_SIZE, EMPTY_SIZE = 1.5, 1e-6
"""The sizes at which a component deserves a note, as shares of the whole model's."""
STRAY = 6.0
"""A delay of so many times the median is beyond four sigma, if delays are normal."""


def cautions(fit: "DriftFit") -> list[str]:
    """Signs of trouble in this solution."""
    layout, notes = fit.layout(), []
    parts = fit.parts(layout)
    curves = layout.line.curves(parts.factors[layout.along], parts.delays)
    loadings = [own[0] for own in layout.merged_factors(parts.factors, curves)]
    cosines, sizes = triple_cosines(loadings), component_sizes(loadings)
    whole = np.sqrt(abs(sizes @ cosines @ sizes))
    cancelling = (cosines.min(axis=1) < DEGENERATE_COSINE) & (sizes > CANCELLING_SIZE * whole)
    if cancelling.any() and not fit.warnings():
        notes.append(
            f"Components {listed(np.flatnonzero(cancelling).tolist())} are larger than the whole "
            "model and cancel, so they mean nothing alone. Try fewer components or 'nonneg'."
        )
    if len(empty := np.flatnonzero(sizes <= EMPTY_SIZE * whole)):
        notes.append(
            f"Nothing is left of component {listed(empty.tolist())}. Try fewer components."
        )
    moves = abs(parts.delays[parts.free > 0])
    if len(moves) and moves.max() > STRAY * (np.median(moves) + 0.5):
        notes.append(
            f"A delay of {moves.max() * layout.line.step:.3g} is far beyond the usual ones. It "
            "may match a profile with the wrong peak. If it cannot be real, set max_shift."
        )
    if (abs(parts.delays) >= layout.line.reach * (1 - 1e-9)).any():
        notes.append(
            f"Some delays are at the limit of {layout.line.reach * layout.line.step:.4g}, so their "
            "standard errors do not hold. Raise max_shift if they could be larger."
        )
    return notes


def determinacy(fit: "DriftFit") -> list[str]:
    """What the data determine, and what they do not."""
    layout, free, notes = fit.layout(), ~np.isnan(fit.arrays["delay_errors"][1]), []
    known, kind = free.sum(axis=-2) > 0, "warps" if layout.warps else "shifts"
    if not known.all():
        notes.append(
            f"{(~known).sum()} of {known.size} {kind} have too little signal to be determined. "
            "They are NaN, and the model leaves those profiles unmoved."
        )
    if following := int((known[..., None, :] & ~free).sum()):
        notes.append(
            f"{following} of {free.size} nodes have too little signal near them, and only follow "
            "their neighbours. Their warp_errors are NaN."
        )
    if len(fit.modes) == 2 and fit.rank > 1:
        notes.append(
            f"With two modes and synchronised {kind}, the components can be rotated without loss: "
            f"the data determine the {kind} and the fitted values, but not the loadings."
            if layout.synchronized
            else f"With two modes, only their different {kind} keep the components from mixing."
        )
    if len(layout.by) > 1 and fit.rank > 1:
        notes.append(
            "A variable that holds a single component cannot tell that component's position from "
            "its own mean delay, so compare delays within a variable."
        )
    if not (layout.rest or layout.synchronized) and len(layout.by) > 1 and fit.rank > 1:
        notes.append(
            "Within one fibre, overlapping peaks can stand in for each other. The standard errors "
            "leave that out, so a few delays are much further off than theirs say."
        )
    bound = fit.model.constraints_by_mode(fit.labels)[layout.along]
    fixed = ", unless fixed values place them" * any(isinstance(own, Fixed) for own in bound)
    notes.append(
        f"Only differences between {kind} are determined; the profiles stand at their mean{fixed}. "
        "uniqueness() does not test this model, so see whether starts and split halves agree."
    )
    return notes
