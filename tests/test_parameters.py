"""A fit's count of its parameters, and the choice of rank that rests on it."""

import numpy as np
import pytest
from helpers import outer

import polyad
from polyad import Center, Mcr, OptimalScaling, Parafac, Parafac2, Paralind, Shifted, Tucker

pytestmark = pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
SHAPE = 5, 9, 4
DATA = 1 + np.random.default_rng(0).random(SHAPE)
H = polyad.groups([1, 2])
FREE = [(size, 2) for size in SHAPE]


def fitted(model, data=DATA):
    return model.fit(data, starts=1, max_iter=3)


def dimension(values, shapes):
    """The rank of the Jacobian at a random point."""
    edges = np.cumsum([np.prod(shape) for shape in shapes])
    point = np.random.default_rng(1).standard_normal(edges[-1])

    def at(flat):
        return values(*map(np.reshape, np.split(flat, edges[:-1]), shapes)).ravel()

    slopes = [at(point + step) - at(point - step) for step in 1e-5 * np.eye(len(point))]
    return np.linalg.matrix_rank(slopes, rtol=1e-7)


def parafac2(frames, mixing, scores, shared):
    return np.einsum("ijr,ir,kr->ijk", np.linalg.qr(frames)[0] @ mixing, scores, shared)


def shifted(scores, profiles, shared, delays):
    turns = np.exp(2j * np.pi * np.fft.rfftfreq(9)[:, None] * delays[:, None])
    moved = np.fft.irfft(np.fft.rfft(profiles, axis=0) * turns, 9, axis=1)
    return np.einsum("ijr,ir,kr->ijk", moved, scores, shared)


CASES = {
    "parafac": (Parafac(2), lambda *own: outer(own), FREE),
    "paralind": (
        Paralind({0: H}),
        lambda a, b, c: outer([a @ H, b, c]),
        [(5, 2), (9, 3), (4, 3)],
    ),
    "tucker": (
        Tucker(2),
        lambda *own: np.einsum("ip,jq,kr,pqr->ijk", *own),
        [*FREE, (2, 2, 2)],
    ),
    "parafac2": (Parafac2(2), parafac2, [(5, 9, 2), (2, 2), (5, 2), (4, 2)]),
    "mcr": (Mcr(2), lambda a, b: a @ b, [(5, 9, 2), (2, 4)]),
    "shifted": (Shifted(2, along=1, by=0), shifted, [*FREE, (5, 2)]),
    "offsets": (
        Parafac(2, offsets=[0, 2]),
        lambda a, b, c, rows, columns: outer([a, b, c]) + rows + columns,
        [*FREE, (5, 1, 1), (1, 1, 4)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_count_is_the_dimension_of_the_model(name):
    model, values, shapes = CASES[name]
    assert fitted(model).parameters == dimension(values, shapes)


def test_an_empty_slab_has_no_parameters():
    gappy = np.insert(DATA, 2, np.nan, axis=0)
    model = Parafac(2, offsets=[0])
    assert fitted(model, gappy).parameters == fitted(model).parameters


def test_means_count_once():
    plain = fitted(Parafac(2)).parameters
    assert fitted(Parafac(2, preprocess=Center(0))).parameters == plain + 9 * 4
    assert fitted(Parafac(2, preprocess=Center(0), offsets=[1])).parameters == plain + 9 * 4


@pytest.mark.parametrize(("level", "each"), [("ratio", 0), ("interval", 1), ("ordinal", 3)])
def test_transformations_count(level, each):
    ratings = np.ceil(4 * (DATA - 1))
    fit = fitted(Parafac(2, scaling=OptimalScaling(level, within=2)), ratings)
    assert fit.parameters == fitted(Parafac(2)).parameters + 4 * each


@pytest.mark.parametrize(("categories", "rank"), [(2, 2), (5, 3)])
def test_the_rank_of_ratings_is_chosen_by_likelihood(categories, rank):
    rng = np.random.default_rng(categories)
    latent = outer([rng.standard_normal((size, rank)) for size in (20, 10, 10)])
    latent += 0.6 * latent.std() * rng.standard_normal(latent.shape)
    ratings = np.digitize(latent, np.quantile(latent, np.arange(1, categories) / categories))
    choice = polyad.choose_rank(Parafac(1, scaling="ordinal"), ratings, range(1, 5), starts=3)
    assert choice.rank == rank
    assert (choice.table["gain"] > 1).tolist() == [own <= rank for own in range(1, 5)]
