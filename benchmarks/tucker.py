"""Tucker's speed beside TensorLy; with ``recovery``, how often the defaults find the answer."""

import argparse
import sys
import warnings
from itertools import product
from statistics import median
from timeit import timeit

import numpy as np
from scipy.optimize import linear_sum_assignment

import polyad
from benchmarks.tasks import FIA, real
from polyad.models.options import Options

FLOOR, GOAL = 3, 10
FIA_LOSSES = {
    ("sample", None): 0.3095048,
    ("sample", "nonneg"): 0.3183991,
    ("both", None): 0.3461729,
}


def noisy(clean: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    noise = rng.standard_normal(clean.shape)
    return clean + noise * np.sqrt(share / (1 - share) * (clean**2).sum() / (noise**2).sum())


def tucker_array(shape, ranks, share: float, rng: np.random.Generator) -> np.ndarray:
    loadings = [rng.standard_normal(own) for own in zip(shape, ranks)]
    clean = np.einsum("pqr,ip,jq,kr->ijk", rng.standard_normal(ranks), *loadings, optimize=True)
    return np.ascontiguousarray(noisy(clean, share, rng))


def race(size: int, rank: int, fitted: int, runs: int, **theirs_with: float) -> bool:
    """One call of each, in turn. Ours is the default one."""
    from tensorly import tucker_to_tensor
    from tensorly.decomposition import tucker

    data = tucker_array([size] * 3, [rank] * 3, 0.1, np.random.default_rng(0))
    model, found = polyad.Tucker(fitted), {}
    calls = [
        lambda: found.update(ours=model.fit(data, progress=False)),
        lambda: found.update(theirs=tucker(data, [fitted] * 3, **theirs_with)),
    ]
    calls[0]()
    ours, theirs = (median(timeit(call, number=1) for _ in range(runs)) for call in calls)
    models = found["ours"].reconstruct().values, tucker_to_tensor(found["theirs"])
    our_loss, their_loss = (((data - own) ** 2).sum() for own in models)
    floor, settings = FLOOR * (fitted == rank), ", TensorLy to our tol" * bool(theirs_with)
    print(
        f"| {size}³ of rank {rank}, fitted with {fitted}{settings} | {ours:.4f} | {theirs:.4f} | "
        f"{theirs / ours:.1f}× | {f'{FLOOR}× ({GOAL}×)' if floor else ''} | "
        f"{their_loss / our_loss - 1:+.0e} |",
        flush=True,
    )
    return theirs / ours >= floor and our_loss <= their_loss * (1 + 1e-9)


def speed() -> bool:
    print("| Array | Polyad, s | TensorLy, s | Ratio | Floor (goal) | Its loss / ours − 1 |")
    print("|---|---|---|---|---|---|")
    results = [race(50, 5, 5, 21), race(50, 10, 10, 21), race(300, 10, 10, 1), race(50, 5, 7, 5)]
    # Its default stops after three sweeps. Its tol is on the root of the share unexplained.
    race(50, 5, 7, 3, tol=Options.tol * 0.1**0.5 / 2, n_iter_max=Options.max_iter)
    return all(results)


def lowest_congruence(found: np.ndarray, true: np.ndarray) -> float:
    cosines = abs((found / np.linalg.norm(found, axis=0)).T @ (true / np.linalg.norm(true, axis=0)))
    return cosines[linear_sum_assignment(-cosines)].min()


def paratuck2_recovery(runs: int) -> None:
    """Recovered: congruence 0.98 for all of A and B. Fitted: a loss below that of the truth."""
    for ranks, kind in product([(2, 2), (3, 2), (3, 3), (4, 3)], ["normal", "positive", "mixed"]):
        recovered = optimal = 0
        for seed in range(runs):
            rng = np.random.default_rng([seed, *ranks])
            outer = rng.random if kind == "positive" else rng.standard_normal
            A, B, H = outer((20, ranks[0])), outer((18, ranks[1])), rng.standard_normal(ranks)
            inner = rng.standard_normal if kind == "normal" else rng.random
            D, E = (inner((25, rank)) for rank in ranks)
            clean = np.einsum("ip,kp,pq,kq,jq->ijk", A, D, H, E, B, optimize=True)
            data = noisy(clean, 1e-4, rng)
            fit = polyad.Paratuck2(ranks).fit(data, progress=False)
            pairs = zip(fit.loadings.values(), (A, B))
            recovered += all(lowest_congruence(own.values, true) > 0.98 for own, true in pairs)
            optimal += fit.loss < ((data - clean) ** 2).sum()
        print(f"PARATUCK2 {ranks}, {kind}: recovered {recovered}, fitted {optimal}, of {runs}")


def fia_optima(runs: int) -> None:
    data, same = FIA.select(real("fia")), np.eye(6)
    sample, time = (np.asarray(FIA.model.dependencies[mode]) for mode in ("sample", "time"))
    for (name, constraints), best in FIA_LOSSES.items():
        core = np.einsum("pr,qr,sr->pqs", sample, same, time if name == "both" else same)
        model = polyad.Tucker(core.shape, core, constraints=constraints)
        losses = [model.fit(data, seed=seed, progress=False).loss for seed in range(runs)]
        reached = sum(loss <= best * (1 + 1e-6) for loss in losses)
        print(f"FIA, {name}, {constraints or 'free'}: {reached} of {runs} seeds reach {best}")


def chosen_ranks(runs: int) -> None:
    for ranks, share in product([(1, 1, 1), (3, 2, 2), (4, 3, 2), (4, 4, 4)], [0.1, 0.4]):
        right = 0
        for seed in range(runs):
            data = tucker_array((20, 15, 12), ranks, share, np.random.default_rng(seed))
            right += tuple(polyad.choose_rank(polyad.Tucker(4), data).rank.values()) == ranks
        print(f"choose_rank, {ranks} at {share:.0%} noise: right for {right} of {runs}")


STUDIES = {"paratuck2": paratuck2_recovery, "fia": fia_optima, "ranks": chosen_ranks}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tucker", description=__doc__)
    parser.add_argument("task", nargs="?", choices=["speed", "recovery", *STUDIES], default="speed")
    parser.add_argument("--runs", type=int, default=10)
    arguments = parser.parse_args()
    if arguments.task == "speed":
        sys.exit(0 if speed() else "A floor was missed.")
    warnings.simplefilter("ignore", polyad.ConvergenceWarning)
    for name, study in STUDIES.items():
        if arguments.task in (name, "recovery"):
            study(arguments.runs)


if __name__ == "__main__":
    main()
