"""How well a structure of dependencies fits, for the parameters that it takes."""

from collections.abc import Sequence
from math import exp, log

import numpy as np

from polyad.cells import Cells
from polyad.constraints import Axis, Constraint, Smooth
from polyad.diagnostics.dependencies import structure as structures
from polyad.diagnostics.dependencies.candidates import Candidate
from polyad.diagnostics.dependencies.proposals import level_weights, plain_factors
from polyad.diagnostics.dependencies.structure import Structure
from polyad.engine import StopReason
from polyad.errors import InputError
from polyad.linalg import TINY, component_sizes
from polyad.models.identify.dimension import free_parameters
from polyad.models.multilinear.health import triple_cosines
from polyad.models.paralind_fit import ParalindFit

EXACT_SHARE = 1e-11
"""The least loss that counts. What a relation may cost is a small part of it, and must still
exceed the rounding in a mode's energies."""
MOST_CANCELLATION = 10.0
"""Components whose squares add up to more than this many times the model's are degenerate."""
DEGENERATE_LOSS_FACTOR = 2.0
"""A degenerate fit buys its loss with components that mean nothing, so that loss counts double."""
TERM_CHARGE = 0.25
"""Rotations can turn one structure into another of equal fit. This puts the simpler H first."""


class Criterion:
    """Scores the fits of structures of one rank to one array."""

    def __init__(self, cells: Cells, rank: int, bound: Sequence[Sequence[Constraint]]) -> None:
        self.rank, self.weights, observed = rank, level_weights(cells), cells.count
        self.sizes = [_dimension(cells.axis(m), own) for m, own in enumerate(bound)]
        needed = free_parameters({}, self.sizes, self.rank)
        self.spare_cells, self.price = observed - needed, log(observed)
        if self.spare_cells < 1:
            raise InputError(
                f"too few observed cells to compare structures: there are {observed}, and "
                f"{self.rank} components need at least {needed + 1}"
            )

    def allowance(self, fit: ParalindFit, parameters: float) -> float:
        """The rise in the loss that saving so many parameters pays for, at most."""
        return floored_loss(fit) * (exp(min(parameters * self.price / self.spare_cells, 50)) - 1)

    def weigh(self, structure: Structure, fit: ParalindFit) -> Candidate:
        """The Bayesian information criterion, with a charge for degeneracy."""
        parameters = free_parameters(structure, self.sizes, self.rank)
        cancellation = self._cancellation(structure, fit)
        degenerate = fit.stop_reason == StopReason.DEGENERATE or cancellation > MOST_CANCELLATION
        loss = floored_loss(fit) / fit.record.total * (DEGENERATE_LOSS_FACTOR if degenerate else 1)
        return Candidate(
            fit,
            structures.summary(structure, fit.modes),
            structures.description(structure, fit.modes),
            parameters,
            cancellation,
            degenerate,
            self.spare_cells * log(loss) + self._charge(structure, parameters),
        )

    def _charge(self, structure: Structure, parameters: int) -> float:
        """Each parameter costs the log of the number of cells that inform it."""
        charge = self.price * parameters
        for mode, matrix in structure.items():
            # The loadings that a lost profile saves each belong to one slab, not to all cells.
            size, width = self.sizes[mode], len(matrix)
            charge += log(size) * (self.rank - width) * max(size - width, 0)
            charge += TERM_CHARGE * (np.count_nonzero(matrix) - self.rank)
        return float(charge)

    def _cancellation(self, structure: Structure, fit: ParalindFit) -> float:
        """Components that can rotate count as one, since their own sizes are arbitrary."""
        factors = [f * np.sqrt(own) for f, own in zip(plain_factors(fit), self.weights)]
        sizes = component_sizes(factors)
        overlaps = triple_cosines(factors) * np.outer(sizes, sizes)
        sets = structures.mixing_sets(structure, len(factors), self.rank)
        apart = sum(overlaps[members[:, None], members].sum() for members in sets)
        return float(apart / (abs(overlaps.sum()) + TINY))


def _dimension(axis: Axis, constraints: Sequence[Constraint]) -> int:
    """How many numbers make up one profile."""
    splines = [len(own.basis(axis)) for own in constraints if isinstance(own, Smooth)]
    return min([len(axis.points), *splines])


def floored_loss(fit: ParalindFit) -> float:
    """The loss, or the least one that counts."""
    return max(fit.loss, EXACT_SHARE * fit.record.total)
