"""From a fit to the plain arrays of the analysis, and from a verdict to words."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from polyad.constraints import Axis, Closure, Fixed, Smooth
from polyad.labels import listed
from polyad.linalg import Array
from polyad.models.fit import Fit
from polyad.models.identify.modes import FittedMode
from polyad.models.identify.verdict import BOUNDED, NOT_UNIQUE, SURFACE, UNIQUE, Verdict

if TYPE_CHECKING:
    from polyad.models.paralind_fit import ParalindFit


def fitted_modes(fit: "ParalindFit") -> list[FittedMode]:
    """The modes of a fit, without the levels that have no data."""
    labels, arrays = fit.labels, fit.arrays
    patterns: Mapping[int, Array] = labels.by_position(getattr(fit.model, "dependencies", {}), "H")
    modes, unlinked = [], unlinked_modes(fit)
    for mode, constraints in enumerate(fit.model.constraints_by_mode(labels)):
        used = fit._counts[mode] > 0
        axis = Axis(fit.modes[mode], labels.positions(mode) if constraints else used, used)
        loadings = arrays[f"loadings_{mode}"][1][used].T
        matrix = free = None
        if f"dependency_{mode}" in arrays:
            matrix, free = arrays[f"dependency_{mode}"][1], np.isnan(np.asarray(patterns[mode]))
        modes.append(FittedMode(loadings, axis, constraints, matrix, free, mode in unlinked))
    return modes


def unlinked_modes(fit: "ParalindFit") -> list[int]:
    """The modes that gaps split into blocks, where no constraint ties the blocks' scales."""
    if "unlinked" not in fit.arrays:
        return []
    constraints = fit.model.constraints_by_mode(fit.labels)
    tied = [any(isinstance(c, Fixed | Closure | Smooth) for c in own) for own in constraints]
    pairs = np.argwhere(fit.arrays["unlinked"][1]).tolist()
    return sorted({mode for pair in pairs if not any(tied[m] for m in pair) for mode in pair})


def mean_weight(fit: Fit) -> float:
    """Roughly, the mean weight of a cell, with missing cells counted as zero."""
    weights = fit.arrays["weights"][1] if "weights" in fit.arrays else np.ones(1)
    return float(fit._counts[0].sum() / prod(fit._sizes) * weights[weights > 0].mean())


def cell_noise(fit: Fit) -> float:
    """The variance that noise would have in a complete, unweighted array of equal information."""
    return fit._noise_variance / mean_weight(fit)


def headline(verdict: Verdict | None) -> str:
    """The verdict in one line."""
    if verdict is None:
        return "not assessed at this rank; call polyad.uniqueness(fit)"
    if len(set(verdict.status)) == 1:
        return f"every component is {verdict.status[0]}".replace(
            "every component is not", "no component is"
        )
    members = {
        status: [component for component, own in enumerate(verdict.status) if own == status]
        for status in (UNIQUE, BOUNDED, SURFACE, NOT_UNIQUE)
    }
    return "; ".join(f"{listed(own)} {status}" for status, own in members.items() if own)


def explanations(verdict: Verdict | None, modes: Sequence[str]) -> list[str]:
    """For each kind of freedom, which components have it, where, and what that means."""
    if verdict is None:
        return []
    found: dict[tuple[str, str], list[str]] = {}
    for group in verdict.latent.groups:
        if len(group) > 1:
            statuses = {verdict.status[component] for component in group}
            status = next(own for own in (NOT_UNIQUE, BOUNDED, SURFACE) if own in statuses)
            where = [name for name, own in zip(modes, verdict.latent.moving) if own[group].any()]
            found.setdefault((status, listed(where)), []).append(listed(group.tolist()))
    meanings = {
        NOT_UNIQUE: "can mix in {} at no cost in fit, so those loadings are one choice of many.",
        BOUNDED: "can mix in {} as far as the constraints allow; polyad.uniqueness(fit).bands "
        "gives the range.",
        SURFACE: "are held apart in {} only by noise or a small model error, since they are nearly "
        "dependent elsewhere. If they really are, say so with Paralind (find_dependencies "
        "proposes how); if not, add data in which they differ more.",
    }
    return [
        f"Components {'; '.join(groups)} {meanings[status].format(where)}"
        for (status, where), groups in found.items()
    ]
