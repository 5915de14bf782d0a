"""Choosing the number of components, in Python and on the command line."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import H10, real
from hypothesis import given, settings
from hypothesis import strategies as st
from test_command_line import run  # noqa: F401

import polyad
from polyad import InputError, Parafac, Paralind, groups
from polyad.simulate import planted


@settings(max_examples=12)
@given(
    st.integers(2, 6),
    st.sampled_from([0.0, 0.4, 0.7]),
    st.sampled_from([(20, 20, 20), (14, 30, 12), (9, 8, 10, 8)]),
    st.integers(0, 10**6),
)
def test_planted_rank(rank, congruence, shape, seed):
    data = planted(shape, rank, congruence=congruence, noise=0.1, seed=seed).data
    assert polyad.choose_rank(Parafac(1), data, range(1, 8)).rank == rank


@pytest.mark.parametrize("ranks", [range(1, 9), range(1, 5), [3, 4, 5]])
def test_amino(ranks):
    choice = polyad.choose_rank(Parafac(1), real("amino"), ranks)
    assert choice.rank == 3 and choice.fit.loss == pytest.approx(1445109.78)
    assert list(choice.skipped) == ["split-half"] and "core consistency" in choice.reason
    assert choice.conflicts[0].startswith("Rank 4 gains more than noise")
    assert choice.table.index.tolist() == list(ranks) and choice.table["chosen"].idxmax() == 3


@pytest.mark.parametrize(
    "spoilt", [{}, {"noise": 0.05, "missing": 0.3}, {"heteroscedastic": 0.1}], ids=str
)
def test_exact_data_gaps_and_uneven_noise(spoilt):
    data = planted((14, 15, 12), 3, congruence=0.4, **spoilt).data
    assert polyad.choose_rank(Parafac(1), data, range(1, 6)).rank == 3


def test_settings_of_the_model_and_weights_hold():
    data = polyad.simulate.fluorescence(8, 2).data[:, ::4, ::2].transpose("emission", ...)
    model = Parafac(7, constraints="nonneg", sample_mode="sample")
    choice = polyad.choose_rank(model, data, range(1, 4), weights=1 / data.emission)
    assert choice.model == Parafac(2, constraints="nonneg", sample_mode="sample")
    assert choice.fit.weights is not None and not choice.skipped


def test_paralind_candidates():
    data = planted((14, 15, 12), dependencies={0: H10}, congruence=0.3, noise=0.02).data
    sizes = [[1, 2], [2, 2], [1, 1, 2], [1, 2, 2]]
    models = [*(Paralind({0: groups(own)}) for own in sizes), Parafac(4)]
    choice = polyad.choose_rank(models[0], data, models)
    assert choice.model == models[2] and choice.rank == 4
    assert choice.reason.startswith("Candidate 2")


def test_it_says_when_the_answer_is_not_among_the_candidates():
    data = planted((14, 15, 12), 4, noise=0.05).data
    assert "try larger" in repr(polyad.choose_rank(Parafac(1), data, [1, 2, 3]))
    noise = np.random.default_rng(0).standard_normal((10, 11, 12))
    choice = polyad.choose_rank(Parafac(1), noise, [1, 2, 3])
    assert choice.rank == 1 and choice.reason.startswith("No candidate")


def test_workers_and_units_change_nothing():
    data = planted((12, 10, 9), 2, noise=0.1).data
    one, three, scaled = (
        polyad.choose_rank(Parafac(1), data * unit, range(1, 4), workers=workers)
        for unit, workers in ((1, 1), (1, 3), (1e30, 1))
    )
    assert repr(one) == repr(three) and one.table.equals(three.table)
    pd.testing.assert_series_equal(one.table.loc[2], scaled.table.loc[2], rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "ranks", "message"),
    [
        (Parafac(1), 4, "must list"),
        (Parafac(1), [], "must list"),
        (Parafac(1), [0, 1], "whole number"),
        (Parafac(1), [1, 500], "rank 500"),
        (Paralind({0: H10}), [3, 4], "candidate models"),
    ],
)
def test_bad_candidates(model, ranks, message):
    with pytest.raises(InputError, match=message):
        polyad.choose_rank(model, planted((8, 9, 7), 2).data, ranks)


def test_command(run, tmp_path):  # noqa: F811
    data = planted((12, 10, 9), dependencies={0: groups([1, 2])}, noise=0.02).data
    xr.Dataset({"X": data}).to_netcdf("data.nc")
    assert "Rank 3 is" in run("rank", "data.nc", "--ranks", "1,2-4", "-o", "out")
    assert pd.read_csv("out/rank.csv", index_col=0)["chosen"].idxmax() == 3
    assert (tmp_path / "out" / "rank.png").stat().st_size > 1000
    for name, sizes in ("a", [2]), ("b", [1, 2]):
        text = f'type = "paralind"\n[dependencies]\n0 = {{ groups = {sizes} }}'
        (tmp_path / name).write_text(text)
    assert "Candidate 1 is" in run("rank", "data.nc", "-m", "a", "-m", "b")
    assert "--ranks takes" in run("rank", "data.nc", "--ranks", "4-2", fails=True)
    assert "either" in run("rank", "data.nc", "-m", "a", "-m", "b", "-r", "2", fails=True)


def test_a_reproducible_artefact_is_a_conflict_and_not_a_component():
    # Four fluorophores were mixed. What is left of the scatter comes back in both halves.
    data = real("dorrit_raw")
    data = data[data["include_sample"].values.astype(bool)]
    data = data.sel(emission=slice(250, 450, 6), excitation=slice(230, None))
    emission, excitation = data.emission, data.excitation
    data = data.where((emission > excitation + 10) & (abs(emission - 2 * excitation) > 10))
    choice = polyad.choose_rank(Parafac(1, constraints="nonneg"), data, range(3, 6))
    assert choice.rank == 4 and choice.conflicts[-1].startswith("Rank 5 gains")


def test_an_algorithm_that_cannot_leave_out_cells_skips_cross_validation():
    data = planted((12, 9, 8), 2, noise=0.01).data
    choice = polyad.choose_rank(Parafac(1, algorithm="int2"), data, [1, 2, 3])
    assert choice.rank == 2 and list(choice.skipped) == ["cross-validation"]


def test_candidates_that_are_all_too_large_are_not_called_supported(noisy):
    assert "offer smaller candidates" in " ".join(
        polyad.choose_rank(polyad.Parafac(1), noisy, [4, 5]).conflicts
    )
    assert polyad.choose_rank(polyad.Parafac(1), noisy, [2, 3, 5]).rank == 3
