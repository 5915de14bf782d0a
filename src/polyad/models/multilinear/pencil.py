"""Loadings read directly off two mixtures of the array's slabs, as an eigenvalue problem."""

import numpy as np

from polyad.linalg import Array, solve_rows, unit_rows


def pencil_factors(
    core: Array, modes: tuple[int, int], rank: int, starts: int, rng: np.random.Generator
) -> list[Array]:
    """Factors from a random pair of mixtures for each start: exact if the core is of this rank.

    ``modes`` are the two that run along a slab. Each needs at least ``rank`` levels.
    """
    slabs = np.moveaxis(core, modes, (0, 1))
    rows, columns, *rest = slabs.shape
    slabs = slabs.reshape(rows, columns, -1)
    down, _, small = _reduced(slabs, rank)
    mixtures = rng.standard_normal((2, starts, len(small))) @ small.reshape(len(small), -1)
    found = _eigenvectors(*mixtures.reshape(2, starts, rank, rank))
    terms = solve_rows(found @ found.mT, found) @ down @ slabs.reshape(rows, -1)
    # Each term is now close to an outer product over the remaining modes.
    factors = [found @ down]
    for size in (columns, *rest[:-1]):
        terms = terms.reshape(starts, rank, size, -1)
        longest = np.vecdot(terms, terms).argmax(axis=2)[..., None, None]
        direction = unit_rows(np.vecdot(terms, np.take_along_axis(terms, longest, axis=2)))
        factors.append(direction)
        terms = (direction[:, :, None] @ terms)[:, :, 0]
    factors.append(terms)
    order = [*modes, *(mode for mode in range(core.ndim) if mode not in modes)]
    return [factors[order.index(mode)] for mode in range(core.ndim)]


def dtld_factors(values: Array, slab_mode: int, rank: int) -> list[Array]:
    """One start's factors from the two principal mixtures of a three-way array's slabs.

    That of ``slab_mode`` is left at zero, for least squares to fill in.
    """
    slabs = np.moveaxis(values, slab_mode, 0)
    down, across, small = _reduced(slabs.transpose(1, 2, 0), rank)
    # A rotation keeps the eigenvectors, and a principal mixture alone can lack a component.
    rotation = np.array([[np.cos(1), np.sin(1)], [-np.sin(1), np.cos(1)]])
    shares = rotation @ _leading(slabs.reshape(len(slabs), -1), 2)
    first, second = np.tensordot(shares, small, 1)[:, None]
    found = _eigenvectors(first, second)
    partners = solve_rows(found @ found.mT, found) @ first
    factors = [unit_rows(found @ down), unit_rows(partners @ across)]
    factors.insert(slab_mode, np.zeros((1, rank, len(slabs))))
    return factors


def _reduced(slabs: Array, rank: int) -> tuple[Array, Array, Array]:
    """The leading directions down and across the slabs, and each slab within them."""
    down = _leading(slabs.reshape(len(slabs), -1), rank)
    across = _leading(slabs.swapaxes(0, 1).reshape(slabs.shape[1], -1), rank)
    return down, across, down @ slabs.transpose(2, 0, 1) @ across.T


def _eigenvectors(first: Array, second: Array) -> Array:
    # first = A D Bᵀ and second = A E Bᵀ, so the eigenvectors of second · first⁻¹ are A.
    values, vectors = np.linalg.eig(solve_rows(first @ first.mT, first @ second.mT).mT)
    # A complex pair spans the right plane, with its real and imaginary parts.
    return np.where(values.imag[:, None] < 0, vectors.imag, vectors.real).mT


def _leading(matrix: Array, rank: int) -> Array:
    if len(matrix) > matrix.shape[1] >= rank:
        return np.linalg.svd(matrix, full_matrices=False)[0].T[:rank]
    return np.linalg.eigh(matrix @ matrix.T)[1].T[: -rank - 1 : -1]
