"""The arguments of ``polyad eem``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from polyad.cli.commands.options import Json


def _option(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar)


def _cut(line: str, default: str) -> Any:
    text = f"The nm to cut on each side of the {line}, or none.  [default: {default}]"
    return _option(text, "BELOW,ABOVE")


def eem(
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
    absorbance_limit: Annotated[
        float, _option("Cells whose A(ex) + A(em) per cm is higher become missing.")
    ] = 1.5,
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
    encoding: Annotated[
        str | None, _option("The code page of text that is not Unicode, such as cp932.", "NAME")
    ] = None,
    as_json: Json = False,
) -> None:
    """Correct the EEMs of a study, and compute their indices.

    Blanks, absorbance, correction factors and dilutions are found among the files.
    """
    given = {name: value for name, value in locals().items() if name != "as_json"}
    from polyad.cli.eem import run, summary
    from polyad.cli.eem_request import Request
    from polyad.cli.result import Result

    done = run(Request(**given))
    Result(summary({**done, "files": []}), done, done["files"]).show(as_json)
