"""The command line: arguments in, files out."""

import sys

from doobridge.cli.commands import app
from doobridge.errors import DoobridgeError, InputError


def main(arguments: list[str] | None = None) -> None:
    """Exit with 2 for a user's mistake, and with 1 for a run that diverged."""
    try:
        app(arguments, prog_name="doobridge")
    except DoobridgeError as error:
        print(f"doobridge: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
