"""The commands that question a model: its rank, and the comparability of its cells."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polyad
from polyad.cli.inputs import selected, spread_constraints
from polyad.cli.outputs import require_folder, write_figure
from polyad.cli.result import Result, rows
from polyad.errors import InputError
from polyad.io.model_file import ModelFile
from polyad.io.tables import write_csv
from polyad.labels import Labels


def rank(
    path: Path,
    jobs: Sequence[ModelFile],
    ranks: str | None,
    workers: int | None,
    output: Path | None,
    stream: bool | None,
    checkpoint: Path | None,
) -> Result:
    """Choose among ranks, or among the models of several files."""
    if output is not None:
        require_folder(output)
    first = jobs[0]
    if len({repr((job.variable, job.weights, job.cells, job.reading)) for job in jobs}) > 1:
        raise InputError("the model files must have the same [data] table, or they cannot compare")
    if len(jobs) > 1 and ranks is not None:
        raise InputError("give either --ranks, or several model files as the candidates")
    numbers = None if ranks is None else _ranks(ranks)
    if stream is None and any(job.model.cannot_stream() for job in jobs):
        stream = False
    data, weights = selected(path, first, stream)
    models = [spread_constraints(job.model, Labels.of(data)) for job in jobs]
    candidates = models if len(models) > 1 else numbers
    choice = polyad.choose_rank(
        models[0],
        data,
        candidates,
        weights=weights,
        workers=workers,
        checkpoint=checkpoint,
        **_search(first),
    )
    outcome = {
        name: getattr(choice, name) for name in ("rank", "model", "reason", "conflicts", "skipped")
    }
    files = [] if output is None else [output / "rank.csv", output / "rank.png"]
    if files:
        write_csv(choice.table, files[0])
        write_figure(lambda: _figure(choice), files[1])
    return Result(str(choice), {**outcome, "table": rows(choice.table)}, files)


def _figure(choice: Any) -> Any:
    from matplotlib.figure import Figure

    return polyad.plot.choose_rank(
        choice, ax=Figure((8, 4), layout="constrained").subplots()
    ).figure


def _ranks(text: str) -> list[int]:
    ranks: list[int] = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*(\d{1,4})(?:\s*-\s*(\d{1,4}))?\s*", part)
        if found is None or int(found[2] or found[1]) < int(found[1]):
            raise InputError(f"--ranks takes ranges or numbers, as in 2-6 or 2,4,6, not {text!r}")
        ranks.extend(range(int(found[1]), int(found[2] or found[1]) + 1))
    return ranks


def audit(
    path: Path, job: ModelFile, level: str | None, within: Sequence[str], workers: int | None
) -> Result:
    """Ask whether the components survive the arbitrary choices in the data."""
    data, weights = selected(path, job)
    model = spread_constraints(job.model, Labels.of(data))
    stated: dict[str, Any] = {"level": level, "within": list(within) or None}
    found = polyad.audit(model, data, weights=weights, workers=workers, **stated, **_search(job))
    outcome = {name: getattr(found, name) for name in ("measurement", "stable", "skipped")}
    outcome |= {"findings": list(map(vars, found.findings)), "table": rows(found.table)}
    return Result(str(found), {**outcome, "summary": found._summary()})


def _search(job: ModelFile) -> dict[str, Any]:
    return {name: job.options[name] for name in ("starts", "seed") if name in job.options}
