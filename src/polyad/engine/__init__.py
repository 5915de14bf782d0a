"""The one loop that fits every model. It knows no labels and no models."""

from polyad.engine.algorithms import ALGORITHMS, Algorithm, Als, Auto, GaussNewton
from polyad.engine.loop import Monitor, Rule, iterate, settled
from polyad.engine.outcome import Outcome, StopReason
from polyad.engine.problem import Point, Problem, State
from polyad.engine.search import Search, StandIn, search

__all__ = [
    "ALGORITHMS",
    "Algorithm",
    "Als",
    "Auto",
    "GaussNewton",
    "Monitor",
    "Outcome",
    "Point",
    "Problem",
    "Rule",
    "Search",
    "StandIn",
    "State",
    "StopReason",
    "iterate",
    "search",
    "settled",
]
