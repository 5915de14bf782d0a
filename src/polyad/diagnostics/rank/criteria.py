"""How each criterion of ``choose_rank`` votes on a candidate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polyad.diagnostics.rank.candidates import Candidate, Examiner, Step
from polyad.diagnostics.split_half import samples_needed
from polyad.errors import InputError
from polyad.linalg import Array
from polyad.models import ParalindFit

SHARE, CORE, STARTS = "share explained", "core consistency", "agreement of starts"
HALVES, CELLS = "split-half", "cross-validation"
MOST_POINTS = {STARTS: 1, HALVES: 4, CELLS: 2}
CLEAR_OF_NOISE, ELBOW, FIRST_ELBOW = 2.0, 3.0, 100.0
"""Ratios of a candidate's gain to the next one's. Like the points, they are rules of thumb."""
SOUND_CORE, POOR_CORE = 80.0, 50.0
VETO = -100
"""More than all other criteria can outvote."""


@dataclass(frozen=True)
class Vote:
    """Points for a candidate, or against it if negative; None if the criterion does not apply."""

    points: int | None
    evidence: str


class Panel:
    """Judges each candidate among the others. The costly criteria vote only if they can matter."""

    def __init__(self, examiner: Examiner, candidates: Sequence[Candidate]) -> None:
        self.examiner, self.candidates = examiner, candidates

    def step_to(self, candidate: Candidate) -> Step:
        """The least that a candidate gains over any simpler one, or any as simple and better."""
        order = candidate.parameters, candidate.unexplained
        simpler = [None, *(c for c in self.candidates if (c.parameters, c.unexplained) < order)]
        steps = [self.examiner.step(other, candidate) for other in simpler]
        return min(steps, key=lambda step: step.over_noise)

    def step_from(self, candidate: Candidate) -> Step | None:
        """The most that any richer candidate gains over this one."""
        richer = [c for c in self.candidates if c.parameters > candidate.parameters]
        steps = [self.examiner.step(candidate, other) for other in richer]
        return max(steps, key=lambda step: step.over_noise, default=None)

    def votes(self, candidate: Candidate, complete: bool = False) -> dict[str, Vote]:
        """The votes, cheapest first. Unless ``complete``, they end once the candidate has lost."""
        examiner, votes = self.examiner, self._cheap_votes(candidate)
        hope = dict(MOST_POINTS)
        sample = examiner.cells.labels.position(candidate.model.sample_mode)
        if examiner.sizes[sample] < samples_needed(candidate.model, examiner.cells):
            hope[HALVES] = 0
        if candidate.fit.likelihood is not None:
            hope[CELLS] = 0
        for name, ask in (STARTS, self._starts), (HALVES, self._halves), (CELLS, self._cells):
            if not complete and points(votes) + sum(hope.values()) <= 0:
                break
            del hope[name]
            try:
                votes[name] = ask(candidate)
            except InputError as error:
                # The model suits the data, since it was screened, but not this use of them.
                votes[name] = Vote(None, str(error))
            votes.update(self._cheap_votes(candidate))
        return votes

    def _cheap_votes(self, candidate: Candidate) -> dict[str, Vote]:
        core = candidate.core_consistency
        merit = 2 if core >= SOUND_CORE else 0 if core >= POOR_CORE else -4
        vote = Vote(merit, f"{core:.5g}")
        if not isinstance(candidate.fit, ParalindFit):
            vote = Vote(None, "it is defined only for PARAFAC and PARALIND")
        return {SHARE: self._share(candidate), CORE: vote}

    def _share(self, candidate: Candidate) -> Vote:
        to, onward = self.step_to(candidate), self.step_from(candidate)
        share = f"{100 * candidate.fit.explained:.5g}%"
        if to.over_noise <= 1:
            return Vote(VETO, f"{share}, a gain that fitting noise would give")
        if onward is None:
            return Vote(1, f"{share}, a gain beyond noise")
        if onward.over_noise <= 1:
            clear = to.gain >= CLEAR_OF_NOISE * onward.gain
            return Vote(6 if clear else 4, f"{share}, and larger models gain only as noise would")
        # Larger models still find structure, and predict better for it. So it takes a sound core
        # or matching halves to show that this one's components are real.
        simpler = [c for c in self.candidates if c.parameters < candidate.parameters]
        own, earlier = self._elbow(candidate), max(map(self._elbow, simpler), default=0.0)
        if not own:
            return Vote(-6 if earlier else -2, f"{share}, a gain much like those of larger models")
        text = f"{share}, a gain {own:.3g} times that of any larger model"
        return Vote(1, text) if own >= earlier else Vote(-3, f"{text}, but past a sharper elbow")

    def _elbow(self, candidate: Candidate) -> float:
        """How many times the candidate's gain exceeds any further one; zero if it is no elbow."""
        onward = self.step_from(candidate)
        if onward is None or onward.gain <= 0:
            return 0.0
        ratio = self.step_to(candidate).gain / onward.gain
        # A first component takes all that the real ones have in common, so it always stands out.
        return ratio if ratio >= (FIRST_ELBOW if candidate.rank == 1 else ELBOW) else 0.0

    def _starts(self, candidate: Candidate) -> Vote:
        if not candidate.thorough:
            self.examiner.search(candidate)
        fit = candidate.fit
        if fit.stop_reason == "degenerate":
            return Vote(VETO, "the best fit is degenerate")
        if isinstance(fit, ParalindFit) and fit.surplus:
            return Vote(VETO, f"a component is {'redundant' if fit.redundant else 'surplus'}")
        agreed, starts = int(fit.starts["agrees"].sum()), len(fit.starts)
        if self.examiner.options.starts == 1:
            return Vote(None, "there is only one start")
        text = f"{agreed} of {starts}" + ("" if fit.converged else ", not converged")
        return Vote(1 if agreed > 1 and fit.converged else -1, text)

    def _halves(self, candidate: Candidate) -> Vote:
        # Half of the samples can be too few to show a weak component that is real.
        halves = self.examiner.split(candidate)
        return Vote(4 if halves.passed else -2, f"lowest congruence {halves.congruence:.3f}")

    def _cells(self, candidate: Candidate) -> Vote:
        if candidate.fit.likelihood is not None:
            return Vote(None, "the gain in a probit's likelihood stands in for it")
        examiner, simpler = self.examiner, self.step_to(candidate).simpler
        counts, errors = examiner.predict(candidate)
        share = f"{100 * candidate.predicted:.5g}% predicted"
        if simpler is None:
            return Vote(2 if candidate.predicted > 0 else -8, share)
        better = Vote(2, f"{share}, more than by a smaller model")
        # A model predicts no better than it fits, which often spares refitting the simpler one.
        if _standard_score(counts * simpler.loss / examiner.observed - errors, counts) > 3:
            return better
        score = _standard_score(examiner.predict(simpler)[1] - errors, counts)
        if score > 2:
            return better
        if score > 0:
            return Vote(0, f"{share}, about as much as by a smaller model")
        return Vote(-8, f"{share}, less than by a smaller model")


def points(votes: dict[str, Vote]) -> int:
    """The sum of the votes. A candidate stands if it is positive."""
    return sum(vote.points or 0 for vote in votes.values())


def _standard_score(differences: Array, counts: Array) -> float:
    """The mean over the groups that hold any cell, in standard errors."""
    differences = differences[counts > 0]
    if not differences.any():
        return 0.0
    differences = differences / abs(differences).max()
    return float(differences.mean() * np.sqrt(len(differences)) / (differences.std() + 1e-16))
