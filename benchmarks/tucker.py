"""Tucker's speed beside TensorLy: ``speed`` for the free model, and ``kinds`` for the others.

``recovery`` counts how often the defaults find the answer.
"""

import argparse
import sys
import warnings
from functools import partial
from itertools import product
from statistics import median
from timeit import timeit

import numpy as np
from scipy.optimize import linear_sum_assignment

import polyad
from benchmarks.corners import array
from benchmarks.tasks import FIA, real
from polyad import Tucker
from polyad.models.options import Options

FLOOR, GOAL = 3, 10
HEADER = """| Task | Polyad, s | TensorLy, s | Ratio | Floor (goal) | Its loss / ours − 1 |
|---|---|---|---|---|---|"""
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


def race(task: str, data: np.ndarray, model, peer, runs: int, floor: float = 0, **ours) -> bool:
    """Calls of each, in turn. ``peer`` gives TensorLy's core and the loadings of the last modes."""
    from tensorly.tenalg import multi_mode_dot

    found: dict = {}
    calls = [
        lambda: found.update(ours=model.fit(data, progress=False, **ours)),
        lambda: found.update(theirs=peer(np.nan_to_num(data))),
    ]
    calls[0]()
    our_time, their_time = (median(timeit(call, number=1) for _ in range(runs)) for call in calls)
    core, loadings = found["theirs"]
    theirs = multi_mode_dot(core, loadings, range(data.ndim - len(loadings), data.ndim))
    our_loss, their_loss = (
        np.nansum((data - own) ** 2) for own in (found["ours"].reconstruct().values, theirs)
    )
    print(
        f"| {task} | {our_time:.4f} | {their_time:.4f} | {their_time / our_time:.1f}× | "
        f"{f'{floor}× ({GOAL}×)' if floor else ''} | {their_loss / our_loss - 1:+.0e} |",
        flush=True,
    )
    return not floor or (their_time / our_time >= floor and our_loss <= their_loss * (1 + 1e-9))


def speed() -> bool:
    """Our default call, with ten starts, beside one start of TensorLy."""
    from tensorly.decomposition import tucker

    print(HEADER)
    results = []
    for size, rank, runs in (50, 5, 21), (50, 10, 21), (300, 10, 1):
        data = tucker_array([size] * 3, [rank] * 3, 0.1, np.random.default_rng(0))
        peer = partial(tucker, rank=[rank] * 3)
        results.append(race(f"{size}³, rank {rank}", data, Tucker(rank), peer, runs, FLOOR))
    data = tucker_array([50] * 3, [5] * 3, 0.1, np.random.default_rng(0))
    race("50³ of rank 5, fitted with 7", data, Tucker(7), partial(tucker, rank=[7] * 3), 5)
    # Its default stops after three sweeps. Its tol is on the root of the share unexplained.
    peer = partial(tucker, rank=[7] * 3, tol=Options.tol * 0.1**0.5 / 2, n_iter_max=5000)
    race("the same, TensorLy to our tolerance", data, Tucker(7), peer, 3)
    race("the same, and one start of ours", data, Tucker(7), peer, 3, starts=1)
    return all(results)


def kinds() -> None:
    """The other kinds of Tucker model, beside one default call of TensorLy."""
    from tensorly.decomposition import non_negative_tucker_hals, partial_tucker, tucker

    print(HEADER)
    for samples in 30, 300:
        data, gappy = (array((samples, 50, 24), 3, share, "").values for share in (0.0, 0.6))
        size, ranks = f"{samples} × 50 × 24 of rank 3", [3] * 3
        peer = partial(tucker, rank=ranks, mask=1.0 * ~np.isnan(gappy))
        race(f"{size}, 60% missing", gappy, Tucker(3), peer, 3)
        parts = Tucker(3, "nonneg", constraints="nonneg")
        race(f"{size}, non-negative", data, parts, partial(non_negative_tucker_hals, rank=ranks), 1)
        for modes, rank in product([[2], [1, 2]], [3, 5]):
            peer = partial(partial_tucker, rank=[rank] * len(modes), modes=modes)
            task, model = f"{size}, Tucker{len(modes)} with {rank}", dict.fromkeys(modes, rank)
            race(task, data, Tucker(model), lambda x, peer=peer: peer(x)[0], 3)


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
        model = Tucker(core.shape, core, constraints=constraints)
        losses = [model.fit(data, seed=seed, progress=False).loss for seed in range(runs)]
        reached = sum(loss <= best * (1 + 1e-6) for loss in losses)
        print(f"FIA, {name}, {constraints or 'free'}: {reached} of {runs} seeds reach {best}")


def chosen_ranks(runs: int) -> None:
    for ranks, share in product([(1, 1, 1), (3, 2, 2), (4, 3, 2), (4, 4, 4)], [0.1, 0.4]):
        right = 0
        for seed in range(runs):
            data = tucker_array((20, 15, 12), ranks, share, np.random.default_rng(seed))
            right += tuple(polyad.choose_rank(Tucker(4), data).rank.values()) == ranks
        print(f"choose_rank, {ranks} at {share:.0%} noise: right for {right} of {runs}")


STUDIES = {"paratuck2": paratuck2_recovery, "fia": fia_optima, "ranks": chosen_ranks}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tucker", description=__doc__)
    tasks = ["speed", "kinds", "recovery", *STUDIES]
    parser.add_argument("task", nargs="?", choices=tasks, default="speed")
    parser.add_argument("--runs", type=int, default=10)
    arguments = parser.parse_args()
    if arguments.task == "speed":
        sys.exit(0 if speed() else "A floor was missed.")
    if arguments.task == "kinds":
        kinds()
    warnings.simplefilter("ignore", polyad.ConvergenceWarning)
    for name, study in STUDIES.items():
        if arguments.task in (name, "recovery"):
            study(arguments.runs)


if __name__ == "__main__":
    main()
