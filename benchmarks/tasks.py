"""The arrays and models that are timed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import xarray as xr

import polyad
from polyad.simulate import fluorescence, planted

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
FIA = polyad.read_model(Path(__file__).resolve().parents[1] / "examples" / "fia.toml")


@dataclass(frozen=True)
class Task:
    """A fit, and for each peer the least ratio that is asked for (0 if none is)."""

    data: Callable[[], xr.DataArray]
    model: polyad.Model
    floors: dict[str, float] = field(default_factory=lambda: {"pyTensorlab": 0, "TensorLy": 0})


def real(name: str) -> xr.DataArray:
    return polyad.read(DATA / f"{name}.nc", "X")


def dorrit() -> xr.DataArray:
    data = real("dorrit")
    emission, excitation = data.emission, data.excitation
    return data.where((emission > excitation + 10) & (abs(emission - 2 * excitation) > 10))


def simulated(shape, rank, congruence, noise, floors=None, missing=0.0, constraints=None) -> Task:
    def data() -> xr.DataArray:
        return planted(shape, rank, congruence=congruence, noise=noise, missing=missing).data

    model = polyad.Parafac(rank, constraints=constraints)
    return Task(data, model) if floors is None else Task(data, model, floors)


def headline(tensorlab: float) -> dict[str, float]:
    return {"pyTensorlab": tensorlab, "TensorLy": 30, "pyttb": 30}


def fia(*modes: str) -> Task:
    model = polyad.Paralind({mode: FIA.model.dependencies[mode] for mode in modes})
    return Task(lambda: FIA.select(real("fia")), model, {"plain ALS": 40})


TASKS = {
    "amino": Task(lambda: real("amino"), polyad.Parafac(3), headline(3)),
    "swamp": simulated((50, 50, 50), 5, 0.9, 0.01, headline(4)),
    "large": simulated((300, 300, 300), 10, 0.5, 0.1, headline(4)),
    "dorrit": Task(dorrit, polyad.Parafac(4, constraints="nonneg"), {"TensorLy": 500}),
    "fia-sample": fia("sample"),
    "fia-sample-time": fia("sample", "time"),
    "tall": simulated((20000, 20, 15), 4, 0.5, 0.05),
    "flat": simulated((12, 2000, 500), 5, 0.5, 0.05),
    "four-way": simulated((30, 30, 30, 30), 6, 0.7, 0.05),
    "five-way": simulated((12, 14, 16, 10, 8), 4, 0.6, 0.05),
    "rank-15": simulated((100, 100, 100), 15, 0.7, 0.05),
    "rank-30": simulated((100, 100, 100), 30, 0.5, 0.1),
    "missing-40": simulated((60, 70, 50), 5, 0.6, 0.05, {"TensorLy": 0}, missing=0.4),
    "eem-300": Task(lambda: fluorescence(300, 5).data, polyad.Parafac(5), {"TensorLy": 0}),
    "il2": Task(lambda: real("il2"), polyad.Parafac(3, constraints="nonneg"), {"TensorLy": 0}),
}
