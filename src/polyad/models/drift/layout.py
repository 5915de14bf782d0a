"""How the modes of an array divide their roles, and the parameters that go with them.

A *group* is one level of each ``by`` mode: a sample, a variable or a fibre. The groups and the
``along`` mode are merged into one long mode, which makes the model an ordinary multilinear one
whose first factor has a structure.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from polyad.constraints import Block, Fixed
from polyad.devices import Large, space_of
from polyad.engine import State
from polyad.linalg import Array, khatri_rao, without
from polyad.models.drift.timeline import Timeline
from polyad.operands import Data, Dense, Weighted


class Parts(NamedTuple):
    """The state of a problem, by name."""

    factors: list[Array]
    """By mode. That of the ``along`` mode holds spline coefficients."""
    delays: Array
    """(start, mover, group, node), with one mover for all components or one for each."""
    free: Array
    """One where the data determine a delay. The others are held."""
    smoothing: Array
    """(start): the weight of the profiles' roughness in the loss."""
    stiffness: Array
    """(start): the weight of the segments' squared log stretches in the loss."""

    @staticmethod
    def of(state: State) -> "Parts":
        """The parts of a state."""
        return Parts(list(state[:-4]), *state[-4:])

    @property
    def state(self) -> State:
        """The parts as the engine takes them."""
        return (*self.factors, *self[1:])

    def having(self, mode: int, factor: Array) -> "Parts":
        """The parts with another factor for one mode."""
        return self._replace(factors=[*self.factors[:mode], factor, *self.factors[mode + 1 :]])

    def spread(self, layout: "Layout") -> "Parts":
        """The same model, with a delay for each mover and node of a layout that has more."""
        shape = len(self.delays), len(layout.movers), layout.groups, len(layout.line.nodes)
        delays, free = (np.broadcast_to(own, shape).copy() for own in (self.delays, self.free))
        return self._replace(delays=delays, free=free)


@dataclass(frozen=True, eq=False)
class Layout:
    """A shifted or warped model on the fitted levels of an array."""

    along: int
    by: tuple[int, ...]
    synchronized: bool
    line: Timeline
    blocks: Sequence[Block]
    observed: int
    """The number of cells that count."""

    @property
    def rank(self) -> int:
        """The number of components."""
        return self.blocks[0].rank

    @property
    def warps(self) -> bool:
        """Whether delays vary along the axis."""
        return len(self.line.nodes) > 1

    @property
    def movers(self) -> list[slice]:
        """The sets of components that move as one."""
        if self.synchronized:
            return [slice(0, self.rank)]
        return [slice(component, component + 1) for component in range(self.rank)]

    @cached_property
    def floating(self) -> Array:
        """For each mover, whether its profiles can take over a delay that all groups share."""
        known = np.zeros(self.rank, bool)
        for own in self.blocks[self.along].constraints:
            if isinstance(own, Fixed):
                known |= Block(self.blocks[self.along].axis, self.rank, [own]).pinned
        return np.array([not known[own].any() for own in self.movers])

    @cached_property
    def shape(self) -> list[int]:
        """The number of fitted levels of each mode."""
        return [len(block.axis.points) for block in self.blocks]

    @cached_property
    def rest(self) -> list[int]:
        """The modes that have no part in the delays."""
        return without(range(len(self.blocks)), self.along, *self.by)

    @cached_property
    def groups(self) -> int:
        """The number of groups."""
        return prod(self.shape[mode] for mode in self.by)

    @property
    def parameters(self) -> int:
        """About how many numbers the model is free to take."""
        delays = len(self.movers) * (self.groups - 1) * len(self.line.nodes)
        return self.rank * (sum(self.shape) - len(self.shape) + 1) + delays

    @cached_property
    def shifted(self) -> "Layout":
        """The same model with shifts in the place of warps."""
        return replace(self, line=replace(self.line, nodes=np.zeros(1)))

    def merged(self, operand: Data) -> Data:
        """The data as (group and time, other mode, …), with a last mode of one level if needed."""
        leading, order = len(self.by) + 1, (*self.by, self.along, *self.rest)

        def folded(values: Large) -> Large:
            xp = space_of(values).xp
            values = xp.permute_dims(values, order)
            rest = tuple(values.shape[leading:])
            if prod(values.shape[:leading]) > 1:
                values = xp.broadcast_to(values, (*(self.shape[m] for m in order[:leading]), *rest))
            return xp.reshape(xp.reshape(values, (-1,)), (-1, *(rest or (1,))))

        if isinstance(operand, Weighted):
            return Weighted(folded(operand.values), folded(operand.weights))
        return Dense(folded(operand.values), operand.total)

    def amplitudes(self, factors: Sequence[Array]) -> Array:
        """(start, component, group): the product of the loadings of the ``by`` modes."""
        return np.ascontiguousarray(khatri_rao([factors[mode] for mode in self.by]))

    def merged_factors(self, factors: Sequence[Array], curves: Array) -> list[Array]:
        """The factors of the merged data, given (start, component, group, time) profiles."""
        first = (curves * self.amplitudes(factors)[..., None]).reshape(*curves.shape[:2], -1)
        return [first, *([factors[mode] for mode in self.rest] or [np.ones_like(first[..., :1])])]

    def modelled(self, factors: Sequence[Array], delays: Array) -> Array:
        """Each start's value for every cell, in the order of the data's modes."""
        merged = self.merged_factors(factors, self.line.curves(factors[self.along], delays))
        order = (*self.by, self.along, *self.rest)
        values = merged[0].mT @ khatri_rao(merged[1:])
        values = values.reshape(-1, *(self.shape[mode] for mode in order))
        return np.ascontiguousarray(values.transpose(0, *(1 + np.argsort(order))))

    def on_all_levels(self, values: Array, fill: float) -> Array:
        """(mover, group, node) values as (level of each ``by`` mode, …, node, mover)."""
        used = [self.blocks[mode].axis.used for mode in self.by]
        whole = np.full((*map(len, used), values.shape[2], len(values)), fill)
        whole[np.ix_(*used)] = np.moveaxis(values, 0, 2).reshape(*map(sum, used), *whole.shape[-2:])
        return whole

    def on_groups(self, whole: Array) -> Array:
        """The reverse of ``on_all_levels``."""
        own = whole[np.ix_(*(self.blocks[mode].axis.used for mode in self.by))]
        return np.moveaxis(own.reshape(self.groups, *whole.shape[-2:]), 2, 0).copy()

    def unmoved(self, factors: Sequence[Array]) -> Parts:
        """The parts with these factors and every delay held at zero."""
        starts = len(factors[0])
        delays = np.zeros((starts, len(self.movers), self.groups, len(self.line.nodes)))
        return Parts(list(factors), delays, delays.copy(), np.full(starts, 1e-3), np.zeros(starts))
