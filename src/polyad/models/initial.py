"""The ``init`` argument of ``Model.fit``."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from polyad.cells import Cells
from polyad.description import numbers
from polyad.errors import InputError
from polyad.labels import Labels
from polyad.linalg import Array
from polyad.models.fit import Fit


def given_by_mode(init: Any, labels: Labels) -> str | dict[int, Any]:
    """The name of a start method, or the loadings as they were given, by position."""
    if init is None or (isinstance(init, str) and init in ("auto", "random")):
        return init or "auto"
    given = init.loadings if isinstance(init, Fit) else init
    if isinstance(given, list | tuple):
        given = dict(enumerate(given))
    if not isinstance(given, Mapping) or not given:
        raise InputError(f"init must be 'auto', 'random', a fit, or loadings by mode, not {init!r}")
    return labels.by_position(given, "init")


def given_loadings(
    init: Any, cells: Cells, rank: int | Mapping[int, int]
) -> str | dict[int, Array]:
    """The name of a start method, or (component, level) loadings on the levels that are fitted.

    ``rank`` is the number of components, or that of each mode which has loadings.
    """
    if isinstance(init, Fit) and init.labels is cells.labels:
        # Restoring and checking the labels would take longer than a refit to the same cells.
        stored = {mode: init.arrays.get(f"loadings_{mode}") for mode in range(len(init.modes))}
        init = {mode: own[1] for mode, own in stored.items() if own}
    if isinstance(given := given_by_mode(init, cells.labels), str):
        return given
    labels, factors = cells.labels, {}
    for mode, loadings in given.items():
        if labels.modes[mode] in getattr(loadings, "dims", ()):
            loadings = loadings.transpose(labels.modes[mode], ...)
            labels.require_match(
                Labels.of(loadings[:, 0] if loadings.ndim == 2 else loadings), mode, "init", 0
            )
        values = np.nan_to_num(numbers(loadings, "the loadings of init"))
        shape = labels.shape[mode], rank if isinstance(rank, int) else rank.get(mode, 0)
        if values.shape != shape:
            raise InputError(
                f"init for mode {labels.modes[mode]!r} must have shape "
                f"{shape} (level, component), not {values.shape}"
            )
        factors[mode] = np.ascontiguousarray(values[cells.counts[mode] > 0].T)
    return factors
