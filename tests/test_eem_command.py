"""``polyad eem`` on whole studies."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from eem_files import instrument
from numpy.testing import assert_allclose

import polyad
from polyad import eem
from polyad.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command beside a simulated study. Gives its output, or its message if it fails."""
    monkeypatch.chdir(tmp_path)
    eem.write_example("s", 4, shape=(61, 17))

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["polyad", "eem", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        assert bool(end.value.code) == fails, end.value.code
        return str(end.value.code) if fails else capsys.readouterr().out

    return run


def test_a_named_encoding_pairs_a_dilution_with_its_sample(run):
    for path in Path("s").rglob("river02.csv"):
        path.rename(path.with_name("河川水.csv"))
    table = Path("s/dilutions.csv")
    table.write_text(table.read_text().replace("river02", "河川水"), "cp932")
    assert "河川水" in run("s", fails=True)
    run("s", "--encoding", "cp932")
    assert "河川水" in polyad.read("study.nc")["sample"]


def test_the_real_study_against_a_plain_calculation(run):
    study = instrument("csv_study")
    assert "dblank_di25se06 and dblank_mq11my" in run(study, "--path-length", 5)
    data, table = polyad.read("study.nc"), pd.read_csv("study_indices.csv", index_col=0)
    assert len(data) == len(table) == 7

    def column(path, at):
        return np.interp(at, *np.loadtxt(study / path, delimiter=",").T)

    for path in study.glob("EEMs/*/d???sf.csv"):
        raw = pd.read_csv(path, index_col=0)
        em, ex = raw.index.values, raw.columns.values.astype(float)
        factors = column("CorrectionFiles/mcorrs_4nm.csv", em[:, None])
        factors = factors * column("CorrectionFiles/xc06se06n.csv", ex)
        blank = pd.read_csv(next(path.parent.glob("dblank*")), index_col=0).values * factors
        fine = np.linspace(371, 428, 58)
        area = np.trapezoid(np.interp(fine, em, blank[:, 24]), fine)
        total = sum(column(f"absorbance/{path.name}", at) for at in (em[:, None], ex)) / 5
        expected = (raw.values * factors - blank) * 10 ** (total / 2) / area
        found = data.sel(sample=path.stem).values
        compared = np.isfinite(found) & (em[:, None] > ex)
        assert compared.mean() > 0.6
        assert_allclose(found[compared], expected[compared], rtol=1e-9)
        bix = np.divide(*np.interp([380, 430], em, expected[:, 16]))
        assert table.BIX[path.stem] == pytest.approx(bix)


def test_options_give_what_discovery_gives(run):
    run("s", "-o", "s/found.nc")
    assert "truth.csv" in run("s", "-o", "s/found.nc")
    Path("s/corrections/emission.csv").rename("m.csv")
    Path("s/corrections/excitation.csv").rename("x.csv")
    options = "--emission-correction m.csv --excitation-correction x.csv --blank blank?"
    run(
        "s/eems", "--absorbance", "s/absorbance", "--dilutions", "s/dilutions.csv", *options.split()
    )
    found = polyad.read("s/found.nc")
    assert found.identical(polyad.read("study.nc"))
    assert found.corrections[0] == "spectral, blank, inner_filter, raman, dilution, scatter"


@pytest.mark.parametrize(
    ("lost", "message", "remedy"),
    [
        ("eems/day2/blank2.csv", "no blank for 'river03' and 'river04'", "--blank blank1.csv"),
        ("absorbance/river02.csv", "no absorbance for 'river02'", "--exclude river02"),
    ],
)
def test_a_sample_without_its_files_is_an_error(run, lost, message, remedy):
    Path("s", lost).unlink()
    assert message in run("s", fails=True)
    assert not list(Path().glob("study*"))
    run("s", *remedy.split())


def test_an_unreadable_sample_is_not_passed_over(run):
    Path("s/eems/day1/river01.csv").write_text("export failed\n")
    assert "river01.csv: no rows from line 1" in run("s", fails=True)


def test_doubt_is_an_error_that_names_the_option(run):
    shutil.copy("s/eems/day1/blank1.csv", "s/eems/day1/blank3.csv")
    assert "--average-blanks" in run("s", fails=True)
    shutil.copy("s/corrections/emission.csv", "s/corrections/emission_old.csv")
    assert "--emission-correction" in run("s", "--average-blanks", fails=True)
    Path("s/dilutions.csv").write_text("sample,dilution\nriver01,2\n")
    assert "no dilution for 'river02'" in run(
        "s", "--average-blanks", "--skip=spectral", fails=True
    )
    run("s", "--average-blanks", "--skip", "spectral,dilution", "--rayleigh", "20,5")
    assert "rayleigh -20/+5 nm" in polyad.read("study.nc").history


def test_other_files_are_not_overwritten(run):
    before = Path("s/dilutions.csv").read_text()
    assert "overwritten" in run("s", "--indices", "s/dilutions.csv", fails=True)
    assert Path("s/dilutions.csv").read_text() == before
    polyad.simulate.fluorescence(2).data.to_netcdf("study.nc", engine="h5netcdf")
    assert "overwritten" in run("s", fails=True)


def test_a_blank_that_the_instrument_subtracted_gives_only_the_raman_area(run):
    run(instrument("aqualog"), "--exclude", "sample4", "--beyond", "zero")
    assert polyad.read("study.nc").corrections.item() == "blank, inner_filter, raman, scatter"


def test_cells_that_absorb_too_much_are_pointed_out(run):
    assert "now missing" not in run("s")
    assert "now missing" in run("s", "--path-length", 0.1).partition("Notes")[2]
