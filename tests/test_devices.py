"""The path of a GPU, on a device of array-api-strict that refuses to become NumPy's by accident."""

from importlib.util import find_spec

import array_api_strict as xp
import numpy as np
import pytest

import polyad
from polyad import InputError, Parafac, devices
from polyad.operands import Dense
from polyad.simulate import chromatograms, fluorescence, planted

DEVICE = xp.Device("device1")


def placed(values):
    return xp.asarray(np.asarray(values), device=DEVICE)


@pytest.fixture
def spaces(monkeypatch):
    """The devices of the operands that were made."""
    seen, made = set(), Dense.__init__

    def spy(self, *arguments):
        made(self, *arguments)
        seen.add(self.space.device)

    monkeypatch.setattr(Dense, "__init__", spy)
    return seen


def cube(missing=0.0):
    values = planted((14, 100, 12), 3, congruence=0.3, noise=0.05, missing=missing).data.values
    if missing:
        values[2] = np.nan
    return values


WEIGHTS = np.random.default_rng(0).random((14, 100, 12))
PEAKS = chromatograms(5, 30, 12, peaks=2, synchronized=True).data.values
CASES = {
    "plain": (Parafac(3), cube(), None),
    "surplus": (Parafac(4), cube(0.2), None),
    "float32": (Parafac(3), cube().astype("f4").T, None),
    "integers": (Parafac(3), (1000 * cube()).astype("i2"), None),
    "four modes": (Parafac(2), planted((6, 7, 8, 9), 2, noise=0.1).data.values, None),
    "weights": (Parafac(3, algorithm="gauss-newton"), cube(0.2), WEIGHTS),
    "scatter": (Parafac(3, constraints="nonneg"), fluorescence(60, 3).data.values, None),
    "preprocessed": (Parafac(3, preprocess="autoscale"), cube(0.2), WEIGHTS[:1]),
    "tucker": (polyad.Tucker({0: 3, 1: 3, 2: 3}), cube(0.2), None),
    "parafac2": (polyad.Parafac2(2), PEAKS, None),
    "shifted": (polyad.Shifted(2, along=1, by=0), PEAKS, None),
    "warped": (
        polyad.Warped(2, along=1, by=0, segments=1, synchronized=True),
        PEAKS,
        WEIGHTS[:5, :30],
    ),
    "mcr": (polyad.Mcr(2), chromatograms(2, 30, 12, peaks=2).data.values, None),
    "one run with gaps": (polyad.Mcr(2), abs(cube(0.2)[0]), WEIGHTS[0]),
    "paralind": (polyad.Paralind({0: polyad.groups([1, 2])}), cube(), None),
}


@pytest.mark.parametrize(("model", "values", "weights"), CASES.values(), ids=CASES)
def test_data_on_a_device_are_fitted_there(model, values, weights, spaces):
    data = placed(values.copy())
    fit = model.fit(data, weights=None if weights is None else placed(weights), progress=False)
    assert DEVICE in spaces
    expected = model.fit(values, weights=weights, progress=False)
    assert fit.loss == pytest.approx(expected.loss, rel=1e-8)
    assert fit.notes() == expected.notes()
    np.testing.assert_array_equal(np.from_dlpack(data), values)
    np.testing.assert_array_equal(fit.residuals(data), fit.residuals(values))


@pytest.mark.parametrize("chunked", [False, True])
def test_host_data_go_to_the_device_that_is_named(chunked, monkeypatch, spaces):
    monkeypatch.setattr(devices, "_GPUS", {"array_api_strict": lambda number: placed([0.0])})
    data = planted({"a": 8, "b": 9, "c": 10}, 2, noise=0.05, missing=0.1).data
    data = data.assign_coords(a=list("abcdefgh"))
    fit = Parafac(2).fit(data.chunk(a=5) if chunked else data, device="cuda", progress=False)
    assert DEVICE in spaces
    assert fit.loss == pytest.approx(Parafac(2).fit(data).loss, rel=1e-7)
    assert fit.scores.a.values.tolist() == list("abcdefgh")
    with pytest.raises(InputError, match="'dtld' does not run on a GPU"):
        Parafac(2, algorithm="dtld").fit(data, device="cuda")


def test_a_model_without_contractions_takes_a_copy_of_the_data(spaces):
    model = Parafac(3, offsets=[(0,)])
    assert model.fit(placed(cube())).loss == model.fit(cube()).loss
    assert spaces == {"cpu"}


def test_the_cpu_can_be_asked_for(spaces):
    assert Parafac(3).fit(placed(cube()), device="cpu").converged
    assert spaces == {"cpu"}


def test_a_gpu_that_is_not_there_is_an_error():
    installed = find_spec("torch") or find_spec("cupy")
    with pytest.raises(InputError, match="finds no GPU" if installed else "PyTorch or CuPy"):
        Parafac(2).fit(cube(), device="cuda:99")
    with pytest.raises(InputError, match="device must be 'cpu', 'cuda'"):
        Parafac(2).fit(cube(), device="gpu")


@pytest.mark.parametrize(("value", "cause"), [(np.inf, "infinite"), (1j, "real numbers")])
def test_bad_cells_are_refused(value, cause):
    with pytest.raises(InputError, match=cause):
        Parafac(2).fit(placed(cube() + value))
