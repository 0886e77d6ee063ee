"""Parses the command line and turns a refusal into one line."""

import argparse
import sys
from collections.abc import Sequence

from .. import __version__
from . import analyze, bench, configs, convert, demo, doctor, launch, predict, prepare

_COMMANDS = (demo, doctor, configs, launch, predict, prepare, convert, bench, analyze)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="x3d", description="X-3D models for Pointcept.")
    parser.add_argument("--version", action="version", version=f"x3d-plugin {__version__}")
    parser.add_argument("--traceback", action="store_true", help="show where an error arose")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        module.add_to(commands)
    args = parser.parse_args(arguments)
    try:
        args.run(args)
    except (ValueError, TypeError, OSError, ImportError) as error:
        if args.traceback:
            raise
        sys.exit(f"x3d: error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
