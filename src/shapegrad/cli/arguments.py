"""Reading the command line. Each command imports only what it needs: `check` and `shapes` never load NumPy."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="shapegrad", description="Check tensor shapes without running the code.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    summary = "report shape errors, with mypy's format and exit codes"
    check = commands.add_parser("check", help=summary, description=summary)
    check.add_argument("paths", nargs="+", metavar="PATH", help="a Python file, or a folder to search")
    check.add_argument("--strict", action="store_true", help="also list each place where a shape was lost")
    check.add_argument("--show-column-numbers", action="store_true", help="give a column after each line number")
    check.add_argument("--exclude", action="append", default=[], metavar="REGEX", help="paths to skip in folders")

    summary = "print a file with each line's shapes beside it"
    shapes = commands.add_parser("shapes", help=summary, description=summary)
    shapes.add_argument("path", metavar="FILE")

    summary = "print the version, back end, instruction set and thread count"
    commands.add_parser("info", help=summary, description=summary)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code: 0 for success, 1 for shape errors, 2 for input that cannot be read."""
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = _run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    return code


def _run(options: argparse.Namespace) -> int:
    if options.command == "check":
        from shapegrad.cli.check import check

        return check(options.paths, options.exclude, strict=options.strict, columns=options.show_column_numbers)
    if options.command == "shapes":
        from shapegrad.cli.shapes import shapes

        return shapes(options.path)
    from shapegrad.cli.info import info

    return info()
