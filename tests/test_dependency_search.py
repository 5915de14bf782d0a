"""The search for dependency structures."""

from itertools import combinations_with_replacement, permutations

import numpy as np
import pytest
from helpers import H10, H13, H14, H17, H19, loss_of, outer, unpack, values
from hypothesis import given
from hypothesis import strategies as st

import polyad
from polyad import find_dependencies
from polyad.diagnostics.dependencies import structure as structures
from polyad.diagnostics.dependencies.proposals import groupings
from polyad.models.identify.dimension import free_parameters

pytestmark = pytest.mark.filterwarnings("error::polyad.ConvergenceWarning")
NAN = np.nan


def planted(shape, dependencies, **more):
    options = {"noise": 0.01, "congruence": 0.3, **more}
    return polyad.simulate.planted(shape, dependencies=dependencies, **options).data


def has(candidate, dependencies):
    """Whether each mode has the given H up to order, and the other modes have none."""
    fit = candidate.fit
    for mode, found in enumerate(fit.dependencies.values()):
        orders = permutations(dependencies.get(mode, np.eye(fit.rank)))
        if sorted(found.values.T.tolist()) not in [sorted(np.array(H).T.tolist()) for H in orders]:
            return False
    return True


@pytest.mark.parametrize(
    ("shape", "dependencies", "more"),
    [
        ((10, 14, 12), {0: H10}, {}),
        ((10, 14, 12), {1: H13}, {}),
        ((10, 14, 12), {2: H17}, {}),
        ((10, 14, 12), {0: H14}, {"noise": 0}),
        ((10, 14, 12), {0: np.eye(5)}, {}),
        ((10, 14, 12), {0: np.eye(1)}, {}),
        ((10, 14, 12), {1: H10}, {"missing": 0.3}),
        ((3, 14, 12), {0: H13}, {}),
        ((7, 8, 9, 6), {3: H13}, {}),
        ((7, 8, 9, 6), {0: H10, 2: H10}, {}),
        ((14, 16, 18), {0: polyad.groups([3, 2, 2, 1, 1, 1])}, {}),
    ],
)
def test_the_planted_structure_comes_first(shape, dependencies, more):
    data = planted(shape, dependencies, **more)
    rank = next(iter(dependencies.values())).shape[1]
    found = find_dependencies(data, rank, progress=False)
    if rank > 6:
        assert found[0].structure == "mode_0 3+2+2+1+1+1"
    else:
        assert has(found[0], dependencies), found
    assert found[0].fit.converged
    assert list(found.table.structure).count("PARAFAC") == 1


def test_a_non_negative_sum_is_the_right_component():
    rng = np.random.default_rng(0)
    loadings = [rng.random((12, 3)) @ H13, rng.random((15, 4)), rng.random((14, 4))]
    data = outer(loadings) + 0.01 * rng.standard_normal((12, 15, 14))
    best = find_dependencies(data, 4, constraints="nonneg", progress=False)[0]
    assert best.description == "In mode_0, component 3 is the sum of 0 and 1."
    assert min(own.min() for own in values(best.fit)) >= 0
    assert np.corrcoef(values(best.fit)[1][:, 3], loadings[1][:, 3])[0, 1] > 0.99


def test_a_rotated_guise_gives_way_to_the_simplest_structure():
    # The two forms of each analyte can be rotated until one has the common dispersion profile.
    data = polyad.simulate.flow_injection().data[:, ::2, ::2]
    assert find_dependencies(data, 6, progress=False)[0].structure == "sample 2+2+2; time 3+1+1+1"


def test_weights_silence_corrupt_cells_and_units_do_not_matter():
    data = planted((10, 14, 12), {1: H13}).values.copy()
    rng = np.random.default_rng(0)
    corrupt = rng.random(data.shape) < 0.1
    data[corrupt] += 5 * rng.standard_normal(corrupt.sum())
    data[3] = NAN
    weights, kept = np.where(corrupt, 1e-7, 1.0), data.copy()
    first = find_dependencies(data, 4, weights=weights, progress=False)
    second = find_dependencies(1e6 * data, 4, weights=1e-3 * weights, progress=False)
    assert has(first[0], {1: H13})
    assert first[0].loss == pytest.approx(loss_of(data, values(first[0].fit), weights))
    assert list(first.table.structure[:3]) == list(second.table.structure[:3])
    np.testing.assert_allclose(first.table.score[:3], second.table.score[:3], atol=0.01)
    np.testing.assert_array_equal(data, kept)


def test_the_result_is_a_ranked_sequence_of_usable_models(capsys):
    data = planted({"time": 12, "sample": 10, "colour": 14}, {"sample": H10})
    options = {"modes": "sample", "sample_mode": "sample", "seed": 3}
    found = find_dependencies(data, 4, progress=True, **options)
    assert "Fitting" in capsys.readouterr().err
    assert found.table.equals(find_dependencies(data, 4, **options).table)
    assert [one.score for one in found] == sorted(found.table.score)
    assert found[0].score == 0 < found[1].score
    assert {mode for one in found for mode in one.fit.dependent_modes} == {"sample"}
    assert found[0].fit.sample_mode == "sample"
    assert found[0].model.fit(data).loss == pytest.approx(found[0].loss, rel=1e-6)
    assert "In sample, components 0 and 1 share a profile." in repr(found)
    assert found[0].description in repr(found[:1])
    assert find_dependencies(data, 4, modes=["time", 2])[0].fit.dependent_modes == []


def test_a_degenerate_fit_is_marked():
    rng = np.random.default_rng(0)
    a, b, c = (rng.standard_normal((size, 2)) for size in (6, 7, 8))
    # This array has rank 3, and two components approach it only by growing without bound.
    data = outer([a[:, [1, 0, 0]], b[:, [0, 1, 0]], c[:, [0, 0, 1]]])
    found = find_dependencies(data, 2, progress=False)
    assert found[0].structure == "PARAFAC"
    assert found[0].degenerate
    assert "The best candidate is degenerate" in repr(found)


def test_fia_groupings(fia):
    found = find_dependencies(fia, 6, progress=False)
    wanted = ["sample 2+2+2", "sample 3+2+1", "sample 4+1+1"]
    table = found.table[found.table.structure.isin(wanted)]
    assert list(table.structure) == wanted
    np.testing.assert_allclose(table.loss, [0.31, 0.44, 1.23], atol=0.01)


@pytest.mark.parametrize(
    ("sizes", "structure", "rank"),
    [
        ((5, 6, 7), {}, 4),
        ((2, 3, 3), {}, 3),
        ((5, 6, 7), {0: H10}, 4),
        ((2, 6, 7), {0: H10}, 4),
        ((5, 6, 7), {1: H13}, 4),
        ((5, 6, 4, 5), {1: H10}, 4),
        ((5, 7, 6), {0: H17, 2: H19}, 6),
        ((5, 7, 6), {0: np.array([[1, 0, 1, 1], [0, 1, 1, NAN]])}, 4),
    ],
)
def test_parameters_are_the_rank_of_a_numerical_jacobian(sizes, structure, rank):
    patterns = [structure.get(mode, np.eye(rank)) for mode in range(len(sizes))]
    shapes = [(size, len(H)) for size, H in zip(sizes, patterns)] + [H.shape for H in patterns]

    def model(vector):
        parts = unpack(vector, shapes)
        both = zip(parts, parts[len(sizes) :], patterns)
        return outer([own @ np.where(np.isnan(H), free, H) for own, free, H in both]).ravel()

    point = np.random.default_rng(0).standard_normal(sum(map(np.prod, shapes)))
    jacobian = [model(point + step) - model(point) for step in np.eye(len(point))]
    expected = np.linalg.matrix_rank(np.array(jacobian), tol=1e-8)
    assert free_parameters(structure, sizes, rank) == expected


@given(st.integers(0, 10**6), st.booleans())
def test_standard_forms_keep_the_relations(seed, keep_signs):
    rng = np.random.default_rng(seed)
    sums = rng.uniform(0.5, 2, (4, 3)) * rng.choice([-1, 0, 1], (4, 3))
    matrix = np.hstack([np.eye(4), sums[:, sums.any(axis=0)]])
    sparse = structures.sparsest(matrix)
    assert np.linalg.matrix_rank(np.vstack([matrix, sparse])) == np.linalg.matrix_rank(sparse) == 4
    assert np.count_nonzero(sparse) <= np.count_nonzero(matrix)
    pattern, scales = structures.as_pattern(sparse, keep_signs)
    assert not keep_signs or scales.min() > 0
    for row, wanted in zip(sparse * scales, pattern):
        fixed = abs(wanted) == 1
        np.testing.assert_allclose(row[fixed] / wanted[fixed], (row[fixed] / wanted[fixed])[0])
        np.testing.assert_array_equal(row == 0, wanted == 0)
    shuffled = pattern[rng.permutation(4)][:, rng.permutation(pattern.shape[1])]
    assert structures.signature({0: shuffled}) == structures.signature({0: pattern})


@given(st.integers(1, 9), st.integers(1, 5), st.integers(1, 9))
def test_groupings_are_all_partitions(components, profiles, largest):
    every = combinations_with_replacement(range(largest, 0, -1), profiles)
    expected = sorted(list(sizes) for sizes in every if sum(sizes) == components)
    assert list(groupings(components, profiles, largest)) == expected


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rank": 0}, "rank must be a whole number"),
        ({"rank": 21}, "up to 20 components"),
        ({"modes": "tide"}, "unknown mode 'tide'"),
        ({"modes": []}, "at least one mode"),
        ({"sample_mode": 7}, "unknown mode 7"),
        ({"seed": -1}, "seed must be"),
        ({"weights": -np.ones((1, 1, 1))}, "negative"),
        ({"constraints": polyad.NonNeg(components=0)}, "tells the components apart"),
        ({"data": np.ones((4, 5))}, "three or more modes"),
        ({"data": np.full((4, 5, 6), NAN)}, "every cell is missing"),
        ({"data": np.ones((2, 2, 2))}, "need at least 9"),
    ],
)
def test_bad_input_is_refused_before_any_fit(base, change, cause):
    def started(*_):
        pytest.fail("a fit began")

    with pytest.raises(polyad.InputError, match=cause):
        find_dependencies(**{"data": base, "rank": 2, "progress": started, **change})


def test_an_interruption_ends_the_search(noisy):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        find_dependencies(noisy, 3, progress=interrupt)
