"""The choice among candidates, its reason in words, and its table."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from polyad.diagnostics.rank.candidates import Candidate, Examiner
from polyad.diagnostics.rank.criteria import Panel, Vote, points
from polyad.diagnostics.rank.hull import CoreModel, Hull, core_models, rank_index
from polyad.diagnostics.refitting import (
    given_cells,
    require_model,
    require_validation_samples,
    worker_count,
)
from polyad.diagnostics.tabled import Tabled
from polyad.errors import InputError, whole_number
from polyad.labels import listed
from polyad.models import Fit, Model
from polyad.models.options import Options
from polyad.models.resuming import Checkpoint, long_run

USUAL_RANKS = range(1, 9)
Votes = dict[Candidate, dict[str, Vote]]


@dataclass(frozen=True, eq=False, repr=False)
class RankChoice(Tabled):
    """``table`` has the evidence on each candidate; a cell is empty where none was needed."""

    fit: Fit
    """The fit of the chosen candidate."""
    reason: str
    conflicts: list[str]
    """The evidence that points another way."""
    skipped: dict[str, str]
    """The criteria that did not apply to the chosen candidate, and why."""

    @property
    def rank(self) -> Any:
        """The chosen number of components: for Tucker a ``{mode: rank}``, for PARATUCK2 a pair."""
        ranks = getattr(self.model, "ranks", None)
        return dict(ranks) if isinstance(ranks, Mapping) else self.fit.rank

    @property
    def model(self) -> Model[Any]:
        """The chosen candidate."""
        return self.fit.model

    def _shown(self) -> pd.DataFrame:
        if "on_hull" not in self.table:
            return self.table
        return self.table[self.table["on_hull"]].drop(columns="on_hull").sort_values("parameters")

    def _summary(self) -> list[str]:
        skipped = [f"Skipped {name}: {why}." for name, why in self.skipped.items()]
        return [self.reason, *self.conflicts, *skipped]


def choose_rank(
    model: Model[Any],
    data: Any,
    ranks: Iterable[Any] | None = None,
    *,
    weights: Any = None,
    starts: int = Options.starts,
    seed: int = Options.seed,
    workers: int | None = None,
    checkpoint: Checkpoint = None,
) -> RankChoice:
    """The candidate that the evidence supports, with the reason.

    The share explained, core consistency, the agreement of starts, a split-half analysis and
    cross-validation each vote, and the largest candidate that stands is chosen. Among Tucker or
    PARATUCK2 models, it is one at a sharp bend of the convex hull.

    Parameters
    ----------
    model
        A model whose other settings hold at every rank.
    ranks
        The ranks to try (1 to 8 by default), or the candidate models themselves, as PARALIND
        needs. For Tucker, a list of ``{mode: rank}``, or numbers whose possible combinations are
        all tried; by default, all combinations up to the model's own ranks.
    weights, starts, seed, checkpoint
        As for ``Model.fit``.
    workers
        The number of threads. It does not change the result.

    Examples
    --------
    >>> import polyad
    >>> data = polyad.simulate.planted((20, 15, 10), rank=3, congruence=0.5, noise=0.1).data
    >>> choose_rank(polyad.Parafac(1), data, range(1, 6)).rank
    3
    """
    given = _listed(ranks)
    by_rank = given is None or not all(isinstance(item, Model) for item in given)
    models: list[Any] = [model] if by_rank or given is None else given
    require_model(models[0], "choose_rank")
    options, cells = Options(starts, seed), given_cells(models, data, weights)
    examiner = Examiner(cells, options, worker_count(workers, cells))
    cored = any(isinstance(own, CoreModel) for own in models)
    if by_rank and cored:
        models = core_models(models[0], given, examiner)
    elif by_rank:
        numbers = {whole_number(rank, "each of ranks") for rank in given or USUAL_RANKS}
        models = [_with_rank(model, rank) for rank in sorted(numbers)]
    with long_run(checkpoint, "choose_rank", models, cells, options, by_rank=by_rank):
        return (_by_hull if cored else _by_votes)(examiner, models, by_rank)


def _by_hull(examiner: Examiner, models: Sequence[Model[Any]], by_rank: bool) -> RankChoice:
    candidates = examiner.screen(models)
    hull = Hull.of(examiner, candidates, extend=by_rank)
    chosen = hull.points[hull.elbow]
    examiner.search(chosen, examiner.options.max_iter)
    table = hull.table(candidates).rename_axis("candidate")
    names = [f"candidate {place}" for place in table.index]
    if by_rank:
        table.index = rank_index(models, examiner.cells.labels)
        names = [f"rank {' × '.join(map(str, ranks))}" for ranks in table.index]
    reason, conflicts = hull.explain(dict(zip(candidates, names)))
    return RankChoice(table, chosen.fit, reason, [*conflicts, *chosen.fit.warnings()], {})


def _by_votes(examiner: Examiner, models: Sequence[Model[Any]], by_rank: bool) -> RankChoice:
    for own in models:
        require_validation_samples(own, examiner.cells, "choosing a rank")
    candidates = examiner.screen(models)
    panel = Panel(examiner, candidates)
    if by_rank and panel.step_to(candidates[-1]).over_noise > 1:
        # The largest rank can be judged only against the next.
        with suppress(InputError):
            beyond = _with_rank(models[-1], candidates[-1].rank + 1)
            panel = Panel(examiner, [*candidates, examiner.extend(candidates[-1], beyond)])
    chosen, votes = _choose(panel, candidates)
    names = [
        f"rank {c.rank}" if by_rank else f"candidate {place}" for place, c in enumerate(candidates)
    ]
    reason, conflicts = _explain(panel, chosen, votes, dict(zip(candidates, names)))
    if surplus := len(chosen.fit._marked("surplus")):
        conflicts.append(f"The chosen fit has {surplus} surplus: offer smaller candidates too.")
    skipped = {name: vote.evidence for name, vote in votes[chosen].items() if vote.points is None}
    table = _table(panel, candidates, chosen, by_rank)
    return RankChoice(table, chosen.fit, reason, conflicts, skipped)


def _listed(ranks: Any) -> list[Any] | None:
    if ranks is None:
        return None
    if (
        not isinstance(ranks, Iterable)
        or isinstance(ranks, str | Mapping)
        or not (given := list(ranks))
    ):
        raise InputError(f"ranks must list the candidates, as range(1, 7) does, not be {ranks!r}")
    return given


def _with_rank(model: Model[Any], rank: int) -> Model[Any]:
    if "rank" not in (field.name for field in fields(model)):
        raise InputError(
            f"a number does not describe a {type(model).__name__} model, so ranks must list the "
            "candidate models"
        )
    return replace(model, **{"rank": rank})


def _choose(panel: Panel, candidates: Sequence[Candidate]) -> tuple[Candidate, Votes]:
    """The largest candidate that stands; failing that, the one with least against it."""
    votes: Votes = {}
    for candidate in sorted(candidates, key=lambda c: (-c.parameters, c.unexplained)):
        votes[candidate] = panel.votes(candidate)
        if points(votes[candidate]) > 0:
            return candidate, votes
    real = [c for c in votes if panel.step_to(c).over_noise > 1] or [list(votes)[-1]]
    chosen = max(reversed(real), key=lambda c: points(votes[c]))
    votes[chosen] = panel.votes(chosen, complete=True)
    return chosen, votes


def _explain(
    panel: Panel, chosen: Candidate, votes: Votes, names: dict[Candidate, str]
) -> tuple[str, list[str]]:
    """The reason for the choice, and where the evidence conflicts."""

    def side(candidate: Candidate, sign: int) -> str:
        own = votes[candidate].items()
        return listed([f"{name} ({v.evidence})" for name, v in own if sign * (v.points or 0) > 0])

    name = names[chosen]
    if points(votes[chosen]) > 0:
        reason = f"{name.capitalize()} is the largest that is supported: by {side(chosen, 1)}."
    else:
        reason = f"No candidate is well supported; {name} has the least against it."
    conflicts = []
    if against := side(chosen, -1):
        conflicts.append(f"Against {name}: {against}.")
    rivals = [c for c in votes if c.parameters > chosen.parameters]
    if rivals := [c for c in rivals if panel.step_to(c).over_noise > 1]:
        rival = rivals[-1]
        support = side(rival, 1)
        conflicts.append(
            f"{names[rival].capitalize()} gains more than noise would"
            + (f", and is supported by {support}" if support else "")
            + f". Against it: {side(rival, -1)}."
        )
    elif chosen is next(iter(votes)) and panel.step_to(chosen).over_noise > 1:
        onward = panel.step_from(chosen)
        if onward is None or onward.over_noise > 1:
            conflicts.append(f"{name.capitalize()} is the largest that was asked for; try larger.")
    return reason, conflicts


def _table(
    panel: Panel, candidates: Sequence[Candidate], chosen: Candidate, by_rank: bool
) -> pd.DataFrame:
    rows = [
        {
            "rank": c.rank,
            "explained": c.fit.explained,
            "gain": panel.step_to(c).over_noise,
            "core_consistency": c.core_consistency,
            "starts_agree": c.fit.starts["agrees"].mean() if c.thorough else np.nan,
            "split_half": np.nan if c.halves is None else c.halves.congruence,
            "predicted": c.predicted,
            "chosen": c is chosen,
        }
        for c in candidates
    ]
    table = pd.DataFrame(rows)
    return table.set_index("rank") if by_rank else table.rename_axis("candidate")
