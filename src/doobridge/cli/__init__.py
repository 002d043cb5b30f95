"""The command line: arguments in, files out.

NumPy loads only with the command that is named, and JAX and Matplotlib only once its arguments have
passed their checks.
"""

import io
import sys
from importlib import import_module
from typing import Annotated

import typer

from doobridge import __version__
from doobridge.cli import runtime
from doobridge.errors import DoobridgeError, InputError

# Each command's module, and its help.
_COMMANDS = {
    "info": ("report", "Describe a shape file, or verify and describe a model."),
    "bridge": ("bridging", "Prepare two shapes, choose a process, and bridge them."),
    "series": ("smoothing", "Smooth shapes that were measured at several times or ages."),
    "ancestors": ("reconstructing", "Reconstruct the shapes of the ancestors on a tree."),
    "complete": ("completing", "Fill in the missing points of damaged specimens."),
    "validate": ("validating", "Test how well a model predicts what is held out."),
    "plot": ("plotting", "Draw figures of a result."),
    "export": ("exporting", "Write a result's paths for geomorph, Momocs or ParaView."),
    "demo": ("bridging", "Bridge two generated butterflies, with an animation."),
    "fit": ("models", "Learn a process's bridges from a start, and save the model."),
    "sample": ("models", "Sample bridges from a saved model to a target."),
    "check": ("models", "Test a model's law. Exits with 0, 1 if it fails, or 3 if inconclusive."),
    "estimate": ("estimating", "Estimate a process's parameters; options are the first guess."),
}


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


def _doobridge(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Join the other tasks of a SLURM or MPI job.")
    ] = False,
) -> None:
    """Sample the random paths of a process between two shapes or functions."""
    if distributed:
        runtime.join_hosts()


def _app(words: list[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_doobridge)
    for name, (module, text) in _COMMANDS.items():
        run = getattr(import_module(f"{__name__}.{module}"), name) if name in words else lambda: 0
        app.command(name, help=text)(run)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Exit with 2 for a user's mistake, with 1 for a run that diverged, and with 130 on Ctrl-C."""
    words = sys.argv[1:] if arguments is None else arguments
    # A name that the terminal cannot show is no reason to stop.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    runtime.keep_compiled_code()
    runtime.collect_garbage_rarely()
    try:
        runtime.interruptibly(lambda: _app(words)(words, prog_name="doobridge", obj=words))
    except DoobridgeError as error:
        runtime.fail(str(error), 2 if isinstance(error, InputError) else 1)
    except MemoryError:
        runtime.fail("out of memory: use fewer points or steps, or a lower --memory", 2)
