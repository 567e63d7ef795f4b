"""The list of commands, and how a run ends."""

from __future__ import annotations

import io
import pkgutil
import re
import signal
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Annotated, NoReturn

import typer

from state_store.cli.output import note
from state_store.cli.secrets import hide
from state_store.errors import StateStoreError

#: Where each command is defined in this package. Only the command that is run gets imported.
COMMANDS = {
    "info": "overview:info",
    "get": "reading:get",
    "list": "reading:list_rows",
    "find": "finding:find",
    "history": "reading:history",
    "diff": "reading:diff",
    "watch": "reading:watch",
    "migrate": "upkeep:migrate",
    "upgrade": "upkeep:upgrade",
    "revert": "upkeep:revert",
    "drop": "upkeep:drop",
    "prune": "upkeep:prune",
    "compact": "upkeep:compact",
    "verify": "upkeep:verify",
    "import": "loading:import_files",
    "export": "copying:export",
    "copy": "copying:copy",
    "jobs": "loading:jobs",
    "worker": "loading:worker",
    "serve": "serve:serve",
}
#: Advice in the library's errors, with the wording that replaces it on the command line.
_WAYS_OUT = {
    "call migrate()": "run state-store migrate",
    "choose one as the namespace": "choose one with --namespace",
}


def build(names: Iterable[str] = COMMANDS, *, negative_numbers: bool = False) -> typer.Typer:
    """The program with these commands. With `negative_numbers`, `-5` is a key and no option."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, callback=_program)
    for name in names:
        command = pkgutil.resolve_name(f"{__package__}.{COMMANDS[name]}")
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            settings = {"ignore_unknown_options": negative_numbers}
            app.command(name, context_settings=settings)(command)
    return app


def run(args: Sequence[str]) -> int:
    """Run a command line and return its exit status. An error is one line on standard error."""
    try:
        app = build(
            args[:1] if args and args[0] in COMMANDS else COMMANDS,
            negative_numbers=any(re.fullmatch(r"-(\d+|0x[0-9a-fA-F]+)", arg) for arg in args),
        )
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            status = app(list(args) or ["--help"], prog_name="state-store", standalone_mode=False)
        return status or 0
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except Exception as error:
        status, message = _explain(error)
        note("error: " + " ".join(hide(message, args).splitlines()))
        return int(status)


def main() -> NoReturn:
    """The entry point of the script."""
    # SIGTERM raises an exception, so that an export or a copy can remove what it has written.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))


def _explain(error: Exception) -> tuple[int, str]:
    if isinstance(error, StateStoreError):
        message = str(error)
        for in_python, in_a_shell in _WAYS_OUT.items():
            message = message.replace(in_python, in_a_shell)
        return 1, message
    if isinstance(error, OSError) and error.strerror:
        return 1, f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    # A usage error. Its class is Click's in some releases of Typer and private in others.
    if hasattr(error, "format_message"):
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "state-store"
        return 2, f"{error.format_message()} (see {command} --help)"
    return 1, f"unexpected {type(error).__name__}: {error}"


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"state-store {version('state-store')}")
        raise typer.Exit


def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Print the release and exit.")
    ] = False,
) -> None:
    """Inspect and run a store. Commands take its URL, or the path of a SQLite file, first."""
