"""Fits with too many components: the true ones come back, and the others are named."""

import numpy as np
import pytest
from helpers import H17, H19, outer, real, values
from hypothesis import given, settings
from hypothesis import strategies as st
from test_real_data import dorrit

import polyad
from polyad import Parafac
from polyad.simulate import congruence, planted

SHAPE = (20, 22, 18)


def cosines(first, second):
    units = [[own / np.linalg.norm(own, axis=0) for own in values(one)] for one in (first, second)]
    return np.prod([a.T @ b for a, b in zip(*units)], axis=0)


def unplanted(truth, fit):
    return np.flatnonzero(abs(cosines(truth, fit)).max(axis=0) < 0.9).tolist()


@pytest.mark.parametrize(
    "kind",
    [
        {"noise": 0.2},
        {"noise": 1e-6},
        {"heteroscedastic": 0.1},
        {"noise": 0.15, "heteroscedastic": 0.1},
        {"noise": 0.1, "missing": 0.2},
    ],
    ids=str,
)
@pytest.mark.parametrize("extra", [0, 1, 2])
def test_the_components_that_were_not_planted_are_named(kind, extra):
    truth = planted(SHAPE, 3, congruence=0.5, **kind)
    fit = Parafac(3 + extra).fit(truth.data, starts=4)
    assert congruence(truth, fit).min() >= 0.95
    assert fit.surplus == unplanted(truth, fit)
    assert len(fit.surplus) == extra
    assert ("surplus" in str(fit)) == bool(extra)


@settings(max_examples=8)
@given(seed=st.integers(0, 999), unit=st.sampled_from([1e-14, 1, 1e14]), weighted=st.booleans())
def test_a_weak_real_component_is_told_from_noise_in_any_unit(seed, unit, weighted):
    rng = np.random.default_rng(seed)
    loadings = values(planted(SHAPE, 3, seed=seed))
    # The last is three hundred times smaller than the first, and half the size of the noise.
    loadings[0] = loadings[0] * [12000, 500, 40]
    spread = np.exp(rng.uniform(-1, 1, (SHAPE[0], 1, 1))) if weighted else 1.0
    data = unit * spread * (outer(loadings) + rng.standard_normal(SHAPE))
    weights = spread**-2 if weighted else None
    assert Parafac(3).fit(data, weights=weights, starts=4).surplus == []
    assert Parafac(4).fit(data, weights=weights, starts=4).surplus == [3]


def test_a_cancelling_pair_that_fits_noise_is_no_degeneracy():
    pairs = 0
    for seed in range(12):
        truth = planted((20, 20, 20), 3, congruence=0.7, noise=0.15, heteroscedastic=0.1, seed=seed)
        fit = Parafac(5).fit(truth.data, starts=4)
        if cosines(fit, fit).min() < -0.95:
            pairs += 1
            assert (fit.converged, fit.degenerate) == (True, [])
            assert fit.surplus == unplanted(truth, fit)
    assert pairs


def test_pure_noise_has_only_surplus_components_and_a_saved_fit_says_so(tmp_path):
    fit = Parafac(1).fit(np.random.default_rng(0).standard_normal(SHAPE))
    fit.save(tmp_path / "fit.nc")
    loaded = polyad.load(tmp_path / "fit.nc")
    assert loaded.surplus == [0]
    assert "Component 0 is surplus" in str(loaded)


def test_a_redundant_component_of_exact_data_is_surplus_and_named_once(base):
    fit = Parafac(4).fit(base)
    assert fit.surplus == fit.redundant == [3]
    assert "surplus" not in str(fit)


def test_real_data_raise_no_alarm_at_their_known_rank(fia):
    assert Parafac(3).fit(real("amino")).surplus == []
    assert Parafac(4, constraints="nonneg").fit(dorrit()).surplus == []
    for dependencies in {"sample": H17}, {"sample": H17, "time": H19}:
        assert polyad.Paralind(dependencies).fit(fia).surplus == []
