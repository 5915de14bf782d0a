"""Choose among models with a core by the convex hull of loss against parameters."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise, product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from polyad.diagnostics.rank.candidates import Candidate, Examiner
from polyad.diagnostics.rank.criteria import CLEAR_OF_NOISE
from polyad.errors import InputError, whole_number
from polyad.labels import Labels
from polyad.models.paratuck2.model import Paratuck2
from polyad.models.tucker.model import Tucker, impossible

MOST_COMBINATIONS = 5000
"""Each takes a fit."""
CoreModel = Tucker | Paratuck2


def _with_ranks(model: CoreModel, ranks: Mapping[int, int], labels: Labels) -> CoreModel:
    """The model with other ranks, which name the modes as its own do."""
    if isinstance(model, Paratuck2):
        return replace(model, ranks=tuple(ranks.values()))
    keys = model.ranks if isinstance(model.ranks, Mapping) else labels.modes
    return replace(model, ranks={key: ranks[labels.position(key)] for key in keys})


def core_models(model: CoreModel, given: list[Any] | None, examiner: Examiner) -> list[CoreModel]:
    """The candidates: as given, or every possible combination of some numbers."""
    labels = examiner.cells.labels
    if isinstance(model, Tucker) and not np.isnan(model.pattern(labels)).all():
        raise InputError("a core's pattern suits only its own ranks, so list the candidate models")
    if given is not None and all(isinstance(own, Iterable) for own in given):
        return [replace(model, ranks=own) for own in given]
    own = model.ranks_by_mode(labels)
    choices: list[Sequence[int]] = [range(1, rank + 1) for rank in own.values()]
    if given is not None:
        choices = [sorted({whole_number(rank, "each of ranks") for rank in given})] * len(own)
    if (count := prod(map(len, choices))) > MOST_COMBINATIONS:
        raise InputError(
            f"these ranks have {count:,} combinations, and the limit is {MOST_COMBINATIONS:,}; "
            "lower them, or list the candidates"
        )
    combinations = [dict(zip(own, ranks)) for ranks in product(*choices)]
    reasons = [impossible(ranks, examiner.sizes.tolist(), labels.modes) for ranks in combinations]
    if all(reasons):
        raise InputError(f"none of the combinations of ranks is possible: {reasons[0]}")
    return [_with_ranks(model, r, labels) for r, why in zip(combinations, reasons) if not why]


def lower_hull(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Those that no mixture of others beats, from the simplest on."""
    hull: list[Candidate] = []
    for own in sorted(candidates, key=lambda c: (c.parameters, c.unexplained)):
        if not hull or own.unexplained < hull[-1].unexplained * (1 - 1e-9):
            while len(hull) > 1 and _slope(*hull[-2:]) <= _slope(hull[-1], own):
                hull.pop()
            hull.append(own)
    return hull


def _slope(simpler: Candidate, richer: Candidate) -> float:
    return (simpler.unexplained - richer.unexplained) / max(
        richer.parameters - simpler.parameters, 1
    )


@dataclass
class Hull:
    """The points of the hull, with the evidence on each."""

    points: list[Candidate]
    gains: list[float]
    """What each gains over the one before, as a multiple of what noise would give."""
    scree: list[float]
    """The slope of the hull before each point, over that after it."""
    open_ended: bool
    """Whether a model beyond all candidates still gains more than noise would."""

    @staticmethod
    def of(examiner: Examiner, candidates: Sequence[Candidate], extend: bool) -> "Hull":
        """With ``extend``, the last point is judged against a model of higher ranks."""
        points = lower_hull(candidates)
        steps = [examiner.step(*pair) for pair in zip([None, *points], points)]
        last = points[-1]
        # Short of a richer model, the residual variance is what further parameters would gain.
        onward, open_ended = last.unexplained / max(last.fit._spare_cells, 1), False
        if extend and steps[-1].over_noise > 1 and (beyond := _beyond(examiner, last)):
            step = examiner.step(last, beyond)
            onward, open_ended = max(onward, step.gain), step.over_noise > 1
        slopes = [*(step.gain for step in steps), onward]
        scree = [np.nan, *(before / after for before, after in pairwise(slopes[1:]))]
        return Hull(points, [step.over_noise for step in steps], scree, open_ended)

    @property
    def real(self) -> list[int]:
        """The places of the points, after the first, that gain more than noise would."""
        return [place for place, gain in enumerate(self.gains) if place and gain > 1]

    @property
    def elbow(self) -> int:
        """The place where the hull bends down to the level of noise, or else its sharpest bend."""
        real = self.real
        if real and not self.open_ended and self.scree[real[-1]] >= CLEAR_OF_NOISE:
            return real[-1]
        return max(real, key=self.scree.__getitem__, default=0)

    def explain(self, names: Mapping[Candidate, str]) -> tuple[str, list[str]]:
        """The reason for the choice, and the evidence that points another way."""
        place, conflicts = self.elbow, []
        chosen = self.points[place]
        name = f"{names[chosen].capitalize()} ({100 * chosen.fit.explained:.5g}% explained)"
        last = self.real[-1:] == [place] and not self.open_ended
        if place:
            where = "last bend before noise" if last else "sharpest bend"
            reason = (
                f"{name} is at the convex hull's {where}: a parameter gains "
                f"{self.scree[place]:.3g} times as much before it as after it."
            )
        elif self.gains[0] > 1:
            reason = f"{name} is the simplest, and no other gains more than noise would."
        else:
            reason = f"No candidate gains more than noise would; {name.lower()} is the simplest."
        if others := [other for other in self.real if other != place]:
            second = max(others, key=self.scree.__getitem__)
            if (2 - last) * self.scree[second] > self.scree[place]:
                close = names[self.points[second]].capitalize()
                conflicts.append(f"{close} is at a sharp bend too ({self.scree[second]:.3g}).")
            if others[-1] > place:
                richest = names[self.points[others[-1]]]
                conflicts.append(f"Candidates up to {richest} still gain more than noise would.")
        if self.open_ended:
            conflicts.append("Ranks beyond those asked for gain more than noise would; try larger.")
        return reason, conflicts

    def table(self, candidates: Sequence[Candidate]) -> pd.DataFrame:
        """A row for each candidate."""
        gains, scree = dict(zip(self.points, self.gains)), dict(zip(self.points, self.scree))
        return pd.DataFrame(
            {
                "parameters": own.parameters,
                "explained": own.fit.explained,
                "on_hull": own in gains,
                "gain": gains.get(own, np.nan),
                "scree": scree.get(own, np.nan),
                "chosen": own is self.points[self.elbow],
            }
            for own in candidates
        )


def _beyond(examiner: Examiner, last: Candidate) -> Candidate | None:
    """A model with one more component in each mode that has room for it."""
    labels, sizes, model = examiner.cells.labels, examiner.sizes.tolist(), last.model
    assert isinstance(model, CoreModel)
    own = model.ranks_by_mode(labels)
    ranks = {mode: min(rank + 1, sizes[mode]) for mode, rank in own.items()}
    with suppress(InputError):
        return examiner.screen([_with_ranks(model, ranks, labels)])[0] if ranks != own else None
    return None


def rank_index(models: Sequence[Any], labels: Labels) -> pd.MultiIndex:
    """Each model's ranks. A mode that only some of them reduce has its length in the others."""
    ranks = [model.ranks_by_mode(labels) for model in models]
    modes = sorted({mode for own in ranks for mode in own})
    rows = [tuple(own.get(mode, labels.shape[mode]) for mode in modes) for own in ranks]
    return pd.MultiIndex.from_tuples(rows, names=[labels.modes[mode] for mode in modes])
