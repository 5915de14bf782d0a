"""Every model, constraint and diagnostic on shapes of all kinds, beside its peers or one pass.

python -m benchmarks.corners [--limit SECONDS] [--shapes NAME,...] [--alone] [TASK ...]
"""

import argparse
import signal
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

import polyad
from benchmarks import rivals
from polyad import Mcr, Parafac, Parafac2, Paralind, Paratuck2, Shifted, Tucker, Warped
from polyad.linalg import khatri_rao

SHAPES = {
    "usual": ((30, 50, 24), 3, 0.0),
    "ten times": ((300, 50, 24), 3, 0.0),
    "tall": ((2500, 16, 9), 3, 0.0),
    "flat": ((8, 300, 150), 3, 0.0),
    "five-way": ((12, 20, 8, 7, 6), 3, 0.0),
    "rank 30": ((60, 120, 50), 30, 0.0),
    "60% missing": ((30, 50, 24), 3, 0.6),
    "one too many": ((30, 50, 24), 3, 0.0),
}
MOST_RATIO = 100
"""A peer is stopped once it has taken this many times as long."""
DRIFT = {"along": 1, "by": 0, "synchronized": True}
MODELS = {
    "Parafac": Parafac,
    "non-negative": lambda r: Parafac(r, constraints="nonneg"),
    "unimodal": lambda r: Parafac(r, constraints={1: ["nonneg", "unimodal"]}),
    "monotone": lambda r: Parafac(r, constraints={2: "monotone"}),
    "smooth": lambda r: Parafac(r, constraints={1: polyad.Smooth(knots=min(3 * r, 60))}),
    "closure": lambda r: Parafac(r, constraints={0: ["nonneg", "closure"]}),
    "orthogonal": lambda r: Parafac(r, constraints={2: "orthogonal"}),
    "autoscaled": lambda r: Parafac(r, preprocess="autoscale"),
    "offsets": lambda r: Parafac(r, offsets=[(1,)]),
    "ordinal": lambda r: Parafac(r, scaling=polyad.OptimalScaling("ordinal", within=2)),
    "Paralind": lambda r: Paralind({0: polyad.groups([2] + [1] * (r - 2))}),
    "Tucker": Tucker,
    "Paratuck2": lambda r: Paratuck2((r, r)),
    "Parafac2": Parafac2,
    "Mcr": Mcr,
    "Shifted": lambda r: Shifted(r, **DRIFT),
    "Warped": lambda r: Warped(r, **DRIFT),
}
OF_DATA = {
    "choose_rank": lambda m, x: polyad.choose_rank(m, x, range(m.rank - 1, m.rank + 2)),
    "split_half": polyad.split_half,
    "cross_validate": polyad.cross_validate,
    "jackknife": polyad.jackknife,
    "bootstrap": polyad.bootstrap,
    "find_dependencies": lambda m, x: polyad.find_dependencies(x, m.rank),
    "audit": polyad.audit,
}
OF_FIT = {
    "uniqueness": lambda fit, x, _: polyad.uniqueness(fit),
    "core_consistency": lambda fit, x, _: polyad.core_consistency(fit, x),
    "outliers": lambda fit, x, _: polyad.outliers(fit, x),
    "project": lambda fit, x, _: fit.project(x),
    "export": lambda fit, x, folder: polyad.export(fit, folder / "fit.xlsx"),
    "report": lambda fit, x, folder: polyad.report(fit, x, folder / "report.html"),
}


def array(shape, rank, missing, task):
    """Peaks along the second mode that suit the task's model, with 3% noise."""
    rng = np.random.default_rng(1)
    factors = [rng.random((rank, size)) ** 2 for size in shape]
    if task == "closure":
        factors[0] /= factors[0].sum(axis=0)
    if task == "orthogonal":
        factors[2] = np.linalg.qr(factors[2].T)[0].T
    if task == "monotone":
        factors[2] = np.sort(factors[2] ** rng.uniform(0.2, 5, (rank, 1)))
        factors[2][::2] = factors[2][::2, ::-1]
    if task == "Paralind":
        factors[0][1] = factors[0][0]
    width = shape[1] / (rank + 3)
    drifts = task in ("Parafac2", "Mcr", "Shifted", "Warped")
    delays = drifts * width * rng.uniform(-0.4, 0.4, (shape[0], 1, 1))
    distance = (np.arange(shape[1])[:, None] - delays) / width - np.arange(2, rank + 2)
    peaks = np.exp(-2 * distance**2) * factors[0].T[:, None]
    values = (peaks @ khatri_rao(factors[2:])).reshape(shape)
    values += 0.03 * values.std() * rng.standard_normal(shape)
    return xr.DataArray(np.where(rng.random(shape) < missing, np.nan, values), name="X")


def one_pass(data, rank):
    """The time of one product of the array with a matrix of the model's width."""
    matrix = np.nan_to_num(data.values).reshape(-1, data.shape[-1])
    other = np.ones((data.shape[-1], rank))
    return quickest(lambda: matrix @ other, 1)[0]


class TooSlowError(BaseException):
    """Passes the handlers that a fit has for Ctrl-C and for faults."""


def timed(call, limit):
    """The seconds that a call takes, and its result."""

    def stop(*_):
        raise TooSlowError

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        began = time.perf_counter()
        result = call()
        return time.perf_counter() - began, result
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def quickest(call, limit):
    """The same for the quickest of up to five calls, which leaves out imports and compiling."""
    runs = [timed(call, limit)]
    while len(runs) < 5 and sum(took for took, _ in runs[1:]) < 0.3 and runs[-1][0] < 5:
        runs.append(timed(call, limit))
    return min(runs, key=lambda run: run[0])


def against(rival, data, model, ours, loss, limit):
    """How many times as long a peer takes. A mark says that it was stopped, or ended elsewhere."""
    allowed = min(MOST_RATIO * ours / rival.starts, limit)
    runs = []
    try:
        if rival.starts == 1:
            runs.append(quickest(lambda: rival.start(data, model, 0), 5 + allowed))
        while len(runs) < rival.starts and sum(took for took, _ in runs) < allowed:
            runs.append(timed(lambda: rival.start(data, model, len(runs)), allowed))
    except (TooSlowError, SystemError):  # Numba turns the first into the second.
        ratio = (sum(took for took, _ in runs) + allowed) / (len(runs) + 1) * rival.starts / ours
        return ratio, "+"
    except ZeroDivisionError:  # tensortools fails so on some arrays.
        return np.inf, ""
    excess = min(np.nansum((data.values - found) ** 2) for _, found in runs) / loss - 1
    mark = "↓" if excess < -1e-6 else "↑" if excess > 1e-3 else ""
    return np.mean([took for took, _ in runs]) * rival.starts / ours, mark


def cell(task, shape, limit, folder, alone):
    """The seconds, and in brackets how many times as long the fastest peer takes."""
    sizes, rank, missing = SHAPES[shape]
    data, rank = array(sizes, rank, missing, task), rank + (shape == "one too many")
    ratios = []
    try:
        if task in MODELS:
            model = MODELS[task](rank)
            took, fit = quickest(lambda: model.fit(data, progress=False), limit)
            peers = [own for own in rivals.OF_MODELS.get(task, []) if own.takes(data) and not alone]
            ratios = [against(own, data, model, took, fit.loss, limit) for own in peers]
        elif task in OF_DATA:
            took, _ = quickest(lambda: OF_DATA[task](Parafac(rank), data), limit)
        else:
            fit = Parafac(rank).fit(data, progress=False)
            # A copy remembers no verdict.
            took, _ = quickest(lambda: OF_FIT[task](replace(fit), data, folder), limit)
            if task in rivals.OF_FITS and not missing and not alone:
                ratios = [(quickest(rivals.OF_FITS[task](fit, data), limit)[0] / took, "")]
    except TooSlowError:
        return f"over {limit:g}"
    except polyad.InputError:
        return "refused"
    ratio, mark = min(ratios, default=(np.inf, ""))
    if ratio == np.inf:
        return f"{took:.2g}"
    return f"{took:.2g} ({ratio:.{int(ratio < 9.95)}f}×{mark})"


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[*MODELS, *OF_DATA, *OF_FIT])
    parser.add_argument("--limit", type=float, default=20.0)
    parser.add_argument("--shapes", type=lambda text: text.split(","), default=list(SHAPES))
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Seconds |", " | ".join(given.shapes), "|\n|---" + "|---" * len(given.shapes) + "|")
    passes = [one_pass(array(*SHAPES[name], ""), SHAPES[name][1]) for name in given.shapes]
    print("| one pass |", " | ".join(f"{own:.5f}" for own in passes), "|")
    for task in given.tasks:
        for rival in [] if given.alone else rivals.OF_MODELS.get(task, []):
            # Imports and compiling count for nobody.
            rival.start(array((4, 12, 5), 2, 0.0, task), MODELS[task](2), 0)
        cells = [cell(task, shape, given.limit, folder, given.alone) for shape in given.shapes]
        print(f"| {task} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
