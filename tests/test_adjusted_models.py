"""Every model gets offsets and optimal scaling from its plan alone."""

from functools import partial

import numpy as np
import pytest
from helpers import outer

import polyad

MODELS = {
    "tucker": partial(polyad.Tucker, {0: 2, 1: 2, 2: 2}),
    "paratuck2": partial(polyad.Paratuck2, (2, 2)),
    "paralind": partial(polyad.Paralind, {0: polyad.groups([1, 1])}, constraints="nonneg"),
    "parafac2": partial(polyad.Parafac2, 2),
    "mcr": partial(polyad.Mcr, 2),
    "shifted": partial(polyad.Shifted, 2, along=1, by=0),
    "warped": partial(polyad.Warped, 2, along=1, by=0),
}
RNG = np.random.default_rng(0)
PEAKS = np.exp(-(((np.linspace(0, 1, 24)[:, None] - [0.35, 0.6]) / 0.1) ** 2))
CLEAN = outer([RNG.uniform(0.3, 1.5, (8, 2)), PEAKS, RNG.uniform(0.1, 1, (7, 2))])
NOISE = 0.02 * RNG.standard_normal(CLEAN.shape)

pytestmark = pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")


def check_residuals(fit, data):
    squares = fit.residuals(data, "model") ** 2
    assert float(squares.sum()) == pytest.approx(fit.loss, rel=1e-3)
    assert fit.project(data[:2]).loss == pytest.approx(float(squares[:2].sum()), rel=0.05)


@pytest.mark.parametrize("name", MODELS)
def test_offsets_bring_the_loss_down_to_the_noise(name):
    data = CLEAN + NOISE + np.arange(7) % 3
    fit = MODELS[name](offsets=[2]).fit(data, starts=2, max_iter=50)
    assert fit.loss < np.sum(NOISE**2)
    check_residuals(fit, data)


@pytest.mark.parametrize("name", MODELS)
def test_scaling_undoes_a_recoding(name):
    data = np.exp(5 * (CLEAN + NOISE))
    fit = MODELS[name](scaling="ordinal").fit(data, starts=2)
    assert fit.converged
    assert np.corrcoef(fit.transform(data).values.ravel(), (CLEAN + NOISE).ravel())[0, 1] > 0.99
    check_residuals(fit, data)


@pytest.mark.parametrize("settings", [{"offsets": [0, (1, 2)]}, {"scaling": "ordinal"}], ids=str)
@pytest.mark.parametrize("calls", [1, 15, 30])
def test_ctrl_c_hands_back_a_consistent_fit(settings, calls):
    left = iter(range(calls - 1))

    def monitor(*_):
        if next(left, None) is None:
            raise KeyboardInterrupt

    with pytest.raises(polyad.Interrupted) as caught:
        polyad.Parafac(2, constraints="nonneg", **settings).fit(CLEAN + NOISE, progress=monitor)
    fit = caught.value.fit
    assert fit.stop_reason == "interrupted"
    assert min(own.min() for own in fit.loadings.values()) >= 0
    squares = fit.residuals(CLEAN + NOISE, "model") ** 2
    assert float(squares.sum()) == pytest.approx(fit.loss, rel=0.05)
