"""Dependency structures: their standard form and their wording.

A structure maps each dependent mode to an H in which every profile is some component's loading.
"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations

import numpy as np

from polyad.constraints.block import generic
from polyad.labels import listed
from polyad.linalg import Array, linked_sets, unit_rows

Structure = Mapping[int, Array]


def sharing(matrix: Array) -> Array:
    """For each pair of components, whether H makes their loadings proportional."""
    unit = unit_rows(generic(matrix).T)
    return abs(unit @ unit.T) > 1 - 1e-12


def shared_sets(matrix: Array) -> list[Array]:
    """The sets of components that have one loading vector between them."""
    return linked_sets(sharing(matrix))


def sparsest(matrix: Array) -> Array:
    """The same relations, with other components as the profiles wherever that shortens the sums."""
    while True:
        rewritten = [matrix]
        for row, column in np.argwhere((matrix != 0) & (np.count_nonzero(matrix, axis=0) > 1)):
            pivot = matrix[row] / matrix[row, column]
            rest = matrix - np.outer(matrix[:, column], pivot)
            rest[abs(rest) < 1e-9 * abs(matrix)] = 0.0
            rest[row] = pivot
            rewritten.append(rest)
        if (best := min(rewritten, key=np.count_nonzero)) is matrix:
            return matrix
        matrix = best


def as_pattern(matrix: Array, keep_signs: bool) -> tuple[Array, Array]:
    """H with as many ones as rescaling allows, and the multiplier of each component.

    Rescaling profiles and components settles the entries along a spanning forest. Any other entry
    is a real parameter, and becomes NaN.
    """
    present = abs(matrix) > 1e-9 * abs(matrix).max(axis=0)
    entries = abs(matrix) if keep_signs else matrix
    rows, columns = np.zeros(len(matrix)), np.zeros(matrix.shape[1])
    while not (rows.all() and columns.all()):
        reach = present & ((rows != 0)[:, None] != (columns != 0))
        if not reach.any():
            rows[np.flatnonzero(rows == 0)[0]] = 1.0
            continue
        row, column = np.argwhere(reach)[0]
        if rows[row]:
            columns[column] = 1 / (rows[row] * entries[row, column])
        else:
            rows[row] = 1 / (columns[column] * entries[row, column])
    scaled = rows[:, None] * matrix * columns
    settled = np.where(abs(abs(scaled) - 1) < 1e-9, np.sign(scaled), np.nan)
    return np.where(present, settled, 0.0), columns


def in_order(structure: Structure) -> tuple[dict[int, Array], Array]:
    """The structure with large groups first and sums last, and where each component was."""
    keys: list[Array] = []
    for _, matrix in sorted(structure.items()):
        same, present = sharing(matrix), matrix != 0
        uses = present.sum(axis=1) @ present
        keys += [present.sum(axis=0), -same.sum(axis=0), -uses, same.argmax(axis=0)]
    order = np.lexsort(keys[::-1])
    moved = {mode: matrix[:, order] for mode, matrix in sorted(structure.items())}
    return {m: H[np.argsort(_owners(H), kind="stable")] for m, H in moved.items()}, order


def _owners(matrix: Array) -> Array:
    """For each profile, the first component that consists of it alone."""
    present = matrix != 0
    return (present & (present.sum(axis=0) == 1)).argmax(axis=1)


def signature(structure: Structure) -> Hashable:
    """What stays the same when components are reordered or others serve as the profiles."""
    closeness = []
    for _, matrix in sorted(structure.items()):
        own = sharing(matrix).astype(int)
        for tied in linked_sets(matrix != 0):
            own[tied[:, None], tied] += 2 * np.count_nonzero((matrix[:, tied] != 0).any(axis=1))
        closeness.append(own)
    by_pair = np.stack(closeness, axis=-1).tolist() if closeness else []
    by_component = sorted(tuple(sorted(map(tuple, row))) for row in by_pair)
    return tuple(sorted(structure)), tuple(by_component)


def mixing_sets(structure: Structure, modes: int, rank: int) -> list[Array]:
    """The sets of components that share their profiles in all modes but two, and so can rotate."""
    return linked_sets(_shared_modes(structure, rank) >= modes - 2)


def rotations(structure: Structure, modes: int, rank: int) -> list[tuple[Array, list[int]]]:
    """The sets that can rotate without upsetting any H, each with the two modes it turns in."""
    matrices, found = [structure.get(mode, np.eye(rank)) for mode in range(modes)], []
    for members in mixing_sets(structure, modes, rank):
        turning = [m for m, H in enumerate(matrices) if not sharing(H)[members][:, members].all()]
        used = [matrices[m][(matrices[m][:, members] != 0).any(axis=1)] for m in turning]
        if len(turning) == 2 and all(np.count_nonzero(rows) == len(members) for rows in used):
            found.append((members, turning))
    return found


def keeps_rank(structure: Structure, modes: int, rank: int) -> bool:
    """Whether no two components are proportional in so many modes that they are really one."""
    shared = _shared_modes(structure, rank)
    return all(shared[pair] < modes - 1 for pair in combinations(range(rank), 2))


def _shared_modes(structure: Structure, rank: int) -> Array:
    return sum(map(sharing, structure.values()), np.zeros((rank, rank), dtype=int))


def summary(structure: Structure, names: Sequence[str]) -> str:
    """A structure in a few words, such as ``sample 2+2+2``."""
    parts = []
    for mode, matrix in structure.items():
        sets = shared_sets(matrix)
        terms = [np.count_nonzero(matrix[:, members[0]]) for members in sets]
        words = [f"sum of {count}" for count in terms if count > 1]
        if len(sets) < matrix.shape[1]:
            words.insert(0, "+".join(map(str, sorted(map(len, sets), reverse=True))))
        parts.append(f"{names[mode]} {', '.join(words)}")
    return "; ".join(parts) or "PARAFAC"


def description(structure: Structure, names: Sequence[str]) -> str:
    """A structure in plain sentences."""
    sentences = []
    for mode, matrix in structure.items():
        facts, owners = [], _owners(matrix)
        for members in shared_sets(matrix):
            column = matrix[:, members[0]]
            if len(members) > 1:
                facts.append(f"components {listed(members.tolist(), len(members))} share a profile")
            if len(used := np.flatnonzero(column)) > 1:
                kind = "the sum" if (column[used] == 1).all() else "a combination"
                terms = listed(owners[used].tolist(), len(used))
                facts.append(f"component {members[0]} is {kind} of {terms}")
        sentences.append(f"In {names[mode]}, {'; '.join(facts)}.")
    return " ".join(sentences) or "No dependence: plain PARAFAC."
