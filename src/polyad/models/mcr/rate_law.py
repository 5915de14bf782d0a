"""The concentrations that a scheme gives on the rows of some runs."""

import warnings

import numpy as np

from polyad.errors import InputError
from polyad.linalg import Array
from polyad.models.mcr.kinetics import Kinetics
from polyad.models.mcr.runs import Runs

ACCURACY = 1e-11
"""The relative error of a course, which must lie below the tolerance of a fit."""
EXPLODED = 1e30
"""A scheme that multiplies its species can grow without limit."""
SLOWEST, FASTEST = 1e-6, 1e4
"""The limits of a rate, against the length of the longest run and against its first time."""


class RateLaw:
    """It works with the logs of constants that have no units: times and amounts are at most one."""

    def __init__(self, kinetics: Kinetics, runs: Runs) -> None:
        steps, species = kinetics.steps, kinetics.species
        self.absorbing = [species.index(name) for name in kinetics.absorbing]
        self.orders = np.array([step.order for step in steps])
        self._reactants = np.full((len(steps), 2), -1)
        self._changes = np.zeros((len(steps), len(species)))
        for place, step in enumerate(steps):
            meeting = [species.index(name) for name, count in step.reactants for _ in range(count)]
            self._reactants[place, : len(meeting)] = meeting
            for sign, side in (-1, step.reactants), (1, step.products):
                for name, count in side:
                    self._changes[place, species.index(name)] += sign * count
        initial = kinetics.concentrations(len(runs.observed))
        times, self.clock = _elapsed(runs, kinetics.start)
        self.amount, self._times = initial.max(), times / times.max()
        self.units = 1 / (times.max() * self.amount ** (self.orders - 1.0))
        """What turns the constants here into those of the data."""
        self._least = initial[initial > 0].min() / self.amount
        shortest = self._times[self._times > 0].min()
        self.limits = np.log(SLOWEST), np.log(FASTEST / shortest / self._least ** (self.orders - 1))
        # Runs that start alike are integrated once.
        distinct, kind = np.unique(initial / self.amount, axis=0, return_inverse=True)
        kind = kind.ravel()[np.nonzero(runs.observed)[0]]
        self._courses = []
        for place in np.unique(kind):
            rows = np.flatnonzero(kind == place)
            times, places = np.unique(np.r_[0.0, self._times[rows]], return_inverse=True)
            self._courses.append((distinct[place], rows, times, places[1:]))

    def guesses(self, count: int, rng: np.random.Generator) -> Array:
        """Starts whose half-lives lie among the times measured. The first falls step by step."""
        steps = len(self.orders)
        shares = rng.random((count, steps))
        shares[0] = (np.arange(steps) + 1) / (steps + 1)
        times = np.quantile(self._times[self._times > 0], shares**2)
        dilution = rng.random((count, 1)) * (np.arange(count) % 2)[:, None]
        return -np.log(times * self._least ** (dilution * (self.orders - 1)))

    def solve(self, logs: Array) -> Array:
        """(start, species, row) concentrations, stacked on their derivatives by each log."""
        steps, species = self._changes.shape
        result = np.empty((len(logs), (1 + steps) * species, len(self._times)))
        for own, constants in zip(result, np.exp(logs)):
            for initial, rows, times, places in self._courses:
                own[:, rows] = self._course(constants, initial, times)[places].T
            if not abs(own).max() < EXPLODED:
                own[:] = 0.0  # Such constants explain nothing.
        result[:, :species] = np.maximum(result[:, :species], 0.0)
        return self.amount * result.reshape(len(logs), 1 + steps, species, -1).swapaxes(0, 1)

    def _course(self, constants: Array, initial: Array, times: Array) -> Array:
        """The state at each time: by Taylor series or, if the reactions are stiff, by LSODA."""
        from polyad.kernels.mass_action import expand, integrate

        states = np.zeros((len(times), (1 + len(constants)) * len(initial)))
        states[0, : len(initial)] = initial
        law, error = (constants, self._reactants, self._changes), 1e-2 * ACCURACY * self._least
        if integrate(states, times, error, *law):
            return states
        from scipy.integrate import ODEintWarning, odeint

        series = np.empty((2, states.shape[1]))

        def rates(state: Array, _: float) -> Array:
            series[0] = state
            expand(series, *law)
            return series[1]

        with warnings.catch_warnings(action="error", category=ODEintWarning):
            try:
                return odeint(rates, states[0], times, rtol=ACCURACY, atol=error, mxstep=20000)
            except ODEintWarning:
                return np.full(states.shape, np.inf)


def _elapsed(runs: Runs, start: float | None) -> tuple[Array, bool]:
    """The time since the start on each observed row, and whether the axis was taken for a clock."""
    mode, name = runs.modes[1], runs.labels.modes[runs.modes[1]]
    levels = runs.labels.levels(mode)
    if levels is not None and (levels.dtype.kind not in "iufmM" or np.isnan(levels).any()):
        raise InputError(f"kinetics needs times on mode {name!r}, whose labels are not all numbers")
    positions = runs.positions
    if levels is not None and levels.dtype.kind == "m":
        positions = positions + levels[0] / np.timedelta64(1, "s")
    times = positions[runs.observed]
    clock = start is None and bool(times.min() > np.ptp(times) or times.max() <= 0)
    if clock:
        times = (positions - np.fmin.reduce(positions, axis=1, keepdims=True))[runs.observed]
    times = np.maximum(times - (start or 0.0), 0.0)
    if not np.ptp(times) > 0:
        raise InputError(
            f"kinetics needs rows at different times after its start, on mode {name!r}"
        )
    return times, clock
