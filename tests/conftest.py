import os

# Test processes run side by side, so each gets one core. This must precede NumPy's import.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import matplotlib
import numpy as np
import pytest
from helpers import EXAMPLES, outer, real
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def base_loadings():
    rng = np.random.default_rng(0)
    return [rng.random((size, 3)) for size in (12, 15, 10)]


@pytest.fixture
def base(base_loadings):
    """An exact rank-3 array."""
    return outer(base_loadings)


@pytest.fixture
def noisy(base):
    return base + 0.02 * np.random.default_rng(1).standard_normal(base.shape)


@pytest.fixture(scope="session")
def fia():
    import polyad

    return polyad.read_model(EXAMPLES / "fia.toml").select(real("fia"))


@pytest.fixture
def no_pages(monkeypatch):
    """Spare `polyad fit` its report and plot, which take most of its time."""
    monkeypatch.setattr("polyad.cli.outputs._written", lambda path, write: False)
