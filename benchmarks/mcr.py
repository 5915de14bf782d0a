"""Curve resolution: its speed beside pyMCR, or with `coverage` the rate constants' errors."""

import argparse
import logging
import sys
import time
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


def coverage(arrays: int) -> bool:
    times, passed = np.r_[0, np.geomspace(0.1, 30, 39)], True
    for scheme, (constants, initial, law) in SCHEMES.items():
        solved = [
            solve_ivp(lambda _, c, law=law: law(*c), (0, 30), own, t_eval=times, rtol=1e-10).y.T
            for own in initial
        ]
        kinetics = polyad.Kinetics(scheme, dict(zip("ABC", np.transpose(initial))))
        for name, constraints in ("free", {}), ("non-negative", None):
            model, hits = polyad.Mcr(3, kinetics=kinetics, constraints=constraints), []
            for seed in range(arrays):
                rng = np.random.default_rng(seed)
                clean = np.array(solved) @ bands(30, 3, rng).T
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
    parser.add_argument("task", nargs="?", choices=["speed", "coverage"], default="speed")
    parser.add_argument("--budget", type=float, default=40.0, help="seconds for the peer")
    parser.add_argument("--arrays", type=int, default=200, help="simulations for each coverage")
    given = parser.parse_args()
    sys.exit(not (speed(given.budget) if given.task == "speed" else coverage(given.arrays)))
