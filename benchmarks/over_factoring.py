"""The over-factoring study of Simonacci, Gallo and Ciavolino (2019), with the default fit added.

It prints a table for each factor of the design, and draws the results by size.
"""

import argparse
import os
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import groupby, product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import polyad
from polyad.engine.steppers import Stepper
from polyad.files import replacing
from polyad.models.multilinear.health import DEGENERATE_COSINE, triple_cosines

ARRAYS = {20: 54, 50: 36, 100: 12, 200: 3}
"""How many arrays of each size."""
CONGRUENCES, NOISES, HETEROSCEDASTIC = (0.3, 0.5, 0.7), (0.15, 0.2, 0.25), (0.0, 0.1, 0.2)
RANKS, SURPLUS = (3, 5), (0, 1, 2)
RECOVERED = 0.95
SPELL = 10
"""A path is degenerate for a time if a pair cancels for this many steps in a row."""
PAPERS_RULE = {"tol": 1e-8, "max_iter": 1000}
METHODS = {
    "ALS": polyad.Als(accelerate=False),
    "INT": polyad.Int(),
    "INT-2": polyad.Int2(),
    "default": polyad.Auto(),
}


class Recorder(Stepper):
    """Another stepper, noting the leading start's factors at each step."""

    def __init__(self, inner: Stepper, path: list) -> None:
        self.inner, self.path, self.learn, self.keep = inner, path, inner.learn, inner.keep

    @property
    def patience(self) -> int:
        return self.inner.patience

    def propose(self, point, negligible):
        best = point.loss.argmin()
        self.path.append([factor[best] for factor in point.state])
        return self.inner.propose(point, negligible)


def recording(algorithm, path: list):
    """The same algorithm, leaving its way in ``path``."""

    class Recording(type(algorithm)):
        def stepper(self, problem, point, near):
            return Recorder(super().stepper(problem, point, near), path)

    return Recording(**algorithm.settings())


def longest_spell(path: list) -> int:
    """The most steps in a row in which some pair of components cancels."""
    cancelling = (triple_cosines(factors).min() < DEGENERATE_COSINE for factors in path)
    return max((len(list(steps)) for flag, steps in groupby(cancelling) if flag), default=0)


@dataclass(frozen=True)
class Case:
    size: int
    congruence: float
    noise: float
    heteroscedastic: float
    rank: int
    seed: int


def cases(arrays: dict[int, int], seed: int) -> list[Case]:
    """The conditions of each size's arrays, in an order that keeps any number of them balanced."""
    found = []
    for size, count in arrays.items():
        for n in range(count):
            levels = (
                CONGRUENCES[n % 3],
                NOISES[(n + n // 3) % 3],
                HETEROSCEDASTIC[(n + 2 * (n // 3) + n // 9) % 3],
                RANKS[n % 2],
            )
            own = np.random.SeedSequence([seed, size, n]).generate_state(1)[0]
            found.append(Case(size, *levels, int(own)))
    return found


def run(case: Case, methods: list[str]) -> list[dict]:
    """Fit one array with every method and surplus rank."""
    planted = polyad.simulate.planted(
        (case.size,) * 3,
        case.rank,
        congruence=case.congruence,
        noise=case.noise,
        heteroscedastic=case.heteroscedastic,
        seed=case.seed,
    )
    rows = []
    for surplus, method in product(SURPLUS, methods):
        rank, path = case.rank + surplus, []
        # Given loadings make one start on the real data, and the same one for all three methods.
        start = list(np.random.default_rng(case.seed).standard_normal((3, case.size, rank)))
        options = {} if method == "default" else {"init": start, **PAPERS_RULE}
        model = polyad.Parafac(rank, algorithm=recording(METHODS[method], path))
        with warnings.catch_warnings(action="ignore", category=polyad.ConvergenceWarning):
            began = time.perf_counter()
            fit = model.fit(planted.data, progress=False, **options)
            seconds = time.perf_counter() - began
        recovered = bool(polyad.simulate.congruence(planted, fit).min() >= RECOVERED)
        if not surplus and method == "default":
            recoverable = recovered
        rows.append(
            {
                **vars(case),
                "surplus": surplus,
                "method": method,
                "recovered": recovered,
                "steps": int(fit.starts.iterations[fit.record.winner]),
                "seconds": seconds,
                "temporary": recovered and longest_spell(path) >= SPELL,
                "capped": fit.stop_reason == "max_iter",
                "named": len(fit.surplus) == surplus,
            }
        )
    return [{**row, "recoverable": recoverable} for row in rows]


def summary(results: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Recovery over all arrays; the other shares over those that the true rank can recover."""
    every = results.groupby([*by, "method"], observed=True)
    fair = results[results.recoverable].groupby([*by, "method"], observed=True)
    return pd.DataFrame(
        {
            "fits": every.size(),
            "recovered, %": 100 * every.recovered.mean(),
            "permanent, %": 100 - 100 * fair.recovered.mean(),
            "temporary, %": 100 * fair.temporary.mean(),
            "named, %": 100 * fair.named.mean(),
            "capped, %": 100 * every.capped.mean(),
            "steps": every.steps.median(),
            "seconds": every.seconds.median(),
        }
    )


def show(table: pd.DataFrame) -> None:
    names = [*table.index.names, *table.columns]
    print(f"\n| {' | '.join(names)} |\n|{'---|' * len(names)}")
    for keys, (*rounded, seconds) in zip(table.index, table.to_numpy()):
        cells = [*map(str, keys), *(f"{value:.0f}" for value in rounded), f"{seconds:.3g}"]
        print(f"| {' | '.join(cells)} |")


def draw(results: pd.DataFrame, path: Path) -> None:
    """One row of panels for each surplus rank, and one column for each measure."""
    table = summary(results, ["surplus", "size"])
    titles = {
        "recovered, %": "Recovered, %",
        "permanent, %": "Permanent degeneracies, %",
        "temporary, %": "Temporary degeneracies, %",
        "steps": "Steps (median)",
        "seconds": "Seconds (median)",
    }
    figure, sizes = Figure(figsize=(13, 7), layout="constrained"), sorted(set(results["size"]))
    grid = figure.subplots(len(SURPLUS), len(titles), sharex=True, sharey="col")
    for row, surplus in zip(grid, SURPLUS):
        row[0].set_ylabel(f"True rank + {surplus}")
        for ax, (column, title) in zip(row, titles.items()):
            lines = table.loc[surplus, column].unstack()
            for place, (method, marker) in enumerate(zip(lines, "os^D")):
                # A small offset keeps equal results visible.
                beside = lines.index * 1.04 ** (place - 1.5)
                ax.plot(beside, lines[method], marker=marker, markersize=4, label=method)
            ax.set(xscale="log", title=title if surplus == SURPLUS[0] else "")
            ax.set(**({"ylim": (-4, 104)} if "%" in column else {"yscale": "log"}))
            ax.set_xticks(sizes, [f"{size}³" for size in sizes])
            ax.set_xticks([], minor=True)
            ax.grid(alpha=0.3)
    figure.supxlabel("Size of the array")
    grid[0, 0].legend(loc="lower right")
    with replacing(path) as temporary:
        figure.savefig(temporary, format="png", dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.over_factoring", description=__doc__
    )
    parser.add_argument("--times", type=float, default=1, help="multiply the number of arrays")
    parser.add_argument("--sizes", type=int, nargs="+", choices=ARRAYS, default=list(ARRAYS))
    parser.add_argument("--default-only", action="store_true", help="skip ALS, INT and INT-2")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--plot", type=Path, default=Path("over-factoring.png"), help="a PNG file")
    arguments = parser.parse_args()
    if not arguments.plot.parent.is_dir():
        parser.error(f"there is no folder {arguments.plot.parent} for the plot")
    if not arguments.times > 0 or arguments.workers < 1 or arguments.seed < 0:
        parser.error("--times and --workers must be positive, and --seed not negative")
    methods = ["default"] if arguments.default_only else list(METHODS)
    arrays = {size: int(np.ceil(ARRAYS[size] * arguments.times)) for size in arguments.sizes}
    # The largest go first, so that the workers finish together.
    todo = sorted(cases(arrays, arguments.seed), key=lambda case: -case.size)
    with ProcessPoolExecutor(arguments.workers, initializer=_one_thread) as pool:
        found = pool.map(run, todo, [methods] * len(todo))
        results = pd.DataFrame([row for rows in found for row in rows])
    results["method"] = pd.Categorical(results.method, methods)
    show(summary(results, ["surplus"]))
    show(summary(results[results.surplus == 0], ["surplus", "size"]))
    print("\nWith one or two components too many:")
    for factor in "size", "congruence", "noise", "heteroscedastic":
        show(summary(results[results.surplus > 0], [factor]))
    draw(results, arguments.plot)
    print(f"\nThe plot is in {arguments.plot}.")


def _one_thread() -> None:
    threadpool_limits(1)


if __name__ == "__main__":
    main()
