"""Shifted and warped PARAFAC: speed beside tensortools, or with `accuracy`, the statistics."""

import argparse
import sys
import time
from dataclasses import replace

import numpy as np

import polyad
from polyad.simulate import chromatograms, congruence

ROLES = {"along": "time", "by": "sample"}
STARTS = 10
PEER_BUDGET = 70.0


def row(task: str, measured: str, target: str, met: bool) -> bool:
    print(f"| {task} | {measured} | {target} | {'yes' if met else 'NO'} |", flush=True)
    return met


def timed(call):
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def tensortools_start(values: np.ndarray, seed: int, **settings) -> float:
    """The loss of one start on (sample, channel, time) values, with shifts of up to 9 steps."""
    from tensortools.cpwarp import fit_shifted_cp

    np.random.seed(seed)  # noqa: NPY002 (it has no other way to take one)
    found = fit_shifted_cp(values, 4, max_shift_axis0=0.15, **settings)
    return float(((values - found.predict()) ** 2).sum())


def speed() -> bool:
    data, warped = chromatograms().data, chromatograms(warp=3).data
    shifts, warps = polyad.Shifted(4, **ROLES), polyad.Warped(4, **ROLES, segments=3)

    def best_of_three(model, data):
        runs = [timed(lambda: model.fit(data, starts=STARTS, progress=False)) for _ in range(3)]
        return min(runs, key=lambda run: run[0])

    ours, fit = best_of_three(shifts, data)
    values, runs = np.ascontiguousarray(data.transpose("sample", "channel", "time")), []
    tensortools_start(values[:5, :5].copy(), 0, max_iter=2)  # It compiles on its first call.
    while len(runs) < STARTS and sum(run[0] for run in runs) < PEER_BUDGET:
        runs.append(timed(lambda: tensortools_start(values, len(runs))))
    theirs, loss = STARTS * np.mean([run[0] for run in runs]), min(run[1] for run in runs)
    met = row(
        f"Shifted, {ours:.2f} s at loss {fit.loss:.3f}; tensortools, {theirs:.1f} s at {loss:.3f} "
        f"({len(runs)} starts, scaled to {STARTS})",
        f"{theirs / ours:.0f}×",
        "20× or more",
        theirs >= 20 * ours and fit.loss <= loss,
    )
    for name, own in ("shifted", data), ("warped", warped):
        ratio = best_of_three(warps, own)[0] / best_of_three(shifts, own)[0]
        met &= row(
            f"Warped against Shifted, {name} peaks", f"{ratio:.1f}×", "5× or less", ratio <= 5
        )
    return met


def by_elution(fit, values):
    """Values with the components in the order of their peaks."""
    if "component" not in values.dims:
        return values.values
    return values.values[..., np.argsort(fit.loadings["time"].idxmax("time").values)]


def standard_scores(fit, shifts: np.ndarray) -> np.ndarray:
    errors = by_elution(fit, fit.shifts) - shifts
    errors -= np.nanmean(errors, axis=tuple(range(errors.ndim - ("component" in fit.shifts.dims))))
    scores = errors / by_elution(fit, fit.shift_errors)
    return scores[~np.isnan(scores)]


def coverage(task: str, scores: list[np.ndarray]) -> bool:
    share = np.mean(abs(np.concatenate(scores)) < 1.96)
    return row(
        f"Coverage of 95% intervals, {task}", f"{share:.1%}", "92 to 98%", 0.92 <= share <= 0.98
    )


def recovery(warp: float, synchronized: bool) -> bool:
    settings = {**ROLES, "synchronized": synchronized}
    model = polyad.Warped(4, segments=3, **settings) if warp else polyad.Shifted(4, **settings)
    task, good, scores, worst = f"{model.name}, synchronized={synchronized}", 0, [], []
    for seed in range(10):
        truth = chromatograms(warp=warp, synchronized=synchronized, seed=seed)
        fit = model.fit(truth.data, progress=False)
        loss = fit.loss / float(((truth.data - truth.clean) ** 2).sum())
        error = 0.0
        if not warp:
            scores.append(standard_scores(fit, truth.shifts.values))
            error = np.sqrt(np.mean((by_elution(fit, fit.shifts) - truth.shifts.values) ** 2))
        worst.append((loss, -congruence(truth, fit).min(), error))
        good += loss < 1.05 and -worst[-1][1] > 0.99 and (error < 0.02 or not synchronized)
    loss, cosine, error = np.max(worst, axis=0)
    measured = f"{good} of 10; at worst loss {loss:.3f} of the noise, congruence {-cosine:.4f}"
    met = row(f"Recovery, {task}", measured + f", RMS {error:.3f}" * (not warp), "9", good >= 9)
    return met if warp else coverage(task, scores) and met


def moved_fibres(seed: int, spread: float, common: float, movers: int = 1):
    """A small array in which each fibre has a shift of its own, and those shifts."""
    truth, rng = (
        chromatograms(20, 60, 30, shift=common, synchronized=True, seed=seed),
        np.random.default_rng(seed),
    )
    shifts = truth.shifts.values[:, None, None] + rng.uniform(-spread, spread, (20, 30, movers))
    centres = 29.5 + 6 * (np.arange(4) - 1.5)
    profiles = np.exp(-0.5 * ((np.arange(60)[:, None] - shifts[:, :, None] - centres) / 3.5) ** 2)
    clean = np.einsum("ir,jr,ijtr->itj", truth.loadings[0], truth.loadings[2], profiles)
    return truth.data - truth.clean + clean, shifts.squeeze()


def small_arrays(noise: float) -> bool:
    scores = []
    for seed in range(30):
        truth = chromatograms(12, 40, 10, peaks=2, width=2.5, shift=3, noise=noise, seed=seed)
        fit = polyad.Shifted(2, **ROLES).fit(truth.data, starts=3, progress=False)
        scores.append(standard_scores(fit, truth.shifts.values))
    return coverage(f"12 × 40 × 10 by component, {noise:.0%} noise", scores)


def alarms(task: str, arrays, least: float, most: float) -> bool:
    model = polyad.Shifted(4, **ROLES)
    found = [not polyad.synchrony(model, data, starts=2).enough for data in arrays]
    share, target = np.mean(found), f"{least:.0%} to {most:.0%}"
    return row(
        f"synchrony rejects, {task}",
        f"{sum(found)} of {len(found)}",
        target,
        least <= share <= most,
    )


def accuracy() -> bool:
    met = [recovery(warp, synchronized) for warp in (0, 3) for synchronized in (True, False)]
    model = polyad.Shifted(4, along="time", by=("sample", "channel"), synchronized=True)
    fibres = [moved_fibres(seed, 4, 0) for seed in range(3)]
    scores = [standard_scores(model.fit(data, progress=False), shifts) for data, shifts in fibres]
    data, shifts = moved_fibres(0, 4, 0, movers=4)
    apart = replace(model, synchronized=False).fit(data, tol=1e-6, progress=False)
    same = (moved_fibres(seed, 0, 4)[0] for seed in range(100))
    components = (chromatograms(20, 60, 30, shift=0.05, seed=seed).data for seed in range(10))
    channels = (moved_fibres(seed, 0.1, 4)[0] for seed in range(10))
    met += [
        coverage("by fibre", scores),
        coverage("by fibre and component", [standard_scores(apart, shifts)]),
        small_arrays(0.5),
        alarms("one shift a sample", same, 0, 0.1),
        alarms("components apart by up to 0.05 step", components, 0.8, 1),
        alarms("channels apart by up to 0.1 step", channels, 0.8, 1),
    ]
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["speed", "accuracy"], default="speed")
    part = speed if parser.parse_args().part == "speed" else accuracy
    print("| Task | Measured | Target | Met |\n|---|---|---|---|")
    sys.exit(0 if part() else 1)
