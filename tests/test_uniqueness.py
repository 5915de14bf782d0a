import numpy as np
import pytest
from helpers import H10, H13, H14, H17, H19, outer, real, unpack, values
from hypothesis import given
from hypothesis import strategies as st

import polyad
from polyad import Fixed, uniqueness
from polyad.simulate import collinear_fluorescence, planted

pytestmark = pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")


def marks(found):
    return ["".join(".U"[firm] for firm in own.values.tolist()) for own in found.unique.values()]


def exact_fit(shape, rank=None, dependencies=None, seed=0):
    truth = planted(shape, rank, dependencies=dependencies, congruence=0.2, seed=seed)
    model = polyad.Paralind(dependencies) if dependencies else polyad.Parafac(rank)
    return model.fit(truth.data, init=truth.loadings)


@pytest.mark.parametrize(
    ("dependencies", "expected", "directions", "groups"),
    [
        ({0: H10}, ["UUUU", "UU..", "UU.."], 2, [[2, 3]]),
        ({0: H13}, ["UUUU"] * 3, 0, []),
        ({0: H14}, ["UUUUUU"] * 3, 0, []),
        ({0: H17}, ["UUUUUU", "......", "......"], 6, [[0, 1], [2, 3], [4, 5]]),
        ({0: H17, 2: H19}, ["UUUUUU", "......", "......"], 6, [[0, 1], [2, 3], [4, 5]]),
    ],
    ids=["10", "13", "14", "17", "19"],
)
@pytest.mark.parametrize("unit", [1, 1e-14, 1e14])
def test_the_structures_of_the_paper(dependencies, expected, directions, groups, unit):
    data = planted((10, 14, 12), dependencies=dependencies, congruence=0.3, noise=0.001).data
    found = uniqueness(polyad.Paralind(dependencies).fit(data * unit))
    assert (marks(found), found.free_directions, found.groups) == (expected, directions, groups)
    assert found.status.values.tolist() == [
        "unique" if m == "U" else "not unique" for m in expected[1]
    ]


@pytest.mark.parametrize(("rank", "directions"), [(10, 0), (23, 0), (24, 16)])
def test_more_components_than_levels(rank, directions):
    found = uniqueness(exact_fit((8, 8, 8), rank))
    assert found.free_directions == directions
    assert set(found.status.values) == {"not unique" if directions else "unique"}
    assert list(found.k_ranks.values()) == [8, 8, 8]
    assert found.kruskal == (rank == 10)


@pytest.mark.parametrize(("H", "k"), [(H10, 1), (H13, 2), (np.c_[np.eye(3), [1, 1, 1]], 3)])
def test_k_ranks(H, k):
    found = uniqueness(exact_fit((6, 7, 3), dependencies={0: H}))
    assert (list(found.k_ranks.values()), found.kruskal_bound) == ([k, 4, 3], 10)


def moving_by_full_jacobian(fit):
    """From the Jacobian of every cell by every profile entry, with nothing reduced."""
    profiles = [own.values for own in fit.profiles.values()]
    matrices, shapes = [H.values for H in fit.dependencies.values()], [p.shape for p in profiles]
    point = np.concatenate([own.ravel() for own in profiles])

    def loadings(vector):
        return [own @ H for own, H in zip(unpack(vector, shapes), matrices)]

    nudged = point + 1e-20j * np.eye(len(point))
    jacobian = np.array([outer(loadings(at)).imag.ravel() / 1e-20 for at in nudged]).T
    jacobian = np.vstack([jacobian, np.zeros((len(point),) * 2)])
    _, strength, directions = np.linalg.svd(jacobian, full_matrices=False)
    moves = [loadings(null) for null in directions[strength < 1e-9 * strength[0]]]
    result = []
    for mode, own in enumerate(values(fit)):
        unit = own / np.linalg.norm(own, axis=0)
        turned = sum(((m[mode] - unit * (m[mode] * unit).sum(0)) ** 2).sum(0) for m in moves)
        result.append(turned > 1e-10)
    return result


@given(seed=st.integers(0, 10**6), modes=st.integers(3, 4), rank=st.integers(2, 5))
def test_any_h_agrees_with_the_full_jacobian(seed, modes, rank):
    rng, dependencies = np.random.default_rng(seed), {}
    for mode in rng.choice(modes, rng.integers(1, modes), replace=False):
        width = rng.integers(1, rank)
        extra = rng.integers(0, 2, (width, rank - width))
        extra[rng.integers(width), ~extra.any(axis=0)] = 1
        dependencies[int(mode)] = np.c_[np.eye(width), extra][:, rng.permutation(rank)]
    fit = exact_fit(rng.integers(5, 7, modes), dependencies=dependencies, seed=seed)
    np.testing.assert_array_equal(
        uniqueness(fit).verdict.exact.moving, moving_by_full_jacobian(fit)
    )


def test_a_group_turns_within_its_subspace():
    data = planted((10, 14, 12), dependencies={0: H10}, noise=0.01).data
    first, second = (
        polyad.Paralind({0: H10}).fit(data, seed=s, init="random", starts=20) for s in (0, 1)
    )
    (bases,) = uniqueness(first).subspaces
    basis, other = bases[1].values, second.loadings[1].values[:, 2:]
    assert (bases[0].shape, basis.shape) == ((10, 0), (14, 2))
    assert abs(other - first.loadings[1].values[:, 2:]).max() > 0.01
    np.testing.assert_allclose(basis @ basis.T @ other, other, atol=1e-4)


def test_equalities_remove_freedom():
    truth = planted((10, 12, 11), dependencies={0: H10}, congruence=0.3, noise=0.001)
    spectra = truth.loadings[1]
    for constraints, directions in [
        ({1: Fixed(spectra[:, 2:], components=[2, 3])}, 0),
        ({1: Fixed(spectra[:, 2], components=2)}, 1),
        ({1: "orthogonal"}, 1),
        ({1: "orthogonal", 2: "orthogonal"}, 0),
        ({1: "closure"}, 2),
        ({1: polyad.Smooth(2, components=2)}, 1),
    ]:
        fit = polyad.Paralind({0: H10}, constraints=constraints).fit(truth.data)
        assert uniqueness(fit).free_directions == directions, constraints


def statuses(fit, study):
    """Those of the collinear pair, and those of the other two."""
    amounts = study.concentrations.values[:, 0]
    pair = abs(np.corrcoef(amounts, fit.scores.values.T)[0, 1:]) > 0.9
    status = uniqueness(fit).status.values
    return status[pair].tolist(), status[~pair].tolist()


@pytest.mark.parametrize("replicate", range(3))
@pytest.mark.parametrize("interaction", [0, 0.15])
def test_the_fluorescence_experiment(interaction, replicate):
    study = collinear_fluorescence(interaction=interaction, seed=replicate)
    data = study.data[:, ::3]
    parafac = polyad.Parafac(4).fit(data, max_iter=200)
    assert statuses(parafac, study) == (["surface"] * 2, ["unique"] * 2)
    assert statuses(polyad.Paralind({0: H10}).fit(data), study) == (
        ["not unique"] * 2,
        ["unique"] * 2,
    )
    assert "only by noise or a small model error" in " ".join(parafac.notes())
    with pytest.warns(polyad.UniquenessWarning, match="'catechol' and 'hydroquinone'"):
        calibration = polyad.calibrate(parafac, study.concentrations)
    assert calibration.surface == ["catechol", "hydroquinone"]


def test_an_interaction_holds_the_pair_in_place_across_replicates():
    studies = [collinear_fluorescence(interaction=0.15, noise=1e-5, seed=seed) for seed in (0, 1)]
    fits = [polyad.Parafac(4).fit(study.data[:, ::3]) for study in studies]
    assert polyad.simulate.congruence(*fits).min() > 0.99
    assert statuses(fits[0], studies[0])[0] == ["surface"] * 2


@pytest.mark.parametrize("mode", [0, 2])
@pytest.mark.parametrize("noise", [0.001, 0.2])
def test_noise_alone_gives_surface_uniqueness(noise, mode):
    data = planted((20, 21, 22), dependencies={mode: H10}, noise=noise).data
    assert (
        sorted(uniqueness(polyad.Parafac(4).fit(data)).status.values)
        == ["surface"] * 2 + ["unique"] * 2
    )


@pytest.mark.parametrize(("overlap", "noise"), [(0.3, 0.25), (0.7, 0.1), (0.9, 0.01), (0.95, 1e-4)])
def test_components_that_merely_overlap_are_unique(overlap, noise):
    fit = polyad.Parafac(4).fit(planted((25, 25, 25), 4, congruence=overlap, noise=noise).data)
    assert "every component is unique" in str(fit)


def test_real_data(fia):
    assert set(uniqueness(polyad.Parafac(3).fit(real("amino"))).status.values) == {"unique"}
    for dependencies in {0: H17}, {0: H17, 2: H19}:
        for constraints, status in (None, "not unique"), ("nonneg", "bounded"):
            found = uniqueness(polyad.Paralind(dependencies, constraints=constraints).fit(fia))
            assert marks(found) == ["UUUUUU", "......", "......"]
            assert set(found.status.values) == {status}


def test_bands_are_those_of_a_scan_over_all_rotations():
    rng = np.random.default_rng(0)
    truth = [rng.random((6, 2)) @ polyad.groups([1, 2]), rng.random((9, 3)), rng.random((8, 3))]
    fit = polyad.Paralind({0: polyad.groups([1, 2])}, constraints="nonneg").fit(outer(truth))
    found = uniqueness(fit)
    assert found.status.values.tolist() == ["unique", "bounded", "bounded"]
    _, first, second = (own[:, 1:] for own in values(fit))
    angles = np.linspace(-0.8, 0.8, 641)
    a, b = (grid.ravel() for grid in np.meshgrid(angles, angles))
    turns = np.array([[np.cos(a), np.sin(b)], [np.sin(a), np.cos(b)]]).transpose(2, 0, 1)
    turns = turns[np.linalg.det(turns) > 1e-3]
    options = [first @ turns, second @ np.linalg.inv(turns).mT]
    feasible = np.logical_and(*(own.min(axis=(1, 2)) >= -1e-12 for own in options))
    for mode, own, fitted in (1, options[0], first), (2, options[1], second):
        own = own[feasible] / np.linalg.norm(own[feasible], axis=1, keepdims=True)
        own = own * np.linalg.norm(fitted, axis=0)
        band = found.bands[mode].values
        assert (band[1] - band[0])[:, 1:].max() > 0.05
        np.testing.assert_allclose(band[:, :, 1:], [own.min(0), own.max(0)], atol=0.01)
        np.testing.assert_allclose(band[0, :, 0], band[1, :, 0])


def test_bands_allow_for_noise_and_hold_the_truth():
    study = collinear_fluorescence()
    fit = polyad.Paralind({0: H10}, constraints="nonneg").fit(study.data)
    lower, upper = uniqueness(fit).bands["emission"].values
    for spectrum in study.loadings["emission"].values.T[:2]:
        spectrum = (spectrum / np.linalg.norm(spectrum))[:, None]
        assert np.maximum(lower - spectrum, spectrum - upper).max(axis=0)[2:].min() < 0.01


def test_an_unlimited_component_has_no_band():
    bands = uniqueness(exact_fit((6, 7, 8), dependencies={0: H10})).bands
    assert bands[1].isnull().all(["bound", "mode_1"]).values.tolist() == [False, False, True, True]


@pytest.mark.parametrize("constraints", [None, "nonneg"])
def test_calibration_refuses_scores_that_can_mix(constraints):
    rng = np.random.default_rng(1)
    truth = [rng.random((10, 4)), rng.random((12, 3)) @ H10, rng.random((11, 4))]
    fit = polyad.Paralind({1: H10}, constraints=constraints).fit(outer(truth))
    assert polyad.calibrate(fit, truth[0][:, :2]).r2.min() > 1 - 1e-9
    with pytest.raises(
        polyad.InputError, match="not unique.*2 and 3 are proportional in mode_1.*Fixed"
    ):
        polyad.calibrate(fit, truth[0])


def test_the_plot_shades_each_band_and_names_its_status():
    study = polyad.simulate.flow_injection(analytes=2)
    found = uniqueness(polyad.Paralind(study.dependencies, constraints="nonneg").fit(study.data))
    ax = polyad.plot.bands(found, "time")
    tops = [area.get_paths()[0].vertices[:, 1].max() for area in ax.collections]
    np.testing.assert_allclose(tops, found.bands["time"].max(["bound", "time"]))
    assert ax.get_legend().get_texts()[0].get_text() == "component 0 (bounded)"


SUMS = {0: np.array([[1, 0, 0.5], [0, 1, 0.5]]), 1: np.array([[1, 0, 1], [0.3, 1, 0]])}


@pytest.mark.parametrize("seed", range(4))
def test_dependence_in_two_modes_without_a_proportional_pair(seed):
    data = planted((15, 30, 20), dependencies=SUMS, noise=1e-4, seed=seed).data
    assert set(uniqueness(polyad.Parafac(3).fit(data)).status.values) == {"surface"}
    model = polyad.Paralind(SUMS)
    assert set(uniqueness(model.fit(data)).status.values) == {"not unique"}
    assert "Components 0, 1 and 2 can mix" in str(polyad.split_half(model, data))


def test_a_pair_that_a_constraint_pins_is_compared_one_by_one():
    truth = planted((12, 14, 13), dependencies={0: H10}, noise=0.001)
    known = {1: Fixed(truth.loadings[1][:, 2:], components=[2, 3])}
    halves = polyad.split_half(polyad.Paralind({0: H10}, constraints=known), truth.data)
    assert (halves.passed, halves.mixing) == (True, [])


@pytest.mark.parametrize("seed", range(3))
def test_correlated_concentrations_that_vary_on_their_own_are_unique(seed):
    rng = np.random.default_rng(seed)
    amounts = np.exp(0.8 * rng.normal(size=(60, 1)) + 0.15 * rng.normal(size=(60, 4)))
    data = polyad.simulate.fluorescence(concentrations=amounts, scatter="none").data
    assert "every component is unique" in str(polyad.Parafac(4).fit(data))


def test_a_strong_interaction_is_still_flagged():
    study = collinear_fluorescence(interaction=0.4)
    fit = polyad.Parafac(4).fit(study.data[:, ::3])
    assert statuses(fit, study) == (["surface"] * 2, ["unique"] * 2)


def test_blocks_of_cells_that_share_no_levels(noisy, base_loadings):
    linked = noisy.copy()
    noisy[:6, 8:], noisy[6:, :8] = np.nan, np.nan
    linked[:6, 8:], linked[6:, :4] = np.nan, np.nan
    fit = polyad.Parafac(3).fit(noisy)
    assert marks(uniqueness(fit)) == ["...", "...", "UUU"]
    with pytest.raises(polyad.InputError, match="share no level of mode_0 and mode_1"):
        polyad.calibrate(fit, base_loadings[0])
    assert polyad.calibrate(polyad.Parafac(3).fit(linked), base_loadings[0]).r2.min() > 0.95


def test_plots_refuse_the_wrong_kind_of_result(noisy):
    fit = polyad.Parafac(3).fit(noisy)
    for plot in polyad.plot.split_half, polyad.plot.jackknife, lambda f: polyad.plot.bands(f, 1):
        with pytest.raises(polyad.InputError, match="draws the result of"):
            plot(fit)
