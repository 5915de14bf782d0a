"""Baselines that the model leaves in its residuals, or spends a component on."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from polyad.diagnostics.audit.case import Case, Finding
from polyad.linalg import without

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
    present = {frozenset(map(labels.position, term)) for term in model.offsets}
    every = [(), *((mode,) for mode in modes), *(tuple(without(modes, mode)) for mode in modes)]
    sizes = {
        term: prod(case.working.sizes[mode] for mode in term)
        for term in every
        if not any(own >= set(term) for own in present)
    }
    sizes = {term: size for term, size in sizes.items() if 2 * size < case.spare}
    named = [tuple(labels.modes[mode] for mode in term) for term in sizes]
    models = [replace(model, offsets=[*model.offsets, term]) for term in named]
    fits = case.refits("with offsets", [(own, case.cells) for own in models])
    found = [
        (case.merit(fit, size), gain, term, fit)
        for term, size, fit in zip(named, sizes.values(), fits)
        if fit is not None and (gain := case.gain(case.fit.loss, fit.loss, size)) > LEAST_GAIN
    ]
    if found:
        _, gain, term, fit = min(found, key=lambda own: own[0])
        which = f"A baseline for each {' and '.join(term)}" if term else "A constant baseline"
        remedy = f"Add {term!r} to offsets. A missing component can look like a baseline too."
        if tuple(map(labels.position, term)) in model._centred_terms(labels):
            remedy = f"With gaps or weights, centring falls short. Add {term!r} to offsets."
        yield Finding(
            "baseline",
            f"{which} removes {gain:.1%} of the residual variance: the loss falls from "
            f"{case.fit.loss:.5g} to {fit.loss:.5g}.",
            remedy,
            fit.model,
        )
