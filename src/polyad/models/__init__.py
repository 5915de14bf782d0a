"""Models: immutable descriptions, and the fits that they return."""

from importlib import import_module
from typing import Any

from polyad.description import build, kind_name
from polyad.models.base import Model
from polyad.models.dependencies import Pattern, groups
from polyad.models.fit import Fit
from polyad.models.paralind import Parafac, Paralind
from polyad.models.paralind_fit import ParalindFit
from polyad.models.projection import Projection

MODELS = {
    "parafac": "paralind",
    "paralind": "paralind",
    "tucker": "tucker.model",
    "paratuck2": "paratuck2.model",
    "parafac2": "parafac2.model",
    "mcr": "mcr.model",
    "shifted": "drift.model",
    "warped": "drift.model",
}
"""The module of each model. It is imported when first needed."""


def model_from_dict(description: Any) -> Model[Any]:
    """The model that ``Model.to_dict`` describes."""
    name = kind_name(description, MODELS, "model")
    kind = getattr(import_module(f"polyad.models.{MODELS[name]}"), name.capitalize())
    return build(description, {name: kind}, "model")


__all__ = [
    "Fit",
    "Model",
    "Parafac",
    "Paralind",
    "ParalindFit",
    "Pattern",
    "Projection",
    "groups",
    "model_from_dict",
]
