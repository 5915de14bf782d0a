"""A reaction scheme that sets the concentrations in curve resolution."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from polyad.description import Described, FrozenMap, build, numbers
from polyad.errors import InputError
from polyad.labels import listed
from polyad.linalg import Array
from polyad.models.mcr.scheme import Step, parse


@dataclass(frozen=True, eq=False, repr=False)
class Kinetics(Described):
    """First- and second-order reactions under the law of mass action, for ``Mcr``.

    Parameters
    ----------
    scheme
        Such as ``"A -> B -> C"``, ``"A + B <-> C; 2 C -> D"``, or one reaction a line. A step runs
        at its constant times its reactants' concentrations, so ``2 A -> B`` takes A away at 2 k A².
    initial
        Concentrations at the start, by species: a number for all runs, or one for each. A list with
        a mapping for each run does too. Other species start at zero. For first-order schemes the
        default is one of the first species.
    silent
        The species that give no signal, and so are no components.
    start
        When the reaction starts, on the varying axis. The default is zero, or each run's first time
        if the axis is a clock: one that lies further from zero than it is long.

    Examples
    --------
    >>> Kinetics("A + B <-> C", initial={"A": 1, "B": [1, 2]}, silent="B").reactions
    ['A + B -> C', 'C -> A + B']
    """

    name = "kinetics"

    scheme: str
    initial: Any = None
    silent: Any = field(default=(), kw_only=True)
    start: float | None = field(default=None, kw_only=True)

    @staticmethod
    def of(given: Any) -> "Kinetics":
        """Kinetics from itself, from a scheme alone, or from a table of a model file."""
        if isinstance(given, str):
            return Kinetics(given)
        given = {"type": "kinetics", **given} if isinstance(given, Mapping) else given
        return build(given, {"kinetics": Kinetics}, "kinetics")

    def __post_init__(self) -> None:
        silent = [self.silent] if np.isscalar(self.silent) else list(self.silent or ())
        self._require_species(silent, "silent")
        self._set(silent=tuple(name for name in self.species if name in silent))
        if not self.absorbing:
            raise InputError("every species is silent, so the data say nothing of the reaction")
        self._set(initial=self._checked_initial())
        if self.start is not None:
            start = numbers(self.start, "start")
            if start.ndim or np.isnan(start):
                raise InputError(f"start must be one number, not {self.start!r}")
            self._set(start=float(start))
        self.require_reachable(self.concentrations())

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """The elementary reactions."""
        return parse(self.scheme)

    @property
    def reactions(self) -> list[str]:
        """The steps as text."""
        return [str(step) for step in self.steps]

    @cached_property
    def species(self) -> list[str]:
        """Every species, in the order of the scheme."""
        sides = [side for step in self.steps for side in (step.reactants, step.products)]
        return list(dict.fromkeys(name for side in sides for name, _ in side))

    @property
    def absorbing(self) -> list[str]:
        """The species that are components, in their order."""
        return [name for name in self.species if name not in self.silent]

    def _require_species(self, names: Any, argument: str) -> None:
        for name in (name for name in names if name not in self.species):
            raise InputError(
                f"{argument} names {name!r}, which is not in the scheme; its species are "
                f"{listed(self.species)}"
            )

    def _checked_initial(self) -> FrozenMap:
        given = self.initial
        if given is None and all(step.order == 1 for step in self.steps):
            given = {self.species[0]: 1.0}
        if isinstance(given, list | tuple) and all(isinstance(own, Mapping) for own in given):
            given = {name: [run.get(name, 0.0) for run in given] for own in given for name in own}
        if not isinstance(given, Mapping) or not given:
            raise InputError(
                "initial must give the concentrations at the start, as in "
                f"{{{self.species[0]!r}: 1}}, not {self.initial!r}"
            )
        self._require_species(given, "initial")
        values = {name: numbers(own, f"initial[{name!r}]") for name, own in given.items()}
        for name, own in values.items():
            if own.ndim > 1 or not own.size or not (own >= 0).all():
                raise InputError(
                    f"initial[{name!r}] must be a number of zero or more, or one for each run"
                )
        if len({len(own) for own in values.values() if own.ndim}) > 1:
            raise InputError("the lists in initial must be equally long: one value for each run")
        return FrozenMap({n: tuple(v.tolist()) if v.ndim else float(v) for n, v in values.items()})

    def concentrations(self, runs: int | None = None) -> Array:
        """The (run, species) concentrations at the start."""
        columns = np.broadcast_arrays(*(self.initial.get(name, 0.0) for name in self.species))
        table = np.column_stack(columns)
        if runs is not None and columns[0].ndim and len(table) != runs:
            raise InputError(f"initial has values for {len(table)} runs, and the data have {runs}")
        return np.broadcast_to(table, (runs or len(table), len(columns)))

    def require_reachable(self, initial: Array) -> None:
        """Raise unless every step can take place in some run."""
        idle = set(self.steps)
        for run in np.unique(initial > 0, axis=0):
            present = {name for name, there in zip(self.species, run) if there}
            for _ in self.steps:
                going = [own for own in self.steps if present >= dict(own.reactants).keys()]
                present |= {name for own in going for name, _ in own.products}
            idle -= set(going)
        for step in (own for own in self.steps if own in idle):
            raise InputError(
                f"{step} never takes place, since no run has what it needs; give initial "
                "concentrations of its reactants"
            )
