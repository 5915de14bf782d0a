"""The short cuts for many samples, rows and components lead to the same results."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls

import polyad
from polyad.constraints import Axis, Block
from polyad.kernels.inverse import inverted
from polyad.models import sampling


def runs(samples, rank=3):
    rng = np.random.default_rng(samples)
    frames = np.linalg.qr(rng.standard_normal((samples, 8, rank)))[0]
    profiles = frames @ (np.eye(rank) + 0.5 * rng.random((rank, rank)))
    return profiles * rng.uniform(0.3, 2, (samples, 1, rank)), rng.random((rank, 9)) ** 2, rng


@pytest.mark.parametrize("model", [polyad.Parafac2(3), polyad.Mcr(3)], ids=["parafac2", "mcr"])
def test_a_few_samples_lead_to_the_optimum_of_all(model, monkeypatch):
    profiles, spectra, rng = runs(300)
    if isinstance(model, polyad.Mcr):
        profiles = np.maximum(profiles, 0.0)
        profiles[2:, :, 0] = 0.0
    data = profiles @ spectra + 0.003 * rng.standard_normal((300, 8, 9))
    loss = model.fit(data).loss
    assert model.fit(data * 1e12).loss == pytest.approx(loss * 1e24, rel=1e-6)
    monkeypatch.setattr(sampling, "LEAST_SAVING", np.inf)
    assert loss == pytest.approx(model.fit(data).loss, rel=1e-6)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 1999), st.integers(0, 99))
def test_representatives_hold_a_lone_row_and_stand_for_all(place, seed):
    rows = np.random.default_rng(seed).standard_normal((2000, 3)) * [1, 1, 0]
    rows[place, 2] = 1.0
    chosen, factors = sampling.representatives(sampling.leverages(rows, 3), 400)
    assert place in chosen
    assert len(chosen) <= 401
    squares = ((rows[chosen] * factors[:, None]) ** 2).sum(axis=0)
    np.testing.assert_allclose(squares, (rows**2).sum(axis=0), rtol=0.2)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(1, 150), st.integers(1, 9))
def test_inverses_are_those_of_lapack(count, size):
    halves = np.random.default_rng(count).standard_normal((2, count, size, size + 3))
    matrices = halves @ halves.mT
    np.testing.assert_allclose(inverted(matrices), np.linalg.inv(matrices), atol=1e-9)


def test_bands_of_too_many_components_are_refused():
    rng = np.random.default_rng(0)
    data = rng.random((2, 20, 9)) @ rng.random((9, 15))
    with pytest.warns(polyad.ConvergenceWarning):
        fit = polyad.Mcr(9).fit(data + 0.01 * rng.random(data.shape), starts=1, max_iter=3)
    with pytest.raises(polyad.InputError, match="up to 8 components that can mix"):
        polyad.uniqueness(fit)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(12, 20), st.booleans(), st.sampled_from([1e-12, 1, 1e12]))
def test_many_non_negative_unknowns_match_scipy(seed, rank, by_level, unit):
    rng = np.random.default_rng(seed)
    # Some designs have fewer rows than unknowns, and all have a column of zeros.
    design = rng.random((2, 6 if by_level else 1, rng.integers(8, 40), rank)) * np.arange(rank)
    values = unit * (rng.random((2, 6, design.shape[2])) - 0.2)
    gram, target = design.mT @ design, (values[:, :, None] @ design)[:, :, 0].mT
    block = Block(Axis.plain(6), rank, [polyad.NonNeg()])
    found = block.update(gram if by_level else gram[:, 0], target, rng.normal(size=target.shape))[0]
    assert found.min() >= 0
    for start, level in np.ndindex(2, 6):
        own, wanted = design[start, level * by_level], values[start, level] / unit
        misfit = np.linalg.norm(own @ found[start, :, level] / unit - wanted)
        assert misfit == pytest.approx(nnls(own, wanted)[1], abs=1e-7)
