"""Time the resampling diagnostics in default fits, and measure how often they are right."""

import argparse
import sys
import time
import warnings
from itertools import product
from statistics import mean, median

import numpy as np
from scipy.optimize import linear_sum_assignment

import polyad
from benchmarks.tasks import TASKS, real
from polyad.models.paralind_fit import SUMMARY_UNKNOWNS
from polyad.simulate import planted

RANK_SHAPES = [(20, 20, 20), (12, 30, 25), (10, 12, 10), (60, 40, 20), (8, 9, 10, 7)]
JACKKNIVES = [((100, 30, 20), 3), ((100, 50, 40), 4), ((100, 200, 60), 3)]
COVERAGE = {
    "20 × 15 × 12, rank 3": ((20, 15, 12), 3, {"noise": 0.1}),
    "60 × 25 × 20, rank 4": ((60, 25, 20), 4, {"noise": 0.1}),
    "30 × 15 × 12, rank 3, 20% missing": ((30, 15, 12), 3, {"noise": 0.05, "missing": 0.2}),
    "30 × 15 × 12, rank 2, proportional noise": ((30, 15, 12), 2, {"heteroscedastic": 0.05}),
}


def seconds(call, runs: int) -> np.ndarray:
    """The median wall-clock and processor times, after one call to warm up."""
    call()
    times = []
    for _ in range(runs):
        wall, processor = time.perf_counter(), time.process_time()
        call()
        times.append((time.perf_counter() - wall, time.process_time() - processor))
    return np.array([median(own) for own in zip(*times)])


def ratio_row(task: str, taken: np.ndarray, unit: str, fit: np.ndarray, limit: int) -> bool:
    wall, processor = taken / fit
    print(
        f"| {task} | {taken[0]:.3f} | {unit} | {fit[0]:.4f} | {wall:.1f} | {processor:.1f} | "
        f"{limit}{' MISSED' * bool(wall > limit)} |",
        flush=True,
    )
    return bool(wall <= limit)


def speed(runs: int, seed: int) -> bool:
    print("| Task | Seconds | Default fit | Seconds | Ratio | By processor time | Limit |")
    print("|---|---|---|---|---|---|---|")
    passed = True
    try:
        amino, ranks = real("amino"), range(1, 9)
    except polyad.InputError as error:
        print(f"| amino | skipped: {error} |")
    else:
        fits = {r: seconds(lambda r=r: polyad.Parafac(r).fit(amino), runs) for r in ranks}
        taken = seconds(lambda: polyad.choose_rank(polyad.Parafac(1), amino, ranks), runs)
        task = "choose_rank, amino, ranks 1 to 8"
        passed &= ratio_row(task, taken, "rank 3", fits[3], 40)
        passed &= ratio_row(task, taken, "mean of those", np.mean([*fits.values()], axis=0), 40)
    for shape, rank in JACKKNIVES:
        model, data = (
            polyad.Parafac(rank),
            planted(shape, rank, congruence=0.5, noise=0.05, seed=seed).data,
        )
        taken = seconds(lambda model=model, data=data: polyad.jackknife(model, data), runs)
        fit = seconds(lambda model=model, data=data: model.fit(data), runs)
        task = f"jackknife, {' × '.join(map(str, shape))}"
        passed &= ratio_row(task, taken, f"rank {rank}", fit, 10)
    return passed


def verdict(runs: int, seed: int) -> bool:
    print("| Task | Fit, s | Verdict on uniqueness, s | Share | Limit |\n|---|---|---|---|---|")
    passed = True
    for name, task in TASKS.items():
        try:
            data, model = task.data(), task.model
        except polyad.InputError:
            continue
        fit = model.fit(data)
        whole = seconds(lambda model=model, data=data: model.fit(data), runs)[0]
        part = seconds(lambda fit=fit: fit.verdict(SUMMARY_UNKNOWNS), runs)[0]
        passed &= part <= whole / 5
        print(f"| {name} | {whole:.4f} | {part:.4f} | {part / whole:.3f} | 0.2 |", flush=True)
    return passed


def ranks(runs: int, seed: int) -> bool:
    print("| Shape | Arrays | Right | Too few | Too many |\n|---|---|---|---|---|")
    passed = True
    for shape in RANK_SHAPES:
        errors = []
        for case, (rank, congruence, _) in enumerate(product(range(2, 7), (0.3, 0.7), range(runs))):
            data = planted(shape, rank, congruence=congruence, noise=0.1, seed=seed + case).data
            errors.append(polyad.choose_rank(polyad.Parafac(1), data, range(1, 9)).rank - rank)
        few, right, many = (np.count_nonzero(np.sign(errors) == sign) for sign in (-1, 0, 1))
        passed &= right >= 0.95 * len(errors)
        name = " × ".join(map(str, shape))
        print(f"| {name} | {len(errors)} | {right} | {few} | {many} |", flush=True)
    return passed


def covered(result, truth) -> float:
    """The share of the true loadings, at unit length, that lie within their intervals."""
    modes = list(result.lower)
    true = [truth.loadings[mode].values for mode in modes]
    cosines = [own.T @ result.fit.loadings[mode].values for own, mode in zip(true, modes)]
    rows, columns = linear_sum_assignment(abs(np.prod(cosines, axis=0)), maximize=True)
    inside = []
    for mode, own, cosine in zip(modes, true, cosines):
        own = own / np.linalg.norm(own, axis=0) * np.sign(cosine[rows, columns])
        low, high = (end[mode].values[:, columns] for end in (result.lower, result.upper))
        inside.append(((low <= own) & (own <= high)).ravel())
    return float(np.concatenate(inside).mean())


def coverage(runs: int, seed: int) -> bool:
    print("| Design | Arrays | Jack-knife | Bootstrap |\n|---|---|---|---|")
    passed = True
    for name, (shape, rank, noise) in COVERAGE.items():
        truths = [
            planted(shape, rank, congruence=0.5, seed=seed + n, **noise) for n in range(4 * runs)
        ]
        shares = [
            mean(covered(method(polyad.Parafac(rank), truth.data), truth) for truth in truths)
            for method in (polyad.jackknife, polyad.bootstrap)
        ]
        passed &= all(0.90 <= share <= 0.98 for share in shares)
        print(f"| {name} | {len(truths)} | {shares[0]:.1%} | {shares[1]:.1%} |", flush=True)
    return passed


def main() -> None:
    parts = {"speed": speed, "verdict": verdict, "ranks": ranks, "coverage": coverage}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.validation", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--runs", type=int, default=5, help="how often each case is repeated")
    parser.add_argument("--seed", type=int, default=1000, help="the first seed of the arrays")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown part {unknown.pop()!r}")
    warnings.simplefilter("ignore", polyad.ConvergenceWarning)
    passed = True
    for name in arguments.parts or parts:
        passed &= parts[name](arguments.runs, arguments.seed)
        print()
    sys.exit(0 if passed else "A target was missed.")


if __name__ == "__main__":
    main()
