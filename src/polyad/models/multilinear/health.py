"""Signs, in the loadings themselves, that a solution should not be interpreted as it stands."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from polyad.linalg import Array, component_sizes, product, unit_rows, without

DEGENERATE_COSINE = -0.8
DEGENERATE_GROWTH = 1.15
# The larger a pair already is, against the norm of the whole model, the less it can grow before
# rounding ends that. So it takes less growth from these sizes on.
LARGE, LARGE_GROWTH, HUGE = 10.0, 1.02, 20.0


def triple_cosines(loadings: Sequence[Array]) -> Array:
    """For each pair of components, the product of their cosines over all modes."""
    return product([unit @ unit.T for unit in map(unit_rows, loadings)])


def shared_modes(dependencies: Mapping[int, Array], first: int, second: int) -> int:
    """In how many modes H makes two components proportional."""
    columns = [unit_rows(matrix.T[[first, second]]) for matrix in dependencies.values()]
    return sum(abs(a @ b) > 1 - 1e-12 for a, b in columns)


def degenerate_pairs(
    loadings: Sequence[Array], dependencies: Mapping[int, Array], growth: Array
) -> list[tuple[int, int]]:
    """Pairs that cancel each other, and that both kept growing as the loss crept down."""
    cosines = triple_cosines(loadings)
    if cosines.min() >= DEGENERATE_COSINE:
        return []
    sizes = component_sizes(loadings)
    whole = np.sqrt(max(sizes @ cosines @ sizes, 0.0))
    needed = np.where(sizes > LARGE * whole, LARGE_GROWTH, DEGENERATE_GROWTH)
    growing = (growth > needed) | (sizes > HUGE * whole)
    return [
        (a, b)
        for a, b in combinations(np.flatnonzero(growing).tolist(), 2)
        # Components that can mix freely have whatever cosine their start left them with.
        if cosines[a, b] < DEGENERATE_COSINE
        and shared_modes(dependencies, a, b) < len(loadings) - 2
    ]


def degeneracy_warning(
    remedies: str, loadings: Sequence[Array] = (), pairs: Sequence[tuple[int, int]] = ()
) -> str:
    """What to tell the user, naming any ``pairs`` of the (component, level) loadings."""
    who = "Several components"
    if pairs:
        cosines = triple_cosines([np.nan_to_num(own) for own in loadings])
        who = "Components " + "; ".join(
            f"{a} and {b} (triple cosine {cosines[a, b]:.3f})" for a, b in pairs
        )
    return (
        f"{who} are degenerate: they grow and cancel each other while the loss creeps down, so "
        f"they mean nothing. Try fewer components, {remedies}."
    )


def spanned_rank(loadings: Sequence[Array]) -> int:
    """The most dimensions that the model spans in any mode: a lower bound on its rank."""
    grams = [own @ own.T for own in loadings]
    ranks = []
    for mode, own in enumerate(loadings):
        reduced: Any = np.linalg.qr(own.T, mode="r")
        energy = np.linalg.eigvalsh(reduced @ product(without(grams, mode)) @ reduced.T)
        ranks.append(int((energy > 1e-13 * energy[-1]).sum()))
    return max(*ranks, 1)


def redundant_components(
    loadings: Sequence[Array], free_modes: Sequence[int], unexplained: float
) -> list[int]:
    """Components that can go without any real rise in the loss, once one mode is solved anew."""
    cosines = [unit @ unit.T for unit in map(unit_rows, loadings)]
    sizes = component_sizes(loadings)
    sizes = sizes / (sizes.max() or 1.0)
    allowed = (1e-6 * unexplained + 1e-12) * (sizes @ product(cosines) @ sizes) + 1e-11 * sizes**2
    # What is left of each component, as a share, once the others have taken over what they can.
    grams = np.array([product(without(cosines, mode)) for mode in free_modes] or [product(cosines)])
    kept, dropped = list(range(len(sizes))), []
    while len(kept) > 1:
        own = grams[:, kept][:, :, kept] + 1e-13 * np.eye(len(kept))
        left = 1 / abs(np.linalg.inv(own).diagonal(0, 1, 2)).max(axis=0)
        needless = np.flatnonzero(sizes[kept] ** 2 * left <= allowed[kept])
        if not len(needless):
            break
        dropped.append(kept.pop(needless[-1]))
    return sorted(dropped)
