import numpy as np
import pytest
from helpers import H13, loss_of, outer, unpack, values
from hypothesis import given
from hypothesis import strategies as st

import polyad
from polyad.constraints import Axis, Block
from polyad.engine import Als, Auto, Point, Problem, Rule, iterate
from polyad.engine.steppers import Damped
from polyad.models.multilinear import newton
from polyad.models.multilinear.problem import Multilinear
from polyad.models.multilinear.starts import with_dependencies
from polyad.operands import Dense, Weighted, compress
from polyad.simulate import planted


@given(
    shape=st.lists(st.integers(1, 5), min_size=2, max_size=5),
    seed=st.integers(0, 1000),
    weighted=st.booleans(),
)
def test_operands_match_plain_sums(shape, seed, weighted):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=shape)
    weights = rng.random([rng.choice([1, size]) for size in shape]) if weighted else np.ones(shape)
    operand = Weighted(data, weights) if weighted else Dense(data)
    factors = [rng.normal(size=(2, 3, size)) for size in shape]
    loadings, weights = [factor[1].T for factor in factors], np.broadcast_to(weights, shape)
    assert operand.residual(factors)[1] == pytest.approx(loss_of(data, loadings, weights))
    for mode, size in enumerate(shape):
        others = loadings[:mode] + loadings[mode + 1 :]
        design = np.array([outer([own[:, [r]] for own in others]).ravel() for r in range(3)]).T
        w, x = (np.moveaxis(array, mode, 0).reshape(size, -1) for array in (weights, data))
        np.testing.assert_allclose(operand.contract(factors, mode)[1].T, (w * x) @ design)
        gram = np.broadcast_to(operand.gram(factors, mode)[1], (size, 3, 3))
        np.testing.assert_allclose(gram, np.einsum("ij,jr,jt->irt", w, design, design))


@pytest.mark.parametrize("shape", [(9, 200, 12), (150, 3, 100), (7, 8, 9, 95)])
def test_compression_keeps_an_array_of_low_rank_and_its_losses(shape):
    rng, data = np.random.default_rng(0), planted(shape, 3).data.values
    rough = compress(Dense(data), [3] * len(shape), rng).expanding([1])
    factors = [rng.normal(size=(1, 2, size)) for size in rough.shape]
    loadings = [rough.lift(factor, mode)[0].T for mode, factor in enumerate(factors)]
    assert max(rough.core.shape) <= 6
    assert rough.residual(factors)[0] == pytest.approx(loss_of(data, loadings), rel=1e-10)


@pytest.mark.parametrize("kind", ["direct", "iterative", "weighted", "shared weights"])
@pytest.mark.parametrize("pattern", [None, H13, np.where(H13 * [0, 0, 0, 1], np.nan, H13)])
@pytest.mark.parametrize("shape", [(5, 6, 7), (4, 3, 5, 4)])
def test_newton_step_matches_the_explicit_jacobian(shape, pattern, kind, monkeypatch):
    monkeypatch.setattr(newton, "CG_REDUCTION", 1e-18)
    for limit in "CG_STEPS_WITH_WEIGHTS", "CG_STEPS_IN_SWAMPS":
        monkeypatch.setattr(newton, limit, 400)
    if kind == "iterative":
        monkeypatch.setattr(newton, "MOST_DIRECT_UNKNOWNS", 0)
    rng = np.random.default_rng(1)
    data = rng.normal(size=shape)
    weights = rng.uniform(0.2, 1, shape) if kind == "weighted" else np.ones(shape)
    if kind == "shared weights":
        weights = np.broadcast_to(rng.uniform(0.2, 1, (1, *shape[1:-1], 1)), shape)
    H = np.eye(4) if pattern is None else np.nan_to_num(pattern, nan=0.8)
    free = np.zeros(H.shape, bool) if pattern is None else np.isnan(pattern)
    shapes = [(shape[0], len(H)), *((size, 4) for size in shape[1:]), (free.sum(),)]
    point = np.r_[rng.normal(size=sum(np.prod(s) for s in shapes[:-1])), H[free]]

    def loadings(vector):
        profiles, *others, entries = unpack(vector, shapes)
        matrix = H.astype(vector.dtype)
        matrix[free] = entries
        return [profiles @ matrix, *others]

    def derivative(at, function):
        return function(at).imag.ravel() / 1e-20

    root = np.sqrt(weights).ravel()
    nudged = point + 1e-20j * np.eye(len(point))
    jacobian = np.array([derivative(at, lambda v: outer(loadings(v))) for at in nudged]).T
    residual = (data - outer(loadings(point))).ravel()
    expected = jacobian @ np.linalg.lstsq(root[:, None] * jacobian, root * residual, rcond=1e-9)[0]

    blocks = [Block(Axis.plain(n), 4, (), None if m else pattern) for m, n in enumerate(shape)]
    operand = Weighted(data, weights) if "weight" in kind else Dense(data)
    factors = [own.T[None].copy() for own in loadings(point)]
    state = (*factors, H[None]) if free.any() else tuple(factors)
    moved, _ = Multilinear(operand, blocks).newton_step(state, np.array([1e-8]))
    along = [(old + 1e-20j * (new - old))[0].T for old, new in zip(factors, moved)]
    np.testing.assert_allclose(derivative(along, outer), expected, atol=2e-4 * abs(expected).max())


class Valley(Problem):
    """Coordinate descent on a narrow quadratic: a problem that has nothing but a sweep."""

    total = 100.0

    def sweep(self, state):
        x = 1 + 0.999 * (2 - state[0][:, 1])
        y = 2 + 0.999 * (1 - x)
        loss = 1 + (x - 1) ** 2 + (y - 2) ** 2 + 1.998 * (x - 1) * (y - 2)
        return Point((np.column_stack([x, y]),), loss, 1e-16 * loss, np.ones((len(x), 1)))


def test_the_loop_accelerates_any_problem_with_a_sweep():
    start, rule = (np.array([[0.0, 30.0], [0.0, -9.0]]),), Rule(1e-13, 50000)
    plain = iterate(Valley(), Als(accelerate=False), start, rule)
    fast = iterate(Valley(), Auto(), start, rule)
    np.testing.assert_allclose(fast.point.state[0], [[1, 2]] * 2, atol=1e-4)
    assert fast.iterations.max() < 40 < 2000 < plain.iterations.min()


@pytest.fixture
def hard():
    return polyad.simulate.flow_injection().data


@pytest.mark.parametrize("max_iter", [1, 2, 5])
def test_the_cap_is_never_silent(hard, max_iter):
    with pytest.warns(polyad.ConvergenceWarning, match=f"max_iter={max_iter}"):
        fit = polyad.Parafac(5, constraints="nonneg").fit(hard, max_iter=max_iter)
    assert (fit.converged, fit.stop_reason) == (False, "max_iter")
    assert fit.starts.iterations.max() <= max_iter
    assert "not converged" in str(fit)
    assert fit.loss == pytest.approx(loss_of(hard, values(fit)), rel=1e-8)


def test_a_tighter_tolerance_takes_more_steps_to_a_lower_loss(noisy):
    model = polyad.Parafac(3, algorithm=Als(accelerate=False))
    loose, tight = (model.fit(noisy, tol=tol, starts=1) for tol in (1e-3, 1e-12))
    assert loose.starts.iterations[0] < tight.starts.iterations[0]
    assert tight.loss < loose.loss


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("after", [1, 6])
def test_ctrl_c_hands_back_the_best_fit_so_far(hard, after, gaps):
    hard[0, 0, 0] = np.nan if gaps else 0.0
    calls = []

    def interrupt(*progress):
        calls.append(progress)
        if len(calls) == after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as stop:
        polyad.Parafac(5, constraints="nonneg").fit(hard, progress=interrupt)
    fit = stop.value.fit
    assert (fit.converged, fit.stop_reason, len(calls)) == (False, "interrupted", after)
    assert fit.loss == pytest.approx(loss_of(hard, values(fit)), rel=1e-8)
    assert min(own.min() for own in values(fit)) >= 0


def test_progress_shows_when_asked_or_once_a_fit_is_long(noisy, capsys, monkeypatch):
    def shown(progress):
        polyad.Parafac(3).fit(noisy, progress=progress)
        return "explained" in capsys.readouterr().err

    monkeypatch.setattr("polyad.engine.progress.QUIET_SECONDS", 1000)
    assert (shown(True), shown(None)) == (True, False)
    monkeypatch.setattr("polyad.engine.progress.QUIET_SECONDS", 0)
    assert (shown(None), shown(False)) == (True, False)


def test_an_array_without_a_best_fit_is_degenerate():
    rng = np.random.default_rng(2)
    a, b = ([rng.normal(size=size) for size in (6, 7, 8)] for _ in range(2))
    # a∘a∘b + a∘b∘a + b∘a∘a is a limit of rank-2 arrays, but is of rank 3 itself.
    data = outer([np.column_stack([b[m] if m == r else a[m] for r in range(3)]) for m in range(3)])
    with pytest.warns(polyad.ConvergenceWarning, match="degenerate"):
        assert polyad.Parafac(2).fit(data).degenerate == [(0, 1)]


@pytest.mark.parametrize(("overlap", "noise"), [(0.96, 1e-4), (0.999, 1e-7)])
def test_a_planted_pair_that_nearly_cancels_is_not_degenerate(overlap, noise):
    loadings = values(planted((15, 16, 17), 2, congruence=overlap))
    data = outer([loadings[0] * [1, -1], *loadings[1:]])
    fit = polyad.Parafac(2).fit(data + np.random.default_rng(3).normal(0, noise, data.shape))
    assert (fit.stop_reason, fit.degenerate) == ("converged", [])


def test_the_newton_step_of_long_modes_is_the_same_within_their_spans(monkeypatch):
    rng, shape, rank = np.random.default_rng(0), (90, 14, 100), 13
    patterns = [np.where(np.eye(12, rank) > 0, 1.0, np.nan), None, None]
    blocks = [Block(Axis.plain(n), rank, (), own) for n, own in zip(shape, patterns)]
    problem = Multilinear(Dense(rng.standard_normal(shape)), blocks)
    drawn = [rng.standard_normal((2, rank, size)) for size in shape]
    state = problem.sweep(with_dependencies(drawn, blocks)).state
    short = problem.newton_step(state, np.array([1e-2, 1e-1]))[0]
    monkeypatch.setattr("polyad.models.multilinear.newton.LONG_MODE", np.inf)
    for found, expected in zip(short, problem.newton_step(state, np.array([1e-2, 1e-1]))[0]):
        np.testing.assert_allclose(found, expected, atol=1e-6 * abs(expected).max())


class Saddle(Problem):
    """Short steps down 1 + x² + (y² − 1)², which has a saddle at the origin."""

    total = 10.0

    def sweep(self, state):
        x, y = state[0].T
        x, y = 0.9 * x, y - 0.002 * y * (y**2 - 1)
        loss = 1 + x**2 + (y**2 - 1) ** 2
        return Point((np.stack([x, y], axis=1),), loss, 1e-16 * loss, abs(y)[:, None])


def test_mixing_leaves_a_saddle_that_plain_sweeps_take_thousands_of_steps_to_pass():
    start, rule = (np.array([[1.0, 0.01]]),), Rule(1e-12, 10**4)
    mixed, plain = (iterate(Saddle(), Als(way), start, rule) for way in (True, False))
    assert mixed.point.loss == pytest.approx(1, abs=1e-9)
    assert mixed.iterations < 100 < 2000 < plain.iterations


def test_mixing_shortens_gauss_newton_on_large_residuals(monkeypatch):
    data = np.random.default_rng(0).normal(size=(20, 20, 20))
    model = polyad.Parafac(1, algorithm="gauss-newton")
    mixed = model.fit(data, starts=1)
    monkeypatch.setattr(Damped, "unmixed", 10**6)
    plain = model.fit(data, starts=1)
    assert mixed.loss <= plain.loss * (1 + 1e-8)
    assert mixed.starts.iterations[0] < 0.6 * plain.starts.iterations[0]


@pytest.mark.parametrize("lowest", [0.0, -0.1, -0.5])
@pytest.mark.parametrize("seed", range(3))
def test_free_starts_serve_constraints_as_well_as_many_random_ones(lowest, seed):
    rng = np.random.default_rng(seed)
    data = outer([rng.uniform(lowest, 1, (size, 3)) for size in (9, 12, 10)])
    data += 0.05 * data.std() * rng.normal(size=data.shape)
    model = polyad.Parafac(3, constraints="nonneg")
    assert model.fit(data).loss <= model.fit(data, init="random", starts=20).loss * (1 + 1e-7)
