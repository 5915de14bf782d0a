"""PARAFAC2 on given cells: the search, and the verdicts on what it found."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.constraints import Block
from polyad.engine import Auto, Monitor, Search, State, StopReason, search
from polyad.linalg import Array, component_sizes
from polyad.models.conventions import leans
from polyad.models.multilinear.conventions import standardise
from polyad.models.multilinear.health import degenerate_pairs, redundant_components
from polyad.models.options import Options
from polyad.models.parafac2 import multipliers, solve
from polyad.models.parafac2.coupled import OWN, Coupled
from polyad.models.parafac2.direct import Direct
from polyad.models.parafac2.fit import Parafac2Fit, parafac2_parameters
from polyad.models.parafac2.layout import Layout
from polyad.models.parafac2.noise import Noise
from polyad.models.parafac2.opening import Opening
from polyad.models.parafac2.relay import Relay
from polyad.models.parafac2.signs import COHERENT, sample_signs
from polyad.models.parafac2.slabs import Slabs, mixed, modelled
from polyad.models.parafac2.starts import given_start
from polyad.models.parafac2.varying import Varying
from polyad.models.plan import Plan
from polyad.models.ragged import RaggedModel
from polyad.models.record import Record, cell_arrays, finding_arrays
from polyad.operands import Data


@dataclass(frozen=True)
class Parafac2Plan(Plan[Parafac2Fit]):
    """The state is that of ``Coupled`` if the varying mode has constraints, else of ``Direct``."""

    model: RaggedModel[Any]
    cells: Cells
    layout: Layout
    blocks: Sequence[Block]
    varying: Varying
    options: Options
    start: str | Mapping[int, Array]

    @property
    def parameters(self) -> int:
        """How many numbers the loadings are free to take."""
        sizes = [len(block.axis.points) for block in self.blocks]
        return parafac2_parameters(self.blocks[0].rank, int(self.layout.present.sum()), sizes)

    @property
    def working_bytes(self) -> float:
        """A generous estimate of the memory that the search needs beside the data."""
        rank, rows = self.blocks[0].rank, self.layout.present.size
        samples, *shared = (len(block.axis.points) for block in self.blocks)
        columns = prod(min(size, rank + 3) for size in shared)
        each = rank * (50 if self.varying.constraints else 6) + columns * rank / min(
            shared[-1], rank + 3
        )
        each_start = rows * each + 20 * rank * (samples * columns + sum(shared))
        polish = rows * rank * (30 + 3 * prod(shared[:-1]) * (1 if self.layout.uniform else rank))
        return 8.0 * (self.options.starts * each_start + polish + 3 * rows * columns)

    def problem(self, operand: Data) -> Direct | Coupled:
        slabs = Slabs(operand, self.layout)
        if self.varying.constraints:
            return Coupled(slabs, self.blocks, self.varying)
        return Direct(slabs, self.blocks)

    def search(self, operand: Data, monitor: Monitor | None) -> Search:
        problem, options = self.problem(operand), self.options
        if isinstance(self.start, str):
            noise = Noise(problem.slabs, max(self.cells.count - self.parameters, 1))
            relay = Relay(options.starts, options.max_iter // 2, monitor)
            opening = Opening(problem, relay, noise, options.seed, self.start == "random")
            if isinstance(problem, Coupled):
                return solve.solve_coupled(problem, opening, options)
            return solve.solve_direct(problem, opening, options)
        rng = np.random.default_rng(options.seed)
        state = given_start(Direct(problem.slabs, self.blocks), self.start, rng)
        if isinstance(problem, Coupled):
            return multipliers.from_direct(problem, state, options.rule, monitor)
        return search(problem, Auto(), state, options.rule, monitor=monitor)

    def _loadings(self, state: State) -> tuple[Array, State]:
        """The profiles, and the factors of the other modes."""
        if self.varying.constraints:
            return state[0], state[OWN:]
        return mixed(state[1], state[0]), state[2:]

    def modelled(self, state: State) -> Array:
        profiles, factors = self._loadings(state)
        modes = self.layout.varying, self.layout.others
        return np.stack([modelled(own, rest, *modes) for own, *rest in zip(profiles, *factors)])

    def centred(self, state: State, modes: Collection[int]) -> State:
        # Only the shared modes: centred scores or profiles would be another PARAFAC2 model.
        first, centred = len(state) - len(self.blocks), list(state)
        for place, (mode, block) in enumerate(zip(self.layout.others, self.blocks)):
            if place and mode in modes and not block.constraints:
                centred[first + place] = state[first + place] - state[first + place].mean(
                    axis=2, keepdims=True
                )
        return tuple(centred)

    def fit(self, operand: Data, found: Search, record: Record) -> Parafac2Fit:
        state, problem, cells = found.state, self.problem(operand), self.cells
        if isinstance(problem, Coupled) and record.stop_reason == StopReason.CONVERGED:
            state, record = self._closed(problem, state, record)
        profiles, factors = self._loadings(state)
        loadings, order = self._standardised(profiles[0], [own[0] for own in factors])
        rank, free = len(order), range(len(loadings))
        redundant, pairs = redundant_components(loadings, free, record.loss / record.total), []
        if record.stop_reason != StopReason.EXACT:
            growing = degenerate_pairs(loadings, {}, found.growth[order])
            pairs = [pair for pair in growing if not set(pair) & set(redundant)]
        if pairs and record.stop_reason != StopReason.INTERRUPTED:
            record = record.stopped_as(StopReason.DEGENERATE)
        sample, varying, present = self.layout.others[0], self.layout.varying, self.layout.present
        own = np.full((cells.labels.shape[sample], cells.labels.shape[varying], rank), np.nan)
        scaled = loadings[0].reshape(rank, *present.shape) * len(present) ** 0.5
        own[self.blocks[0].axis.used] = self.varying.finished(scaled)
        arrays = finding_arrays(rank, pairs, redundant=redundant)
        arrays[f"loadings_{varying}"] = (sample, varying, "component"), own
        for mode, block, factor in zip(self.layout.others, self.blocks, loadings[1:]):
            arrays[f"loadings_{mode}"] = (mode, "component"), block.finished(factor).T.copy()
        return Parafac2Fit(self.model, cells.labels, record, arrays | cell_arrays(cells, sample))

    def _closed(self, problem: Coupled, state: State, record: Record) -> tuple[State, Record]:
        """Offsets and optimal scaling sweep on with the multipliers held, which opens a gap."""
        if problem.gap(state)[0] <= multipliers.FINAL_GAP:
            return state, record
        closed = multipliers.from_coupled(problem, state, self.options.rule, None)
        loss = record.loss + float(closed.loss[0] - problem.real_loss(state)[0])
        starts = tuple((loss, *row[1:]) if row[3] else row for row in record.starts)
        return closed.state, replace(record, loss=loss, starts=starts).stopped_as(
            closed.stop_reason
        )

    def _standardised(self, profiles: Array, factors: list[Array]) -> tuple[list[Array], Array]:
        """All samples' profiles end to end, then the other loadings; and their former order."""
        rank, samples, _ = profiles.shape
        blocks = [self.varying.block, *self.blocks]
        if not (blocks[0].signed.any() or blocks[1].constraints):
            sizes = component_sizes([profiles.reshape(rank, -1), *factors[1:]])
            signs = sample_signs(profiles, factors[0], sizes)
            profiles, factors[0] = profiles * signs[:, None], factors[0] * signs
        solution = standardise([profiles.reshape(rank, -1) / samples**0.5, *factors], {}, blocks, 1)
        joined, scores, *shared = solution.loadings
        # Profiles that lean to neither side leave the sign to the scores.
        open_ = ~(blocks[0].signed | blocks[1].signed) & (abs(leans(joined)) < COHERENT)
        signs = np.where(open_ & (leans(scores) < -abs(leans(joined))), -1.0, 1.0)[:, None]
        return [joined * signs, scores * signs, *shared], solution.order
