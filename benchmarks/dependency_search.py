"""How often ``find_dependencies`` puts the planted structure first, at 1% noise.

Run ``python -m benchmarks.dependency_search``. Each run draws fresh arrays and prints its seed.
"""

import argparse
import secrets
import time
from itertools import permutations, product

import numpy as np
import pandas as pd

import polyad
from polyad.linalg import Array, khatri_rao
from polyad.models.paralind_fit import ParalindFit

NOISE = 0.01
STRUCTURES = {
    "shared pair": polyad.groups([1, 1, 2]),
    "sum of two": np.array([[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 0]], float),
    "three pairs": polyad.groups([2, 2, 2]),
    "none, rank 4": np.eye(4),
    "none, rank 6": np.eye(6),
}
LOADINGS = ("congruent", "normal", "uniform")
SHAPES = ((10, 12, 14), (12, 30, 20), (20, 20, 20), (8, 40, 25), (30, 25, 15), (8, 10, 12, 7))


def simulate(matrix: Array, loadings: str, rng: np.random.Generator) -> tuple[Array, int]:
    """An array of a random shape with this H on a random mode, and that mode."""
    shape = SHAPES[rng.integers(len(SHAPES))]
    mode = int(rng.integers(len(shape)))
    if loadings == "congruent":
        planted = polyad.simulate.planted(
            shape,
            dependencies={mode: matrix},
            congruence=rng.uniform(0, 0.6),
            noise=NOISE,
            seed=int(rng.integers(2**31)),
        )
        return planted.data.values, mode
    draw = rng.random if loadings == "uniform" else rng.standard_normal
    matrices = [matrix if own == mode else np.eye(matrix.shape[1]) for own in range(len(shape))]
    clean = khatri_rao([H.T @ draw((len(H), n)) for n, H in zip(shape, matrices)]).sum(axis=0)
    clean = clean.reshape(shape)
    noise = rng.standard_normal(shape)
    noise *= np.sqrt(NOISE / (1 - NOISE)) * np.linalg.norm(clean) / np.linalg.norm(noise)
    return clean + noise, mode


def is_planted(fit: ParalindFit, matrix: Array, mode: int) -> bool:
    """Whether a fit has this H on this mode, up to order, and no dependence elsewhere."""
    for own, found in enumerate(fit.dependencies.values()):
        wanted = matrix if own == mode else np.eye(matrix.shape[1])
        columns = sorted(found.values.T.tolist())
        if not any(sorted(np.transpose(rows).tolist()) == columns for rows in permutations(wanted)):
            return False
    return True


def main() -> None:
    """Run rounds of every case, and print the counts."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--rounds", type=int, default=8, help="arrays for each case")
    arguments = parser.parse_args()
    print(f"Seed {arguments.seed}, {arguments.rounds} arrays for each case")
    rng, rows = np.random.default_rng(arguments.seed), []
    for _, (name, matrix), loadings in product(
        range(arguments.rounds), STRUCTURES.items(), LOADINGS
    ):
        data, mode = simulate(matrix, loadings, rng)
        began = time.perf_counter()
        best = polyad.find_dependencies(data, matrix.shape[1], progress=False)[0]
        right = is_planted(best.fit, matrix, mode)
        rows.append((name, loadings, right, time.perf_counter() - began))
        if not right:
            print(f"Missed {name} in mode {mode} of {data.shape}, {loadings}: {best.structure}")
    runs = pd.DataFrame(rows, columns=["planted", "loadings", "first", "seconds"])
    table = runs.pivot_table("first", "planted", "loadings", "sum", sort=False)
    by_case = runs.groupby("planted", sort=False)
    table["rate"], table["median seconds"] = by_case["first"].mean(), by_case["seconds"].median()
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
