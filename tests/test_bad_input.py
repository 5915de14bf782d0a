"""Each fault is named before any fitting starts."""

import numpy as np
import pytest
import xarray as xr
from helpers import H13

import polyad
from polyad import Closure, Fixed, InputError, NonNeg, Parafac, Paralind, Smooth

X = xr.DataArray(
    np.random.default_rng(0).random((5, 6, 7)),
    {"sample": list("abcde"), "time": np.arange(6.0)},
    ("sample", "time", "channel"),
)
ONES = xr.ones_like(X)


def with_cell(array, value):
    array = array.copy()
    array[1, 2, 3] = value
    return array


@pytest.fixture
def no_fitting(monkeypatch):
    monkeypatch.setattr(
        "polyad.models.paralind_plan.solve", lambda *_: pytest.fail("a fit was started")
    )


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        (with_cell(X, np.inf), {}, "infinite.*sample 'b', time 2, channel 3"),
        (with_cell(X, -np.inf).where(X > 0.01), {}, "infinite"),
        (X.where(X > 0.9), {}, "too few observed cells.*parameters"),
        (X * np.nan, {}, "too few observed cells"),
        (X, {"weights": 0 * ONES}, "too few observed cells"),
        (X[:1, :1], {}, "too few observed cells for rank 2"),
        (0 * X, {}, "all zero"),
        (1e200 * X, {}, "too large"),
        (X[0], {}, "three or more modes"),
        (X[:0], {}, "no cells"),
        (X + 1j, {}, "real numbers"),
        (X.astype(str), {}, "real numbers"),
        ([[[1, 2], [3]]], {}, "regular array"),
        (X.to_dataset(name="X"), {}, "not a Dataset; pick one of 'X'"),
        (X.rename(time="component"), {}, "cannot be called 'component'"),
        (X, {"weights": with_cell(ONES, -1)}, "negative.*sample 'b', time 2, channel 3"),
        (X, {"weights": with_cell(ONES, np.inf)}, "infinite"),
        (X, {"weights": with_cell(ONES, np.nan)}, "NaN on observed cells"),
        (X, {"weights": np.ones(7)}, r"shape \(7,\)"),
        (X, {"weights": ONES[::-1]}, "labels of the weights.*'e' instead of 'a'"),
        (X, {"weights": ONES[:, :4]}, "labels of the weights.*4 levels instead of 6"),
        (X, {"weights": ONES.rename(time="day")}, "mode 'day'"),
        (X, {"starts": 0}, "starts must be"),
        (X, {"starts": 10**9}, "starts must be at most"),
        (X, {"seed": 1.5}, "seed must be"),
        (X, {"tol": -1}, "tol must be"),
        (X, {"max_iter": None}, "max_iter must be"),
        (X, {"progress": "yes"}, "progress must be"),
        (X, {"init": "svd"}, "init must be"),
        (X, {"init": {0: np.ones((5, 3))}}, r"init.*\(5, 2\)"),
        (X, {"init": {0: X[::-1, :2, 0].drop_vars("time")}}, "labels of init"),
        (np.broadcast_to(1.0, (10**5,) * 3), {}, "too large for memory"),
        (xr.DataArray(np.broadcast_to(np.float32(1), (10**5,) * 3)), {}, "too large for memory"),
    ],
)
def test_bad_data_and_settings(data, arguments, message, no_fitting):
    with pytest.raises(InputError, match=message):
        Parafac(2).fit(data, **arguments)


def test_a_search_too_large_for_memory(no_fitting):
    with pytest.raises(
        InputError, match="1000 components from 2000 starts is too large for memory"
    ):
        Parafac(1000).fit(np.ones((100, 100, 100)), starts=2000)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: Parafac(0), "rank must be"),
        (lambda: Parafac(2.5), "rank must be"),
        (lambda: Parafac(10**9), "limit"),
        (lambda: Parafac(2, algorithm="best"), "unknown algorithm 'best'; choose from auto"),
        (lambda: Parafac(2, constraints="positive"), "unknown constraint 'positive'.*nonneg"),
        (lambda: Parafac(2, constraints="fixed"), "needs the setting 'values'"),
        (lambda: Parafac(2, constraints={"tme": "nonneg"}), "unknown mode 'tme'.*'time'"),
        (lambda: Parafac(2, constraints={3: "nonneg"}), "unknown mode 3"),
        (lambda: Parafac(2, constraints={0: "nonneg", "sample": "closure"}), "one mode twice"),
        (lambda: Parafac(2, sample_mode="subject"), "unknown mode 'subject'"),
        (lambda: Parafac(2, constraints=NonNeg(components=[2])), "component 2.*0 to 1"),
        (lambda: Paralind({}), "at least one mode"),
        (lambda: Paralind({"day": H13}), "unknown mode 'day'"),
        (lambda: Paralind({0: H13.T}), r"shape \(4, 3\).*transposed"),
        (lambda: Paralind({0: [1, 1]}), "matrix, not of shape"),
        (lambda: Paralind({0: [[1, 1], [1]]}), "rows of equal length"),
        (lambda: Paralind({0: H13, 1: np.eye(3)}), "shapes differ"),
        (lambda: Paralind({0: [[1, 1, 1], [2, 2, 2]]}), "2 rows but rank 1"),
        (lambda: Paralind({0: [[1, 0, 0], [0, 1, 0]]}), "column 2 of H is all zero"),
        (lambda: Paralind({0: [[1, np.inf]]}), "infinite"),
        (lambda: Paralind({0: polyad.groups([2, 0])}), "size of groups"),
        (lambda: Paralind({0: H13}, constraints={0: "unimodal"}), "mixes profiles"),
        (lambda: Paralind({0: H13}, constraints={0: "orthogonal"}), "cannot be Orthogonal"),
        (lambda: Parafac(2, constraints={0: ["orthogonal", "nonneg"]}), "only constraint"),
        (lambda: Parafac(6, constraints={0: "orthogonal"}), "5 levels, too few"),
        (lambda: Parafac(2, constraints={0: ["unimodal", "smooth"]}), "cannot share"),
        (lambda: Parafac(2, constraints={0: ["unimodal", "monotone"]}), "same profile"),
        (lambda: Parafac(2, constraints={1: Smooth(5)}), "at least 9 levels"),
        (lambda: Parafac(2, constraints={1: Smooth([7.0])}), "inside mode 'time'"),
        (lambda: Parafac(2, constraints={0: Fixed(np.ones((4, 2)))}), r"shape \(5, 2\)"),
        (lambda: Parafac(2, constraints={0: Fixed(X[::-1, :2, 0])}), "labels of Fixed"),
        (lambda: Parafac(2, constraints={0: [Fixed(-np.ones((5, 2))), "nonneg"]}), "contradict"),
        (lambda: Parafac(2, constraints={0: [Fixed(np.ones((5, 2))), Closure()]}), "contradict"),
        (lambda: Paralind({0: H13}, constraints={0: Fixed(np.ones((5, 4)))}), "contradict"),
        (lambda: Parafac(2, constraints={1: [Fixed(X[0, :, :2]), Smooth(0)]}), "no spline"),
    ],
)
def test_bad_models(model, message, no_fitting):
    with pytest.raises(InputError, match=message):
        model().fit(X)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (X[:, ::-1], "labels of the new samples.*'time'.*5 instead of 0"),
        (X.assign_coords(time=X.time + 1e-6), "labels of the new samples"),
        (X[:, :5], "5 levels instead of 6"),
        (X.values[:, :, :3], "3 levels instead of 7"),
        (X.values[0, 0], "1 modes"),
        (X.rename(time="day"), "modes of the new samples do not match"),
        (with_cell(X, np.inf), "infinite"),
        (X * np.nan, "too few observed cells"),
    ],
)
def test_bad_new_samples(new, message):
    with pytest.raises(InputError, match=message):
        Parafac(1).fit(X).project(new)
