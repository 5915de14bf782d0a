"""The published algorithms, against slow versions that go slab by slab."""

import numpy as np
import pytest
import scipy.linalg
from helpers import H10, assert_same_loadings, loss_of, outer, values
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import pinv

import polyad
from polyad import InputError, Parafac
from polyad.simulate import congruence, planted

NAMES = ["atld", "swatld", "int", "int2", "dtld"]
unfinished = pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")


def atld_row(slab, A, B):
    return np.diag(pinv(A) @ slab @ pinv(B).T)


def swatld_row(slab, A, B):
    one = np.diag(pinv(A) @ slab @ B) / (B**2).sum(axis=0)
    return (one + np.diag(pinv(B) @ slab.T @ A) / (A**2).sum(axis=0)) / 2


def als_row(slab, A, B):
    return np.linalg.lstsq(scipy.linalg.khatri_rao(A, B), slab.ravel())[0]


def slow(row, data, start, tol=0.0, most=500):
    """Sweeps until the loss changes by less than ``tol`` of itself, and their number."""
    loadings, losses = list(start), [np.inf]
    while len(losses) <= most:
        for mode in range(3):
            others = loadings[:mode] + loadings[mode + 1 :]
            loadings[mode] = np.array([row(slab, *others) for slab in np.moveaxis(data, mode, 0)])
        losses.append(loss_of(data, loadings))
        if len(losses) > 2 and abs(losses[-2] - losses[-1]) <= tol * losses[-2]:
            break
    return loadings, len(losses) - 1


def slow_dtld(data, rank):
    U, V, W = (
        np.linalg.svd(np.moveaxis(data, mode, 0).reshape(data.shape[mode], -1))[0][:, :count]
        for mode, count in enumerate([rank, rank, 2])
    )
    slabs = np.moveaxis(data, 2, 0)
    first, second = (U.T @ sum(w * slab for w, slab in zip(mix, slabs)) @ V for mix in W.T)
    roots, left, right = scipy.linalg.eig(second, first, left=True)
    assert not roots.imag.any()
    A, B = U @ pinv(left.real).T, V @ pinv(right.real).T
    return [A, B, np.array([als_row(slab, A, B) for slab in slabs])]


def array_and_start(rank=3, seed=0):
    data = planted((9, 12, 8), 3, congruence=0.4, noise=0.05, seed=seed).data.values
    rng = np.random.default_rng(seed)
    return data, [rng.standard_normal((size, rank)) for size in data.shape]


def assert_same_components(fit, loadings, tolerance=1e-7):
    def terms(matrices):
        each = [outer([own[:, [r]] for own in matrices]) for r in range(fit.rank)]
        return np.array(sorted(each, key=np.linalg.norm))

    np.testing.assert_allclose(terms(values(fit)), terms(loadings), atol=tolerance)


@unfinished
@pytest.mark.parametrize(("name", "row"), [("atld", atld_row), ("swatld", swatld_row)])
@settings(max_examples=8)
@given(rank=st.integers(1, 5), steps=st.integers(1, 4), seed=st.integers(0, 999))
def test_each_step_is_the_published_one(name, row, rank, steps, seed):
    data, start = array_and_start(rank, seed)
    fit = Parafac(rank, algorithm=name).fit(data, init=start, tol=0, max_iter=steps)
    assert_same_components(fit, slow(row, data, start, most=steps)[0], 1e-6)


@pytest.mark.parametrize(("name", "row"), [("atld", atld_row), ("swatld", swatld_row)])
def test_random_starts_end_at_the_methods_own_solution(name, row):
    data, start = array_and_start()
    fit = Parafac(3, algorithm=name).fit(data, tol=1e-13)
    assert_same_components(fit, slow(row, data, start, 1e-13)[0])
    assert fit.loss == pytest.approx(loss_of(data, values(fit)))
    assert fit.loss > 1.0001 * Parafac(3).fit(data).loss
    assert "does not minimise the loss" in str(fit)


@pytest.mark.parametrize("switch", [1e-2, 1e-4])
@pytest.mark.parametrize(("kind", "row"), [(polyad.Int2, atld_row), (polyad.Int, swatld_row)])
def test_integrated_methods_switch_to_plain_als(kind, row, switch):
    data, start = array_and_start()
    middle, first = slow(row, data, start, switch)
    expected, second = slow(als_row, data, middle, 1e-7)
    fit = Parafac(3, algorithm=kind(switch=switch)).fit(data, init=start, tol=1e-7)
    assert_same_components(fit, expected)
    assert fit.starts.iterations.tolist() == [first + second]


@pytest.mark.parametrize("shape", [(9, 12, 5), (9, 12, 2), (40, 6, 3)])
def test_dtld_is_the_published_method_whichever_mode_is_shortest(shape):
    rng = np.random.default_rng(2)
    data = outer([rng.standard_normal((size, 3)) for size in shape])
    data += 0.02 * rng.standard_normal(shape)
    model, (A, B, C) = Parafac(3, algorithm="dtld"), slow_dtld(data, 3)
    assert_same_components(model.fit(data), [A, B, C], 1e-6)
    assert_same_components(model.fit(data.transpose(2, 0, 1)), [C, A, B], 1e-6)


def test_gram_finds_a_component_that_one_of_two_slabs_lacks(base_loadings):
    loadings = [*base_loadings[:2], np.array([[1.0, 0.0, 1.0], [0.0, 2.0, 1.0]])]
    assert_same_components(Parafac(3, algorithm="dtld").fit(outer(loadings)), loadings)


def test_dtld_is_real_where_the_eigenvalues_are_not():
    data = np.stack([np.eye(2), [[0, -2], [2, 0]]], axis=2)
    fit = Parafac(2, algorithm="dtld").fit(data)
    assert 0 < fit.loss == pytest.approx(loss_of(data, values(fit)))


@unfinished
@pytest.mark.parametrize("name", NAMES)
def test_a_component_too_many_leaves_the_true_ones(name):
    truth = planted((15, 14, 13), 3, congruence=0.5, noise=1e-6)
    fit = Parafac(4, algorithm=name).fit(truth.data, starts=3, max_iter=200)
    assert congruence(truth, fit).min() > 0.95


@pytest.mark.parametrize("name", NAMES)
def test_units_and_repeats_change_nothing(name, noisy):
    model = Parafac(3, algorithm=name)
    fit = model.fit(noisy, starts=2)
    assert_same_loadings(fit, model.fit(noisy, starts=2), 0)
    for unit in 1e-14, 1e14:
        scaled = model.fit(noisy * unit, starts=2)
        np.testing.assert_allclose(scaled.scores / unit, fit.scores, atol=1e-3)


@pytest.mark.parametrize(
    ("text", "algorithm"),
    [
        ('"dtld"', polyad.Dtld()),
        ('"swatld"', polyad.Swatld()),
        ('{ type = "int2", switch = 1e-3 }', polyad.Int2(switch=1e-3)),
    ],
)
def test_model_files_and_saved_fits_keep_the_algorithm(text, algorithm, noisy, tmp_path):
    (tmp_path / "model.toml").write_text(f'type = "parafac"\nrank = 3\nalgorithm = {text}')
    fit = polyad.read_model(tmp_path / "model.toml").model.fit(noisy, starts=1)
    fit.save(tmp_path / "fit.nc")
    loaded = polyad.load(tmp_path / "fit.nc")
    assert (loaded.model, str(loaded)) == (Parafac(3, algorithm=algorithm), str(fit))


@pytest.mark.parametrize("name", NAMES)
def test_what_a_method_cannot_honour_is_refused_before_fitting(name, noisy):
    def refused(cause, data=noisy, rank=2, constraints=None, **options):
        model = Parafac(rank, algorithm=name, constraints=constraints)
        with pytest.raises(InputError, match=f"'{name}'.*{cause}"):
            model.fit(data, progress=lambda *_: pytest.fail("it began"), **options)

    refused("constraints", constraints={1: "nonneg"})
    refused("missing cells", np.where(noisy == noisy.max(), np.nan, noisy))
    refused("weights", weights=np.arange(1, 13)[:, None, None])
    refused("three modes", noisy.reshape(12, 15, 5, 2))
    refused(f"rank of at most {12 if name == 'dtld' else 10}", rank=13)
    with pytest.raises(InputError, match="dependencies"):
        polyad.Paralind({0: H10}, algorithm=name)


@pytest.mark.parametrize("switch", [0, 1, np.nan, True, "early"])
def test_a_bad_switch_is_refused(switch):
    with pytest.raises(InputError, match="switch"):
        polyad.Int(switch=switch)


@unfinished
def test_both_stages_share_max_iter_and_can_be_interrupted(noisy):
    model = Parafac(3, algorithm=polyad.Int2(switch=1e-15))
    assert model.fit(noisy, max_iter=9).starts.iterations.max() == 9

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(polyad.Interrupted) as caught:
        model.fit(noisy, progress=interrupt)
    assert caught.value.fit.stop_reason == "interrupted"
