"""OpenFluor's text format, and matching against a folder of models."""

import numpy as np
import pytest
import xarray as xr
from eem_files import save
from numpy.testing import assert_allclose

import polyad
from polyad import InputError, eem

EM, EX = np.arange(300.4, 560, 2.33), np.arange(240.0, 401, 5)


def band(axis, centres, width=25):
    return np.exp(-0.5 * ((axis[:, None] - centres) / width) ** 2)


@pytest.fixture(scope="module")
def fit():
    amounts = np.random.default_rng(0).random((6, 2)) * [3, 1]
    values = np.einsum("ir,jr,kr->ijk", amounts, band(EM, [400, 460]), band(EX, [300, 340]))
    data = xr.DataArray(values, [("sample", range(6)), ("emission", EM), ("excitation", EX)])
    data[:, :, 0] = np.nan
    return polyad.Parafac(2, preprocess=polyad.Scale(within="emission")).fit(data, starts=2)


def model_file(path, em_peaks, ex_peaks, em=EM, **saving):
    rows = [["#"], ["name", "a model"], ["description", "Ex, Em; 1 2"], ["#"]]
    for tag, axis, peaks in ("Ex", EX, ex_peaks), ("Em", em, em_peaks):
        rows += [[tag, a, *own, ""] for a, own in zip(axis, 0.3 * band(axis, peaks))]
    return save(path, [*rows, ["Score", "s1", 1.0]], "\t", **saving)


def test_a_written_model_has_the_format_and_the_true_spectra(fit, tmp_path):
    eem.write_openfluor(fit, tmp_path / "m.txt", description="two\nlines\tEx")
    lines = (tmp_path / "m.txt").read_text().splitlines()
    assert lines[:4] == ["#", "# Fluorescence Model", "#", "name\tm"]
    assert lines[19:21] == ["description\ttwo lines Ex", "#"]
    assert lines[23].split("\t")[:2] == ["Ex", "245"]
    model = eem.read_openfluor(tmp_path / "m.txt")
    assert model.nSample == "6" and not (model.emission % 1).any()
    found = model.emission_loadings.sortby(model.emission_loadings.idxmax("emission"))
    assert_allclose(found, band(model.emission.values, [400, 460]), atol=2e-3)
    with pytest.raises(InputError, match="no field 'author'"):
        eem.write_openfluor(fit, tmp_path / "m.txt", author="x")


def test_matches_have_the_congruence_of_shifted_bands(fit, tmp_path):
    model_file(tmp_path / "near.txt", [520, 405], [260, 300], decimal=",", encoding="utf-16")
    model_file(tmp_path / "only_emission.txt", [400], [350])
    model_file(tmp_path / "short.txt", [400], [300], em=EM[40:50])
    (found,) = eem.match_openfluor(fit, tmp_path).itertuples()
    assert (found.model, found.model_component) == ("near", 1)
    tucker = np.exp(-((5 / 25) ** 2) / 4)
    assert found.tucker_emission == pytest.approx(tucker, abs=1e-4)
    assert found.shift_shape_emission == pytest.approx(tucker - 5 / np.ptp(EM), abs=5e-3)
    assert found.shift_shape_excitation == pytest.approx(1, abs=1e-4)
    save(tmp_path / "notes.txt", [["no model"]])
    with pytest.raises(InputError, match=r"notes\.txt.*no OpenFluor model"):
        eem.match_openfluor(fit, tmp_path)


def test_fmax_is_refused_where_it_has_no_meaning():
    data = polyad.simulate.fluorescence(6, 2, scatter="none").data
    for step in polyad.Center(), polyad.Scale(within=(1, 2), jointly=True):
        with pytest.raises(InputError, match="no intensity in the units"):
            eem.fmax(polyad.Parafac(1, preprocess=step).fit(data, starts=1))
