"""PARAFAC2 beside TensorLy and MatCoupLy: ``python -m benchmarks.parafac2``.

Polyad runs its ten starts. A peer runs one or two, and its time is scaled to ten; its loss and
recovery are the best of those it ran. With the argument ``apart``, each peak shifts on its own,
which no PARAFAC2 model fits. With ``seeds``, it counts how often the defaults find the optimum.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

import polyad

RANK, STARTS, TARGET = 4, 10, 25
HPLC_TEA = Path(__file__).resolve().parents[2] / "shared" / "data" / "hplc_tea.nc"


def ours(values: np.ndarray, constraints: str | None) -> list[np.ndarray]:
    fit = polyad.Parafac2(RANK, constraints=constraints).fit(values, progress=False)
    return [own.values for own in fit.loadings.values()]


def tensorly(values: np.ndarray, seed: int) -> list[np.ndarray]:
    from tensorly.decomposition import parafac2

    weights, (scores, mixing, spectra), frames = parafac2(list(values), RANK, random_state=seed)
    return [scores * weights, np.array(frames) @ mixing, spectra]


def matcouply(values: np.ndarray, seed: int) -> list[np.ndarray]:
    from matcouply.decomposition import parafac2_aoadmm

    _, factors = parafac2_aoadmm(list(values), RANK, non_negative=True, random_state=seed)
    return [np.array(own) for own in factors]


def timed(function, *arguments):
    began = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - began, result


def judged(loadings: list[np.ndarray], runs) -> tuple[float, float, float]:
    """The loss, the least congruence with a planted loading, and the gap between cross-products."""
    scores, profiles, spectra = loadings
    loss = ((runs.data.values - (profiles * scores[:, None]) @ spectra.T) ** 2).sum()
    cosines = []
    for own, true in zip(loadings, [runs.loadings[0], runs.elution, runs.loadings[2]]):
        first, second = (np.asarray(a).reshape(-1, RANK) for a in (own, true))
        lengths = np.outer(np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=0))
        cosines.append(abs(first.T @ second) / lengths)
    matched = linear_sum_assignment(-np.prod(cosines, axis=0))
    each = profiles.mT @ profiles
    lengths = np.sqrt(each.mean(axis=0).diagonal())
    gap = (abs(each - each.mean(axis=0)) / np.outer(lengths, lengths)).max()
    return loss, min(own[matched].min() for own in cosines), gap


def race(synchronized: bool) -> None:
    tasks = [(40, None, tensorly, 2), (400, None, tensorly, 1), (40, "nonneg", matcouply, 2)]
    if synchronized:
        tasks.append((400, "nonneg", matcouply, 1))
    for samples, constraints, peer, tries in tasks:
        runs = polyad.simulate.chromatograms(samples, synchronized=synchronized)
        values = runs.data.values
        ours(values[:8], constraints)  # Loads the compiled kernels.
        seconds, found = min(
            (timed(ours, values, constraints) for _ in range(2)), key=lambda t: t[0]
        )
        rows = [("Polyad", seconds, judged(found, runs))]
        with warnings.catch_warnings(action="ignore"):
            __import__(f"{peer.__name__}.decomposition")
            tried = [timed(peer, values, seed) for seed in range(tries)]
        best = min(judged(own, runs) for _, own in tried)
        scaled = sum(own for own, _ in tried) * STARTS / tries
        rows.append((f"{peer.__name__}, {tries} scaled to {STARTS}", scaled, best))
        print(f"{samples} × 60 × 150, rank {RANK}, {constraints or 'free'}")
        for name, own, (loss, recovery, gap) in rows:
            print(
                f"  {name:28}{own:8.3f} s  loss {loss:.6f}  recovery {recovery:.5f}  gap {gap:.0e}"
            )
        print(f"  {rows[1][1] / seconds:.0f}× (target {TARGET}×)")


def seeds(count: int = 100) -> None:
    data = polyad.read(HPLC_TEA, "X")
    losses = np.array([polyad.Parafac2(3).fit(data, seed=seed).loss for seed in range(count)])
    print(f"hplc_tea: {(losses <= 114544.045).sum()} of {count} seeds reach 114544.045")


if __name__ == "__main__":
    warnings.simplefilter("ignore", polyad.ConvergenceWarning)
    seeds() if "seeds" in sys.argv else race("apart" not in sys.argv)
