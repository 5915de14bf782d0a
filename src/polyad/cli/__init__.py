"""The command line. ``commands`` has the arguments, and the modules beside it do the work."""

import re
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from polyad.cli import startup
from polyad.cli.commands import on_data, on_eems, on_fits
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


_EXAMPLES: dict[Callable[..., None], str] = {
    on_data.demo: "",
    on_fits.info: "study.nc",
    on_data.fit: "study.nc --rank 3 --constraint nonneg -o out",
    on_data.rank: "study.nc --ranks 1-6 --constraint nonneg",
    on_data.audit: "study.nc --rank 3 --level interval --within metabolite",
    on_fits.calibrate: "out/fit.nc concentrations.csv",
    on_fits.predict: "out/calibration.nc new.nc -o predicted.csv",
    on_fits.report: "out/fit.nc study.nc -o report.html",
    on_eems.eem: "my-study -o study.nc",
}
for _command, _example in _EXAMPLES.items():
    app.command(epilog=f"Example: polyad {_command.__name__} {_example}".strip())(_command)


def main() -> None:
    """Run a command. A fault in the input ends in one message and exit status 1."""
    # A label that the terminal's encoding lacks must not cost the user a finished fit.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    startup.prepare()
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
