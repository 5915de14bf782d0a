"""For a fit of any model, the loadings that cannot be read at face value."""

from weakref import WeakKeyDictionary

from polyad.diagnostics.uniqueness import uniqueness
from polyad.models import Fit, ParalindFit
from polyad.models.identify.verdict import SURFACE, Verdict
from polyad.models.mcr.fit import McrFit

SURPLUS, DEGENERATE = "surplus", "degenerate"
BY_NOISE = "held by noise"
"""The status "surface", in words that need no manual."""
QUICK_RANK, QUICK_LOADINGS = 3, 5000
"""The bands of a larger curve resolution can take minutes, and no plot should wait for that."""
_VERDICTS: "WeakKeyDictionary[Fit, Verdict]" = WeakKeyDictionary()


def verdict_on(fit: Fit) -> Verdict | None:
    """What ``uniqueness`` finds, if it covers the fit and is quick."""
    if isinstance(fit, ParalindFit):
        return fit.summary_verdict
    if not isinstance(fit, McrFit):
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
    loadings = fit.scores if fit.modes[mode] == fit.sample_mode else fit.loadings[mode]
    count = loadings.shape[-1]
    if (verdict := verdict_on(fit)) is not None:
        moving = verdict.latent.moving[mode]
        statuses = [BY_NOISE if status == SURFACE else status for status in verdict.status]
        found = [status if moves else "" for status, moves in zip(statuses, moving)]
    else:
        found = [fit._doubt(mode) if count > 1 else ""] * count
    for component in fit._needless():
        found[component] = SURPLUS
    cancelling = {component for pair in fit._cancelling() for component in pair}
    for component in cancelling or range(count * (fit.stop_reason == DEGENERATE)):
        found[component] = DEGENERATE
    return found
