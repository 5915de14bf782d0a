"""The questions that a reader has about a fit, answered in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from polyad.diagnostics.doubts import (
    BY_NOISE,
    DEGENERATE,
    SURPLUS,
    doubts,
    verdict_on,
)
from polyad.labels import listed
from polyad.models import ParalindFit
from polyad.models.identify.verdict import BOUNDED, MAY_MIX, NOT_UNIQUE, UNTESTED
from polyad.plot.style import as_text
from polyad.reports.evidence import Evidence

CONSISTENT = 80.0
MOST_NAMED = 20
MEANINGS = {
    NOT_UNIQUE: "other mixtures fit just as well, so the plots show one choice of many",
    BOUNDED: "other mixtures fit just as well, within a range that the constraints set",
    MAY_MIX: "in curve resolution other mixtures usually fit just as well; polyad.uniqueness "
    "finds their range, which takes too long for a report",
    BY_NOISE: "only noise or a small model error tells the components apart",
    SURPLUS: "this is no more than noise",
    DEGENERATE: "the components cancel each other and mean nothing",
    UNTESTED: "uniqueness is not tested for this model at this size",
}


class Grade(IntEnum):
    """How much attention an answer needs."""

    UNKNOWN, GOOD, CHECK, BAD = range(4)


@dataclass(frozen=True)
class Answer:
    """A question, its answer in a few words, and the reasons."""

    question: str
    grade: Grade
    short: str
    reasons: list[str]


def answers(evidence: Evidence) -> list[Answer]:
    """The verdict."""
    fit = evidence.fit
    found = [_convergence(fit), _rank(evidence), _uniqueness(fit), _samples(evidence)]
    if not evidence.same_data:
        reason = (
            f"They give a loss of {evidence.loss:.7g}, and the fit recorded {fit.loss:.7g}. All "
            "that this page says about residuals and odd samples is about the data given here."
        )
        found.insert(0, Answer("Are these the data that were fitted?", Grade.BAD, "No.", [reason]))
    return found


def _convergence(fit: Any) -> Answer:
    question, starts = "Did the fit converge?", fit.starts
    if not fit.converged:
        reasons = fit.warnings() or ["It was interrupted before it had finished."]
        return Answer(question, Grade.BAD, "No. Do not interpret it yet.", reasons)
    agreed = int(starts["agrees"].sum())
    reasons = [f"The model explains {percent(fit.explained)} of the sum of squares."]
    if len(starts) == 1:
        reasons.append("There was one start, so no other confirms the solution.")
    else:
        reasons.append(f"{agreed} of {len(starts)} starts found this solution.")
    if warnings := fit.warnings():
        return Answer(question, Grade.BAD, "It stopped, but with a fault.", reasons + warnings)
    if agreed == 1 < len(starts):
        reasons.append("More starts may find a better one.")
        return Answer(question, Grade.CHECK, "Yes, but from one start only.", reasons)
    return Answer(question, Grade.GOOD, "Yes.", reasons)


def _rank(evidence: Evidence) -> Answer:
    many, few = list(_signs_of_too_many(evidence)), _sign_of_too_few(evidence)
    too_many = max(grade for grade, _ in many)
    if too_many >= Grade.CHECK:
        short = (
            "There are probably too many." if too_many == Grade.BAD else "There may be too many."
        )
    elif few[0] == Grade.CHECK:
        short = "Perhaps, but more than noise is left."
    else:
        short = "Yes." if too_many == Grade.GOOD else "Nothing suggests that more are needed."
    reasons = [text for _, text in (*many, few)]
    reasons.append("These checks use this one fit; “polyad rank” compares it with others.")
    return Answer("Is the number of components plausible?", max(too_many, few[0]), short, reasons)


def _signs_of_too_many(evidence: Evidence) -> Iterator[tuple[Grade, str]]:
    fit, core = evidence.fit, evidence.consistency
    if surplus := fit._needless():
        fits = "fit" if len(surplus) > 1 else "fits"
        yield Grade.BAD, f"{_components(surplus).capitalize()} {fits} no more than noise would."
    elif isinstance(fit, ParalindFit):
        yield Grade.GOOD, "Every component fits more than noise would."
    else:
        yield Grade.UNKNOWN, "This model has no test for components that fit only noise."
    if fit.stop_reason == DEGENERATE or fit._cancelling():
        yield Grade.BAD, "Some components cancel each other, as happens when there are too many."
    if isinstance(core, str):
        yield Grade.UNKNOWN, f"There is no core consistency: {core}."
    elif core >= CONSISTENT:
        yield Grade.GOOD, f"The core consistency is {core:.0f}%, and 100% is ideal."
    else:
        value = f"{core:.0f}%" if core >= 0 else "below zero"
        yield (
            Grade.CHECK,
            f"The core consistency is {value}, far from the ideal of 100%. Too many components "
            "lower it, but so do real ones that overlap strongly.",
        )


def _sign_of_too_few(evidence: Evidence) -> tuple[Grade, str]:
    fit, found = evidence.fit, evidence.leftover
    if evidence.exact:
        return Grade.GOOD, "The model reproduces the data, so nothing is left to explain."
    if not found.real:
        return Grade.GOOD, "The residuals show no pattern beyond what noise would make."
    of_data = found.share * evidence.loss / fit.record.total
    return Grade.CHECK, (
        f"One pattern makes up {percent(found.share)} of the residuals, where noise would give "
        f"{percent(found.by_chance)}. It is {percent(of_data)} of the data. It may be a further "
        "component, or scatter, drift or noise that neighbouring cells share: look at the "
        "residual plots."
    )


def _uniqueness(fit: Any) -> Answer:
    question = "Are the components unique?"
    by_mode = {mode: doubts(fit, fit.modes.index(mode)) for mode in fit.loadings}
    where: dict[tuple[str, str], list[str]] = {}
    for mode, own in by_mode.items():
        for doubt in filter(None, dict.fromkeys(own)):
            members = [place for place, one in enumerate(own) if one == doubt]
            where.setdefault((doubt, _components(members)), []).append(mode)
    reasons = [
        f"{who.capitalize()} in {listed(modes)} ({doubt}): {MEANINGS[doubt]}."
        for (doubt, who), modes in where.items()
    ]
    kinds = {doubt for doubt, _ in where}
    if kinds == {UNTESTED}:
        return Answer(question, Grade.UNKNOWN, "Not tested.", reasons)
    if not kinds and verdict_on(fit) is None:
        reason = "Models of this kind are unique in general, but this fit has no test of its own."
        return Answer(question, Grade.UNKNOWN, "Probably.", [reason])
    if not kinds:
        reason = "No other components near these fit as well, so each can be read on its own."
        return Answer(question, Grade.GOOD, "Yes.", [reason])
    firm = [mode for mode, own in by_mode.items() if not any(own)]
    if firm:
        parts = ["the scores" if m == fit.sample_mode else f"the loadings in {m}" for m in firm]
        reasons.append(f"Unique for every component: {listed(parts)}.")
    reasons.append("The plots draw those in doubt pale and thick.")
    none = all(all(own) for own in by_mode.values())
    short = "Probably not." if kinds == {MAY_MIX} else "No." if none else "Only in part."
    return Answer(question, Grade.CHECK, short, reasons)


def _samples(evidence: Evidence) -> Answer:
    question, found = "Are any samples odd?", evidence.outliers
    if isinstance(found, str):
        return Answer(question, Grade.UNKNOWN, "Not tested.", [f"{found[:1].upper()}{found[1:]}."])
    table = found.table
    if not found.flagged:
        reason = "None is fitted much worse than the rest, and none pulls the model towards itself."
        return Answer(question, Grade.GOOD, "No.", [reason])
    reasons = []
    for flag, size, meaning in (
        ("high_residual", "residual", "Fitted much worse than the rest"),
        ("high_leverage", "leverage", "Unlike the rest in their scores, and so influential"),
    ):
        own = table[table[flag]].sort_values(size, ascending=False)
        if names := [as_text(label, None) for label in own.index]:
            reasons.append(f"{meaning}: {evidence.fit.sample_mode} {listed(names, MOST_NAMED)}.")
    reasons.append("Look for a cause before leaving any out, and see whether the fit then changes.")
    short = f"Yes, {len(found.flagged)} of {np.isfinite(table['residual']).sum()}."
    return Answer(question, Grade.CHECK, short, reasons)


def _components(numbers: list[int]) -> str:
    return f"component{'s' * (len(numbers) > 1)} {listed(numbers, MOST_NAMED)}"


def percent(share: float) -> str:
    """A share with two figures of itself, or of what it lacks to the whole."""
    nearest = max(min(abs(share), abs(1 - share)), 1e-7)
    return f"{share:.{max(0, int(np.ceil(-np.log10(nearest))) - 1)}%}"
