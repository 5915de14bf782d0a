"""For a fit of any model, the loadings that cannot be read at face value."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from polyad.diagnostics.uniqueness import uniqueness
from polyad.models import Fit, ParalindFit
from polyad.models.identify.verdict import NOT_UNIQUE, SURFACE, Verdict

UNTESTED, MAY_MIX, SURPLUS, DEGENERATE = "not tested", "may mix", "surplus", "degenerate"
BY_NOISE = "held by noise"
"""The status "surface", in words that need no manual."""
QUICK_RANK, QUICK_LOADINGS = 3, 5000
"""The bands of a larger curve resolution can take minutes, and no plot should wait for that."""
_VERDICTS: "WeakKeyDictionary[Fit, Verdict]" = WeakKeyDictionary()


def verdict_on(fit: Fit) -> Verdict | None:
    """What ``uniqueness`` finds, if it covers the fit and is quick."""
    if isinstance(fit, ParalindFit):
        return fit.summary_verdict
    if fit.model.name != "mcr":
        return None
    size = sum(int(own.count()) for own in fit.loadings.values())
    if fit.scores.shape[1] > QUICK_RANK or size > QUICK_LOADINGS:
        return None
    if fit not in _VERDICTS:
        _VERDICTS[fit] = uniqueness(fit).verdict
    return _VERDICTS[fit]


def doubts(fit: Fit, mode: int) -> list[str]:
    """For each component of a mode, why its loadings are in doubt; empty if they are not.

    Where there is no quick test, they are doubted only if theory says so.
    """
    own: Any = fit
    loadings = fit.scores if fit.modes[mode] == fit.sample_mode else fit.loadings[mode]
    count = loadings.shape[-1]
    if (verdict := verdict_on(fit)) is not None:
        moving = verdict.latent.moving[mode]
        statuses = [BY_NOISE if status == SURFACE else status for status in verdict.status]
        found = [status if moves else "" for status, moves in zip(statuses, moving)]
    else:
        found = [_by_theory(fit, mode) if count > 1 else ""] * count
    for component in getattr(own, "surplus", getattr(own, "redundant", [])):
        found[component] = SURPLUS
    cancelling = {component for pair in getattr(own, "degenerate", []) for component in pair}
    for component in cancelling or range(count * (fit.stop_reason == DEGENERATE)):
        found[component] = DEGENERATE
    return found


def _by_theory(fit: Any, mode: int) -> str:
    if fit.model.name in ("tucker", "paratuck2"):
        if (mixing := fit._mixing()) is None:
            return UNTESTED
        # The scores of a mode that is not reduced turn with the loadings of the others.
        turns = fit.modes[mode] in mixing if mode in fit.loadings else mixing
        return NOT_UNIQUE if turns else ""
    if fit.model.name == "parafac2":
        from polyad.models.parafac2.fit import USUALLY_ENOUGH

        few = fit._profiles().shape[1] < USUALLY_ENOUGH
        return NOT_UNIQUE if few or fit._shared_are_dependent() else ""
    if fit.model.name in ("shifted", "warped"):
        return NOT_UNIQUE if len(fit.modes) == 2 and fit.model.synchronized else ""
    if fit.model.name == "mcr":
        kinetics = fit.model.kinetics
        governed = kinetics is not None and len(kinetics.absorbing) == fit.rank
        settled = governed and not fit.exchangeable and np.isfinite(fit.rate_errors).all()
        return "" if settled else MAY_MIX
    return UNTESTED
