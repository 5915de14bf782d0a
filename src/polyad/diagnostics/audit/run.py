"""The audit, and its result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from polyad.diagnostics.audit.baselines import baseline_findings
from polyad.diagnostics.audit.case import Case, Finding
from polyad.diagnostics.audit.drift import drift_findings
from polyad.diagnostics.audit.levels import (
    Measurement,
    bend,
    invariant_model,
    lower_level,
    lowered_job,
    recoded_jobs,
    with_scaling,
)
from polyad.diagnostics.audit.slabs import slab_findings
from polyad.diagnostics.comparison import THRESHOLD, congruences, families_of
from polyad.diagnostics.refitting import fit_quietly, require_model, worker_count
from polyad.diagnostics.tabled import Tabled
from polyad.engine.cluster import sending_once
from polyad.labels import listed
from polyad.linalg import TINY
from polyad.models import Fit, Model
from polyad.models.options import Options

STRONG_BEND = 0.02
"""A curve that removes this share of the residual variance matters even if all components stay."""
# The checks compare losses and congruences to a few digits.
SEARCH = Options(tol=1e-7, max_iter=1000)


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Tabled):
    """``table`` has each component's lowest congruence under each refit, and whether it stays."""

    fit: Fit
    findings: tuple[Finding, ...]
    measurement: str
    """The level and conditionality that were assumed."""
    skipped: tuple[str, ...]
    threshold: float = THRESHOLD

    @property
    def stable(self) -> list[int]:
        """The components that come back in every refit."""
        return self.table.index[self.table["stays"]].tolist()

    def _summary(self) -> list[str]:
        count = len(self.findings)
        return [
            f"Audit of {self.measurement}: {count or 'no'} finding{'s' * (count != 1)}, and "
            f"{len(self.stable)} of {len(self.table)} components stay in every refit.",
            *(f"{f.kind.capitalize()}: {f.evidence} {f.remedy}" for f in self.findings),
            *self.fit.warnings(),
            *self.skipped,
            "An audit cannot prove comparability. That rests on what the numbers mean in the "
            "system that you study.",
        ]


def audit(
    model: Model[Any],
    data: Any,
    *,
    level: str | None = None,
    within: Any = None,
    weights: Any = None,
    starts: int = Options.starts,
    seed: int = Options.seed,
    workers: int | None = None,
) -> Audit:
    """Ask whether a model's components survive the arbitrary choices in the data.

    The model is refitted under permissible recodings and at the next lower measurement level. Its
    residuals are searched for dominant slabs, baselines, blown-up noise and drifting time.

    Parameters
    ----------
    level
        ``"absolute"``, ``"ratio"``, ``"interval"``, ``"ordinal"`` or ``"nominal"``. By default that
        of the model's optimal scaling, interval if it centres or has offsets, and otherwise ratio.
    within
        The mode, or modes, within whose levels cells can be compared; ``()`` for the whole array.
        By default the mode that the model scales, if any.
    weights, starts, seed
        As for ``Model.fit``.
    workers
        The number of threads. It does not change the result.

    Examples
    --------
    >>> import polyad
    >>> data = polyad.simulate.planted((20, 8, 10), rank=2, noise=0.05).data
    >>> audit(polyad.Parafac(2), data).findings
    ()
    >>> data[:, 3] *= 30
    >>> "dominance" in [finding.kind for finding in audit(polyad.Parafac(2), data).findings]
    True
    """
    require_model(model, "audit")
    options, cells = replace(SEARCH, starts=starts, seed=seed), model.cells(data, weights)
    stated = Measurement.of(model, cells.labels, level, within)
    threads = worker_count(workers, cells)
    with sending_once():
        case = Case(fit_quietly(model, cells, options), cells, options, threads)
        table, findings = _stability(case, stated)
        findings += [*slab_findings(case), *baseline_findings(case), *drift_findings(case)]
    return Audit(table, case.fit, tuple(findings), stated.phrase(cells.labels), tuple(case.skipped))


def _stability(case: Case, stated: Measurement) -> tuple[pd.DataFrame, list[Finding]]:
    labels, findings = case.cells.labels, []
    recoded = case.refits("of recoded data", recoded_jobs(case, stated))
    table = pd.DataFrame({"recoded": _lowest(case, recoded, stated)}).rename_axis("component")
    if lost := _lost(case, table["recoded"]):
        model = invariant_model(case, stated)
        evidence = f"With other numbers that are just as valid for {stated.phrase(labels)}, {lost}."
        findings.append(Finding("recoding", evidence, _change(case, model), model))
    if (lower := lower_level(case, stated)) is not None:
        lowered = case.refits(f"at the {lower.level} level", [lowered_job(case, lower)])
        table[lower.level] = _lowest(case, lowered, stated)
        findings += _level_findings(case, stated, lower, _lost(case, table[lower.level]))
    return table.assign(stays=~(table < THRESHOLD).any(axis=1)), findings


def _level_findings(
    case: Case, stated: Measurement, lower: Measurement, lost: str
) -> Iterator[Finding]:
    evidence = [lost] if lost else []
    if lower.level == "ordinal":
        # Without a bend, a component is lost only because ranks hold less information.
        gain = bend(case, lower)
        if gain < (TINY if lost else STRONG_BEND):
            return
        evidence.append(f"{gain:.0%} of the residual variance goes once the scales may bend")
    if evidence:
        model = with_scaling(case, lower)
        yield Finding(
            "level",
            f"Taken as {lower.phrase(case.cells.labels)}, {', and '.join(evidence)}.",
            f"The result rests on the {stated.level} level. {_change(case, model)}",
            model,
        )


def _lowest(case: Case, refits: Sequence[Any], stated: Measurement) -> "pd.Series[float]":
    """Each component's lowest congruence. Recoding rescales the modes of ``within``."""
    columns = [
        pd.Series(own)
        for refit in refits
        if refit is not None
        for own in congruences(case.fit, refit, ignoring=stated.within).values()
    ]
    families = families_of(case.fit, ignoring=())
    count = max(sum(len(group.members) for group in own.groups) for own in families)
    return pd.concat([pd.Series(np.full(count, np.nan)), *columns], axis=1).min(axis=1)


def _lost(case: Case, lowest: "pd.Series[float]") -> str:
    """The components that do not come back, in words. Those that fit noise never would."""
    lost = lowest[lowest < THRESHOLD].drop(case.fit._marked("surplus"), errors="ignore")
    if lost.empty:
        return ""
    subject = "components {} do" if len(lost) > 1 else "component {} does"
    values = listed([f"{value:.2f}" for value in lost])
    return f"{subject.format(listed(lost.index.tolist()))} not come back (congruence {values})"


def _change(case: Case, model: Model[Any]) -> str:
    before, after = case.model.settings(), model.settings()
    changed = [
        f"{name}={list(value) if isinstance(value, tuple) else value!r}"
        for name in ("preprocess", "offsets", "scaling")
        if (value := after.get(name, ())) != before.get(name, ())
    ]
    if not changed:
        return "The model is blind to such changes already, so try more starts or fewer components."
    return f"Use {', '.join(changed)}."
