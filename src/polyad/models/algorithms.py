"""The published algorithms for three-way PARAFAC, each run on the real data to its own solution."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from polyad.constraints import Block
from polyad.engine import (
    ALGORITHMS,
    Algorithm,
    Monitor,
    Point,
    Problem,
    Rule,
    Search,
    State,
    StopReason,
    iterate,
    search,
)
from polyad.engine.steppers import Stepper
from polyad.errors import InputError
from polyad.linalg import Array, solve_rows
from polyad.models.multilinear import atld
from polyad.models.multilinear.pencil import dtld_factors
from polyad.models.multilinear.problem import Multilinear, evaluate
from polyad.models.multilinear.starts import draw, given_start
from polyad.models.options import Options
from polyad.operands import Dense, Weighted

Init = str | Mapping[int, Array]


@dataclass(frozen=True, eq=False, repr=False)
class Published(Algorithm):
    """A method for complete, unweighted three-way arrays, with its own starts and sweeps."""

    title: ClassVar[str]
    """What a fit's summary says of it."""
    inverted_modes: ClassVar[int] = 3
    """How many modes need linearly independent loadings."""

    def stepper(self, problem: Problem, point: Point, near: bool) -> Stepper:
        return Stepper()

    def refusal(self, cause: str) -> InputError:
        """The error for something that this method cannot do."""
        others = ", ".join(map(repr, ALGORITHMS))
        return InputError(f"algorithm {self.name!r} {cause}; use one of {others}")

    def solve(
        self,
        operand: Dense | Weighted,
        blocks: Sequence[Block],
        options: Options,
        init: Init,
        monitor: Monitor | None,
    ) -> Search:
        """Check that the method applies, and run it."""
        rank, shape = blocks[0].rank, operand.shape
        if len(shape) != 3:
            raise self.refusal(f"needs three modes, and the data have {len(shape)}")
        if not all(block.free for block in blocks):
            raise self.refusal("cannot honour constraints")
        if isinstance(operand, Weighted):
            raise self.refusal("cannot honour missing cells or weights")
        if rank > (most := sorted(shape)[-self.inverted_modes]):
            raise self.refusal(
                f"needs {self.inverted_modes} modes with as many levels as the rank, so data of "
                f"{' × '.join(map(str, shape))} allow a rank of at most {most}, not {rank}"
            )
        return self._run(operand, blocks, options, init, monitor)

    @abstractmethod
    def _run(
        self,
        operand: Dense,
        blocks: Sequence[Block],
        options: Options,
        init: Init,
        monitor: Monitor | None,
    ) -> Search:
        """The best of the method's starts."""


@dataclass(frozen=True, eq=False, repr=False)
class _Trilinear(Published):
    """Sweeps that read each mode off the data with pseudo-inverses, from random starts."""

    sweeps: ClassVar[type[atld.Atld]]

    def _run(
        self,
        operand: Dense,
        blocks: Sequence[Block],
        options: Options,
        init: Init,
        monitor: Monitor | None,
    ) -> Search:
        least_squares, rng = Multilinear(operand, blocks), np.random.default_rng(options.seed)
        if isinstance(init, str):
            starts = draw(operand.shape, options.starts, least_squares.rank, rng)
        else:
            starts = given_start(least_squares, init, rng)
        own = atld.Normalised(self.sweeps(operand, range(3)))
        return self._search(own, least_squares, starts, options.rule, monitor)

    def _search(
        self, own: Problem, least_squares: Problem, starts: State, rule: Rule, show: Monitor | None
    ) -> Search:
        return search(own, self, starts, rule, monitor=show)


@dataclass(frozen=True, eq=False, repr=False)
class Atld(_Trilinear):
    """Alternating trilinear decomposition (Wu, Shibukawa and Oguma, 1998)."""

    name = "atld"
    title = "ATLD, which does not minimise the loss"
    sweeps = atld.Atld


@dataclass(frozen=True, eq=False, repr=False)
class Swatld(_Trilinear):
    """Self-weighted alternating trilinear decomposition (Chen, Wu, Jiang, Li and Yu, 2000)."""

    name = "swatld"
    title = "SWATLD, which does not minimise the loss"
    sweeps = atld.Swatld


@dataclass(frozen=True, eq=False, repr=False)
class _Integrated(_Trilinear):
    """Those sweeps as a first stage, and plain alternating least squares as the second."""

    switch: float = 1e-2

    def __post_init__(self) -> None:
        given: Any = self.switch
        if isinstance(given, bool) or not isinstance(given, Real) or not 0 < float(given) < 1:
            raise InputError(
                f"switch must be a number between 0 and 1, such as 1e-2, not {given!r}"
            )
        self._set(switch=float(given))

    def _search(
        self, own: Problem, least_squares: Problem, starts: State, rule: Rule, show: Monitor | None
    ) -> Search:
        # The first stage need not settle at all, so half of the steps are kept for the second.
        first = iterate(own, self, starts, Rule(self.switch, rule.max_iter // 2), monitor=show)
        left = 1 if first.interrupted else rule.max_iter - int(first.iterations.max())
        show = None if first.interrupted else show
        found = search(least_squares, self, first.point.state, Rule(rule.tol, left), monitor=show)
        found = replace(found, iterations=found.iterations + first.iterations)
        if first.interrupted:
            found.reasons[:] = StopReason.INTERRUPTED
            return replace(found, stop_reason=StopReason.INTERRUPTED)
        return found


@dataclass(frozen=True, eq=False, repr=False)
class Int(_Integrated):
    """SWATLD until the loss changes by less than ``switch`` of itself, then plain ALS."""

    name = "int"
    title = "INT: SWATLD, then ALS"
    sweeps = atld.Swatld


@dataclass(frozen=True, eq=False, repr=False)
class Int2(_Integrated):
    """ATLD until the loss changes by less than ``switch`` of itself, then plain ALS.

    Examples
    --------
    >>> import polyad
    >>> planted = polyad.simulate.planted((20, 20, 20), rank=3, congruence=0.5, noise=0.1)
    >>> fit = polyad.Parafac(3, algorithm=Int2(switch=1e-3)).fit(planted.data)
    >>> bool(polyad.simulate.congruence(planted, fit).min() > 0.95)
    True
    """

    name = "int2"
    title = "INT-2: ATLD, then ALS"
    sweeps = atld.Atld


@dataclass(frozen=True, eq=False, repr=False)
class Dtld(Published):
    """Direct trilinear decomposition (Sanchez and Kowalski, 1990), which is GRAM for two slabs.

    The slabs are those of the shortest mode. It has no starts, so ``starts``, ``seed`` and
    ``init`` change nothing.
    """

    name = "dtld"
    title = "DTLD, which does not minimise the loss"
    inverted_modes = 2

    def _run(
        self,
        operand: Dense,
        blocks: Sequence[Block],
        options: Options,
        init: Init,
        monitor: Monitor | None,
    ) -> Search:
        mode = min(reversed(range(3)), key=operand.shape.__getitem__)
        if operand.shape[mode] < 2:
            raise self.refusal("needs at least two levels in every mode")
        factors = dtld_factors(operand.values / operand.total**0.5, mode, blocks[0].rank)
        # The second step only confirms the first.
        rule = Rule(options.tol, 2)
        return search(_OneMode(operand, mode), self, tuple(factors), rule, monitor=monitor)


class _OneMode(Problem):
    """Least squares in one mode, with the others held."""

    def __init__(self, operand: Dense, mode: int) -> None:
        self.operand, self.mode, self.total = operand, mode, operand.total

    def sweep(self, state: State) -> Point:
        operand, factors = self.operand, list(state)
        gram, target = operand.gram(factors, self.mode), operand.contract(factors, self.mode)
        factors[self.mode] = solve_rows(gram, target)
        return evaluate(operand, factors, operand.gram(factors, 2), operand.contract(factors, 2))


PUBLISHED: dict[str, type[Algorithm]] = {k.name: k for k in (Atld, Swatld, Int, Int2, Dtld)}
