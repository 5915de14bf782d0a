"""Orthogonal rotation of a core, and perhaps of its loadings, to simple structure."""

from collections.abc import Mapping

import numpy as np

from polyad.engine import Als, Point, Problem, Rule, State, settled
from polyad.linalg import Array, norms
from polyad.models.options import Options
from polyad.models.tucker.conventions import Solution, signs
from polyad.models.tucker.problem import orthonormal
from polyad.models.tucker.products import along, slab_products, transformed

RULE = Rule(tol=1e-14, max_iter=2000)


class Simplicity(Problem):
    """Maximise Σ g⁴ of a core of unit norm, plus ``weight`` times each mode's mean of Σ a⁴.

    The state is a rotation for each mode. The criterion is convex in each of them, so the rotation
    nearest to its gradient never lowers it.
    """

    def __init__(self, core: Array, loadings: Mapping[int, Array], weight: float) -> None:
        self.core, self.loadings = core / (norms(core.ravel()) or 1.0), loadings
        self.weights = {mode: weight / own.shape[1] for mode, own in loadings.items()}
        self.total = 2 + weight * len(loadings)

    def sweep(self, state: State) -> Point:
        turns, gain = dict(zip(self.loadings, state)), 0.0
        for mode, loadings in self.loadings.items():
            partial, weight = transformed(self.core, turns, mode), self.weights[mode]
            slope = slab_products(along(turns[mode], partial, mode) ** 3, partial, mode)
            slope += weight * (turns[mode] @ loadings) ** 3 @ loadings.mT
            left, _, right = np.linalg.svd(slope)
            turns[mode] = left @ right
            gain += weight * ((turns[mode] @ loadings) ** 4).sum(axis=(1, 2))
        squares = along(turns[mode], partial, mode).reshape(len(slope), -1) ** 2
        loss = self.total - gain - np.vecdot(squares, squares)
        return Point(tuple(turns.values()), loss, 1e-15 * loss, squares.max(axis=1, keepdims=True))


def simplify(found: Solution, modes: list[int], weight: float, options: Options) -> None:
    """Rotate some modes, whose loadings are orthonormal, then sort and sign their components."""
    rng, loadings = np.random.default_rng(options.seed), {m: found.factors[m] for m in modes}
    starts = []
    for own in loadings.values():
        drawn = rng.standard_normal((options.starts, own.shape[1], own.shape[1]))
        drawn[0] = np.eye(own.shape[1])
        starts.append(orthonormal(drawn)[0])
    ended = settled(Simplicity(found.core, loadings, weight), Als(), tuple(starts), RULE)
    for mode, turns in zip(modes, ended.state):
        found.turn(mode, turns[ended.loss.argmin()])
        found.turn(mode, np.eye(turns.shape[1])[np.argsort(-found.sizes(mode), kind="stable")])
        found.scale(mode, signs(found.factors[mode][0]))
