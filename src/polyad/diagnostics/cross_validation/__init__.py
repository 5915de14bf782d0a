"""How well a model predicts cells that it was not fitted to."""

from polyad.diagnostics.cross_validation.folds import FOLDS, deal_cells
from polyad.diagnostics.cross_validation.run import CrossValidation, cross_validate

__all__ = ["FOLDS", "CrossValidation", "cross_validate", "deal_cells"]
