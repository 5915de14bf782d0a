"""Constraints on the loadings of one mode, and the least-squares blocks that obey them."""

from polyad.constraints.base import Axis, Constraint
from polyad.constraints.block import Block
from polyad.constraints.linear import Closure, Fixed, NonNeg
from polyad.constraints.orthogonal import Orthogonal
from polyad.constraints.shape import Monotone, Unimodal
from polyad.constraints.smooth import Smooth

CONSTRAINTS: dict[str, type[Constraint]] = {
    kind.name: kind for kind in (NonNeg, Fixed, Closure, Unimodal, Monotone, Smooth, Orthogonal)
}

__all__ = [
    "CONSTRAINTS",
    "Axis",
    "Block",
    "Closure",
    "Constraint",
    "Fixed",
    "Monotone",
    "NonNeg",
    "Orthogonal",
    "Smooth",
    "Unimodal",
]
