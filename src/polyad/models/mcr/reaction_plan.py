"""Curve resolution under a rate law: the search, and what can be said of the constants."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from itertools import combinations
from typing import Any

import numpy as np

from polyad.constraints import Block, Closure, Constraint, Fixed, NonNeg
from polyad.engine import Als, Auto, Monitor, Point, Search, State, StopReason, search
from polyad.errors import InputError
from polyad.labels import Stored, listed
from polyad.linalg import TINY, Array, norms, solve_rows, unit_rows
from polyad.models.mcr.fit import McrFit
from polyad.models.mcr.plan import SAME_LOSS, McrPlan, standardised, with_winner
from polyad.models.mcr.rate_law import RateLaw
from polyad.models.mcr.reaction import Reaction, SchemeHeld
from polyad.models.mcr.runs import RunsBlock
from polyad.models.mcr.starts import narrowed, purest_starts
from polyad.models.multilinear.problem import Multilinear
from polyad.models.multilinear.starts import given_start
from polyad.models.record import Record
from polyad.operands import Data

UNDETERMINED = 1e-9
"""The share of a change in the model below which spectra make up for all of it."""
NOISE_VARIANCES = 9.0
"""Losses that differ by fewer variances of a cell than this do not decide anything."""


@dataclass(frozen=True)
class ReactionPlan(McrPlan):
    """The state is that of ``Reaction``."""

    law: RateLaw
    free: RunsBlock | None
    joint: SchemeHeld | None
    given: Array | None
    """The logs of an earlier fit's constants."""

    @staticmethod
    def of(plan: McrPlan, init: Any) -> "ReactionPlan":
        """The plan with its model's kinetics."""
        model, runs = plan.model, plan.runs
        law, held = RateLaw(model.kinetics, runs), len(model.kinetics.absorbing)
        constraints = _on_free(model.on_concentrations(runs.labels), plan, held)
        if any(isinstance(own, Closure) for own in constraints):
            raise InputError("Closure cannot be used with kinetics, whose scheme sets the balance")
        free = runs.block(model.rank - held, constraints) if model.rank > held else None
        joint = given = None
        if free is not None and free.linear:
            whole = runs.block(model.rank, model.on_concentrations(runs.labels))
            joint = SchemeHeld(whole.axis, model.rank, whole.constraints, held)
        if isinstance(init, McrFit) and init.model.kinetics is not None:
            if init.model.kinetics.reactions != model.kinetics.reactions:
                raise InputError("init is a fit of another scheme; start without it")
            given = np.log(init.rate_constants.values / law.units)
        own = {field.name: getattr(plan, field.name) for field in fields(plan)}
        own["blocks"] = runs.block(model.rank, []), plan.blocks[1]
        return ReactionPlan(**own, law=law, free=free, joint=joint, given=given)

    def problem(self, operand: Data) -> Reaction:
        return Reaction(
            self.layout.unfolded(operand), self.law, self.blocks[1], self.free, self.joint
        )

    def search(self, operand: Data, monitor: Monitor | None) -> Search:
        problem, rule = self.problem(operand), self.options.rule
        # Without free components or shapes, a sweep alone converges as Gauss-Newton does.
        algorithm = Als(accelerate=False) if self.free is None and self.blocks[1].linear else Auto()
        found = search(problem, algorithm, self._first_states(problem), rule, monitor=monitor)
        for _ in range(len(self.law.orders) ** 2):
            better = next(self._preferred(problem, found), None)
            if better is None or found.stop_reason == StopReason.INTERRUPTED:
                break
            other = search(problem, algorithm, better, rule, monitor=monitor)
            found = with_winner(found, other, found.winner)
        return found

    def _first_states(self, problem: Reaction) -> State:
        rng, operand = np.random.default_rng(self.options.seed), problem.operand
        logs = (
            self.law.guesses(self.options.starts, rng) if self.given is None else self.given[None]
        )
        if not isinstance(self.start, str):
            given = given_start(Multilinear(operand, self.blocks), self.start, rng)
            return *(own.repeat(len(logs), axis=0) for own in given), logs
        profiles = np.zeros((len(logs), self.model.rank, operand.shape[0]))
        profiles[:, : problem.held] = self.law.solve(logs)[0][:, self.law.absorbing]
        if self.free is not None:
            # Free components begin as the pure profiles that the scheme explains least.
            plain = [self.blocks[0], Block(self.blocks[1].axis, self.model.rank)]
            narrow = narrowed(operand, self.model.rank)
            pure = unit_rows(purest_starts(narrow, plain, len(logs), rng)[0])
            known = profiles[:, : problem.held]
            left = pure - solve_rows(known @ known.mT, known @ pure.mT).mT @ known
            chosen = np.argsort(-norms(left), axis=1)[:, : self.free.rank, None]
            profiles[:, problem.held :] = np.take_along_axis(pure, chosen, axis=1)
        factors = [profiles, profiles]  # The spectra's own place is not read.
        return profiles, solve_rows(operand.gram(factors, 1), operand.contract(factors, 1)), logs

    def _swaps(self, problem: Reaction, state: State) -> Iterator[tuple[int, int, Point]]:
        """The solution with each pair of constants of one order in each other's place."""
        for a, b in combinations(range(len(self.law.orders)), 2):
            logs = state[2][0].copy()
            if self.law.orders[a] == self.law.orders[b] and abs(logs[a] - logs[b]) > 1e-4:
                logs[[a, b]] = logs[[b, a]]
                yield a, b, problem.at(state, logs[None])[0]

    def _preferred(self, problem: Reaction, found: Search) -> Iterator[State]:
        """Exchanges that fit better, or as well with the faster step first, whatever the seed."""
        loss, logs = found.loss[found.winner], found.state[2][0]
        for a, b, point in self._swaps(problem, found.state):
            margin = SAME_LOSS * loss + point.rounding[0] + 1e-16 * problem.total
            if point.loss[0] < loss + (margin if logs[a] < logs[b] else -margin):
                yield point.state

    def fit(self, operand: Data, found: Search, record: Record) -> McrFit:
        problem, state, law = self.problem(operand), found.state, self.law
        held, logs, observed = problem.held, state[2][0], self.runs.observed
        rows, channels = problem.operand.shape
        directions = np.linalg.matrix_rank(unit_rows(state[0][0]), 1e-7)
        free = self.model.rank - held
        spare = self.cells.count - directions * channels - free * rows - len(logs)
        variance = record.loss / spare if spare > 0 else np.inf
        course = np.full((*observed.shape, len(self.model.kinetics.species)), np.nan)
        course[observed] = law.solve(state[2])[0, 0].T
        constants = np.exp(logs) * law.units
        more: dict[str, Stored] = {
            "rate_constants": (("reaction",), constants),
            "rate_errors": (("reaction",), constants * _log_errors(problem, state, variance)),
            **self._exchanges(problem, state, record.loss, variance),
            "course": ((*self.runs.modes[:2], "species"), course),
            "clock": (("reaction",), np.full(len(logs), law.clock)),
        }
        factors = [own[0] for own in state[:2]]
        if self.free is not None:
            factors = standardised(factors, self.free, self.blocks[1])
        return self._assembled(record, factors, more)

    def _exchanges(
        self, problem: Reaction, state: State, loss: float, variance: float
    ) -> dict[str, Stored]:
        """Which constants can change places, which could with free spectra, and what then moves."""
        tied, either = np.zeros((2, *[len(self.law.orders)] * 2), dtype=bool)
        moved = np.zeros((2, self.model.rank), dtype=bool)
        plain = Block(self.blocks[1].axis, self.model.rank)
        loose, floor = Reaction(problem.operand, self.law, plain, self.free), 1e-14 * problem.total
        base = loose.at(state, state[2])[0]
        for a, b, point in self._swaps(loose, state):
            either[a, b] = abs(point.loss[0] - base.loss[0]) <= 1e-6 * base.loss[0] + floor
            bound = problem.at(state, point.state[2])[0].loss[0] if either[a, b] else np.inf
            tied[a, b] = bound < loss * (1 + 1e-6) + NOISE_VARIANCES * variance + floor
            for own, before, after in zip(moved, base.state, point.state):
                own |= tied[a, b] & (norms(after - before) > 1e-4 * norms(before))[0]
        pairs = "reaction", "other_reaction"
        return {
            "exchangeable": (pairs, tied),
            "either_order": (pairs, either),
            "moved_by_exchange": (("factor", "component"), moved),
        }


def _log_errors(problem: Reaction, state: State, variance: float) -> Array:
    """The standard errors of the logs, with spectra and free profiles estimated too."""
    profiles, spectra, logs = state
    slopes = problem.at(state, logs)[1]
    alone = problem.information(state, slopes, inequalities=False)[0][0]
    reach = np.sqrt(alone.diagonal()) + TINY**0.5
    if problem.free is not None:
        # A free profile takes up whatever looks like its own spectrum.
        own = spectra[:, problem.held :] * problem.operand.level_weights()[1]
        shares = solve_rows(own @ spectra[:, problem.held :].mT, own @ spectra.mT)
        slopes[:, :, problem.held :] = -shares @ slopes
    whole, shared = problem.information((profiles, spectra), slopes, inequalities=False)
    values, turn = np.linalg.eigh((whole - shared)[0] / np.outer(reach, reach))
    firm = values > UNDETERMINED
    errors = np.sqrt((turn[:, firm] ** 2 / values[firm]).sum(axis=1) * min(variance, 1e150)) / reach
    return np.where((norms(turn[:, ~firm]) > 1e-3) | np.isinf(variance), np.inf, errors)


def _on_free(constraints: list[Constraint], plan: McrPlan, held: int) -> list[Constraint]:
    """The constraints on the concentrations, for the free components counted from zero."""
    rank, found = plan.model.rank, list[Constraint]()
    for own in constraints:
        columns = own.columns(rank)
        if isinstance(own, Fixed):
            known = plan.runs.known([own], rank)
            columns = np.flatnonzero(~np.isnan(known).all(axis=(0, 1)))
        named = own.components is not None or isinstance(own, Fixed) or rank == held
        if named and columns.min() < held and not isinstance(own, NonNeg):
            raise InputError(
                f"the scheme sets the concentrations of {listed(plan.model.kinetics.absorbing)}, "
                f"so {type(own).__name__} cannot bind them, nor can they be absent; say what is "
                "known through the initial concentrations"
            )
        if isinstance(own, Fixed):
            found.append(Fixed(known[..., held:]))
        elif columns.max() >= held:
            found.append(replace(own, components=(columns[columns >= held] - held).tolist()))
    return found
