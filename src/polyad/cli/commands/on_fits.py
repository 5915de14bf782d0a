"""The arguments of the commands that take a saved fit."""

from pathlib import Path
from typing import Annotated

import typer

from polyad.cli.commands.options import (
    Data,
    Json,
    Reading,
    Variable,
    reading_options,
)


def info(
    file: Annotated[Path, typer.Argument(help="A data file or a saved fit.")],
    read: Reading = None,
    as_json: Json = False,
) -> None:
    """Describe the arrays in a data file, or summarise a saved fit."""
    from polyad.cli import describing

    describing.info(file, reading_options(read)).show(as_json)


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
    from polyad.cli import quantifying

    quantifying.calibrate(
        fit, concentrations, variable, output, intercept, reading_options(read)
    ).show(as_json)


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
    from polyad.cli import quantifying

    quantifying.predict(
        fit, data, variable, output, weights, interferents, reading_options(read)
    ).show(as_json)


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
    from polyad.cli import reporting

    reporting.report(fit, data, output, variable, weights, reading_options(read)).show(as_json)
