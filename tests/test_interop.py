"""TensorLy and scikit-learn."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import polyad
from polyad import InputError

tl = pytest.importorskip("tensorly")
pytest.importorskip("sklearn")
from sklearn.base import clone  # noqa: E402
from sklearn.exceptions import NotFittedError  # noqa: E402
from sklearn.linear_model import LinearRegression  # noqa: E402
from sklearn.model_selection import GridSearchCV  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402

DATA = polyad.simulate.planted((9, 8, 7), 2, noise=0.1).data
DECOMPOSE = {
    "parafac": lambda x, steps: tl.decomposition.parafac(x, 2, steps, tol=1e-14),
    "tucker": lambda x, steps: tl.decomposition.tucker(
        x, [3, 2, 2], n_iter_max=steps, init="random", tol=1e-14, random_state=0
    ),
    "parafac2": lambda x, steps: tl.decomposition.parafac2(x, 2, steps, random_state=0),
}


@pytest.mark.parametrize(
    "model",
    [
        lambda: polyad.Parafac(2),
        lambda: polyad.Paralind({0: polyad.groups([2])}),
        lambda: polyad.Tucker({1: 3, 2: 2}),
        lambda: polyad.Tucker(2),
        lambda: polyad.Parafac2(2),
    ],
)
def test_tensorly_reconstructs_a_fit(model):
    fit = model().fit(DATA, starts=2)
    np.testing.assert_allclose(polyad.to_tensorly(fit).to_tensor(), fit.reconstruct(), atol=1e-9)


@pytest.mark.parametrize("kind", DECOMPOSE)
def test_given_factors_keep_their_values_and_their_loss(kind, tmp_path):
    rough = DECOMPOSE[kind](DATA.values, 1)
    polyad.from_tensorly(rough, DATA).save(tmp_path / "fit.nc")
    fit = polyad.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(fit.reconstruct(), rough.to_tensor(), atol=1e-10)
    assert fit.loss == pytest.approx(np.sum((DATA.values - rough.to_tensor()) ** 2))
    assert (fit.model.name, fit.modes, fit.converged) == (kind, DATA.dims, False)
    assert "not at an optimum" in repr(fit)
    best = fit.model.fit(DATA, init=fit)
    again = polyad.from_tensorly(polyad.to_tensorly(best), DATA)
    assert again.converged
    assert again.loss == pytest.approx(best.loss)
    assert again.project(DATA).loss == pytest.approx(best.loss, rel=1e-4)


def test_runs_of_different_length():
    runs = [own[: 8 - place % 3] for place, own in enumerate(DATA.values)]
    given = DECOMPOSE["parafac2"](runs, 5)
    fit = polyad.from_tensorly(given, runs)
    slices = tl.parafac2_tensor.parafac2_to_slices
    for mine, theirs, back in zip(
        fit.reconstruct(), slices(given), slices(polyad.to_tensorly(fit))
    ):
        np.testing.assert_allclose(mine[: len(theirs)], theirs, atol=1e-10)
        np.testing.assert_allclose(back, theirs, atol=1e-9)


def test_convergence_is_judged_under_the_constraint_and_over_observed_cells():
    data = DATA.values - DATA.values.mean()
    data[0, 0] = np.nan
    best = polyad.Parafac(1, constraints="nonneg").fit(data)
    given = polyad.to_tensorly(best)
    assert polyad.from_tensorly(given, data, nonneg=True).converged
    assert polyad.from_tensorly(given, data).loss == pytest.approx(best.loss)
    assert not polyad.from_tensorly(given, data).converged
    for arguments, message in [((given, data[1:]), "shape"), (((given, [0.1]), data), "its own")]:
        with pytest.raises(InputError, match=message):
            polyad.from_tensorly(*arguments)


@pytest.mark.parametrize("labelled", [True, False])
def test_a_grid_search_finds_the_rank_that_predicts(labelled):
    study = polyad.simulate.fluorescence(12, 3)
    data = study.data[:, ::5, ::3]
    assert data.isnull().any()
    pipeline = make_pipeline(polyad.Transformer(starts=2), LinearRegression())
    search = GridSearchCV(pipeline, {"transformer__rank": [1, 3]}, cv=2, error_score="raise")
    search.fit(data if labelled else data.values, study.concentrations.values)
    assert search.best_params_ == {"transformer__rank": 3}
    assert search.best_score_ > 0.99
    step = pickle.loads(pickle.dumps(search.best_estimator_[0])).set_output(transform="pandas")
    assert list(step.transform(data.values)) == ["component_0", "component_1", "component_2"]


def test_a_sample_is_transformed_without_regard_to_the_others():
    model = polyad.Parafac(1, preprocess=[polyad.Center()])
    step = clone(polyad.Transformer(model, 2))
    with pytest.raises(NotFittedError):
        step.transform(DATA)
    step.fit(DATA[:6])
    np.testing.assert_allclose(step.transform(DATA[6:])[:1], step.transform(DATA[6:7]))
    np.testing.assert_allclose(step.transform(DATA[:6]), step.fit_.scores, atol=1e-4)
    assert (step.model.rank, step.fit_.rank) == (1, 2)


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
def test_the_score_peaks_at_the_true_rank():
    data = polyad.simulate.planted((40, 6, 5), 2, noise=0.2).data
    steps = [polyad.Transformer(rank=rank, starts=1, max_iter=50) for rank in (1, 2, 5)]
    assert np.argmax([step.fit(data[:20]).score(data[20:]) for step in steps]) == 1


def test_samples_must_come_first():
    with pytest.raises(InputError, match="first axis"):
        polyad.Transformer(polyad.Parafac(2, sample_mode=1)).fit(DATA)


def test_the_names_import_without_the_other_libraries():
    code = (
        "import sys; sys.modules.update(sklearn=None, tensorly=None)\n"
        "from polyad import Transformer, to_tensorly; Transformer()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.endswith("needs sklearn: pip install 'polyad[sklearn]'\n")


def test_a_tucker_rank_beyond_the_product_of_the_others_is_cut_without_loss():
    rng = np.random.default_rng(0)
    parts = rng.random((2, 2, 6)), [rng.random(shape) for shape in ((9, 2), (8, 2), (7, 6))]
    fit = polyad.from_tensorly(parts, DATA)
    assert fit.core.shape == (2, 2, 4)
    np.testing.assert_allclose(fit.reconstruct(), tl.tucker_to_tensor(parts))
