"""The loss of a shifted or warped model as a problem for the engine."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from polyad.constraints import Block
from polyad.engine import Als, Point, Problem, Rule, State, settled
from polyad.linalg import TINY, Array, Remembered, identity, norms, per_level, product, without
from polyad.models.drift.delays import feasible, strain, update_delays
from polyad.models.drift.layout import Layout, Parts
from polyad.models.drift.profiles import coefficient_blocks, update_profiles
from polyad.models.drift.timeline import writable
from polyad.models.drift.traces import Placed, Traces
from polyad.models.multilinear.problem import evaluate
from polyad.operands import Operand


class Drift(Problem):
    """Least squares on merged data, plus the two small ``penalty`` terms. The state is ``Parts``.

    ``moving`` restricts the updates to some modes, and to the delays that vary over those.
    """

    def __init__(
        self, operand: Operand, layout: Layout, moving: Collection[int] | None = None
    ) -> None:
        self.operand, self.layout, self.total = operand, layout, operand.total
        self.moving = range(len(layout.blocks)) if moving is None else moving
        self.learns_profiles = layout.along in self.moving
        self.learns_delays = any(mode in self.moving for mode in layout.by)
        self.centred = layout.floating & self.learns_profiles
        """For each mover, whether the mean of its delays is held at zero."""
        self._rough = Remembered()

    @cached_property
    def _profile_blocks(self) -> list[Block]:
        return coefficient_blocks(self.layout.blocks[self.layout.along], self.layout.line)

    @cached_property
    def _level_weights(self) -> list[Array]:
        """Those of the groups, then those of each further mode of the operand."""
        first, *rest = self.operand.level_weights()
        return [first.reshape(self.layout.groups, -1).mean(axis=1), *rest]

    def _masses(self, factors: list[Array]) -> list[Array]:
        """Each component's weighted sum of squares over the groups, and over each further mode."""
        layout = self.layout
        own = [layout.amplitudes(factors), *(factors[mode] for mode in layout.rest)]
        own += [np.ones((1, 1, 1))] * (not layout.rest)
        return [factor**2 @ weights for factor, weights in zip(own, self._level_weights)]

    def mass(self, parts: Parts) -> Array:
        """(start, component): about the sum of squares that one unit of a profile stands for."""
        return product(self._masses(parts.factors))

    def _roughness(self, parts: Parts) -> Array:
        line, along = self.layout.line, self.layout.along
        return self._rough.of(along, parts.factors[along], lambda own, _: line.roughness(own))

    def penalty(self, parts: Parts) -> Array:
        """The share of each start's loss that is no misfit."""
        rough = np.vecdot(self.mass(parts), self._roughness(parts))
        strained = strain(self.layout.line, parts.delays).sum(axis=1)
        return parts.smoothing * rough + parts.stiffness * strained

    def traces(self, parts: Parts) -> Traces:
        """The data, summed over the modes that have no part in the delays."""
        layout = self.layout
        shape = (*parts.factors[0].shape[:2], layout.groups, len(layout.line.times))
        rest = [parts.factors[mode] for mode in layout.rest] or [np.ones((*shape[:2], 1))]
        factors = [np.broadcast_to(0.0, (*shape[:2], self.operand.shape[0])), *rest]
        gram, target = self.operand.gram(factors, 0), self.operand.contract(factors, 0)
        return Traces(layout.line, writable(per_level(gram)), writable(target).reshape(shape))

    def sweep(self, state: State) -> Point:
        layout, parts = self.layout, Parts.of(state)
        delays, free = feasible(layout.line, parts.delays), np.round(parts.free)
        traces, amplitudes = self.traces(parts), layout.amplitudes(parts.factors)
        coefficients = parts.factors[layout.along]
        if self.learns_profiles:
            penalties = parts.smoothing[:, None] * self.mass(parts)
            coefficients = update_profiles(
                layout, self._profile_blocks, traces, coefficients, delays, amplitudes, penalties
            )
        if self.learns_delays and free.any():
            placed = update_delays(
                traces, coefficients, amplitudes, delays, free, parts.stiffness, self.centred
            )
        else:
            placed = traces.placed(coefficients, delays)
        parts = parts.having(layout.along, coefficients)._replace(delays=placed.delays, free=free)
        return self._with_rest(self.with_amplitudes(parts, placed), placed.curves)

    def advanced(self, parts: Parts, rule: Rule) -> Point:
        """The starts after some steps."""
        return settled(self, Als(), parts.state, rule)

    def _ridge(self, parts: Parts, place: int) -> Array:
        """What the roughness adds to the Gram matrices of the groups, or of a further mode."""
        others = without(self._masses(parts.factors), place)
        ridge = product([parts.smoothing[:, None], self._roughness(parts)])
        matrix = product([ridge, *others])[..., None] * identity(self.layout.rank)
        if not self.operand.weighted:
            return matrix[:, None]
        return matrix[:, None] * self._level_weights[place][:, None, None]

    def with_amplitudes(self, parts: Parts, placed: Placed) -> Parts:
        """The parts after an update of each ``by`` mode."""
        layout = self.layout
        normal, pull = placed.normal + self._ridge(parts, 0), placed.pull.mT
        shape = (len(pull), *(layout.shape[mode] for mode in layout.by), layout.rank)
        for place, mode in enumerate(layout.by):
            if mode not in self.moving:
                continue
            current = parts.factors[mode]
            if len(layout.by) == 1:
                return parts.having(mode, layout.blocks[mode].update(normal, pull.mT, current)[0])
            others = layout.amplitudes(parts.having(mode, np.ones_like(current)).factors).mT
            summed = tuple(without(range(1, len(layout.by) + 1), place))
            gram = (normal * others[..., None] * others[:, :, None]).reshape(*shape, -1).sum(summed)
            target = (pull * others).reshape(shape).sum(summed).mT
            parts = parts.having(mode, layout.blocks[mode].update(gram, target, current)[0])
        return parts

    def _with_rest(self, parts: Parts, curves: Array) -> Point:
        layout, operand = self.layout, self.operand
        factors = layout.merged_factors(parts.factors, curves)
        for place in range(1, len(factors)):
            gram, target = operand.gram(factors, place), operand.contract(factors, place)
            if layout.rest and (mode := layout.rest[place - 1]) in self.moving:
                ridged = per_level(gram) + self._ridge(parts, place)
                ridged = ridged[:, 0] if ridged.shape[1] == 1 else ridged
                factors[place] = layout.blocks[mode].update(ridged, target, factors[place])[0]
                parts = parts.having(mode, factors[place])
        point = evaluate(operand, factors, gram, target)
        return Point(parts.state, point.loss + self.penalty(parts), 4 * point.rounding, point.sizes)

    def influence(self, state: State) -> State:
        layout, parts = self.layout, Parts.of(state)
        lengths = [norms(factor) for factor in parts.factors]
        reach = [product(without(lengths, mode)) for mode in range(len(lengths))]
        slopes = product(
            [norms(np.diff(parts.factors[layout.along]))] + [lengths[m] for m in layout.rest]
        )
        squares = (layout.amplitudes(parts.factors) * slopes[..., None]) ** 2
        moved = np.sqrt(squares.sum(axis=1, keepdims=True) if layout.synchronized else squares)
        own = [*reach, moved / len(layout.line.nodes)]
        scale = 1 / (product(lengths).max() + TINY)
        return (
            *(np.broadcast_to(scale * r[..., None], like.shape) for r, like in zip(own, state)),
            *map(np.zeros_like, state[len(own) :]),
        )

    def sweep_cost(self) -> float:
        rank = self.layout.rank
        return 2 * self.operand.cost(rank) + 20.0 * self.operand.shape[0] * rank * (rank + 4)


def mean_weight(operand: Operand) -> float:
    """The mean weight of a cell, counting a missing one as zero."""
    return float(np.prod([own.mean() for own in operand.level_weights()]))
