"""The algorithms that a user can name."""

from abc import abstractmethod
from dataclasses import dataclass

from polyad.description import Described
from polyad.engine.problem import Point, Problem
from polyad.engine.steppers import Alternating, Anderson, Damped, Stepper

FAR_DAMPING = 1e-4
NEAR_DAMPING = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Algorithm(Described):
    """A way to drive a problem's sweeps."""

    @abstractmethod
    def stepper(self, problem: Problem, point: Point, near: bool) -> Stepper:
        """A fresh stepper. ``near`` says that the point is already close to an optimum."""


@dataclass(frozen=True, eq=False, repr=False)
class Als(Algorithm):
    """Alternating least squares, with Anderson mixing unless ``accelerate`` is False."""

    name = "als"

    accelerate: bool = True

    def stepper(self, problem: Problem, point: Point, near: bool) -> Stepper:
        return Anderson(problem, point) if self.accelerate else Stepper()


@dataclass(frozen=True, eq=False, repr=False)
class GaussNewton(Algorithm):
    """Damped Gauss-Newton steps on all modes at once, each followed by a sweep."""

    name = "gauss-newton"

    def stepper(self, problem: Problem, point: Point, near: bool) -> Stepper:
        return Damped(problem, point, NEAR_DAMPING if near else FAR_DAMPING)


@dataclass(frozen=True, eq=False, repr=False)
class Auto(Algorithm):
    """Both of the above in turn, beginning with the one that costs less for its gain."""

    name = "auto"

    def stepper(self, problem: Problem, point: Point, near: bool) -> Stepper:
        return Alternating(problem, point, NEAR_DAMPING if near else FAR_DAMPING)


ALGORITHMS: dict[str, type[Algorithm]] = {kind.name: kind for kind in (Auto, Als, GaussNewton)}
