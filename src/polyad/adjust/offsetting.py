"""Offsets as an adjustment: the data less the terms that suit a model best."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from polyad.adjust.additive import Additive, Term, added, widest
from polyad.adjust.problem import Adjustment, Sweeping, Work, require_finite
from polyad.adjust.raised import Raised
from polyad.engine import State
from polyad.linalg import Array, without
from polyad.operands import Dense


def offsetting_of(values: Array, additive: Additive) -> "Offsetting":
    """The adjustment for these terms. ``values`` is finite in the gaps too."""
    shape, modes = additive.shape, range(len(additive.shape))
    unused = without(modes, *{mode for term in additive.terms for mode in term})
    if additive.weights is not None:
        return Offsetting(values, additive)
    if not (unused and additive.terms):
        means = additive.fitted(values)
        return _Complete(additive, means, Dense(added([values, *(-own for own in means)])))
    # The search will most likely want the data centred across this mode.
    across = max(unused, key=lambda mode: shape[mode])
    fibres = additive.with_terms([tuple(without(modes, across))])
    centres = fibres.fitted(values)
    centred = _Complete(fibres, centres, Dense(values - centres[0]))
    if fibres.terms == additive.terms:
        return centred
    means = additive.fitted(centres[0])
    rest = added([centres[0], *(-own for own in means)])
    return _Complete(additive, means, centred.base, [rest], centred)


class Offsetting(Adjustment):
    """For any weights. The working data are written for each sweep."""

    def __init__(self, values: Array, additive: Additive) -> None:
        super().__init__(additive)
        self.means = additive.fitted(values)
        """The offsets without any components."""
        self._values = values

    @cached_property
    def centred(self) -> Array:
        """What the offsets alone leave."""
        return added([self._values, *(-mean for mean in self.means)])

    @cached_property
    def total(self) -> float:  # type: ignore[override]
        return self.additive.squares(self.centred)

    def widened(self, terms: Iterable[Term]) -> "Offsetting":
        """The same data, with terms that contain the present ones."""
        if widest(terms) == self.additive.terms:
            return self
        return Offsetting(self.centred, self.additive.with_terms(terms))

    def shared(self, plan: Sweeping, state: State) -> list[Array]:
        """The terms that are nearest to a model."""
        return self.additive.fitted(plan.modelled(state)[0])

    def work(self, modelled: Array, carried: State = ()) -> Work:
        shared = self.additive.fitted(modelled)
        return Work(added([self.centred, *shared]), self._offsets(shared))

    def _offsets(self, shared: Sequence[Array]) -> list[Array]:
        return [mean - own for mean, own in zip(self.means, shared)]


class _Complete(Offsetting):
    """For equal weights. One array is written, and all working data add small ones to it.

    What the offsets alone leave is ``base`` plus the ``rest``. ``fibres`` has the base alone.
    """

    def __init__(
        self,
        additive: Additive,
        means: list[Array],
        base: Dense,
        rest: Sequence[Array] = (),
        fibres: "_Complete | None" = None,
    ) -> None:
        Adjustment.__init__(self, additive)
        self.means, self.base, self._rest, self._fibres = means, base, rest, fibres

    @cached_property
    def centred(self) -> Array:
        return added([self.base.values, *self._rest])

    @cached_property
    def total(self) -> float:  # type: ignore[override]
        squares = sum(np.mean(own**2) for own in self._rest)
        return self.base.total + float(squares) * self.base.size

    def widened(self, terms: Iterable[Term]) -> Offsetting:
        additive = self.additive.with_terms(terms)
        for known in (self, self._fibres):
            if known is not None and known.additive.terms == additive.terms:
                return known
        each = [additive.fitted(own) for own in (self.base.values, *self._rest)]
        means = list(map(added, zip(*each)))
        wider = _Complete(additive, means, self.base, [*self._rest, *(-own for own in means)])
        wider.total = max(self.total - additive.size(means), np.spacing(self.total))
        return wider

    def shared(self, plan: Sweeping, state: State) -> list[Array]:
        return self.additive.from_sums(plan.margins(state, self.additive.terms))

    def renewed(self, plan: Sweeping, state: State, carried: State = ()) -> Work:
        shared = self.shared(plan, state)
        require_finite(total := self.total + self.additive.size(shared))
        return Work(Raised(self.base, [*self._rest, *shared], total), self._offsets(shared))
