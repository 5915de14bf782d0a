"""From scores to concentrations."""

from polyad.diagnostics.calibration.result import Calibration
from polyad.diagnostics.calibration.run import calibrate

__all__ = ["Calibration", "calibrate"]
