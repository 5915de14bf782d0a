"""Choosing the ranks of models with a core, and of models other than plain PARAFAC."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import ConvexHull
from test_command_line import run  # noqa: F401
from test_paratuck2 import planted
from test_tucker import simulated

import polyad
from polyad import InputError, Tucker


@settings(max_examples=5)
@given(st.sampled_from([(1, 1, 1), (2, 2, 1), (3, 2, 2), (3, 3, 3)]), st.integers(0, 999))
def test_planted_ranks_at_the_ends_and_in_the_middle(ranks, seed):
    data = simulated((14, 12, 10), dict(enumerate(ranks)), 0.02, seed=seed)[0]
    choice = polyad.choose_rank(Tucker({0: 3, 1: 3, 2: 3}), data)
    assert choice.rank == dict(enumerate(ranks)) and len(choice.table) == 15
    assert choice.table["chosen"].idxmax() == ranks


def test_the_hull_is_that_of_scipy_and_the_scree_values_follow_from_it():
    data = polyad.simulate.planted((12, 10, 9), 3, congruence=0.5, noise=0.2).data
    table = polyad.choose_rank(Tucker(1), data, range(1, 5)).table
    points = table[["parameters", "explained"]].to_numpy()
    corners = ConvexHull(np.vstack([points, [points[:, 0].max(), 0]])).vertices
    assert set(corners) - {len(points)} == set(np.flatnonzero(table["on_hull"]))
    hull = table[table["on_hull"]].sort_values("parameters")
    slopes = np.diff(hull["explained"]) / np.diff(hull["parameters"])
    np.testing.assert_allclose(hull["scree"][1:-1], slopes[:-1] / slopes[1:], rtol=1e-2)


def test_listed_ranks_gaps_and_a_range_that_is_too_small():
    data = simulated((14, 12, 10), {1: 3, 2: 2}, missing=0.1)[0]
    listed = [{1: first, 2: second} for first in (2, 3, 4) for second in (1, 2, 3)]
    assert polyad.choose_rank(Tucker(1), data, listed).rank == {1: 3, 2: 2}
    assert "try larger" in repr(polyad.choose_rank(Tucker({1: 2, 2: 2}), data))


def test_paratuck2():
    assert polyad.choose_rank(polyad.Paratuck2(3), planted((2, 2), 0, 0.02)[0], starts=2).rank == (
        2,
        2,
    )


@pytest.mark.parametrize(
    ("model", "ranks", "message"),
    [
        (Tucker(30), None, "27,000 combinations"),
        (Tucker(1), [20], "none of the combinations"),
        (Tucker(1), [(1, 1, 1), (5, 2, 2)], "exceeds the product"),
        (Tucker(1), {0: 2}, "must list"),
        (Tucker(1, [[[1]]]), None, "candidate models"),
    ],
)
def test_bad_candidates(model, ranks, message):
    with pytest.raises(InputError, match=message):
        polyad.choose_rank(model, np.ones((8, 9, 7)), ranks)


def test_command(run, tmp_path):  # noqa: F811
    data = simulated((14, 12, 10), {0: 3, 1: 2, 2: 2})[0]
    xr.Dataset({"X": (("a", "b", "c"), data)}).to_netcdf("data.nc")
    (tmp_path / "tucker.toml").write_text('type = "tucker"\nranks = { a = 4, b = 3, c = 3 }')
    assert "Rank 3 × 2 × 2" in run("rank", "data.nc", "--model", "tucker.toml", "-o", "out")
    assert pd.read_csv("out/rank.csv", index_col=[0, 1, 2])["chosen"].idxmax() == (3, 2, 2)
    assert (tmp_path / "out" / "rank.png").stat().st_size > 1000


@pytest.mark.parametrize("setting", [{"preprocess": [polyad.Center()]}, {"offsets": [(1, 2)]}])
def test_a_baseline_that_the_model_removes_is_no_component(setting):
    data = polyad.simulate.planted((14, 10, 9), 2, noise=0.05).data
    data = data + 5 * float(data.std()) * np.random.default_rng(0).standard_normal(data.shape[1:])
    choice = polyad.choose_rank(polyad.Parafac(1, **setting), data, range(1, 4), starts=4)
    assert choice.rank == 2 and choice.table.loc[2, "core_consistency"] > 95
