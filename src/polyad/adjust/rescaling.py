"""Optimal scaling as an adjustment: the transformations and offsets that suit a model best."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from operator import mul
from typing import NamedTuple

import numpy as np

from polyad.adjust.additive import Additive, Term, absorbed, added
from polyad.adjust.probit import Latent, Probit
from polyad.adjust.problem import Adjustment, Work
from polyad.adjust.quantify import Quantifier, quantifier
from polyad.adjust.scaling import Kind
from polyad.adjust.sets import Sets
from polyad.engine import State
from polyad.linalg import Array

NO_GAIN = 1e-4
"""Gains this near to one have done their part."""
LOG_TWO_PI = float(np.log(2 * np.pi))


class Part(NamedTuple):
    """The sets of one kind, as a model has them transformed."""

    kind: Kind
    sets: Sets
    gain: Array | None = None
    """By what factor each set was stretched to its variance."""
    upper: Array | None = None
    """The threshold above each category, from the mean of its set."""
    latent: Latent | None = None


@dataclass(frozen=True)
class ScaledWork(Work):
    """The working data, and the transformed cells before offsets were taken off."""

    scaled: Array = field(kw_only=True)
    parts: Sequence[Part] = field(kw_only=True)
    likelihood: float | None = field(kw_only=True)


class Rescaling(Adjustment):
    """``kinds`` has one entry for each set, and ``values`` is finite in the gaps too.

    Sets under least squares all have one variance. Beside probit sets, whose noise is the unit,
    that variance is estimated as well, and the sets add their normal likelihood.
    """

    def __init__(
        self, values: Array, offsets: Additive, term: Term, kinds: Array, knots: int
    ) -> None:
        free_means = [] if (kinds == Kind.RATIO).any() else [term]
        self.joint = offsets.with_terms([*offsets.terms, *free_means])
        """The offsets, and the sets' means if all have one."""
        super().__init__(self.joint if offsets.terms else offsets)
        self.absorbed = absorbed(self.joint.terms, values.ndim)
        self.term, self.kinds = term, kinds
        self._arrived, self._gains = False, list[Term]()
        """The terms whose product is the gain that a stage puts on the model before each sweep."""
        self.quantifiers: list[Quantifier] = []
        self.probit: Probit | None = None
        present = offsets.with_terms([term]).masses[0].ravel() > 0
        for kind in map(Kind, np.unique(kinds.ravel()[present])):
            numbers = np.flatnonzero(present & (kinds.ravel() == kind))
            sets = Sets.of(values, offsets.weights, term, numbers)
            if kind == Kind.PROBIT:
                self.probit = Probit(sets)
            else:
                self.quantifiers.append(quantifier(kind, sets, knots))
        self.start = np.zeros(values.shape)
        """Standardised cells that owe nothing to any model."""
        every: list[Quantifier | Probit | None] = [*self.quantifiers, self.probit]
        for own in filter(None, every):
            self.start.ravel()[own.sets.cells] = own.start
        self.total, self.latest = offsets.squares(self.start), [self.start]
        self._fixed = sum(float(q.sets.weights @ q.start**2) for q in self.quantifiers)
        self.changing += ("latest",) if self.additive.terms else ()
        if self.probit is not None:
            self.changing += "_arrived", "probit._slack", "probit.upper", "probit._found"

    def drawn(self, rng: np.random.Generator) -> Array:
        """The start, with random values for the nominal categories that ignore their codes."""
        values, noise = self.start.copy(), rng.standard_normal(self.start.size)
        for sets in self._nominal:
            own = noise[np.minimum.reduceat(sets.cells, sets.cuts[:-1])]
            values.ravel()[sets.cells] = sets.standardised(sets.expanded(own))[0]
        return values

    def upright(self, scaled: Array) -> Array:
        """The values with each nominal set turned so that its first cell is below its mean."""
        values = scaled.copy()
        for sets in self._nominal:
            own = scaled.take(sets.cells)
            first = np.minimum.reduceat(sets.cells, sets.cuts[sets.ends[:-1]])
            signs = np.where(scaled.take(first) > sets.mean(own), -1, 1)
            values.ravel()[sets.cells] = own * sets.each_cell(signs)
        return values

    @property
    def _nominal(self) -> list[Sets]:
        return [own.sets for own in self.quantifiers if own.kind == Kind.NOMINAL]

    def stages(self) -> Iterator[Adjustment]:
        """Expected latent cells correct a set's scale only by its share of noise in each sweep.

        So the model is first offered the best gain for each slab of the modes that tell the sets
        apart, and then one for all. Where it takes them up, it is at the optimum.
        """
        by_slab: list[Term] = [(mode,) for mode in self.term]
        offers: list[list[Term]] = [by_slab, [()]] if self.probit else []
        for gains in filter(None, offers):
            stage = copy(self)
            stage._gains, stage.steep = gains, True
            yield stage
            if stage._arrived:
                return
        yield self

    def work(self, modelled: Array, carried: State = ()) -> ScaledWork:
        additive, offsets, target = self.additive, [own[0] for own in carried], modelled
        if additive.terms:
            target = modelled + added(offsets or additive.fitted(self.latest[0] - modelled))
        self.latest[0] = values = scaled = np.zeros(modelled.shape)
        probit, gains = self.probit, np.ones(self.kinds.shape)
        each = self._gains == [self.term]
        if probit is not None and self._gains and not each:
            gains = probit.shared_gains(target.ravel(), self._gains, gains.shape)
            target = gains * target
        parts, scale = self._least_squares(target.ravel(), scaled.ravel())
        variation, likelihood, reachable = self.total, None, None
        criterion: Callable[[float], float] = float
        if probit is not None:
            exact = not self._gains
            latent = probit.latent(target.ravel(), scaled.ravel(), exact=exact, stretch=each)
            gains.ravel()[probit.sets.numbers] *= latent.gain
            self._arrived = abs(gains - 1).max() < NO_GAIN
            totals = probit.sets.totals
            fixed = sum(_squares(part.sets, scaled, target) for part in parts)
            likelihood = latent.likelihood.sum() - fixed / 2
            likelihood += self._fixed * (np.log(scale) - LOG_TWO_PI / 2)
            criterion = self._criterion(likelihood, before := fixed + totals @ latent.error)
            reachable = before if any(self._gains) else None
            if latent.separated.all() and not self._fixed:
                criterion = partial(mul, 0.0)
            variation = self._fixed * scale**2 + totals @ (latent.variance + latent.error)
            parts.append(Part(Kind.PROBIT, probit.sets, None, probit.upper.copy(), latent))
        if additive.terms:
            offsets = additive.fitted(scaled - gains * modelled)
            values = scaled - added(offsets)
        carried = tuple(own[None] for own in offsets)
        return ScaledWork(
            values,
            offsets,
            carried,
            criterion,
            variation,
            reachable,
            scaled=scaled,
            parts=parts,
            likelihood=likelihood,
        )

    def _least_squares(self, target: Array, scaled: Array) -> tuple[list[Part], float]:
        """Write the sets that are no probit. Also the deviation that they all have."""
        modelled = [target.take(own.sets.cells) for own in self.quantifiers]
        found = [own.quantified(cells) for own, cells in zip(self.quantifiers, modelled)]
        scale, parts = 1.0, []
        if self.probit is not None and self._fixed:
            each = zip(self.quantifiers, modelled, found)
            lean = sum(own.sets.weights @ (m * unit) for own, m, (unit, _, _) in each) / self._fixed
            scale = (lean + np.sqrt(lean**2 + 4)) / 2
        for own, (unit, mean, deviation) in zip(self.quantifiers, found):
            scaled[own.sets.cells] = scale * unit + own.sets.each_cell(mean)
            parts.append(Part(own.kind, own.sets, scale / deviation))
        return parts, scale

    @property
    def null_likelihood(self) -> float:
        """The log-likelihood of a probit without components or offsets."""
        assert self.probit is not None
        return -(self.probit.null_deviance + self._fixed * (1 + LOG_TWO_PI)) / 2

    def _criterion(self, likelihood: float, before: float) -> Callable[[float], float]:
        """The deviance falls by at least as much as the loss on the expected latent cells does.

        Its exponential is positive, and near the residual sum of squares of standardised data.
        """
        excess = -2 * (likelihood - self.null_likelihood)
        # A start that is far off would overflow.
        return lambda loss: self.total * np.exp(min((excess + loss - before) / self.total, 500.0))


def _squares(sets: Sets, scaled: Array, target: Array) -> float:
    return float(sets.weights @ (scaled.take(sets.cells) - target.take(sets.cells)) ** 2)
