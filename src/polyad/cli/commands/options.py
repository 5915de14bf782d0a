"""The arguments that several commands take."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from polyad.errors import InputError
from polyad.io.layout import Layout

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
        "Also value, header, dates, totals, encoding, align, skip, names and excluded. Repeatable.",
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
Stream = Annotated[
    bool | None,
    typer.Option(
        "--stream/--no-stream",
        help="Read the data a chunk at a time.  [default: if they are large]",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Rank = Annotated[
    int | None, typer.Option("--rank", "-r", help="PARAFAC with this many components.")
]
ModelPath = Annotated[Path | None, typer.Option("--model", "-m", help="The model, as a TOML file.")]
Workers = Annotated[int | None, typer.Option(help="How many threads to use.")]


def reading_options(given: Sequence[str] | None) -> dict[str, str]:
    """The options of ``polyad.read``, from the texts of ``--read``."""
    for text in (text for text in given or () if "=" not in text):
        raise InputError(f"--read takes OPTION=VALUE, as in --read dates=day-first, not {text!r}")
    pairs = (text.split("=", 1) for text in given or ())
    options = {name.strip().lower(): value.strip("'\"") for name, value in pairs}
    Layout.of(options)
    return options
