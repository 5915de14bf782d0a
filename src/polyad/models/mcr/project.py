"""The concentrations of new runs, with the spectra held."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polyad.cells import Cells
from polyad.constraints import Block, Constraint, Fixed, NonNeg
from polyad.engine import Als, Point, Problem, State, search
from polyad.linalg import Array, per_level, solve_rows
from polyad.models.mcr.kinetics import Kinetics
from polyad.models.mcr.runs import Runs
from polyad.models.mcr.unfolded import Layout
from polyad.models.multilinear.problem import evaluate
from polyad.models.options import Options
from polyad.models.projection import require_covered, sample_losses, undetermined
from polyad.operands import Data


class _Profiles(Problem):
    """Shapes are updated one column at a time, so they need the loop."""

    def __init__(self, operand: Data, spectra: Array, block: Block) -> None:
        self.operand, self.spectra, self.block, self.total = operand, spectra, block, operand.total
        factors = [spectra, spectra]
        self.gram, self.target = operand.gram(factors, 0), operand.contract(factors, 0)

    def sweep(self, state: State) -> Point:
        factors = [self.block.update(self.gram, self.target, state[0])[0], self.spectra]
        point = evaluate(
            self.operand, factors, self.operand.gram(factors, 1), self.operand.contract(factors, 1)
        )
        return point._replace(state=point.state[:1])


def project(
    cells: Cells,
    runs: Runs,
    spectra: Array,
    constraints: Sequence[Constraint],
    kinetics: Kinetics | None,
) -> tuple[Array, Array]:
    """The (sample, level, component) concentrations, and each run's loss."""
    sample, varying, _ = runs.modes
    rank, covered = spectra.shape[1], ~np.isnan(spectra).any(axis=1)
    if not covered.all():
        own = np.expand_dims(covered, (sample, varying)) * (
            1.0 if cells.weights is None else cells.weights
        )
        cells = replace(cells, weights=own)
        runs = Runs.of(cells, sample, varying)
    require_covered(runs.observed)
    block = runs.block(rank, of_any_run(constraints, rank, kinetics))
    used = [cells.counts[mode] > 0 for mode in runs.modes]
    found, short = np.zeros((rank, block.kept.sum())), np.zeros(block.kept.shape, dtype=bool)
    if block.kept.any():
        operand = Layout(runs.modes, block.kept[np.ix_(*used[:2])]).unfolded(cells.operand())
        problem = _Profiles(operand, np.ascontiguousarray(spectra[used[2]].T[None]), block)
        found = block.update(
            problem.gram, problem.target, solve_rows(problem.gram, problem.target)
        )[0]
        if not block.linear and operand.total > 0:
            found = search(problem, Als(), (found,), replace(Options().rule, tol=1e-12)).state[0]
        found = found[0]
        whole = spectra[covered].T @ spectra[covered]
        short[block.kept] = undetermined(per_level(problem.gram)[0], whole)
    profiles = block.unrolled(found, runs.observed)
    loss = sample_losses(cells, runs.product(profiles, spectra), sample)
    profiles[short] = np.nan
    return profiles, loss


def of_any_run(
    constraints: Sequence[Constraint], rank: int, kinetics: Kinetics | None
) -> list[Constraint]:
    """What holds for any run. Known values belong to the fitted ones."""
    held, found = len(kinetics.absorbing) if kinetics else 0, list[Constraint]()
    for own in (own for own in constraints if not isinstance(own, Fixed)):
        columns = [c for c in own.columns(rank) if c >= held or isinstance(own, NonNeg)]
        found.append(replace(own, components=columns))
    return found
