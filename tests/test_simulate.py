import numpy as np
import pytest
import xarray as xr
from helpers import H13, H17, H19, outer, values
from hypothesis import given
from hypothesis import strategies as st

import polyad
from polyad.simulate import congruence, flow_injection, fluorescence, planted


@given(rank=st.integers(1, 5), overlap=st.floats(0, 0.99), noise=st.floats(0.001, 0.9))
def test_congruence_and_noise_are_as_asked(rank, overlap, noise):
    truth = planted((6, 7, 5), rank, congruence=overlap, noise=noise)
    for own in values(truth):
        np.testing.assert_allclose(own.T @ own, overlap + (1 - overlap) * np.eye(rank), atol=1e-12)
    clean = outer(values(truth))
    ratio = np.linalg.norm(truth.data - clean) / np.linalg.norm(clean)
    assert ratio == pytest.approx(np.sqrt(noise / (1 - noise)))


def test_heteroscedastic_noise_follows_the_signal():
    truth = planted((30, 30, 30), 2, heteroscedastic=0.2)
    relative = (truth.data / truth.clean - 1).values
    strong = abs(truth.clean.values) > np.median(abs(truth.clean))
    assert relative[strong].std() == pytest.approx(relative[~strong].std(), rel=0.05)
    assert np.linalg.norm(truth.data - truth.clean) / np.linalg.norm(truth.clean) == pytest.approx(
        0.5
    )


def test_dependencies_gaps_and_seeds():
    def draw(seed):
        return planted({"a": 20, "b": 20, "c": 20}, dependencies={"b": H13}, missing=0.3, seed=seed)

    own = draw(1).loadings["b"].values
    np.testing.assert_allclose(own[:, 3], own[:, 0] + own[:, 1])
    assert draw(1).data.isnull().mean() == pytest.approx(0.3, abs=0.02)
    xr.testing.assert_identical(draw(1).data, draw(1).data)
    assert not draw(1).data.equals(draw(2).data)


def test_flow_injection_has_the_structure_of_the_paper():
    study = flow_injection()
    np.testing.assert_array_equal(study.dependencies["sample"], H17)
    np.testing.assert_array_equal(study.dependencies["time"], H19)
    totals = study.loadings["time"].values.reshape(-1, 3, 2).sum(axis=2)
    np.testing.assert_allclose(totals, totals[:, [0, 0, 0]])
    assert min(own.min() for own in values(study)) >= 0


def test_fluorescence_emits_to_the_red_and_has_scatter():
    cut, ridged = fluorescence(), fluorescence(scatter="present")
    peaks = [cut.loadings[mode].idxmax(mode) for mode in ("excitation", "emission")]
    assert (peaks[1] > peaks[0] + 20).all()
    assert cut.data.sel(emission=300, excitation=300).isnull().all()
    assert (ridged.data.sel(emission=300, excitation=300) > ridged.clean.max()).all()
    assert congruence(cut, polyad.Parafac(4, constraints="nonneg").fit(cut.data)).min() > 0.999


def test_congruence_matches_one_to_one():
    assert congruence(planted((9, 9, 9), 3), planted((9, 9, 9), 2, seed=1)).min() == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "give a rank"),
        ({"rank": 3, "dependencies": {0: H13}}, "give a rank"),
        ({"rank": 3, "congruence": 1}, "congruence"),
        ({"rank": 3, "noise": 10}, "noise is a share"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(polyad.InputError, match=message):
        planted((5, 5, 5), **arguments)
