"""Curve resolution on given cells: the search, and the conventions of the result."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from polyad.cells import Cells
from polyad.constraints import Block
from polyad.engine import Monitor, Problem, Search, StandIn, State, StopReason, search
from polyad.engine.loop import EXACT_SHARE
from polyad.engine.problem import take
from polyad.labels import Stored
from polyad.linalg import Array, component_sizes, norms
from polyad.models.conventions import by_size, distinctions
from polyad.models.mcr.fit import McrFit
from polyad.models.mcr.runs import Runs, RunsBlock
from polyad.models.mcr.starts import narrowed, on_few_rows, purest_starts
from polyad.models.mcr.stepping import AlongMixings
from polyad.models.mcr.unfolded import Layout
from polyad.models.multilinear.problem import Multilinear
from polyad.models.multilinear.starts import given_start, random_starts
from polyad.models.options import Options
from polyad.models.plan import Plan
from polyad.models.record import Record, cell_arrays
from polyad.operands import Data

if TYPE_CHECKING:
    from polyad.models.mcr.model import Mcr

SAME_LOSS = 1e-8
"""Losses that differ by less than this share count as equal."""


@dataclass(frozen=True)
class McrPlan(Plan[McrFit]):
    """The state is the concentrations on the rows of all runs, then the spectra."""

    model: "Mcr"
    cells: Cells
    runs: Runs
    blocks: tuple[RunsBlock, Block]
    options: Options
    start: str | dict[int, Array]
    """The name of a method, or given concentrations (0) and spectra (1)."""

    @cached_property
    def layout(self) -> Layout:
        """The rows of the operand that are fitted."""
        used = [self.cells.counts[mode] > 0 for mode in self.runs.modes[:2]]
        return Layout(self.runs.modes, self.blocks[0].kept[np.ix_(*used)])

    def problem(self, operand: Data) -> Problem:
        return Multilinear(self.layout.unfolded(operand), self.blocks)

    def search(self, operand: Data, monitor: Monitor | None) -> Search:
        unfolded = self.layout.unfolded(operand)
        problem = Multilinear(unfolded, self.blocks)
        rough, starts = self._beginning(problem, unfolded)
        run = partial(search, problem, AlongMixings(), rule=self.options.rule, stand_in=rough)
        found = run(starts=starts, monitor=monitor)
        tied = (
            found.loss[0]
            <= found.loss[found.winner] * (1 + SAME_LOSS) + EXACT_SHARE * operand.total
        )
        if found.winner and tied and found.stop_reason != StopReason.INTERRUPTED:
            # Of solutions that fit alike, the first start's does not depend on the seed.
            return with_winner(found, run(starts=take(starts, np.array([0]))), 0)
        return found

    def _beginning(self, problem: Multilinear, operand: Data) -> tuple[StandIn, State]:
        """The problem on which the starts are compared, and those starts."""
        itself = StandIn(problem, lambda state: state, faithful=True, first_wins=True)
        rng, count = np.random.default_rng(self.options.seed), self.options.starts
        if not isinstance(self.start, str):
            return itself, given_start(problem, self.start, rng)
        narrow = narrowed(operand, self.model.rank)
        if self.start == "auto":
            starts = purest_starts(narrow, self.blocks, count, rng)
        else:
            starts = random_starts(narrow.expanding([1]), self.blocks, count, rng)
        few = None if operand.weighted else on_few_rows(narrow, self.blocks, starts)
        return few or (itself, starts)

    def modelled(self, state: State) -> Array:
        return np.stack([self.layout.folded(own.T @ other) for own, other in zip(*state[:2])])

    def centred(self, state: State, modes: Collection[int]) -> State:
        if self.runs.modes[2] not in modes or self.blocks[1].constraints:
            return state
        return state[0], state[1] - state[1].mean(axis=2, keepdims=True), *state[2:]

    def fit(self, operand: Data, found: Search, record: Record) -> McrFit:
        factors = [
            # Nearly singular normal equations meet equalities only to their own rounding.
            block.project(own)[0][0] if block.rows.equalities and block.linear else own[0]
            for own, block in zip(found.state, self.blocks)
        ]
        return self._assembled(record, standardised(factors, *self.blocks), {})

    def _assembled(
        self, record: Record, factors: Sequence[Array], more: dict[str, Stored]
    ) -> McrFit:
        runs, (sample, varying, channel) = self.runs, self.runs.modes
        concentrations = self.blocks[0].unrolled(factors[0], runs.observed)
        spectra = self.blocks[1].finished(factors[1]).T.copy()
        arrays: dict[str, Stored] = {
            f"loadings_{sample}": ((sample, "component"), runs.areas(concentrations)),
            f"loadings_{varying}": ((sample, varying, "component"), concentrations),
            f"loadings_{channel}": ((channel, "component"), spectra),
            "zero_rows": ((sample, varying), runs.zero),
        }
        arrays |= cell_arrays(self.cells, sample) | more
        return McrFit(self.model, self.cells.labels, record, arrays)


def with_winner(found: Search, other: Search, start: int) -> Search:
    """The search, with the result of a further single start in the place of one of its own."""
    loss = np.where(np.arange(len(found.loss)) == start, other.loss[0], found.loss)
    return replace(found, state=other.state, stop_reason=other.stop_reason, winner=start, loss=loss)


def standardised(factors: Sequence[Array], rows: Block, channels: Block) -> list[Array]:
    """Spectra of length one and mostly positive, largest component first, unless constrained.

    ``rows`` binds the last components. Any before them belong to a scheme, and stay as they are.
    """
    profiles, spectra = factors
    held = len(spectra) - rows.rank
    scales, order = np.ones(len(spectra)), np.arange(len(spectra))
    lengths, sizes = norms(spectra[held:]), component_sizes(factors)
    scales[held:] = np.where(rows.pinned | channels.pinned[held:] | (lengths == 0), 1.0, lengths)
    scales[held:][~rows.signed & ~channels.signed[held:] & (spectra[held:].sum(axis=1) < 0)] *= -1
    marks = distinctions([rows]) + rows.rank * distinctions([channels])[held:]
    order[held:] = held + by_size(sizes[held:], marks)
    return [(profiles * scales[:, None])[order], (spectra / scales[:, None])[order]]
