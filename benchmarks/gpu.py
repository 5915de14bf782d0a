"""Time PARAFAC of a large cube on a GPU, beside the CPU and beside TensorLy on PyTorch."""

import argparse
import sys
import time
from importlib.util import find_spec
from statistics import median

import torch

import polyad
from benchmarks.peers import TOL

STARTS = 10
MOST_SECONDS, LEAST_RATIO, LOSS_MARGIN = 0.1, 50, 1e-6


def cube(size: int, rank: int, nonneg: bool = False, congruence: float = 0.5, noise: float = 0.1):
    """The recipe of ``simulate.planted`` on the GPU, or half-normal loadings with exact zeros."""
    settings = {"device": "cuda", "dtype": torch.float64}
    torch.manual_seed(0)
    overlap = torch.linalg.cholesky((1 - congruence) * torch.eye(rank, **settings) + congruence).T
    drawn = torch.randn(3, size, rank, **settings)
    a, b, c = drawn.clamp(min=0) if nonneg else torch.linalg.qr(drawn)[0] @ overlap
    clean = (a @ (b[:, None] * c).reshape(-1, rank).T).reshape(size, size, size)
    spread = float((noise / (1 - noise) * clean.square().mean()).sqrt())
    return clean.add_(torch.randn_like(clean), alpha=spread)


def timed(call, runs: int):
    """The median time of some calls with different seeds, and their results."""
    times, results = [], []
    for seed in range(runs):
        torch.cuda.synchronize()
        began = time.perf_counter()
        results.append(call(seed))
        torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return median(times), results


def ours(name: str, model, data, runs: int, **settings) -> tuple[float, float]:
    """Print and return the time and the highest loss of the default call, after a first one."""
    first = timed(lambda seed: model.fit(data, progress=False, **settings), 1)[0]
    took, fits = timed(lambda seed: model.fit(data, seed=seed, progress=False, **settings), runs)
    loss = max(fit.loss for fit in fits)
    print(f"| {name} | {took:.3f} | {first:.3f} | {loss:.12g} |", flush=True)
    return took, loss


def peer(data, rank: int, starts: int) -> tuple[float, float]:
    """TensorLy's time for ten random starts, and its best loss."""
    import tensorly
    from tensorly.decomposition import parafac

    tensorly.set_backend("pytorch")

    def run(seed: int, steps: int = 1000):
        return parafac(data, rank, steps, init="random", random_state=seed, tol=TOL)

    run(0, 2)
    took, (found,) = timed(lambda _: [run(seed) for seed in range(starts)], 1)
    loss = min(float((tensorly.cp_to_tensor(own) - data).square_().sum()) for own in found)
    took *= STARTS / starts
    print(f"| TensorLy on PyTorch, ten starts (from {starts}) | {took:.3f} | | {loss:.12g} |")
    return took, loss


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1000)
    parser.add_argument("--rank", type=int, default=20)
    parser.add_argument("--peer-starts", type=int, default=STARTS)
    given = parser.parse_args()
    model, data = polyad.Parafac(given.rank), cube(given.size, given.rank)
    print(f"{torch.cuda.get_device_name()}: {given.size}³, rank {given.rank}, float64")
    print("| Fit | Seconds | First call | Loss |\n|---|---|---|---|")
    took, loss = ours("On the device, PyTorch", model, data, 11)
    if find_spec("cupy"):
        import cupy

        ours("On the device, CuPy", model, cupy.from_dlpack(data), 11)
        cupy.get_default_memory_pool().free_all_blocks()
    host = data.cpu().numpy()
    ours('From host memory, device="cuda"', model, host, 3, device="cuda")
    cpu_loss = ours("On the CPU", model, host, 1)[1]
    peer_took, peer_loss = peer(data, given.rank, given.peer_starts)
    data[torch.rand_like(data) < 0.2] = torch.nan
    ours("On the device, 20% missing", model, data, 3)
    del data
    nonneg = polyad.Parafac(given.rank, constraints="nonneg")
    ours("On the device, non-negative", nonneg, cube(given.size, given.rank, nonneg=True), 3)
    checks = {
        f"{took:.3f} s, at most {MOST_SECONDS}": took <= MOST_SECONDS,
        f"{peer_took / took:.0f}× TensorLy, at least {LEAST_RATIO}": peer_took > LEAST_RATIO * took,
        f"loss / the CPU's − 1 = {loss / cpu_loss - 1:.0e}": abs(loss / cpu_loss - 1) < LOSS_MARGIN,
        f"loss / TensorLy's − 1 = {loss / peer_loss - 1:.0e}": loss / peer_loss - 1 < LOSS_MARGIN,
    }
    for text, met in checks.items():
        print("met:" if met else "MISSED:", text)
    return int(not all(checks.values()))


if __name__ == "__main__":
    sys.exit(main())
