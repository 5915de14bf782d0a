"""Baselines that the model leaves in its residuals, or spends a component on."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from math import prod

from polyad.adjust.additive import Term
from polyad.diagnostics.audit.case import Case, Finding
from polyad.linalg import without
from polyad.models import Fit

LEAST_GAIN = 0.05
"""The share of the residual variance that offsets must remove to be worth a finding."""


def baseline_findings(case: Case) -> Iterator[Finding]:
    """The simplest offset term that fits much better, if any does.

    Each is fitted, since residual means miss a baseline that has displaced a component.
    """
    labels, model = case.cells.labels, case.model
    if model.scaling is not None:
        case.skipped.append("Baselines were not sought, since optimal scaling changes the loss.")
        return
    modes = range(len(labels.modes))
    every = sorted({(), *((mode,) for mode in modes), *(tuple(without(modes, m)) for m in modes)})
    fits: dict[Term, Fit] = {}
    found = []
    for _, alike in groupby(sorted(every, key=len, reverse=True), len):
        terms = [term for term in alike if _may_gain(case, term, fits)]
        named = [tuple(labels.modes[mode] for mode in term) for term in terms]
        jobs = [(replace(model, offsets=[*model.offsets, own]), case.cells) for own in named]
        for term, names, fit in zip(terms, named, case.refits("with offsets", jobs)):
            if fit is not None:
                fits[term], added = fit, fit.parameters - case.fit.parameters
                if (gain := case.gain(case.fit.loss, fit.loss, max(added, 1))) > LEAST_GAIN:
                    found.append((case.merit(fit), gain, names, fit))
    if found:
        _, gain, names, fit = min(found, key=lambda own: own[0])
        which = f"A baseline for each {' and '.join(names)}" if names else "A constant baseline"
        remedy = f"Add {names!r} to offsets. A missing component can look like a baseline too."
        if tuple(map(labels.position, names)) in model._centred_terms(labels):
            remedy = f"With gaps or weights, centring falls short. Add {names!r} to offsets."
        yield Finding(
            "baseline",
            f"{which} removes {gain:.1%} of the residual variance: the loss falls from "
            f"{case.fit.loss:.5g} to {fit.loss:.5g}.",
            remedy,
            fit.model,
        )


def _may_gain(case: Case, term: Term, fits: dict[Term, Fit]) -> bool:
    """Whether a term is new, can be afforded, and is in no wider one that gained too little."""
    present = (set(map(case.cells.labels.position, own)) for own in case.model.offsets)
    size = prod(case.working.sizes[mode] for mode in term)
    if any(own >= set(term) for own in present) or 2 * size >= case.spare:
        return False
    least = max((fit.loss for own, fit in fits.items() if set(own) > set(term)), default=0.0)
    return least < (1 - LEAST_GAIN) * case.fit.loss
