"""The arguments of the commands that fit models to data."""

from pathlib import Path
from typing import Annotated

import typer

from polyad.cli.commands.options import (
    Checkpoint,
    Constraints,
    Data,
    Folder,
    Json,
    ModelPath,
    Rank,
    Reading,
    Seed,
    Starts,
    Stream,
    Variable,
    Weights,
    Workers,
)
from polyad.errors import InputError


def demo(output: Folder = Path("polyad-demo"), as_json: Json = False) -> None:
    """Fit simulated flow-injection data, and write the results."""
    from polyad.cli import fitting

    fitting.demo(output).show(as_json)


def fit(
    data: Data,
    output: Folder = Path("out"),
    rank: Rank = None,
    model: ModelPath = None,
    variable: Variable = None,
    read: Reading = None,
    constraint: Constraints = None,
    weights: Weights = None,
    starts: Starts = None,
    seed: Seed = None,
    tol: Annotated[
        float | None,
        typer.Option(help="Stop at this relative change of the loss.  [default: 1e-9]"),
    ] = None,
    max_iter: Annotated[
        int | None, typer.Option(help="The most steps of a start.  [default: 5000]")
    ] = None,
    init: Annotated[Path | None, typer.Option(help="Go on from this saved fit.")] = None,
    device: Annotated[str | None, typer.Option(help="Fit on this GPU, such as cuda.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="Stream on the Dask cluster at this address.")
    ] = None,
    stream: Stream = None,
    checkpoint: Checkpoint = None,
    report: Annotated[
        bool, typer.Option(help="Draw the report and the plot. They take longer than most fits.")
    ] = True,
    as_json: Json = False,
) -> None:
    """Fit a model, and write the fit, a report, CSV and Excel tables, and a plot."""
    from polyad.cli import fitting, inputs, placing

    options = {"starts": starts, "seed": seed, "tol": tol, "max_iter": max_iter}
    job = inputs.job(model, rank, constraint or [], variable, weights, options, read)
    if scheduler is not None and stream is False:
        raise InputError("--scheduler streams the data, so it cannot go with --no-stream")
    with placing.connected(scheduler):
        stream = True if scheduler else stream
        fitting.fit(data, job, output, init, device, stream, checkpoint, report).show(as_json)


def rank(
    data: Data,
    ranks: Annotated[
        str | None,
        typer.Option(
            "--ranks",
            "-r",
            help="The ranks to try: 2-6, or 2,4,6.  [default: 1-8; for Tucker, all up to its own]",
        ),
    ] = None,
    model: Annotated[
        list[Path] | None,
        typer.Option(
            "--model", "-m", help="A model file for all ranks, or one for each candidate."
        ),
    ] = None,
    variable: Variable = None,
    read: Reading = None,
    constraint: Constraints = None,
    weights: Weights = None,
    starts: Starts = None,
    seed: Seed = None,
    workers: Workers = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder for the table and its plot.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="Spread the fits over the Dask cluster at this address.")
    ] = None,
    stream: Stream = None,
    checkpoint: Checkpoint = None,
    as_json: Json = False,
) -> None:
    """Say how many components the data support, and why."""
    from polyad.cli import checking, inputs, placing

    files: list[Path | None] = [*(model or [])] or [None]
    options = {"starts": starts, "seed": seed}
    jobs = [
        inputs.job(file, None if file else 1, constraint or [], variable, weights, options, read)
        for file in files
    ]
    with placing.connected(scheduler):
        checking.rank(data, jobs, ranks, workers, output, stream, checkpoint).show(as_json)


def audit(
    data: Data,
    rank: Rank = None,
    model: ModelPath = None,
    level: Annotated[
        str | None, typer.Option(help="absolute, ratio, interval, ordinal or nominal.")
    ] = None,
    within: Annotated[
        list[str] | None, typer.Option(help="A mode within whose levels cells compare. Repeatable.")
    ] = None,
    variable: Variable = None,
    read: Reading = None,
    constraint: Constraints = None,
    weights: Weights = None,
    starts: Starts = None,
    seed: Seed = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Ask whether the components survive other units, baselines and codings."""
    from polyad.cli import checking, inputs

    options = {"starts": starts, "seed": seed}
    job = inputs.job(model, rank, constraint or [], variable, weights, options, read)
    checking.audit(data, job, level, within or [], workers).show(as_json)
