"""What every model checks before it fits: its rank, the modes, the cells and the memory."""

from math import prod
from typing import Any

from polyad.cells import Cells
from polyad.errors import InputError, whole_number
from polyad.memory import require_memory

MOST_COMPONENTS = 1000


def checked_rank(given: Any, name: str = "rank") -> int:
    """A number of components within the stated limit."""
    if (rank := whole_number(given, name)) > MOST_COMPONENTS:
        raise InputError(f"the rank is {rank}, and the limit is {MOST_COMPONENTS} components")
    return rank


def require_three_modes(cells: Cells, model: str, other_forms: str = "") -> None:
    """Raise for a matrix or a vector."""
    if len(shape := cells.labels.shape) < 3:
        raise InputError(
            f"{model} needs an array of three or more modes,{other_forms} and the data have "
            f"{len(shape)}: their shape is {shape}"
        )


def require_enough_cells(cells: Cells, parameters: int) -> None:
    """Raise if gaps leave fewer cells than the model has parameters."""
    if cells.count < min(parameters, prod(cells.labels.shape)):
        raise InputError(
            f"too few observed cells: there are {cells.count}, and the model has {parameters} "
            "parameters"
        )


def require_search_memory(needed: float, rank: int, starts: int) -> None:
    """Raise if a search needs more bytes than are available."""
    task = f"a fit of {rank} components from {starts} starts"
    require_memory(needed, task, "lower the rank or the number of starts")
