"""Reading the command line. Each command imports only what it needs: `check` and `shapes` never load NumPy."""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

from shapegrad.cli.terminal import UsageError, inert


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="shapegrad", description="Check tensor shapes without running the code.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    summary = "report shape errors, with mypy's format and exit codes"
    check = commands.add_parser("check", help=summary, description=summary)
    check.add_argument("paths", nargs="+", metavar="PATH", help="a Python file, a notebook, or a folder to search")
    check.add_argument("--strict", action="store_true", help="also list each place where something was not followed")
    check.add_argument(
        "--require-proved", action="store_true", help="fail if a function with a shape string is unchecked"
    )
    check.add_argument("--json", action="store_true", help="print the errors and each function's verdict as JSON")
    check.add_argument(
        "--call", action="append", default=[], metavar="EXPRESSION", help="follow an example call in the file"
    )
    check.add_argument("--no-cache", action="store_true", help="neither read nor write .shapegrad_cache")
    check.add_argument("--show-column-numbers", action="store_true", help="give a column after each line number")
    check.add_argument("--exclude", action="append", default=[], metavar="REGEX", help="paths to skip in folders")

    summary = "print a file with each line's shapes, and each function's verdict, beside it"
    shapes = commands.add_parser("shapes", help=summary, description=summary)
    shapes.add_argument("path", metavar="FILE")
    shapes.add_argument(
        "--call", action="append", default=[], metavar="EXPRESSION", help="follow an example call in the file"
    )

    summary = "run a Python script, or `-m` and a module, with `import torch` meaning shapegrad.torch"
    run = commands.add_parser("run", help=summary, description=summary)
    run.add_argument("-m", dest="is_module", action="store_true", help="run a module, as `python -m` does")
    run.add_argument("script", metavar="SCRIPT")
    run.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGUMENTS", help="what the script is given")

    summary = "serve an editor over the Language Server Protocol, on standard input and output"
    lsp = commands.add_parser("lsp", help=summary, description=summary)
    lsp.add_argument("--stdio", action="store_true", help="the default, and the only way; some editors pass it")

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
    except UsageError as error:
        print(f"shapegrad: error: {inert(str(error))}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    return code


def _run(options: argparse.Namespace) -> int:
    if options.command == "check":
        from shapegrad.checker.garbage import uncollected

        atexit.register(gc.freeze)  # There is no use in collecting as the process ends.
        with uncollected():
            from shapegrad.cli.check import check

            return check(options)
    if options.command == "shapes":
        from shapegrad.cli.shapes import shapes

        return shapes(options.path, options.call)
    if options.command == "run":
        from shapegrad.cli.run import run

        return run([*["-m"] * options.is_module, options.script, *options.arguments])

    if options.command == "lsp":
        import runpy

        runpy.run_module("shapegrad.lsp", run_name="__main__")  # A program of its own, which ends the process.
    from shapegrad.cli.info import info

    return info()
