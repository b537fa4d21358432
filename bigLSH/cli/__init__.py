"""The `biglsh` command. Nothing heavy is imported until the arguments have been accepted."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from bigLSH.cli import console, process
from bigLSH.cli.parser import make_parser
from bigLSH.errors import Error
from bigLSH.progress import COMPILING


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status.

    Without `argv` the command owns the process: it handles signals, and ends the process itself.
    """
    try:
        args = make_parser().parse_args(argv)
    except SystemExit as early:  # --help, --version or a usage error
        return int(early.code or 0)
    if argv is None:
        process.own(lambda: _status_of(args, True), lean=not getattr(args, "scheduler", None))
    return _status_of(args, False)


def _status_of(args: Namespace, owns_process: bool) -> int:
    try:
        if owns_process:
            COMPILING.shown = not args.quiet
        module, function = args.run.split(".")
        with console.telling_of_sources(args.quiet):
            getattr(import_module(f"{__name__}.{module}"), function)(args)
    except console.ReaderLeft:
        return 0
    except KeyboardInterrupt:
        console.say("biglsh: stopped")
        return process.INTERRUPTED
    except Exception as error:
        if os.environ.get("BIGLSH_TRACEBACK"):
            sys.excepthook(type(error), error, error.__traceback__)
        # The compiler can wrap an interrupt in an error of its own.
        console.say("biglsh: stopped" if process.was_signalled() else f"biglsh: {_line(error)}")
        return 1
    return 0


def _line(error: Exception) -> str:
    if isinstance(error, Error):
        message = str(error)
    elif isinstance(error, MemoryError):
        message = "the machine ran out of memory; lower --memory, or ask for fewer neighbours"
    elif isinstance(error, OSError):
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    else:
        cause = f"{type(error).__name__}: {error}"[:300]
        message = f"unexpected {cause}; BIGLSH_TRACEBACK=1 shows where it arose"
    return " ".join(message.splitlines())
