"""What offsets and optimal scaling cost, and with ``recovery``, what they find."""

import argparse
import sys
import warnings
from statistics import median
from timeit import repeat

import numpy as np
import xarray as xr

import polyad
from polyad import OptimalScaling, Parafac
from polyad.simulate import congruence

SHAPE, LARGER, CUBE = (100, 50, 20), (1000, 50, 20), (200, 200, 200)
ORDINAL = Parafac(3, scaling=OptimalScaling("ordinal", within=1))
CASES = {"continuous": 0.99, "floor": 0.99, "five categories": 0.97}
ARRAYS = 20


class Truth:
    """Three components and 2% noise."""

    def __init__(self, shape, draw: str, seed: int = 0) -> None:
        self.rng = rng = np.random.default_rng(seed)
        self.loadings = [xr.DataArray(getattr(rng, draw)(size=(size, 3))) for size in shape]
        clean = np.einsum("ir,jr,kr->ijk", *(own.values for own in self.loadings))
        self.noise = np.sqrt(2 / 98 * np.mean(clean**2)) * rng.standard_normal(shape)
        self.data = clean + self.noise

    def with_offsets(self, terms):
        """The data plus offsets of their own size."""
        shapes = [[n if m in term else 1 for m, n in enumerate(self.data.shape)] for term in terms]
        return self.data + self.data.std() * sum(map(self.rng.standard_normal, shapes))

    def recoded(self, case: str):
        """The data after exp, cube and arctan in turn, on the slabs of the second mode."""
        data = self.data / self.data.std(axis=(0, 2), keepdims=True)
        for place, slab in enumerate(data.transpose(1, 0, 2)):
            if case == "floor":
                slab[:] = np.maximum(slab, np.quantile(slab, 0.3))
            if case == "five categories":
                slab[:] = np.digitize(slab, np.quantile(slab, [0.1, 0.45, 0.7, 0.93]))
            slab[:] = [np.exp, lambda x: x**3, np.arctan][place % 3](slab)
        return data


def seconds(model, data) -> float:
    """The median time of a warm fit."""
    model.fit(data, progress=False)
    return median(repeat(lambda: model.fit(data, progress=False), number=1, repeat=3))


def speed() -> bool:
    """Print each cost as a multiple of the plain fit, and say whether all are within the limit."""
    print(
        "| Fit of 100 × 50 × 20 | Seconds | × plain, same data | × plain, no distortion | Limit |"
    )
    print("|---|---|---|---|---|")
    truth, ratios = Truth(SHAPE, "normal"), []

    def row(name, model, data, clean, limit):
        own, plain = seconds(model, data), seconds(Parafac(3), data)
        print(
            f"| {name} | {own:.3f} | {own / plain:.1f} | {own / clean:.1f} | {limit} |", flush=True
        )
        ratios.append(own / min(plain, clean) / limit)

    for share in (0, 0.2):
        gaps = np.where(truth.rng.random(SHAPE) < share, np.nan, 0)
        clean = seconds(Parafac(3), truth.data + gaps)
        for terms in ([(1, 2)], [(0,)], [(0,), (1, 2)]):
            data = truth.with_offsets(terms) + gaps
            row(f"Offsets {terms}, {share:.0%} missing", Parafac(3, offsets=terms), data, clean, 2)
    clean = seconds(Parafac(3), truth.data)
    for case in CASES:
        row(f"Ordinal, {case}", ORDINAL, truth.recoded(case), clean, 30)
    cube = Truth(CUBE, "normal")
    clean = seconds(Parafac(3), cube.data)
    for terms in ([(1, 2)], [(0,)]):
        row(f"Offsets {terms}, 200³", Parafac(3, offsets=terms), cube.with_offsets(terms), clean, 2)
    small, large = (
        seconds(ORDINAL, Truth(s, "normal").recoded("continuous")) for s in (SHAPE, LARGER)
    )
    print(f"\nTen times the cells take {large / small:.1f} times as long; n log n allows 12.")
    return max(ratios) <= 1 and large / small <= 12


def recovery() -> bool:
    """Print how often planted loadings come back, and say whether that is 9 times in 10."""
    print(f"| Loadings | Data | Target | Reached, of {ARRAYS} | Median | Least |")
    print("|---|---|---|---|---|---|")
    reached = []

    def row(draw, case, target, found):
        reached.append(sum(own >= target for own in found))
        print(
            f"| {draw}",
            case,
            target,
            reached[-1],
            f"{median(found):.3f} | {min(found):.3f} |",
            sep=" | ",
        )

    for draw in ("laplace", "normal", "exponential"):
        truths = [Truth((45, 9, 12), draw, seed) for seed in range(ARRAYS)]
        for case, target in CASES.items():
            fits = [ORDINAL.fit(truth.recoded(case), progress=False) for truth in truths]
            row(draw, case, target, [congruence(*pair, [0, 2]).min() for pair in zip(truths, fits)])
        found = []
        for truth in truths:
            data = truth.with_offsets([(1, 2)])
            data[truth.rng.random(data.shape) < 0.2] = np.nan
            found.append(congruence(truth, Parafac(3, offsets=[(1, 2)]).fit(data), [1, 2]).min())
        row(draw, "offsets, 20% missing", 0.99, found)
    return min(reached) >= 0.9 * ARRAYS


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", choices=["speed", "recovery"], default="speed")
    warnings.simplefilter("ignore", polyad.ConvergenceWarning)
    sys.exit(not {"speed": speed, "recovery": recovery}[parser.parse_args().study]())
