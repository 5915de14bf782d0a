"""Plain, slow computations that the tests compare Polyad with."""

from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import least_squares

import polyad

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "examples"
DATA = ROOT.parent / "shared" / "data"

# The dependency matrices of Bro et al. (2009), by equation.
H10 = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1]], float)
H13 = np.array([[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 0]], float)
H14 = np.column_stack([np.eye(4), [1, 1, 0, 0], [1, 0, 1, 1]])
H17 = np.array([[1, 1, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0], [0, 0, 0, 0, 1, 1]], float)
H19 = np.array(
    [[1, -1, 0, 0, 0, 0], [0, 0, 1, -1, 0, 0], [0, 0, 0, 0, 1, -1], [0, 1, 0, 1, 0, 1]], float
)


def real_path(name):
    path = DATA / f"{name}.nc"
    if not path.exists():
        pytest.skip(f"the public data set {name}.nc is not in ../shared/data")
    return path


def real(name, variable="X"):
    return polyad.read(real_path(name), variable)


def outer(loadings):
    order = len(loadings)
    operands = [part for mode, own in enumerate(loadings) for part in (own, [mode, order])]
    return np.einsum(*operands, list(range(order)))


def values(fit):
    return [own.values for own in fit.loadings.values()]


def loss_of(data, loadings, weights=1.0):
    return np.nansum(weights * (np.asarray(data) - outer(loadings)) ** 2)


def unpack(vector, shapes):
    edges = np.cumsum([np.prod(shape) for shape in shapes])[:-1]
    return [part.reshape(shape) for part, shape in zip(np.split(vector, edges), shapes)]


def scipy_optimum(data, profiles, matrices=None, weights=1.0, lowest=-np.inf):
    """The loss that SciPy's general solver reaches from the given profiles."""
    data, shapes = np.asarray(data), [own.shape for own in profiles]
    matrices = matrices or [np.eye(shape[1]) for shape in shapes]

    def residuals(vector):
        loadings = [own @ H for own, H in zip(unpack(vector, shapes), matrices)]
        return np.nan_to_num(np.sqrt(weights) * (data - outer(loadings))).ravel()

    start = np.concatenate([own.ravel() for own in profiles])
    tight = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-12, "max_nfev": 200}
    return 2 * least_squares(residuals, start, bounds=(lowest, np.inf), **tight).cost


def assert_same_loadings(first, second, tolerance=1e-6):
    for a, b in zip(values(first), values(second)):
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.nanmax(abs(b)))


def assert_identical(found, expected):
    """Two fits, or two results with a table, are the same in every digit and label."""
    assert repr(found) == repr(expected)
    if hasattr(expected, "table"):
        assert found.table.equals(expected.table)
        if not hasattr(expected, "fit"):
            return
        found, expected = found.fit, expected.fit
    assert (repr(found.model), found.record) == (repr(expected.model), expected.record)
    assert found.scores.identical(expected.scores)
    np.testing.assert_equal(dict(found.arrays), dict(expected.arrays))
