"""Time Polyad's default call beside each peer, check the losses, and print the ratios."""

import argparse
import sys
import time
import warnings
from statistics import median

import numpy as np

from benchmarks import waiting
from benchmarks.peers import ONE_CALL, PEERS
from benchmarks.tasks import TASKS, Task
from polyad import InputError

STARTS = 10
LOSS_MARGIN = 1e-6


def timed(call, runs: int, budget: float) -> tuple[list[float], list]:
    """The times and results of up to ``runs`` calls, as many as begin within ``budget`` seconds."""
    time.sleep(0.5)  # The last library's threads spin for a moment.
    times, results = [], []
    while len(times) < runs and sum(times) < budget:
        began = time.perf_counter()
        results.append(call(len(times)))
        times.append(time.perf_counter() - began)
    return times, results


def loss(values: np.ndarray, loadings: list[np.ndarray]) -> float:
    """The residual sum of squares, computed in one way for every contestant."""
    operands = [part for mode, own in enumerate(loadings) for part in (own, [mode, values.ndim])]
    model = np.einsum(*operands, list(range(values.ndim)), optimize=True)
    return float(np.nansum((values - model) ** 2))


def compare(name: str, task: Task, budget: float) -> bool:
    """Print one row for each peer, and say whether every floor and loss was met."""
    data, model = task.data(), task.model
    model.fit(data, progress=False)
    times, fits = timed(lambda seed: model.fit(data, seed=seed, progress=False), 21, 3.0)
    ours = median(times)
    our_loss = loss(data.values, [own.values for own in fits[0].loadings.values()])
    passed = True
    for peer, floor in task.floors.items():
        run = PEERS[peer]
        if peer in ONE_CALL:
            run(data, model, 0)
            times, found = timed(lambda seed, run=run: run(data, model, seed), 21, min(budget, 5))
            theirs, how = median(times), "one call"
        else:
            times, found = timed(lambda seed, run=run: run(data, model, seed), STARTS, budget)
            theirs = STARTS * sum(times) / len(times)
            how = "ten starts" + (f", from {len(times)}" if len(times) < STARTS else "")
        excess = min(loss(data.values, loadings) for loadings in found) / our_loss - 1
        faults = ["too slow"] * (theirs / ours < floor) + ["higher loss"] * (excess < -LOSS_MARGIN)
        passed &= not faults
        print(
            f"| {name} | {ours:.4f} | {peer} ({how}) | {theirs:.3f} | {theirs / ours:.1f}× | "
            f"{f'{floor}×' if floor else ''} | {excess:+.0e} {' and '.join(faults).upper()}|",
            flush=True,
        )
    return passed


def main() -> None:
    choices = [*TASKS, "waiting"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of {', '.join(choices)}; all by default")
    parser.add_argument(
        "--budget", type=float, default=10.0, help="seconds after which a peer gets no more starts"
    )
    arguments = parser.parse_args()
    chosen = arguments.tasks or choices
    if unknown := set(chosen) - set(choices):
        parser.error(f"unknown task {unknown.pop()!r}")
    warnings.filterwarnings("ignore", module="tensorly|pyttb|pytensorlab")
    # Import the peers and let them compile before anything is timed.
    small = TASKS["five-way"]
    for peer in {peer for name in chosen if name in TASKS for peer in TASKS[name].floors}:
        if peer != "plain ALS":
            PEERS[peer](small.data()[..., 0, 0], small.model, 0)
    print("| Task | Polyad, s | Peer | Peer, s | Ratio | Floor | Peer's loss / ours − 1 |")
    print("|---|---|---|---|---|---|---|")
    passed = True
    for name in chosen:
        try:
            passed &= compare(name, TASKS[name], arguments.budget) if name in TASKS else True
        except InputError as error:
            print(f"| {name} | skipped: {error} |")
    if "waiting" in chosen:
        passed &= waiting.report()
    sys.exit(0 if passed else "A floor or a limit was missed.")


if __name__ == "__main__":
    main()
