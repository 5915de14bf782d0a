"""The audit on clean arrays and on planted faults, and whether its remedies work."""

import numpy as np
import pytest
from helpers import outer

import polyad
from polyad import InputError, Parafac, audit

pytestmark = pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
QUICK = {"starts": 4}


@pytest.fixture
def parts():
    rng = np.random.default_rng(5)
    signal = outer([rng.standard_normal((size, 2)) for size in (25, 8, 9)])
    return signal / signal.std(axis=(0, 2), keepdims=True), 0.05 * rng.standard_normal(signal.shape)


def finding(result, kind):
    (found,) = (own for own in result.findings if own.kind == kind)
    return found


@pytest.mark.parametrize(
    "model", [Parafac(2), Parafac(2, preprocess="autoscale"), polyad.Tucker(2)]
)
def test_clean_data_pass_but_nothing_is_proved(model, parts):
    result = audit(model, sum(parts), **QUICK)
    assert (result.findings, result.stable) == ((), [0, 1])
    assert "cannot prove comparability" in " ".join(repr(result).split())


def test_a_slab_in_other_units(parts):
    data = sum(parts) * np.where(np.arange(8) == 3, 200, 1)[:, None]
    found = finding(audit(Parafac(2), data, **QUICK), "dominance")
    assert "mode_1 3," in found.evidence
    assert audit(found.model, data, **QUICK).findings == ()


@pytest.mark.parametrize("shape", [(1, 8, 1), (25, 1, 1), (1, 8, 9)])
def test_a_baseline_gets_its_own_term(shape, parts):
    data = sum(parts) + np.random.default_rng(0).standard_normal(shape)
    found = finding(audit(Parafac(2), data, **QUICK), "baseline")
    assert found.model.offsets == (tuple(f"mode_{m}" for m in range(3) if shape[m] > 1),)
    assert found.model.fit(data).loss < np.sum(parts[1] ** 2)


def test_noise_that_scaling_blows_up(parts):
    signal, noise = parts
    signal[:, 6] = 0
    result = audit(Parafac(2, preprocess="autoscale"), signal + noise, **QUICK)
    assert "mode_1 6," in finding(result, "noise").evidence
    assert audit(Parafac(2), signal + noise, **QUICK).findings == ()


@pytest.mark.parametrize("level", ["interval", "ordinal"])
def test_a_model_that_depends_on_the_coding_is_mended(level, parts):
    stated = {"level": level, "within": 1, **QUICK}
    before = audit(Parafac(2), sum(parts), **stated)
    assert len(before.stable) < 2
    after = audit(finding(before, "recoding").model, sum(parts), **stated)
    np.testing.assert_allclose(after.table["recoded"], 1, atol=1e-5)


def test_bent_scales(parts):
    result = audit(Parafac(2, preprocess="autoscale"), np.exp(sum(parts)), **QUICK)
    assert finding(result, "level").model.scaling == polyad.OptimalScaling("ordinal", "mode_1")


def test_skewed_data_on_a_straight_scale_are_not_bent():
    rng = np.random.default_rng(1)
    data = outer([rng.lognormal(0, 0.8, (size, 3)) for size in (25, 10, 9)])
    data += 0.05 * data.std() * rng.standard_normal(data.shape)
    assert audit(Parafac(3, preprocess="center"), data, **QUICK).findings == ()


def test_centring_with_gaps_is_named_as_the_cause(parts):
    data = sum(parts)
    data[np.random.default_rng(0).random(data.shape) < 0.2] = np.nan
    found = finding(audit(Parafac(2, preprocess="center"), data, **QUICK), "baseline")
    assert "centring falls short" in found.remedy
    assert audit(found.model, data, **QUICK).findings == ()


def test_drift_names_the_model():
    rng, time = np.random.default_rng(0), np.arange(30.0)[:, None]
    scores, spectra = rng.uniform(0.3, 1, (10, 2)), rng.random((6, 2))

    def audited(reach):
        peaks = np.exp(-0.5 * ((time - [11, 18] - reach * rng.uniform(-1, 1, (10, 1, 1))) / 3) ** 2)
        data = np.einsum("ir,ijr,kr->ijk", scores, peaks, spectra)
        return audit(Parafac(2), data + 0.005 * rng.standard_normal(data.shape), **QUICK)

    assert audited(0).findings == ()
    wanted = polyad.Shifted(2, along="mode_1", by="mode_0", synchronized=True)
    assert finding(audited(2), "drift").model == wanted


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"level": "metric"}, "level must be"),
        ({"within": "day"}, "day"),
        ({"within": (0, 1, 2)}, "leave out"),
    ],
)
def test_bad_statements(stated, message, parts):
    with pytest.raises(InputError, match=message):
        audit(Parafac(2), sum(parts), **stated)
