"""The page."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from jinja2 import Environment, StrictUndefined

from polyad.diagnostics.doubts import doubts
from polyad.eem.components import fmax
from polyad.eem.record import AXES
from polyad.errors import InputError
from polyad.files import PathLike, replacing
from polyad.io.model_file import ModelFile
from polyad.models import Fit, ParalindFit
from polyad.plot.components import MOST_COLUMNS, column_name
from polyad.plot.style import as_text, with_units
from polyad.reports import methods
from polyad.reports.evidence import Evidence, attempt
from polyad.reports.figures import sections
from polyad.reports.verdict import answers
from polyad.version import __version__


def report(fit: Fit, data: Any, path: PathLike, *, source: ModelFile | None = None) -> Path:
    """Write one self-contained HTML page: the verdict on a fit, its plots, scores and methods.

    Parameters
    ----------
    fit, data
        A fit of any model, and the data that it was fitted to. A Dask array stays in its chunks.
    path
        The file to write, ending in ``.html``. It is returned.
    source
        What ``read_model`` gave, if that picked the cells. The page's model file repeats its
        ``[data]`` table.

    Examples
    --------
    >>> import tempfile, polyad
    >>> data = polyad.simulate.planted((8, 9, 10), rank=2, noise=0.01).data
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     report(polyad.Parafac(2).fit(data), data, f"{folder}/report.html").name
    'report.html'
    """
    path = page_path(path)
    if not isinstance(source, ModelFile | None):
        raise InputError(f"source takes what read_model returns, not {type(source).__name__}")
    evidence = Evidence.of(fit, data)
    template = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    ).from_string((files("polyad.reports") / "page.html").read_text(encoding="utf-8"))
    facts, told = {"Data": fit._facts()["Data"], **fit._own_facts()}, fit.warnings()
    page = template.render(
        title=fit._title(),
        facts=facts,
        answers=answers(evidence),
        notes=[note for note in fit.notes() if note not in told],
        sections=sections(evidence),
        tables=_tables(evidence),
        methods=methods.paragraph(fit),
        model_file=methods.model_file(fit, source),
        caveats=methods.caveats(fit, source),
        version=__version__,
    )
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")
    return path


def page_path(path: PathLike) -> Path:
    """A path for a page. No other kind of file is overwritten."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"a report is a web page, so {path} must end in .html")
    return path


def _tables(evidence: Evidence) -> list[dict[str, Any]]:
    """The scores and, for fluorescence, the same as intensities."""
    fit = evidence.fit
    tables = [_table(evidence, "Scores", fit.scores)]
    if isinstance(fit, ParalindFit) and set(fit.modes) - {fit.sample_mode} == set(AXES):
        peaks = attempt(lambda: fmax(fit))
        if not isinstance(peaks, str):
            name = with_units("Fmax", peaks.attrs.get("units"))
            tables.append(_table(evidence, f"{name}: each component at its peak", peaks))
    return tables


def _table(evidence: Evidence, heading: str, array: xr.DataArray) -> dict[str, Any]:
    fit, found = evidence.fit, evidence.outliers
    why = doubts(fit, fit._sample)[:MOST_COLUMNS]
    odd = np.zeros(len(array), bool) if isinstance(found, str) else found.table["outlier"]
    cells = (
        ["" if np.isnan(value) else f"{value + 0:.5g}" for value in row]
        for row in array.values[:, :MOST_COLUMNS].tolist()
    )
    return {
        "heading": heading,
        "corner": fit.sample_mode,
        "columns": [(column_name(fit, fit.sample_mode, at), own) for at, own in enumerate(why)],
        "rows": zip((as_text(own, None) for own in array[fit.sample_mode].values), cells, odd),
        "flags": any(odd),
        "left_out": array.shape[1] - len(why),
    }
