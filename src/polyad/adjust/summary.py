"""What the summary of a fit says about its offsets and transformations."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from polyad.adjust.additive import absorbed
from polyad.adjust.fitted import Adjustments
from polyad.adjust.scaling import Kind
from polyad.adjust.table import Table
from polyad.adjust.transformations import level_name
from polyad.constraints import Constraint
from polyad.engine import StopReason
from polyad.labels import Labels, listed
from polyad.linalg import Array, without

SHIFTABLE = ("nonneg", "unimodal", "monotone", "smooth")
"""Constraints that a constant added to a column leaves intact."""
METHODS = {Kind.PROBIT: " (probit)", Kind.UNTIED: " (ties broken)"}


def facts(fitted: Adjustments) -> dict[str, str]:
    """Lines of the summary."""
    lines = {"Offsets": ", ".join(" × ".join(term) or "constant" for term in fitted.offsets)}
    if (table := fitted.table) is not None:
        counts = Counter(map(Kind, table["kinds"][table["sizes"] > 0].tolist()))
        levels = [
            f"{count} " * (len(counts) > 1) + level_name(kind) + METHODS.get(kind, "")
            for kind, count in counts.most_common()
        ]
        within = " × ".join(fitted.labels.modes[mode] for mode in table.term) or "the whole array"
        lines["Scaling"] = f"{listed(levels)} within {within}"
        if "likelihood" in table:
            lines["Likelihood"] = f"{table['likelihood']:.9g} (log)"
    return lines


def warnings(fitted: Adjustments, stop_reason: str) -> list[str]:
    """Why the fit has failed, if the adjustments are the cause."""
    if stop_reason == StopReason.COLLAPSED and fitted.table is not None:
        return [
            f"The scaling collapsed: {_merged(fitted.table, fitted.labels)} The loadings describe "
            "a few cells and mean nothing. Use the ordinal level with its default criterion, or "
            "the interval level."
        ]
    if stop_reason == StopReason.DEGENERATE and (fitted.terms or fitted.table is not None):
        return ["The fit is degenerate: components grow without bound, and mean nothing."]
    return []


def notes(
    fitted: Adjustments, sample: int, constraints: Sequence[Sequence[Constraint]], stop_reason: str
) -> list[str]:
    """What else a reader of the loadings should know."""
    table, labels, terms = fitted.table, fitted.labels, list(fitted.terms)
    if table is not None and not (table["kinds"] == Kind.RATIO).any():
        terms.append(table.term)
    notes = [
        f"A constant added to the loadings on {labels.modes[mode]} fits just as well, since the "
        "offsets take it up. Read only the differences between their levels."
        for mode in absorbed(terms, len(labels.modes))
        if constraints[mode] and all(own.name in SHIFTABLE for own in constraints[mode])
    ]
    creeping = stop_reason in (StopReason.DEGENERATE, StopReason.MAX_ITER)
    unbounded = table is not None and table["unbounded"].any()
    if terms and creeping and not unbounded and not absorbed(terms, len(labels.modes)):
        wider = tuple(without(labels.modes, sample))
        notes.append(
            "Components can grow while offsets or free means cancel them, which imitates an "
            f"additive term that the model lacks. Adding the offset term {wider} often ends that."
        )
    if table is None:
        return notes
    if unbounded:
        notes.append(
            f"The model reproduces the order of {_named(table['unbounded'], table, labels)} "
            "exactly. A larger model would always be likelier there, so its size means nothing"
            + (" and more steps will not help." if creeping else ".")
        )
    if table.merged.any() and stop_reason != StopReason.COLLAPSED:
        notes.append(f"The model says little about some sets: {_merged(table, labels)}")
    if (constant := (table["sizes"] == 1) & (table["kinds"] != Kind.RATIO)).any():
        notes.append(
            f"All values are equal in {_named(constant, table, labels)}, so they say nothing "
            "about the components."
        )
    return notes


def _merged(table: Table, labels: Labels) -> str:
    where = _named(table.merged, table, labels)
    return f"most values of {where} were merged, leaving a spike or a step."


def _named(marked: Array, table: Table, labels: Labels) -> str:
    if not table.term:
        return "the array"
    if len(table.term) == 1:
        mode = table.term[0]
        return f"{labels.modes[mode]} {labels.name_levels(mode, np.flatnonzero(marked))}"
    place = zip(table.term, np.argwhere(marked)[0])
    first = ", ".join(f"{labels.modes[m]} {labels.name_levels(m, [n])}" for m, n in place)
    return f"{marked.sum()} of {marked.size} sets (the first at {first})"
