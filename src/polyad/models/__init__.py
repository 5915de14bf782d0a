"""Models: immutable descriptions, and the fits that they return."""

from typing import Any

from polyad.description import build
from polyad.models.base import Model
from polyad.models.dependencies import Pattern, groups
from polyad.models.fit import Fit, Projection
from polyad.models.paralind import Parafac, Paralind
from polyad.models.paralind_fit import ParalindFit

MODELS: dict[str, type[Model[Any]]] = {kind.name: kind for kind in (Parafac, Paralind)}


def model_from_dict(description: Any) -> Model[Any]:
    """The model that ``Model.to_dict`` describes."""
    return build(description, MODELS, "model")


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
