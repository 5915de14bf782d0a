"""How a fit was made: a paragraph to publish, and the model file that repeats it."""

from collections.abc import Mapping
from dataclasses import asdict
from math import nan
from typing import Any

import tomlkit

from polyad.description import plain
from polyad.io.model_file import FORMAT, ModelFile
from polyad.labels import counted
from polyad.models import Fit
from polyad.models.algorithms import Dtld
from polyad.version import __version__

TOLD_IN_WORDS = (
    "Data",
    "Preprocess",
    "Constraints",
    "Explained",
    "Stopped",
    "Starts",
    "Uniqueness",
)
UNNAMED_WEIGHTS = "weights"


def paragraph(fit: Fit) -> str:
    """The data, their corrections, the model and the search, in sentences."""
    facts, options, starts = fit._facts(), fit.record.options, fit.starts
    history = [line.strip(" .") for line in str(fit.labels.attrs.get("history", "")).splitlines()]
    criterion = "weighted least squares" if "weights" in fit.arrays else "least squares"
    criterion = criterion if fit.likelihood is None else "maximum likelihood (ordered probit)"
    sentences = [
        f"The data were an array of {facts['Data']}",
        history and f"Their record lists these steps. {'. '.join(map(_capital, history))}",
        "Preprocess" in facts and f"Preprocessing: {facts['Preprocess']}",
        f"The model, {fit._title()}, was fitted by {criterion} in Polyad {__version__}",
        f"Constraints: {facts['Constraints']}"
        if "Constraints" in facts
        else "No mode was constrained",
        *(f"{name}: {text}" for name, text in facts.items() if name not in TOLD_IN_WORDS),
        f"The search had {counted(len(starts), 'start')} (seed {options.seed}), a "
        f"relative tolerance of {options.tol:g} and a limit of {options.max_iter} steps",
        len(starts) > 1 and f"The best solution was found by {starts['agrees'].sum()} of them",
        f"The fit {'converged' if fit.converged else f'did not converge ({fit.stop_reason})'}, "
        f"and explained {fit.explained:.4%} of the sum of squares (loss {fit.loss:.7g})",
    ]
    return " ".join(f"{sentence}." for sentence in sentences if sentence)


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def model_file(fit: Fit, source: ModelFile | None) -> str:
    """TOML for ``polyad fit --model``. Only the ``[data]`` table comes from ``source``."""
    source = source or ModelFile(fit.model, fit.labels.name)
    weights = (source.weights or UNNAMED_WEIGHTS) if "weights" in fit.arrays else None
    data = {"variable": source.variable, "weights": weights, **source.reading}
    data = {
        name: value
        for name, value in {**data, "cells": source.cells or None}.items()
        if value is not None
    }
    tables = {"data": data} if data else {}
    description = {
        "format": FORMAT,
        **fit.model.to_dict(),
        **tables,
        "fit": asdict(fit.record.options),
    }
    return tomlkit.dumps(_for_toml(plain(description)))


def _for_toml(value: Any) -> Any:
    """TOML has no null: what was NaN is NaN again. A matrix gets a line for each row."""
    if isinstance(value, Mapping):
        return {key: _for_toml(item) for key, item in value.items()}
    if not isinstance(value, list):
        return nan if value is None else value
    items = tomlkit.array()
    items.extend(map(_for_toml, value))
    return items.multiline(len(value) > 1 and all(isinstance(row, list | dict) for row in value))


def caveats(fit: Fit, source: ModelFile | None) -> list[str]:
    """What the model file alone does not repeat."""
    found = []
    if source is None:
        found.append("The data file must hold the same cells as the array that was fitted.")
    if "weights" in fit.arrays and not (source and source.weights):
        found.append(f"Replace “{UNNAMED_WEIGHTS}” by the name of the weights in the data file.")
    direct = isinstance(getattr(fit.model, "algorithm", None), Dtld)
    if len(fit.starts) == 1 < fit.record.options.starts and not direct:
        found.append(
            "This fit had a single start. If that was an earlier fit or given loadings, the file "
            "searches afresh and may end elsewhere, unless --init names that start."
        )
    if "rotated" in fit.arrays:
        found.append("The file gives the fit as it was before the rotation.")
    return found
