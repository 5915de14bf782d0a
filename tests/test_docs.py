"""The examples in the README, the manual and the docstrings."""

import doctest
import importlib
import pkgutil
import re
import shlex
import shutil
import sys

import matplotlib.pyplot as plt
import pytest
from helpers import EXAMPLES, ROOT

import polyad
from polyad.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [
    module.name
    for module in pkgutil.walk_packages(polyad.__path__, "polyad.")
    if ">>>" in (importlib.util.find_spec(module.name).loader.get_source(module.name))
]


def blocks(page):
    text = page.read_text(encoding="utf-8")
    return re.findall(r"^```(python|console|toml)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        if language == "toml":
            (tmp_path / "model.toml").write_text(code)
            polyad.simulate.flow_injection().data.to_dataset(name="X").to_netcdf("simulated.nc")
            code = "$ polyad fit simulated.nc --model model.toml --starts 3"
        for line in re.findall(r"^\$ (.*)", code, re.MULTILINE):
            monkeypatch.setattr(sys, "argv", shlex.split(line))
            with pytest.raises(SystemExit) as end:
                main()
            assert not end.value.code, line
    plt.close("all")


@pytest.mark.parametrize("name", MODULES)
def test_docstrings(name):
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted > 0 == failed


def test_links_lead_somewhere():
    for page in [*PAGES, ROOT / "CONTRIBUTING.md"]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
