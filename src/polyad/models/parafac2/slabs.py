"""The data as one slab a sample, seen only through their operand.

*Profiles* are (start, component, sample, level): the loadings of the varying mode. Every other mode
has a factor, in the order of ``Layout.others``.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from polyad.linalg import (
    Array,
    Remembered,
    khatri_rao,
    product,
    solve_rows,
    sum_of_components,
    without,
)
from polyad.models.parafac2.layout import Layout
from polyad.operands import Data, Dense, Operand, Weighted
from polyad.operands.weighted import pair_places


class _Rows:
    """Contractions of one array. A mode of length one stands for equal levels.

    Only the longest shared mode takes a pass over the array: one to remove it, which serves all
    other modes, and one for its own update.
    """

    def __init__(self, array: Dense, varying: int, others: Sequence[int]) -> None:
        self.array, self.last = array, others[-1]
        self.order = [others[-1], others[0], varying, *others[1:-1]]
        self.back = np.argsort(self.order).tolist()
        self.sizes = [array.shape[mode] for mode in self.order]
        self._partials = Remembered()

    def _remove_last(self, factor: Array, mode: int) -> Array:
        matrices: list[Array | None] = [None] * len(self.order)
        matrices[mode] = _summed(factor, self.sizes[0]).reshape(-1, self.sizes[0])
        partial = np.ascontiguousarray(self.array.reduced(matrices).transpose(self.order))
        return partial.reshape(*factor.shape[:2], self.sizes[1] * self.sizes[2], -1)

    def _short(self, shared: Sequence[Array]) -> list[Array]:
        return [_summed(factor, size) for factor, size in zip(shared[:-1], self.sizes[3:])]

    def of(self, shared: Sequence[Array]) -> Array:
        """Each row contracted with the shared factors, in the shape of profiles."""
        partial = self._partials.of(self.last, shared[-1], self._remove_last)
        if len(shared) > 1:
            partial = partial @ khatri_rao(self._short(shared))[..., None]
        return partial.reshape(*partial.shape[:2], *self.sizes[1:3])

    def spread(self, scaled: Array, shared: Sequence[Array]) -> Array:
        """Profiles times scores, times the short modes: components take the last mode's place."""
        scaled = _summed(_summed(scaled, self.sizes[2]), self.sizes[1], axis=2)
        joined = khatri_rao([scaled.reshape(*scaled.shape[:2], -1), *self._short(shared)])
        return joined.reshape(-1, *self.sizes[1:]).transpose(self.back)

    def contract(self, scaled: Array, shared: Sequence[Array], place: int) -> Array:
        """The array contracted with profiles times scores, and all shared factors but one."""
        batch = scaled.shape[:2]
        if place == len(shared) - 1:
            return self.array.cross(self.spread(scaled, shared), self.last).T.reshape(*batch, -1)
        scaled = _summed(_summed(scaled, self.sizes[2]), self.sizes[1], axis=2)
        partial = self._partials.of(self.last, shared[-1], self._remove_last)
        left = (scaled.reshape(*batch, 1, -1) @ partial).reshape(*batch, *self.sizes[3:])
        left = np.moveaxis(left, 2 + place, 2).reshape(*batch, self.sizes[3 + place], -1)
        rest = without(self._short(shared), place)
        return (left @ khatri_rao(rest)[..., None] if rest else left)[..., 0]


def _summed(array: Array, size: int, axis: int = -1) -> Array:
    return array if array.shape[axis] == size else array.sum(axis=axis, keepdims=True)


class Slabs:
    """The normal equations of each row. With ``bases``, the operand is a compressed stand-in."""

    def __init__(
        self,
        operand: Data,
        layout: Layout,
        bases: Sequence[Array | None] = (),
        total: float | None = None,
    ) -> None:
        self.operand, self.layout, self.bases = operand, layout, bases
        self.total = operand.total if total is None else total
        self.values = _Rows(operand.scaled, layout.varying, layout.others)
        self.mask: _Rows | None = None
        if isinstance(operand, Weighted) and not layout.uniform:
            self.mask = _Rows(operand.mask, layout.varying, layout.others)
        self._lowered, self._squares = Remembered(), Remembered()

    @cached_property
    def weights(self) -> list[Array]:
        """One vector for each of ``Layout.others``, whose outer product is near the weights."""
        if self.mask is None:
            return [np.ones(1)] * len(self.layout.others)
        levels, present = self.operand.level_weights(), self.layout.present
        samples, *shared = (levels[mode] / levels[mode].mean() for mode in self.layout.others)
        mean = product([own.mean() for own in levels])
        return [samples * mean / present.mean(axis=1), *shared]

    def lowered(self, shared: Sequence[Array]) -> Sequence[Array]:
        """The shared factors in the operand's coordinates."""
        if not self.bases:
            return shared
        return [self._lowered.of(place, own, self._lower) for place, own in enumerate(shared)]

    def lifted(self, shared: Sequence[Array]) -> list[Array]:
        """A stand-in's shared factors on the levels of the data."""
        return [own if basis is None else own @ basis for own, basis in zip(shared, self.bases)]

    def _lower(self, factor: Array, place: int) -> Array:
        basis = self.bases[place]
        return factor if basis is None else factor @ basis.T

    def squares(self, shared: Sequence[Array]) -> list[Array]:
        """The ``pairs`` of each shared factor."""
        return [self._squares.of(m, own, lambda f, _: pairs(f)) for m, own in enumerate(shared)]

    def targets(self, shared: Sequence[Array]) -> Array:
        """Each weighted row's product with the shared loadings, in the shape of profiles."""
        return self.values.of(self.lowered(shared))

    def grams(self, shared: Sequence[Array]) -> Array:
        """Their Gram matrices: (start, sample, level, component, component), or 1 where equal."""
        if self.mask is None:
            return product([own @ own.mT for own in shared])[:, None, None]
        return unpaired(self.mask.of(self.squares(shared)))

    def mean_grams(self, shared: Sequence[Array]) -> Array:
        """The same, averaged over each sample's rows."""
        if (grams := self.grams(shared)).shape[2] == 1:
            return grams
        rows = self.layout.present.sum(axis=1)
        return grams.sum(axis=2, keepdims=True) / rows[:, None, None, None]


def pairs(array: Array) -> Array:
    """The product of each pair of components, which lie along the second axis."""
    rows, columns, _ = pair_places(array.shape[1])
    return array[:, rows] * array[:, columns]


def unpaired(array: Array) -> Array:
    """The ``pairs`` on the second axis as symmetric matrices on the last two."""
    places = pair_places(int((2 * array.shape[1]) ** 0.5))[2]
    return np.moveaxis(array, 1, -1).take(places, axis=-1)


def cross_products(profiles: Array) -> Array:
    """Each sample's, as (start, sample, component, component)."""
    each = profiles.swapaxes(1, 2)
    return each @ each.mT


class Held(Operand):
    """With the profiles held, what is left is a PARAFAC model of the other modes."""

    def __init__(self, slabs: Slabs, profiles: Array, cross: Array | None = None) -> None:
        """``cross`` is the cross-product of the profiles, if all samples have the same."""
        super().__init__()
        self.slabs, self.profiles, self.total = slabs, profiles, slabs.total
        self.shape = tuple(slabs.operand.shape[mode] for mode in slabs.layout.others)
        self._cross = cross_products(profiles) if cross is None else cross

    def cost(self, rank: int) -> float:
        return self.slabs.operand.cost(rank)

    def contract(self, factors: Sequence[Array], mode: int) -> Array:
        slabs, (scores, *shared) = self.slabs, factors
        if mode == 0:
            return np.einsum("srki,srki->srk", self.profiles, slabs.targets(shared))
        scaled = self.profiles * scores[..., None]
        target = slabs.values.contract(scaled, slabs.lowered(shared), mode - 1)
        basis = slabs.bases[mode - 1] if slabs.bases else None
        return target if basis is None else target @ basis

    def gram(self, factors: Sequence[Array], mode: int) -> Array:
        slabs, cross, (scores, *shared) = self.slabs, self._cross, factors
        if slabs.mask is not None:
            squares = slabs.squares(shared)
            if mode == 0:
                return unpaired((pairs(self.profiles) * slabs.mask.of(squares)).sum(axis=3))
            scaled = pairs(self.profiles * scores[..., None])
            gram = unpaired(slabs.mask.contract(scaled, squares, mode - 1))
            return gram[:, 0] if gram.shape[1] == 1 else gram
        if cross.ndim == 3:
            return cross * super().gram(factors, mode)
        rest = [own @ own.mT for own in without(factors, 0, mode)]
        if mode == 0:
            return cross * product(rest)[:, None]
        return product([np.einsum("skrt,srk,stk->srt", cross, scores, scores), *rest])

    def residual(self, factors: Sequence[Array]) -> Array:
        slabs, (scores, *shared) = self.slabs, factors
        if slabs.bases:
            # What compression left out is known only to the rounding of the total anyway.
            fitted = np.einsum(
                "srki,stki,skirt->s", *[self.profiles * scores[..., None]] * 2, slabs.grams(shared)
            )
            matched = np.vecdot(self.contract(factors, 0), scores).sum(axis=1)
            return np.maximum(self.total - 2 * matched + fitted, 0.0)
        rows, scaled = slabs.values, self.profiles * scores[..., None]
        return np.array(
            [
                slabs.operand.misfit(
                    rows.spread(scaled[[s]], [own[[s]] for own in shared]), shared[-1][s], rows.last
                )
                for s in range(len(scores))
            ]
        )


def flat(profiles: Array) -> Array:
    """Profiles as a factor, with the samples one after the other."""
    return profiles.reshape(*profiles.shape[:2], -1)


def mixed(matrix: Array, profiles: Array) -> Array:
    """Each start's matrix applied to the components."""
    return (matrix @ flat(profiles)).reshape(profiles.shape)


def with_scores(grams: Array, scores: Array) -> Array:
    """``Slabs.grams`` as the Gram matrices of the profiles, which the scores multiply."""
    each = scores.mT[:, :, None, :, None]
    return grams * (each * each.mT)


def times_grams(grams: Array, profiles: Array) -> Array:
    """Each row of the profiles times its matrix among ``Slabs.grams``."""
    if grams.shape[1:3] == (1, 1):
        return mixed(grams[:, 0, 0], profiles)
    return np.einsum("skirt,stki->srki", grams, profiles)


def solve_profiles(grams: Array, targets: Array) -> Array:
    """The profiles that solve each row's normal equations, for matrices as ``Slabs.grams``."""
    if grams.shape[1:3] == (1, 1):
        return solve_rows(grams[:, 0, 0], flat(targets)).reshape(targets.shape)
    each = targets.swapaxes(1, 2)
    grams = np.broadcast_to(grams, (*each.shape[:2], *grams.shape[2:]))
    grams, stacked = (own.reshape(-1, *own.shape[2:]) for own in (grams, each))
    solved = solve_rows(grams[:, 0] if grams.shape[1] == 1 else grams, stacked)
    return solved.reshape(each.shape).swapaxes(1, 2)


def modelled(
    profiles: Array, factors: Sequence[Array], varying: int, others: Sequence[int]
) -> Array:
    """The array that one start's profiles and factors stand for, with the modes in their places."""
    scores, *shared = factors
    values = sum_of_components([(profiles * scores[..., None]).reshape(len(scores), -1), *shared])
    values = values.reshape(*profiles.shape[1:], *values.shape[1:])
    return values.transpose(np.argsort([others[0], varying, *others[1:]]))
