import html
import re
import shutil
import sys
import tomllib
from base64 import b64decode
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from plotted import MODELS, ODD, fitted, mixing, odd_study

import polyad
from polyad.cli import main
from polyad.io.model_file import ModelFile
from polyad.reports import methods, page
from polyad.reports.evidence import Evidence
from polyad.reports.verdict import Grade, answers, percent


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["polyad", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        assert bool(end.value.code) == fails, end.value.code
        return str(end.value.code) if fails else capsys.readouterr()

    return run


@pytest.fixture
def undrawn(monkeypatch):
    """Leave out the pictures, which take nearly all the time."""
    monkeypatch.setattr(page, "sections", lambda evidence: {})
    monkeypatch.setattr("polyad.cli.outputs.write_figure", lambda draw, path: None)


def part(path, name):
    text = Path(path).read_text(encoding="utf-8")
    return html.unescape(re.search(rf'id="{name}"[^>]*>(.*?)</p', text, re.DOTALL)[1])


def verdict(model, data, **options):
    return answers(Evidence.of(model.fit(data, **options), data))


def planted(shape=(16, 12, 10), **options):
    return polyad.simulate.planted(shape, 3, noise=0.02, congruence=0.3, **options).data


@pytest.mark.parametrize("name", MODELS)
def test_the_model_file_on_the_page_gives_the_same_fit(name, run, undrawn):
    fit, data = fitted(name)
    data.to_netcdf("data.nc")
    polyad.report(fit, data, "page.html")
    assert "Are these the data" not in Path("page.html").read_text(encoding="utf-8")
    Path("model.toml").write_text(part("page.html", "model"), encoding="utf-8")
    assert "report.html" in run("fit", "data.nc", "--model", "model.toml").out
    again = polyad.load("out/fit.nc")
    assert again.model == fit.model and again.record.options == fit.record.options
    for key, array in fit.results().items():
        np.testing.assert_allclose(again.results()[key], array, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("cells", "labelled"),
    [
        ("sample = {drop = [3]}\nemission = {from = 300, to = 400, step = 2}", True),
        ("sample = {keep = [1, 2, 7]}\nemission = {from = 2, step = 2}", False),
    ],
)
def test_both_commands_keep_the_selection_weights_and_options(cells, labelled, run, undrawn):
    data = polyad.simulate.fluorescence(8, 2).data[:, ::3, ::3]
    if not labelled:
        data = data.drop_vars(data.coords)
    weights = data.copy(data=np.random.default_rng(0).uniform(1, 2, data.shape))
    xr.Dataset({"other": 2 * data, "X": data, "W": weights}).to_netcdf("data.nc")
    Path("first.toml").write_text(f'type = "parafac"\nrank = 2\n[data.cells]\n{cells}')
    run("fit", "data.nc", "-m", "first.toml", "-vX", "--weights=W", "--starts=3", "--seed=5")
    run("report", "out/fit.nc", "data.nc", "--weights=W", "-o", "later.html")
    first = polyad.load("out/fit.nc")
    for path in "out/report.html", "later.html":
        assert "Are these the data" not in Path(path).read_text(encoding="utf-8")
        Path("model.toml").write_text(part(path, "model"))
        run("fit", "data.nc", "-m", "model.toml", "-o", "again")
        again = polyad.load("again/fit.nc")
        assert again.record == first.record
        xr.testing.assert_equal(again.scores, first.scores)


@given(st.lists(st.text(min_size=1), min_size=1, max_size=3), st.text(min_size=1))
def test_any_text_survives_in_the_model_file(labels, name):
    fit = fitted("parafac")[0]
    source = ModelFile(fit.model, name, cells={name: {"drop": labels}})
    read = tomllib.loads(methods.model_file(fit, source))["data"]
    assert read == {"variable": name, "cells": {name: {"drop": labels}}}


@given(st.floats(1e-6, 1 - 1e-6))
def test_a_share_keeps_two_figures_at_both_ends(share):
    shown = float(percent(share)[:-1]) / 100
    assert abs(shown - share) <= 0.051 * min(share, 1 - share)


@pytest.mark.parametrize("unit", [1e-14, 1.0, 1e14])
def test_a_sound_fit_passes_in_any_units(unit):
    found = verdict(polyad.Parafac(3), unit * planted(missing=0.1))
    assert [answer.grade for answer in found] == [Grade.GOOD] * 4


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
def test_the_verdict_names_each_planted_fault():
    data = planted()
    assert verdict(polyad.Parafac(3), data, max_iter=1, init="random")[0].grade == Grade.BAD
    assert "more than noise is left" in verdict(polyad.Parafac(2), data)[1].short
    assert "probably too many" in verdict(polyad.Parafac(4), data)[1].short
    loose = answers(Evidence.of(*mixing()))[2]
    assert loose.short == "Only in part." and "Components 1 and 2 in" in loose.reasons[0]
    spoilt = data.copy()
    spoilt[7] += 0.02 * np.random.default_rng(0).standard_normal(data.shape[1:])
    assert verdict(polyad.Parafac(3), spoilt)[3].reasons[0].endswith("mode_0 7.")
    other = answers(Evidence.of(polyad.Parafac(3).fit(data), spoilt))[0]
    assert other.grade == Grade.BAD and "data that were fitted" in other.question
    few = verdict(polyad.Parafac(3), data[:4])[3]
    assert few.grade == Grade.UNKNOWN and "Too few samples" in few.reasons[0]


@pytest.mark.parametrize("kind", [polyad.Parafac, polyad.Tucker])
def test_uneven_noise_is_no_pattern_and_a_missing_component_is(kind):
    for seed in range(4):
        data = planted(heteroscedastic=0.05, missing=0.1, seed=seed)
        fits = (kind(rank).fit(data, starts=2, tol=1e-6) for rank in (3, 2))
        assert [Evidence.of(fit, data).leftover.real for fit in fits] == [False, True]


def test_dask_data_stay_in_their_chunks(tmp_path, monkeypatch):
    data = planted(missing=0.1)
    fit, lazy = polyad.Parafac(2).fit(data), data.chunk({"mode_0": 4})
    expected = answers(Evidence.of(fit, data))
    # With no memory to spare, whatever would load the whole array is refused.
    monkeypatch.setattr("polyad.cells.ALWAYS_AVAILABLE", 0)
    with pytest.raises(polyad.InputError, match="chunk by chunk"):
        polyad.cells.Cells.of(lazy)
    assert answers(Evidence.of(fit, lazy)) == expected
    text = polyad.report(fit, lazy, tmp_path / "page.html").read_text(encoding="utf-8")
    assert "could not be drawn" not in text and "which fits worst" in text


def test_the_methods_tell_of_corrections_and_preprocessing(run, undrawn):
    polyad.eem.write_example("study", 6, shape=(40, 17))
    run("eem", "study")
    Path("model.toml").write_text(
        'type = "parafac"\nrank = 3\nconstraints = "nonneg"\n'
        'preprocess = [{type = "scale", within = "sample"}]'
    )
    run("fit", "study.nc", "-m", "model.toml", "--seed", 7, "--starts", 2)
    told = part("out/report.html", "methods")
    for words in "Inner-filter", "Raman", "within sample", "nonneg", "2 starts (seed 7)":
        assert words in told
    assert polyad.__version__ in told
    peak = float(polyad.eem.fmax(polyad.load("out/fit.nc"))[2, 1])
    assert f"<td>{peak:.5g}</td>" in Path("out/report.html").read_text(encoding="utf-8")


def test_a_failing_report_costs_no_fit_and_leaves_no_stale_page(run, undrawn, monkeypatch):
    planted().to_netcdf("data.nc")
    assert "report.html" in run("fit", "data.nc", "-r", 2).out
    monkeypatch.setattr(page, "answers", lambda evidence: 1 / 0)
    ended = run("fit", "data.nc", "-r", 3)
    assert "The fit is saved" in ended.err and "report.html" not in ended.out
    assert polyad.load("out/fit.nc").rank == 3 and not Path("out/report.html").exists()


def test_a_fit_without_a_report_leaves_none_of_an_earlier_fit(run):
    planted().to_netcdf("data.nc")
    Path("out").mkdir()
    Path("out/report.html").write_text("of an earlier fit")
    run("fit", "data.nc", "-r", 2, "--no-report")
    assert {path.suffix for path in Path("out").iterdir()} == {".nc", ".csv", ".xlsx"}


def test_bad_input_is_refused_and_nothing_is_written(run):
    fit, data = fitted("parafac")
    for arguments, message in (
        ((fit, data, "data.nc"), "must end in .html"),
        ((fit, data[1:], "page.html"), "do not match"),
        ((fit.model, data, "page.html"), "takes a fit"),
    ):
        with pytest.raises(polyad.InputError, match=message):
            polyad.report(*arguments)
    assert not list(Path().iterdir())


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_the_page_stands_alone_in_a_browser(tmp_path):
    from playwright.sync_api import sync_playwright

    data = odd_study()
    data = data.assign_coords({data.dims[0]: [*ODD, "a\x01b"]})
    fit = polyad.Parafac(2, constraints={data.dims[1]: "nonneg"}).fit(data)
    address = polyad.report(fit, data, tmp_path / "page.html").as_uri()
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        tab, requests, faults = browser.new_context(offline=True).new_page(), [], []
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("console", lambda message: faults.append(message.text))
        tab.goto(address)
        for width in 360, 1200:
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert [url for url in requests if not url.startswith("data:")] == [address] and not faults
        widths = tab.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == tab.locator("figure").count() >= 9 and min(widths) > 400
        sources = tab.evaluate("[...document.images].map(image => image.src)")
        assert not tab.locator("script, b, a, iframe, [onerror]").count()
        assert tab.locator("h2").first.inner_text() == "Verdict"
        assert tab.locator("tbody th").all_inner_texts()[: len(ODD)] == ODD
        shown = [float(cell) for cell in tab.locator("tbody td").all_inner_texts()[:2]]
        np.testing.assert_allclose(shown, fit.scores[0], rtol=1e-4)
        assert list(tomllib.loads(tab.inner_text("#model"))["constraints"]) == [data.dims[1]]
    pictures = [ElementTree.fromstring(b64decode(own.partition(",")[2])) for own in sources]
    texts = {text.text for own in pictures for text in own.iterfind(".//{*}text")}
    assert {*ODD[:4], ODD[-1][:21] + "…", "a\ufffdb"} <= texts
    # The legend lies outside the axes, and must have a line for each component there.
    assert len(pictures[0].findall(".//*[@id='legend_1']//{*}path[@d]")) == 2
