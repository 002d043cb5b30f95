"""The command line: arguments in, files out.

JAX and Matplotlib load only once a command's arguments have passed their checks.
"""

import io
import sys
from typing import Annotated

import typer

from doobridge import __version__
from doobridge.cli.bridging import bridge, demo
from doobridge.cli.estimating import estimate
from doobridge.cli.exporting import export
from doobridge.cli.models import check, fit, sample
from doobridge.cli.plotting import plot
from doobridge.cli.report import info
from doobridge.errors import DoobridgeError, InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (info, bridge, plot, export, demo, fit, sample, check, estimate):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _doobridge(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Sample the random paths of a process between two shapes or functions."""


def main(arguments: list[str] | None = None) -> None:
    """Exit with 2 for a user's mistake, and with 1 for a run that diverged."""
    # A name that the terminal cannot show is no reason to stop.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="doobridge")
    except DoobridgeError as error:
        print(f"doobridge: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
