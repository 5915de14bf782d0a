"""Curve resolution: `speed` beside pyMCR, the growth with `sizes`, and the errors' `coverage`."""

import argparse
import logging
import sys
import time
from functools import partial
from timeit import repeat

import numpy as np
import xarray as xr
from scipy.integrate import solve_ivp

import polyad

RANK, STARTS, FLOOR = 4, 10, 20
PEER_TOL = 1e-8
"""pyMCR stops once its error changes by less than this share of ours, as the other peers do."""


def bands(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Spectra of three Gaussian bands each."""
    axis, shape = np.linspace(0, 1, size)[:, None, None], (count, 3)
    curves = np.exp(-0.5 * ((axis - rng.random(shape)) / rng.uniform(0.04, 0.15, shape)) ** 2)
    return (curves * rng.uniform(0.3, 1, shape)).sum(axis=2)


def elution(rows: int, channels: int) -> np.ndarray:
    """Four overlapping peaks, with noise of 0.5% of the largest value."""
    rng, axis = np.random.default_rng(0), np.linspace(0, 1, rows)[:, None]
    peaks = np.exp(-0.5 * ((axis - np.linspace(0.3, 0.7, RANK)) / 0.07) ** 2)
    clean = (peaks * rng.uniform(0.4, 1, RANK)) @ bands(channels, RANK, rng).T
    return clean + rng.normal(0, 0.005 * clean.max(), clean.shape)


def pymcr(data: np.ndarray, seed: int, tol: float, seconds: float) -> tuple[float, bool]:
    """One start's loss, and whether it converged in time."""
    from pymcr.mcr import McrAR

    logging.getLogger("pymcr").setLevel(logging.ERROR)
    peer = McrAR("NNLS", "NNLS", max_iter=10**6, tol_err_change=tol / data.size)
    spectra, deadline = (
        np.random.default_rng(seed).random((RANK, data.shape[1])),
        time.time() + seconds,
    )

    def watch(*_) -> None:
        if time.time() > deadline:
            raise TimeoutError

    try:
        peer.fit(data, ST=spectra, post_iter_fcn=watch)
    except TimeoutError:
        return min(peer.err) * data.size, False
    return min(peer.err) * data.size, True


def speed(budget: float) -> bool:
    data, larger, model = elution(500, 400), elution(5000, 400), polyad.Mcr(RANK)
    loss = float((model.fit(data, progress=False).residuals(data) ** 2).sum())
    ours = np.median(repeat(lambda: model.fit(data, progress=False), number=1, repeat=5))
    began, found = time.perf_counter(), []
    while len(found) < STARTS and time.perf_counter() < began + budget:
        found.append(pymcr(data, len(found), PEER_TOL * loss, budget))
    theirs, best = STARTS * (time.perf_counter() - began) / len(found), min(found)[0]
    cut = "" if all(done for _, done in found) else ", cut off before it converged"
    print(f"MCR, 500 × 400, rank 4: {ours:.3f} s, loss {loss:.8g}")
    print(f"pyMCR with NNLS: {theirs:.1f} s (ten starts from {len(found)}{cut}), loss {best:.8g}")
    print(f"Ratio {theirs / ours:.0f}× (target {FLOOR}×)")
    (scaled,) = repeat(lambda: model.fit(larger, progress=False), number=1, repeat=1)
    print(f"Ten times the rows: {scaled:.2f} s, {scaled / ours:.1f} times as long")
    return theirs / ours >= FLOOR and loss <= best * (1 + 1e-6)


SCHEMES = {
    "A -> B -> C": (
        [0.9, 0.2],
        [[1, 0, 0]],
        lambda a, b, c: [-0.9 * a, 0.9 * a - 0.2 * b, 0.2 * b],
    ),
    "A + B <-> C": (
        [0.8, 0.1],
        [[1, 0.5, 0], [0.4, 1.5, 0]],
        lambda a, b, c: np.array([-1, -1, 1]) * (0.8 * a * b - 0.1 * c),
    ),
}


def reaction(scheme: str, times: np.ndarray, initial: list) -> np.ndarray:
    """The (run, time, species) concentrations."""
    law = SCHEMES[scheme][2]
    return np.array(
        [
            solve_ivp(lambda _, c: law(*c), (0, 30), own, t_eval=times, rtol=1e-10).y.T
            for own in initial
        ]
    )


def shaped(constraints: list, rows: int, runs: int = 1):
    """Fractions that hand over from one component to the next."""
    axis = np.linspace(0, 1, rows)[:, None]
    peaks = np.exp(-0.5 * ((axis - [0.25, 0.5, 0.75]) / 0.12) ** 2)
    truth = peaks / peaks.sum(axis=1, keepdims=True)
    known = polyad.Fixed(np.where(np.arange(rows) % 7, np.nan, truth[:, 1]), components=1)
    ends = polyad.Monotone(components=[0, 2])
    own = [{"fixed": known, "monotone": ends}.get(name, name) for name in constraints]
    clean = truth @ bands(40, 3, rng := np.random.default_rng(0)).T
    data = [rng.normal(clean, 0.005)[run % 9 :] for run in range(runs)]
    return polyad.Mcr(3, constraints={1: ["nonneg", *own], 2: "nonneg"}), data


def kinetic(scheme: str, rows: int = 100, channels: int = 100, runs: int = 2):
    """Runs that start from different mixtures."""
    rng, times = np.random.default_rng(0), np.linspace(0, 30, rows)
    initial = rng.uniform(0.3, 1.5, (runs, 3)) * [1, 1, 0]
    clean = reaction(scheme, times, initial) @ bands(channels, 3, rng).T
    data = xr.DataArray(rng.normal(clean, 0.005), {"time": times}, ("run", "time", "nm"))
    return polyad.Mcr(3, kinetics=polyad.Kinetics(scheme, dict(zip("ABC", initial.T)))), data


def sizes() -> bool:
    tasks = {
        f"{' + '.join(names)}, 50 rows": lambda n, names=names: shaped(names, 50 * n)
        for names in (["monotone"], ["fixed"], ["unimodal", "fixed"], ["unimodal", "closure"])
    }
    tasks["unimodal, 5 runs of several lengths"] = lambda n: shaped(["unimodal"], 50, 5 * n)
    for scheme in SCHEMES:
        for name, usual in ("rows", 100), ("channels", 100), ("runs", 2):
            tasks[f"{scheme}, {usual} {name}"] = lambda n, s=scheme, name=name, usual=usual: (
                kinetic(s, **{name: usual * n})
            )
    print("| Seconds | usual | ten times |\n|---|---|---|")
    for name, task in tasks.items():
        calls = [partial(model.fit, data, progress=False) for model, data in map(task, (1, 10))]
        took = [f"{min(repeat(call, number=1, repeat=2)):.3g}" for call in calls]
        print(f"| {name} |", " | ".join(took), "|", flush=True)
    return True


def coverage(arrays: int) -> bool:
    times, passed = np.r_[0, np.geomspace(0.1, 30, 39)], True
    for scheme, (constants, initial, _) in SCHEMES.items():
        solved = reaction(scheme, times, initial)
        kinetics = polyad.Kinetics(scheme, dict(zip("ABC", np.transpose(initial))))
        for name, constraints in ("free", {}), ("non-negative", None):
            model, hits = polyad.Mcr(3, kinetics=kinetics, constraints=constraints), []
            for seed in range(arrays):
                rng = np.random.default_rng(seed)
                clean = solved @ bands(30, 3, rng).T
                data = xr.DataArray(
                    rng.normal(clean, 0.005), {"time": times}, ("run", "time", "nm")
                )
                fit = model.fit(data, starts=1, progress=False)
                found, errors = fit.rate_constants.values, fit.rate_errors.values
                # Where either order fits, the fit says so, and either counts.
                turn = -1 if fit.exchangeable and found[0] < found[1] else 1
                hits.append(abs(found[::turn] - constants) <= 1.96 * errors[::turn])
            passed &= np.mean(hits) >= 0.9
            print(f"{scheme}, {name} spectra: 95% intervals cover {np.mean(hits):.1%}")
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?", choices=["speed", "sizes", "coverage"], default="speed")
    parser.add_argument("--budget", type=float, default=40.0, help="seconds for the peer")
    parser.add_argument("--arrays", type=int, default=200, help="simulations for each coverage")
    given = parser.parse_args()
    tasks = {"speed": partial(speed, given.budget), "coverage": partial(coverage, given.arrays)}
    sys.exit(not tasks.get(given.task, sizes)())
