"""The command line: its arguments and help. The work is in ``commands``, imported when needed."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from polyad.errors import InputError
from polyad.version import __version__

app = typer.Typer(
    help="Resolve multi-way data into components, with PARAFAC and PARALIND.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    # Plain help starts in half the time, and leaves users' brackets alone.
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Data = Annotated[
    Path,
    typer.Argument(
        help="A CSV, Excel, MATLAB, netCDF, Zarr or NumPy file, or a folder of samples."
    ),
]
Variable = Annotated[
    str | None, typer.Option("--variable", "-v", help="Which array of the file to use.")
]
Reading = Annotated[
    list[str] | None,
    typer.Option(
        "--read",
        metavar="OPTION=VALUE",
        help="How to read an ambiguous file, as in --read decimal=, or --read modes=sample,time. "
        "Also value, header, dates, align, skip, names and excluded. Repeatable.",
    ),
]
Folder = Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")]
Constraints = Annotated[
    list[str] | None,
    typer.Option("--constraint", "-c", help="NAME for all modes, or MODE=NAME. Repeatable."),
]
Weights = Annotated[str | None, typer.Option(help="The array of the file that holds cell weights.")]
Starts = Annotated[int | None, typer.Option(help="How many starts to run.  [default: 10]")]
Seed = Annotated[int | None, typer.Option(help="The seed of the starts.  [default: 0]")]
Checkpoint = Annotated[
    Path | None, typer.Option(help="Keep the work so far in this file, and go on from it.")
]
_READING_OPTION = r"(?<= )(?:modes|value|header|decimal|dates|align|skip)="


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
def demo(output: Folder = Path("polyad-demo")) -> None:
    """Fit simulated flow-injection data, and write the results."""
    from polyad.cli import commands

    commands.demo(output)


@app.command(epilog="Example: polyad info study.nc")
def info(
    file: Annotated[Path, typer.Argument(help="A data file or a saved fit.")], read: Reading = None
) -> None:
    """Describe the arrays in a data file, or summarise a saved fit."""
    from polyad.cli import commands, inputs

    commands.info(file, inputs.reading_options(read))


@app.command(epilog="Example: polyad fit study.nc --rank 3 --constraint nonneg -o out")
def fit(
    data: Data,
    output: Folder = Path("out"),
    rank: Annotated[
        int | None, typer.Option("--rank", "-r", help="Fit PARAFAC with this many components.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option("--model", "-m", help="Fit the model in this TOML file.")
    ] = None,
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
) -> None:
    """Fit a model, and write the fit, a report, CSV and Excel tables, and a plot."""
    from polyad.cli import commands, inputs, placing

    options = {"starts": starts, "seed": seed, "tol": tol, "max_iter": max_iter}
    job = inputs.job(model, rank, constraint or [], variable, weights, options, read)
    if scheduler is not None and stream is False:
        raise InputError("--scheduler streams the data, so it cannot go with --no-stream")
    with placing.connected(scheduler):
        commands.fit(data, job, output, init, device, True if scheduler else stream, checkpoint)


@app.command(epilog="Example: polyad rank study.nc --ranks 1-6 --constraint nonneg")
def rank(
    data: Data,
    ranks: Annotated[
        str | None,
        typer.Option("--ranks", "-r", help="The ranks to try: 2-6, or 2,4,6.  [default: 1-8]"),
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
    workers: Annotated[int | None, typer.Option(help="How many threads to use.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder for the table and its plot.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="Spread the fits over the Dask cluster at this address.")
    ] = None,
    checkpoint: Checkpoint = None,
) -> None:
    """Say how many components the data support, and why."""
    from polyad.cli import commands, inputs, placing

    files: list[Path | None] = [*(model or [])] or [None]
    options = {"starts": starts, "seed": seed}
    jobs = [
        inputs.job(file, None if file else 1, constraint or [], variable, weights, options, read)
        for file in files
    ]
    with placing.connected(scheduler):
        commands.rank(data, jobs, ranks, workers, output, checkpoint)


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
) -> None:
    """Regress known concentrations on the scores of a fit."""
    from polyad.cli import commands, inputs

    commands.calibrate(
        fit, concentrations, variable, output, intercept, inputs.reading_options(read)
    )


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
) -> None:
    """Give the scores or concentrations of new samples."""
    from polyad.cli import commands, inputs

    commands.predict(
        fit, data, variable, output, weights, interferents, inputs.reading_options(read)
    )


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
) -> None:
    """Write one web page about a fit: the verdict, plots, scores and methods."""
    from polyad.cli import inputs, outputs
    from polyad.cli.report import run

    outputs.report([run(fit, data, output, variable, weights, inputs.reading_options(read))])


def _option(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar)


def _cut(line: str, default: str) -> Any:
    text = f"The nm to cut on each side of the {line}, or none.  [default: {default}]"
    return _option(text, "BELOW,ABOVE")


@app.command("eem", epilog="Example: polyad eem my-study -o study.nc")
def correct_eems(
    paths: Annotated[
        list[Path], typer.Argument(help="The study's folder, or its files.", metavar="PATHS")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The netCDF file for the corrected EEMs.")
    ] = Path("study.nc"),
    indices: Annotated[
        Path | None, _option("The table of peaks and indices.  [default: OUTPUT_indices.csv]")
    ] = None,
    blank: Annotated[
        list[str] | None, _option("A blank's file, name or pattern. Repeatable.", "NAME")
    ] = None,
    average_blanks: Annotated[
        bool, typer.Option("--average-blanks", help="Take the mean of a sample's several blanks.")
    ] = False,
    absorbance: Annotated[
        list[Path] | None, _option("The absorbance: a folder, file or pattern. Repeatable.", "PATH")
    ] = None,
    emission_correction: Annotated[Path | None, _option("The factors for emission.")] = None,
    excitation_correction: Annotated[Path | None, _option("The factors for excitation.")] = None,
    dilutions: Annotated[Path | None, _option("A table of sample and dilution factor.")] = None,
    skip: Annotated[
        list[str] | None,
        _option(
            "Leave out spectral, blank, inner-filter, raman, dilution or scatter. Repeatable.",
            "STEP",
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None, _option("Leave out files or samples of this name or pattern.", "NAME")
    ] = None,
    path_length: Annotated[float, _option("The length of the absorbance cell.", "CM")] = 1.0,
    baseline: Annotated[
        str | None, _option("Subtract the mean absorbance of this range.", "FROM-TO")
    ] = None,
    beyond: Annotated[
        str, _option("Emission past the end of the absorbance.", "error|missing|zero")
    ] = "error",
    raman_area: Annotated[float | None, _option("Use this area, and not the blank's.")] = None,
    rayleigh: Annotated[str | None, _cut("Rayleigh line", "30,15")] = None,
    raman: Annotated[str | None, _cut("Raman line", "15")] = None,
    rayleigh2: Annotated[str | None, _cut("second Rayleigh line", "15")] = None,
    raman2: Annotated[str | None, _cut("second Raman line", "15")] = None,
    zero_below: Annotated[
        str | None, _option("Zeros from so far below Rayleigh, or none.  [default: 30]", "NM")
    ] = None,
    interpolate: Annotated[
        bool, typer.Option("--interpolate", help="Fill the gaps that scatter leaves.")
    ] = False,
    emission_range: Annotated[str | None, _option("Keep only this emission.", "FROM-TO")] = None,
    excitation_range: Annotated[
        str | None, _option("Keep only this excitation.", "FROM-TO")
    ] = None,
    rows: Annotated[
        str | None, _option("What the rows are, if a file does not show it.", "emission|excitation")
    ] = None,
    excitation: Annotated[
        str | None, _option("The wavelengths, for files without them.", "FIRST:LAST:STEP")
    ] = None,
    grid: Annotated[str, _option("How to join different grids.", "same|overlap|union")] = "same",
    decimal: Annotated[
        str | None, _option("The decimal mark, if a file does not show it.", "MARK")
    ] = None,
) -> None:
    """Correct the EEMs of a study, and compute their indices.

    Blanks, absorbance, correction factors and dilutions are found among the files.
    """
    given = dict(locals())
    from polyad.cli import eem, eem_request

    print(eem.summary(eem.run(eem_request.Request(**given))))


def main() -> None:
    """Run a command. A fault in the input ends in one message and exit status 1."""
    # A label that the terminal's encoding lacks must not cost the user a finished fit.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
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
