"""Reversible steps that make cells comparable before a fit."""

from polyad.preprocess.chain import apply_steps, learn_steps, listed_steps, undo_steps
from polyad.preprocess.differences import Difference
from polyad.preprocess.external import CalibrationCurve, NeutralPoint, ResponseFactor
from polyad.preprocess.moments import Autoscale, Center, Scale
from polyad.preprocess.nonlinear import Log, LogRatio, Power

__all__ = [
    "Autoscale",
    "CalibrationCurve",
    "Center",
    "Difference",
    "Log",
    "LogRatio",
    "NeutralPoint",
    "Power",
    "ResponseFactor",
    "Scale",
    "apply_steps",
    "learn_steps",
    "listed_steps",
    "undo_steps",
]
