"""Search for the dependency structure that the data support best."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.diagnostics.dependencies import structure as structures
from polyad.diagnostics.dependencies.candidates import Candidate, Candidates
from polyad.diagnostics.dependencies.proposals import ModeView, Relation, groupings
from polyad.diagnostics.dependencies.score import Criterion, floored_loss
from polyad.diagnostics.dependencies.structure import Structure
from polyad.diagnostics.refitting import fit_quietly, given_cells, run_fits
from polyad.engine import Monitor
from polyad.engine.cluster import active_client, sending_once
from polyad.engine.progress import progress_monitor
from polyad.errors import InputError
from polyad.labels import Labels, Mode
from polyad.linalg import TINY, without
from polyad.models import Model, Parafac, Paralind, groups
from polyad.models.options import Options
from polyad.models.paralind_fit import ParalindFit

MOST_COMPONENTS = 20
"""Every pair and triple of profiles is weighed at each step, and there can be a step for each."""
MOST_GROUPINGS = 5
"""How many groupings are fitted for one number of profiles in one mode."""
TRIAL_TOL, TRIAL_STEPS = 1e-7, 100
"""Enough to rank structures. Only the best and plain PARAFAC are fitted to the end."""
FINAL_STEPS = 1000
Trial = tuple[Structure, Any]
"""A structure to fit, and its start."""


def find_dependencies(
    data: Any,
    rank: int,
    *,
    modes: Mode | Iterable[Mode] | None = None,
    constraints: Any = None,
    sample_mode: Mode = 0,
    weights: Any = None,
    starts: int = Options.starts,
    seed: int = Options.seed,
    progress: bool | Monitor | None = None,
) -> Candidates:
    """Propose shared profiles and sums of profiles, fit them, and rank them with plain PARAFAC.

    Parameters
    ----------
    data, weights, starts, seed, progress
        As for ``Model.fit``.
    rank
        The number of components, at most 20.
    modes
        The mode or modes in which to look; all by default.
    constraints, sample_mode
        As for ``Parafac``; every candidate has them. Constraints must treat all components alike.

    Returns
    -------
    Candidates
        A sequence, best first, with a ``table``. Each has a ``model``, a ``fit``, a
        ``description`` and a ``score``.

    Examples
    --------
    >>> import polyad
    >>> H = polyad.groups([2, 1, 1])
    >>> shape = {"sample": 10, "emission": 20, "excitation": 15}
    >>> data = polyad.simulate.planted(shape, dependencies={"sample": H}, noise=0.01).data
    >>> find_dependencies(data, 4)[0].description
    'In sample, components 0 and 1 share a profile.'
    """
    plain = Parafac(rank, constraints=constraints, sample_mode=sample_mode)
    if plain.rank > MOST_COMPONENTS:
        raise InputError(
            f"the rank is {rank}, and find_dependencies searches up to {MOST_COMPONENTS} components"
        )
    options, cells = Options(starts, seed), given_cells([plain], data, weights)
    with progress_monitor(progress) as monitor, sending_once():
        return _Search(plain, cells, _positions(modes, cells.labels), options, monitor).run()


def _positions(modes: Any, labels: Labels) -> list[int]:
    if modes is None:
        return list(range(len(labels.modes)))
    given = list(modes) if isinstance(modes, Iterable) and not isinstance(modes, str) else [modes]
    if not given:
        raise InputError("modes must name at least one mode, or be None for all of them")
    return sorted({labels.position(mode) for mode in given})


class _Search:
    """The best fit so far of each structure that was tried."""

    def __init__(
        self,
        plain: Parafac,
        cells: Cells,
        modes: Sequence[int],
        options: Options,
        monitor: Monitor | None,
    ) -> None:
        self.plain, self.cells, self.modes, self.monitor = plain, cells, modes, monitor
        if len(shape := cells.labels.shape) < 3:
            raise InputError(f"find_dependencies needs three or more modes, not the shape {shape}")
        if not cells.count:
            raise InputError("too few observed cells: every cell is missing or has weight zero")
        self.rank, self.blocks = plain.rank, plain._blocks(cells)
        self.constraints = plain.constraints_by_mode(cells.labels)
        for constraint in (c for own in self.constraints for c in own):
            if np.ptp(constraint.distinctions(self.rank)):
                raise InputError(
                    f"{type(constraint).__name__} tells the components apart, and "
                    "find_dependencies must be free to reorder them; constrain them all alike"
                )
        self.criterion = Criterion(cells, self.rank, self.constraints)
        self.sizes, self.weights = self.criterion.sizes, self.criterion.weights
        self.final = replace(options, max_iter=FINAL_STEPS)
        self.trial = replace(options, tol=TRIAL_TOL, max_iter=TRIAL_STEPS)
        self.found: dict[Hashable, Candidate] = {}
        self.extended: list[Candidate] = []

    def run(self) -> Candidates:
        [free] = self._try({}, None, self.trial)
        grouped = [self._try_groupings(free, mode) for mode in self.modes]
        self._descend(free)
        for best in (min(own, key=_score) for own in grouped if own):
            if best.score < free.score:
                self._descend(best)
        plain, finished = self._key({}), set()
        while True:
            key, best = min(self.found.items(), key=lambda item: item[1].score)
            if best not in self.extended:
                self._descend(best)
            elif key not in finished:
                finished.add(key)
                self._finish(best)
            elif plain not in finished:
                # A structure must not win because PARAFAC, which contains it, was poorly fitted.
                finished.add(plain)
                self._finish(self.found[plain])
                self._try({}, best.fit, self.trial)
            else:
                ranked = sorted(self.found.values(), key=_score)
                return Candidates(tuple(replace(c, score=c.score - best.score) for c in ranked))

    def _descend(self, parent: Candidate) -> None:
        """Add one relation after the other, for as long as the score falls."""
        while parent not in self.extended:
            children = self._extend(parent, always=not self.extended)
            self.extended.append(parent)
            parent = min([parent, *children], key=_score)

    def _try_groupings(self, free: Candidate, mode: int) -> list[Candidate]:
        """Fit the groupings for the numbers of profiles that the mode seems to have."""
        energies = ModeView(free.fit, mode, self.weights).energies
        lost = np.cumsum(energies[::-1])[::-1]
        counts = range(1, len(energies))
        saved = [(self.rank - count) * self.sizes[mode] for count in counts]
        paid = [c for c, s in zip(counts, saved) if lost[c] < self.criterion.allowance(free.fit, s)]
        # Real data depart from any model, so a gap in the energies counts even if it does not pay.
        small = [count for count in counts if lost[count] < floored_loss(free.fit)]
        small.sort(key=lambda count: energies[count] / (energies[count - 1] + TINY))
        largest = min(without(self.sizes, mode)) if len(self.sizes) == 3 else self.rank
        trials: list[Trial] = [
            ({mode: groups(sizes)}, None)
            for count in sorted({*paid[:1], *small[:1]})
            for sizes in islice(groupings(self.rank, count, largest), MOST_GROUPINGS)
        ]
        return self._try_all(trials, self.trial)

    def _extend(self, parent: Candidate, always: bool) -> list[Candidate]:
        """Try the parent with one relation more. ``always`` tries a few even if none can pay."""
        trials, structure = [], _structure(parent.model, self.cells.labels)
        rotations = structures.rotations(structure, len(self.sizes), self.rank)
        for mode in self.modes:
            view = ModeView(parent.fit, mode, self.weights)
            if len(view.matrix) < 2:
                continue
            # No relation costs less than the mode's weakest direction holds.
            least = view.energies[-1] if len(view.matrix) <= self.sizes[mode] else 0.0
            hopeful = least < self.criterion.allowance(parent.fit, self.sizes[mode] + self.rank)
            if not (hopeful or always):
                continue
            if rotations and not any(self.constraints):
                view = view.rotated(rotations)
            relations = view.relations(2, 2 if hopeful else 1) + view.relations(3, 1 + 2 * hopeful)
            if hopeful and (long := list(view.long_relations(4))):
                each = self.criterion.allowance(parent.fit, 1)
                long.sort(key=lambda r: r.cost + each * np.count_nonzero(r.coefficients))
                relations += long[:1]
            for relation in relations:
                if np.count_nonzero(relation.coefficients) <= self.sizes[mode]:
                    trials += self._related(parent, mode, view, relation)
        return self._try_all(trials, self.trial)

    def _related(self, parent: Candidate, mode: int, view: ModeView, link: Relation) -> list[Trial]:
        structure, factors = _structure(parent.model, self.cells.labels), list(view.factors)
        matrix, factors[mode] = view.imposed(link)
        if not matrix.any(axis=0).all():
            return []
        structure[mode], scales = structures.as_pattern(
            structures.sparsest(matrix), keep_signs=any(self.constraints)
        )
        # H fixes the components' scales in its own mode, so another must be free to carry them.
        carriers = [
            other
            for other, block in enumerate(self.blocks)
            if other not in structure and not block.pinned.any()
        ]
        if not carriers or not structures.keeps_rank(structure, len(factors), self.rank):
            return []
        scales /= np.exp(np.log(abs(scales)).mean())
        factors[mode] = factors[mode] * scales[:, None]
        factors[carriers[0]] = factors[carriers[0]] / scales[:, None]
        structure, order = structures.in_order(structure)
        return [(structure, [factor[order].T for factor in factors])]

    def _finish(self, candidate: Candidate) -> None:
        """Give a candidate fresh starts, and the tolerance of an ordinary fit."""
        structure = _structure(candidate.model, self.cells.labels)
        del self.found[self._key(structure)]
        settled = candidate.fit.converged and not candidate.degenerate
        [fresh] = self._try(structure, None, self.final if settled else self.trial)
        if fresh.score > candidate.score + 0.01 or not fresh.fit.converged:
            self._try(structure, candidate.fit, self.trial if candidate.degenerate else self.final)

    def _key(self, structure: Structure) -> Hashable:
        estimated = sum(int(np.isnan(H).sum()) for H in structure.values())
        terms = sum(int(np.count_nonzero(H)) for H in structure.values()) if estimated else 0
        return structures.signature(structure), estimated, terms

    def _try(self, structure: Structure, init: Any, options: Options) -> list[Candidate]:
        return self._try_all([(structure, init)], options)

    def _try_all(self, trials: Sequence[Trial], options: Options) -> list[Candidate]:
        """Fit the structures that the constraints allow, and keep the best fit of each."""
        monitor = None if len(trials) > 1 and active_client() else self.monitor
        job, candidates = partial(_fit_trial, self.plain, self.cells, options, monitor), []
        for (structure, _), fit in zip(trials, run_fits(job, trials, self.cells)):
            if fit is not None:
                key, candidate = self._key(structure), self.criterion.weigh(structure, fit)
                if key not in self.found or candidate.score < self.found[key].score:
                    self.found[key] = candidate
                candidates.append(candidate)
        return candidates


def _fit_trial(
    plain: Parafac, cells: Cells, options: Options, monitor: Monitor | None, trial: Trial
) -> ParalindFit | None:
    structure, init = trial
    model: Parafac | Paralind = plain
    if structure:
        try:
            model = Paralind(
                {cells.labels.modes[mode]: H for mode, H in structure.items()},
                constraints=plain.constraints,
                sample_mode=plain.sample_mode,
            )
            model._blocks(cells)
        except InputError:
            return None
    return fit_quietly(model, cells, options, init, monitor)


def _score(candidate: Candidate) -> float:
    return candidate.score


def _structure(model: Model[Any], labels: Labels) -> dict[int, Any]:
    given = model.dependencies if isinstance(model, Paralind) else {}
    return {labels.position(mode): pattern.H for mode, pattern in given.items()}
