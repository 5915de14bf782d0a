"""The command line: its arguments and help. The work is imported only when it is needed."""

import atexit
import gc
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from polyad.cli.arguments import (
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
    Variable,
    Weights,
    Workers,
)
from polyad.cli.eem_arguments import correct_eems
from polyad.errors import InputError
from polyad.version import __version__

app = typer.Typer(
    help="Resolve multi-way data into components, and say which can be trusted.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    # Plain help starts in half the time, and leaves users' brackets alone.
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_READING_OPTION = r"(?<= )(?:modes|value|header|decimal|dates|totals|align|skip)="


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"polyad {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    pass


@app.command(epilog="Example: polyad demo")
def demo(output: Folder = Path("polyad-demo"), as_json: Json = False) -> None:
    """Fit simulated flow-injection data, and write the results."""
    from polyad.cli import fitting

    fitting.demo(output).show(as_json)


@app.command(epilog="Example: polyad info study.nc")
def info(
    file: Annotated[Path, typer.Argument(help="A data file or a saved fit.")],
    read: Reading = None,
    as_json: Json = False,
) -> None:
    """Describe the arrays in a data file, or summarise a saved fit."""
    from polyad.cli import describing, inputs

    describing.info(file, inputs.reading_options(read)).show(as_json)


@app.command(epilog="Example: polyad fit study.nc --rank 3 --constraint nonneg -o out")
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
    stream: Annotated[
        bool | None,
        typer.Option(
            "--stream/--no-stream",
            help="Read the data a chunk at a time.  [default: if they are large]",
        ),
    ] = None,
    checkpoint: Checkpoint = None,
    as_json: Json = False,
) -> None:
    """Fit a model, and write the fit, a report, CSV and Excel tables, and a plot."""
    from polyad.cli import fitting, inputs, placing

    options = {"starts": starts, "seed": seed, "tol": tol, "max_iter": max_iter}
    job = inputs.job(model, rank, constraint or [], variable, weights, options, read)
    if scheduler is not None and stream is False:
        raise InputError("--scheduler streams the data, so it cannot go with --no-stream")
    with placing.connected(scheduler):
        fitting.fit(
            data, job, output, init, device, True if scheduler else stream, checkpoint
        ).show(as_json)


@app.command(epilog="Example: polyad rank study.nc --ranks 1-6 --constraint nonneg")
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
        checking.rank(data, jobs, ranks, workers, output, checkpoint).show(as_json)


@app.command(epilog="Example: polyad audit study.nc --rank 3 --level interval --within metabolite")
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


@app.command(epilog="Example: polyad calibrate out/fit.nc concentrations.csv")
def calibrate(
    fit: Annotated[Path, typer.Argument(help="A saved fit.")],
    concentrations: Annotated[
        Path, typer.Argument(help="A file with known (sample, analyte) concentrations.")
    ],
    variable: Variable = None,
    read: Reading = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="The new file.  [default: calibration.nc beside the fit]"
        ),
    ] = None,
    intercept: Annotated[
        bool, typer.Option("--intercept", help="Give each line an intercept.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Regress known concentrations on the scores of a fit."""
    from polyad.cli import inputs, quantifying

    quantifying.calibrate(
        fit, concentrations, variable, output, intercept, inputs.reading_options(read)
    ).show(as_json)


@app.command(epilog="Example: polyad predict out/calibration.nc new.nc -o predicted.csv")
def predict(
    fit: Annotated[
        Path, typer.Argument(help="A saved fit (for scores) or calibration (for concentrations).")
    ],
    data: Data,
    variable: Variable = None,
    read: Reading = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A CSV or Excel file for the table.")
    ] = None,
    weights: Annotated[
        str | None, typer.Option(help="The array of the file that holds cell weights.")
    ] = None,
    interferents: Annotated[
        int, typer.Option(help="How many components the samples hold that the fit has not seen.")
    ] = 0,
    as_json: Json = False,
) -> None:
    """Give the scores or concentrations of new samples."""
    from polyad.cli import inputs, quantifying

    quantifying.predict(
        fit, data, variable, output, weights, interferents, inputs.reading_options(read)
    ).show(as_json)


@app.command(epilog="Example: polyad report out/fit.nc study.nc -o report.html")
def report(
    fit: Annotated[Path, typer.Argument(help="A saved fit or calibration.")],
    data: Data,
    variable: Variable = None,
    read: Reading = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The page.  [default: report.html beside the fit]"),
    ] = None,
    weights: Annotated[
        str | None, typer.Option(help="The array that held the weights, for the model file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write one web page about a fit: the verdict, plots, scores and methods."""
    from polyad.cli import inputs, reporting

    reporting.report(fit, data, output, variable, weights, inputs.reading_options(read)).show(
        as_json
    )


app.command("eem", epilog="Example: polyad eem my-study -o study.nc")(correct_eems)


def main() -> None:
    """Run a command. A fault in the input ends in one message and exit status 1."""
    # A label that the terminal's encoding lacks must not cost the user a finished fit.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    # The libraries leave very many objects that stay. Full collections, and those at exit, would
    # go through them all.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="polyad")
    except (InputError, OSError) as error:
        # The library names its options as Python does.
        option = re.search(_READING_OPTION, str(error)) if sys.argv[1:2] != ["eem"] else None
        hint = f"\nOn the command line, that is --read {option[0]}..." if option else ""
        sys.exit(f"Error: {error}{hint}")
    except MemoryError:
        sys.exit("Error: the problem is too large for this machine's memory")
    except KeyboardInterrupt:
        sys.exit(130)
