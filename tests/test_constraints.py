"""One contract for every constraint: feasible, never a higher loss, and the true optimum."""

from itertools import pairwise

import numpy as np
import pytest
import xarray as xr
from helpers import H10, H13, loss_of, outer, values
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import LSQUnivariateSpline
from scipy.optimize import LinearConstraint, lsq_linear, minimize, nnls

import polyad
from polyad import Closure, Fixed, Monotone, NonNeg, Orthogonal, Smooth, Unimodal
from polyad.constraints import Axis, Block
from polyad.constraints.base import Rows

LEVELS, RANK = 9, 4
KNOWN = np.full((LEVELS, RANK), np.nan)
KNOWN[0, 0], KNOWN[3, 1], KNOWN[3, 3], KNOWN[8, 2] = 0.25, 0.0, 0.1, 0.3
DIFFERENCES = np.diff(np.eye(LEVELS), axis=0)


def off_spline(size, knots):
    """The projector on what no cubic spline with these knots can fit."""
    x = np.arange(size, dtype=float)
    fitted = [LSQUnivariateSpline(x, unit, knots)(x) for unit in np.eye(size)]
    return np.eye(size) - np.array(fitted)


def is_unimodal(column):
    peak = column.argmax()
    return (np.diff(column[: peak + 1]) >= 0).all() and (np.diff(column[peak:]) <= 0).all()


def obeys(constraint, loadings, slack=0.0):
    own = loadings[:, constraint.columns(loadings.shape[1])]
    scale = abs(own).max()
    match constraint:
        case NonNeg():
            return own.min() >= -slack
        case Closure():
            return abs(own.sum(axis=1) - 1).max() < 1e-12 + slack
        case Fixed():
            return np.nanmax(abs(own - constraint.values)) <= slack
        case Unimodal():
            return all(map(is_unimodal, own.T))
        case Monotone():
            steps = np.diff(own, axis=0)
            up, down = (steps >= 0).all(axis=0), (steps <= 0).all(axis=0)
            return {True: up, False: down, None: up | down}[constraint.increasing].all()
        case Smooth():
            return abs(off_spline(len(own), constraint.knots) @ own).max() < 1e-9 * scale
        case Orthogonal():
            return abs(np.triu(own.T @ own, 1)).max() < 1e-12 * scale**2


def block_problem(seed, weighted):
    rng = np.random.default_rng(seed)
    design, data = rng.normal(size=(20, RANK)) + 0.5, rng.normal(size=(LEVELS, 20)) + 1
    weights = rng.uniform(0.05, 1, data.shape) if weighted else np.ones(data.shape)
    gram = np.einsum("ij,jr,jt->irt", weights, design, design)[None]

    def loss(loadings):
        return (weights * (data - loadings @ design.T) ** 2).sum()

    return gram if weighted else gram[:, 0], ((weights * data) @ design).T[None], loss


def general_optimum(loss, constraints, H):
    """SLSQP on the profiles, with each constraint written out as linear conditions."""
    equal, at, above = [], [], []
    for constraint in constraints:
        picks = H.T[constraint.columns(RANK)]
        match constraint:
            case NonNeg():
                above.append(np.kron(np.eye(LEVELS), picks))
            case Monotone():
                above.append(np.kron(DIFFERENCES, picks) * (1 if constraint.increasing else -1))
            case Closure():
                equal.append(np.kron(np.eye(LEVELS), picks.sum(axis=0)))
                at.append(np.ones(LEVELS))
            case Fixed():
                stated = ~np.isnan(constraint.values).ravel()
                equal.append(np.kron(np.eye(LEVELS), picks)[stated])
                at.append(constraint.values.ravel()[stated])
            case Smooth():
                equal.append(np.kron(off_spline(LEVELS, constraint.knots), picks))
                at.append(np.zeros(len(equal[-1])))
    size = LEVELS * len(H)
    particular, free = np.zeros(size), np.eye(size)
    if equal:
        matrix = np.vstack(equal)
        particular = np.linalg.lstsq(matrix, np.concatenate(at), rcond=1e-9)[0]
        free = np.linalg.svd(matrix)[2][np.linalg.matrix_rank(matrix, 1e-9) :].T
    limits = [LinearConstraint(rows @ free, -rows @ particular - 1e-12) for rows in above]

    def objective(x):
        return loss((particular + free @ x).reshape(LEVELS, -1) @ H) / 100

    start = np.zeros(free.shape[1])
    settings = {"method": "SLSQP", "jac": "3-point", "options": {"ftol": 1e-13, "maxiter": 500}}
    return 100 * minimize(objective, start, constraints=limits, **settings).fun


SPLINE = Smooth([2.5, 5.0])
WHOLE_MODE = [
    [NonNeg()],
    [NonNeg(components=[0, 3])],
    [Closure()],
    [Closure(components=[0, 1]), NonNeg()],
    [Fixed(KNOWN)],
    [Fixed(KNOWN), NonNeg(), Closure()],
    [SPLINE],
    [SPLINE, Closure(), NonNeg()],
]
BY_PARTS = [
    [SPLINE, NonNeg()],
    [Smooth([4.0], components=[3])],
    [Smooth([4.0], components=[3]), NonNeg()],
]
SHAPES = [
    [Monotone(increasing=True)],
    [Monotone(increasing=False, components=[1, 2]), NonNeg()],
]
LINKED_SHAPES = [
    [Monotone(increasing=True, components=0), Monotone(increasing=False, components=2), Closure()],
    [Monotone(increasing=True, components=[0, 1]), NonNeg(), Closure(), Fixed(KNOWN)],
]
NOT_CONVEX = [
    [Unimodal(), NonNeg(), Closure()],
    [Unimodal(), Fixed(KNOWN)],
    [Unimodal(), NonNeg(), Closure(), Fixed(KNOWN)],
    [Unimodal()],
    [Unimodal(components=0), Monotone(components=[2, 3]), NonNeg()],
    [Unimodal(components=0), Fixed(KNOWN[:, 2], components=1)],
]
CASES = [
    *((c, H, 1) for c in WHOLE_MODE for H in (None, H10, H13)),
    *((c, H, 300) for c in BY_PARTS for H in (None, H10, H13)),
    *((c, H, 300) for c in SHAPES for H in (None, H10)),
    *((c, None, 1) for c in LINKED_SHAPES),
    ([Monotone(increasing=True), Fixed(KNOWN), NonNeg()], None, 100),
    *((c, H, 0) for c in NOT_CONVEX for H in (None, H10)),
    ([Monotone(), NonNeg(), Closure(), Fixed(KNOWN)], None, 0),
    ([Orthogonal()], None, 0),
    ([Orthogonal(components=[0, 2])], None, 0),
]


def name(case):
    return "+".join(c.name for c in case) if isinstance(case, list) else ""


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("constraints", "H", "rounds"), CASES, ids=name)
def test_block_update(constraints, H, rounds, weighted):
    gram, target, loss = block_problem(0, weighted)
    block = Block(Axis.plain(LEVELS), RANK, constraints, H)
    factor, losses = np.random.default_rng(1).random((1, RANK, LEVELS)), []
    for _ in range(rounds or 20):
        factor = block.update(gram, target, factor)[0]
        losses.append(loss(factor[0].T))
    assert all(obeys(constraint, factor[0].T, 1e-11) for constraint in constraints)
    assert all(after <= before * (1 + 1e-11) for before, after in pairwise(losses))
    if H is not None:
        np.testing.assert_allclose(np.linalg.pinv(H) @ H @ factor[0], factor[0], atol=1e-11)
    if rounds:
        best = general_optimum(loss, constraints, np.eye(RANK) if H is None else H)
        assert losses[-1] == pytest.approx(best, rel=1e-7)


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
@pytest.mark.parametrize(("constraints", "H", "_"), CASES, ids=name)
def test_fits_obey_exactly_and_survive_saving(constraints, H, _, tmp_path):
    rng = np.random.default_rng(2)
    data = outer([rng.random((n, RANK)) for n in (7, LEVELS, 8)]) + rng.normal(0, 0.1, (7, 9, 8))
    data[rng.random(data.shape) < 0.1 * (H is None)] = np.nan
    model = polyad.Paralind({1: np.eye(RANK) if H is None else H}, constraints={1: constraints})
    fit = model.fit(data, starts=2, max_iter=12)
    assert all(obeys(constraint, fit.loadings[1].values) for constraint in constraints)
    assert fit.loss == pytest.approx(loss_of(data, values(fit)), rel=1e-8)
    fit.save(tmp_path / "fit.nc")
    assert polyad.load(tmp_path / "fit.nc").model == model


def planted_for(constraint, rng):
    x = np.arange(30.0)[:, None]
    match constraint:
        case Closure():
            return rng.dirichlet(np.ones(3), 30)
        case Monotone():
            return 1 / (1 + np.exp((x - [8, 15, 22]) * [-0.5, 0.5, -0.4]))
        case Orthogonal():
            return np.linalg.qr(rng.normal(size=(30, 3)))[0]
    return np.exp(-0.5 * ((x - [9, 15, 20]) / 4.5) ** 2)


@pytest.mark.parametrize("unit", [1, 1e-14, 1e14])
@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize(
    "constraint",
    [NonNeg(), Closure(), Unimodal(), Monotone(), Smooth(), Orthogonal(), "fixed", "one peak"],
    ids=repr,
)
def test_planted_loadings_come_back(constraint, missing, unit):
    rng = np.random.default_rng(3)
    truth = [rng.random((12, 3)), planted_for(constraint, rng), rng.random((14, 3))]
    if constraint == "fixed":
        constraint = Fixed(truth[1][:, 2], components=0)
    elif constraint == "one peak":
        truth[1][:, :2], constraint = rng.random((30, 2)), Unimodal(components=1)
    data = unit * (outer(truth) + rng.normal(0, 0.003, (12, 30, 14)))
    data[rng.random(data.shape) < missing] = np.nan
    fit = polyad.Parafac(3, constraints={1: constraint}).fit(data)
    planted = type("Truth", (), {"loadings": [xr.DataArray(own) for own in truth]})
    assert polyad.simulate.congruence(planted, fit).min() > 0.998
    assert fit.converged


@given(seed=st.integers(0, 10**6), size=st.integers(1, 12), overlap=st.sampled_from([0, 3, 100]))
def test_non_negative_least_squares_matches_scipy(seed, size, overlap):
    rng = np.random.default_rng(seed)
    design = (rng.normal(size=(15, size)) + overlap) * 10.0 ** rng.integers(-6, 6, size)
    data = rng.normal(size=15) + overlap
    rows = Rows(np.eye(size), np.zeros((1, size)))
    found = rows.solve((design.T @ design)[None], (design.T @ data)[None, :, None])[0][0, :, 0]
    best = nnls(design / np.linalg.norm(design, axis=0), data)[1]
    assert found.min() >= 0
    assert np.linalg.norm(data - design @ found) == pytest.approx(best, rel=1e-7)


@given(
    seed=st.integers(0, 10**6),
    rank=st.integers(1, 14),
    overlap=st.sampled_from([0, 3, 100]),
    options=st.tuples(*[st.booleans()] * 4),
)
def test_pivoting_on_long_modes_matches_the_general_solver(seed, rank, overlap, options):
    rng, (weighted, closed, fixed, dead), levels = np.random.default_rng(seed), options, 410
    unit = 10.0 ** rng.integers(-14, 14)
    design = unit * (rng.normal(size=(16, rank)) + overlap)
    design[:, 0] *= not dead
    truth = rng.dirichlet(np.full(rank, 0.3), levels)
    data = truth @ design.T + unit * rng.normal(0, 0.3, (levels, 16))
    # Some levels have fewer cells than unknowns, and some have none.
    weights = rng.random(data.shape) < rng.uniform(-0.1, 1, (levels, 1)) if weighted else 1.0
    grams = np.einsum("ij,jr,jt->irt", weights + 0 * data, design, design)
    known = np.where(rng.random(truth.shape) < 0.3, truth, np.nan)
    signs = NonNeg(components=range(rng.integers(rank) * rng.integers(2), rank))
    constraints = [signs, *[Closure()] * closed, *[Fixed(known)] * fixed]
    block = Block(Axis.plain(levels), rank, constraints)
    gram, target = grams[None] if weighted else grams[:1], ((weights * data) @ design).T[None]
    found = block.update(gram, target, rng.normal(size=target.shape))[0][0].T
    assert all(obeys(constraint, found, 1e-11) for constraint in constraints)
    ours, general = (
        (weights * (data - own @ design.T) ** 2).sum(axis=1)
        for own in (found, block.rows.solve(gram, target)[0][0].T)
    )
    assert (ours <= general + 1e-10 * (data**2).sum(axis=1).max()).all()


@given(seed=st.integers(0, 10**6), size=st.integers(1, 9), nonneg=st.booleans())
def test_unimodal_regression_is_the_best_of_all_peak_positions(seed, size, nonneg):
    rng = np.random.default_rng(seed)
    data, weights = rng.normal(size=size), rng.uniform(0.1, 2, size)
    block = Block(Axis.plain(size), 1, [Unimodal(), *[NonNeg()] * nonneg])
    target = (weights * data)[None, None]
    found = block.update(weights.reshape(1, -1, 1, 1), target, target)[0][0, 0]

    def rising(part):
        if not len(data[part]):
            return 0.0
        root, count = np.sqrt(weights[part]), len(data[part])
        lowest = np.r_[0 if nonneg else -np.inf, np.zeros(count - 1)]
        steps = root[:, None] * np.tri(count)
        return 2 * lsq_linear(steps, root * data[part], (lowest, np.inf), method="bvls").cost

    everything = np.arange(size)
    best = min(rising(everything[:n]) + rising(everything[n:][::-1]) for n in range(size + 1))
    assert is_unimodal(found)
    assert weights @ (data - found) ** 2 == pytest.approx(best, abs=1e-9)


@given(seed=st.integers(0, 10**6), size=st.integers(2, 8))
def test_a_shape_through_known_values_is_the_best_of_all_turns(seed, size):
    rng = np.random.default_rng(seed)
    data, weights = rng.normal(size=size), rng.uniform(0.1, 2, size)
    known = np.full(size, np.nan)
    known[rng.choice(size, 2)] = rng.random(2)
    constraints = [Unimodal(), NonNeg(), Fixed(known)]
    gram, target = weights.reshape(1, -1, 1, 1), (weights * data)[None, None]
    found = Block(Axis.plain(size), 1, constraints).update(gram, target, target)[0][0].T
    assert all(obeys(constraint, found) for constraint in constraints)
    stated, unit, losses = ~np.isnan(known), np.eye(size), []
    for peak in range(size):
        steps = np.diff(unit, axis=0) * np.where(np.arange(size - 1) < peak, 1, -1)[:, None]
        bounds = np.r_[known[stated], np.zeros(2 * size - 1)]
        rows = Rows(np.vstack([unit[stated], unit, steps]), bounds[None], int(stated.sum()))
        best, feasible = rows.solve(np.diag(weights)[None], target.mT)
        losses += [weights @ (data - best.ravel()) ** 2] * feasible
    assert weights @ (data - found[:, 0]) ** 2 == pytest.approx(min(losses), abs=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
def test_orthogonal_update_ends_at_a_stationary_point(weighted):
    gram, target, loss = block_problem(4, weighted)
    factor = np.random.default_rng(5).normal(size=(1, RANK, LEVELS))
    for _ in range(500):
        factor = Orthogonal.solve(gram, target, factor)

    def overlaps(x):
        return (x.reshape(RANK, -1) @ x.reshape(RANK, -1).T)[np.triu_indices(RANK, 1)]

    nearby = minimize(
        lambda x: loss(x.reshape(RANK, -1).T),
        factor.ravel() + 1e-3,
        method="SLSQP",
        constraints={"type": "eq", "fun": overlaps},
        options={"ftol": 1e-12, "maxiter": 500},
    )
    assert loss(factor[0].T) == pytest.approx(nearby.fun, rel=1e-7)


def test_shapes_and_splines_follow_the_axis_not_the_storage_order():
    rng = np.random.default_rng(6)
    time = np.sort(rng.uniform(0, 10, 25))
    curves = np.column_stack([(time - 2) ** 3 / 100, 10 - time])
    data = outer([rng.random((6, 2)), curves, rng.random((7, 2))])
    data = xr.DataArray(data, {"time": time}, ("sample", "time", "channel"))
    for constraint in Smooth(0), Monotone():
        fit = polyad.Parafac(2, constraints={"time": constraint}).fit(data[:, rng.permutation(25)])
        assert fit.explained > 1 - 1e-12


def test_a_fixed_value_wins_over_the_conventions(noisy):
    known = np.full((15, 3), np.nan)
    known[0] = -1e3, 5e-3, np.nan
    fit = polyad.Parafac(3, constraints={1: Fixed(known)}).fit(noisy)
    assert fit.loadings[1][0, :2].values.tolist() == [-1e3, 5e-3]
    assert fit.loss == pytest.approx(polyad.Parafac(3).fit(noisy).loss, rel=1e-7)


def test_fixed_values_are_matched_by_their_labels(noisy):
    axis = np.linspace(300.1, 301.5, 15)
    data = xr.DataArray(noisy, {"nm": axis}, ("sample", "nm", "time"))
    known = polyad.Parafac(3).fit(data).loadings["nm"]
    for given_values in (
        known.T,
        known.assign_coords(nm=axis.round(1).astype("f4")),
        known.to_pandas(),
    ):
        fit = polyad.Parafac(3, constraints={"nm": Fixed(given_values)}).fit(data)
        np.testing.assert_array_equal(fit.loadings["nm"], known)
    with pytest.raises(polyad.InputError, match="labels of Fixed"):
        polyad.Parafac(3, constraints={"nm": Fixed(known.to_pandas()[::-1])}).fit(data)


@given(seed=st.integers(0, 10**6), levels=st.integers(1, 40), rank=st.integers(1, 5))
def test_shapes_with_closure_and_any_consistent_known_values(seed, levels, rank):
    rng = np.random.default_rng(seed)
    # Hand-overs between neighbours are unimodal and sum to one.
    place = np.sort(rng.uniform(0, rank - 1, levels))
    truth = np.maximum(1 - abs(place[:, None] - np.arange(rank)), 0)
    known = np.where(rng.random(truth.shape) < rng.choice([0.05, 0.5]), truth, np.nan)
    known[0, 0] = truth[0, 0]
    constraints = [NonNeg(), Unimodal(), Closure(), Fixed(known)]
    block = Block(Axis.plain(levels), rank, constraints)
    design = (rng.random((12, rank)) + rng.choice([0, 5])) * 10.0 ** rng.integers(-9, 9)
    data = (truth + rng.normal(0, 0.3, truth.shape)) @ design.T
    gram, target = (design.T @ design)[None], (data @ design).T[None]
    for start in rng.random(truth.shape), truth:
        found = block.update(gram, target, start.T[None])[0][0].T
        assert all(obeys(constraint, found) for constraint in constraints)
    losses = [((data - own @ design.T) ** 2).sum() for own in (found, truth)]
    assert losses[0] <= losses[1] * (1 + 1e-9)


@pytest.mark.parametrize(
    ("shape", "known"),
    [
        ([Unimodal()], [[1.0, np.nan], [0.0, np.nan], [1.0, np.nan]]),
        ([Monotone(increasing=True)], [[1.0, np.nan], [np.nan, np.nan], [0.5, np.nan]]),
        ([Unimodal(), Closure()], [[0.1, np.nan], [0.9, np.nan], [0.1, np.nan]]),
    ],
)
def test_known_values_that_no_shape_passes_through_are_refused(shape, known):
    with pytest.raises(polyad.InputError, match="contradict"):
        Block(Axis.plain(3), 2, [*shape, Fixed(known)])


@pytest.mark.parametrize("column", range(3))
def test_a_whole_known_profile_with_tiny_tails_leaves_room_for_the_others(column):
    truth = np.exp(-0.5 * ((np.linspace(0, 1, 150)[:, None] - [0.3, 0.5, 0.7]) / 0.07) ** 2)
    truth /= truth.sum(axis=1, keepdims=True)
    constraints = [NonNeg(), Unimodal(), Closure(), Fixed(truth[:, column], components=column)]
    found = Block(Axis.plain(150), 3, constraints).project(truth.T[None] + 1e-3)[0][0].T
    assert all(obeys(constraint, found) for constraint in constraints)
    np.testing.assert_allclose(found, truth, atol=2e-3)
