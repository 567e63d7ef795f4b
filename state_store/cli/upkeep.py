"""The commands that create, check, shrink and remove a store."""

import os
import pkgutil
import sys
from collections.abc import Iterable
from datetime import timedelta
from typing import Annotated, Any

import typer

from state_store import connect
from state_store.cli import output
from state_store.cli.arguments import (
    Json,
    Namespace,
    Url,
    Yes,
    reading,
    settings_for,
    to_reference,
    to_time,
    writing,
)
from state_store.cli.output import counted
from state_store.cli.secrets import hide
from state_store.errors import BackendError, DeclarationError
from state_store.fields.text import exact_json
from state_store.results import RevertReport
from state_store.schema.declarations import is_table
from state_store.storage.layout import FORMAT_VERSION
from state_store.store import reader_of


def migrate(
    url: Url,
    declarations: Annotated[
        str, typer.Argument(metavar="MODULE:ATTR", help="A declared class, or a list of them.")
    ],
    start_block: Annotated[
        int | None, typer.Option(metavar="HEIGHT", help="The start of tables that name none.")
    ] = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Create a store, or add tables, optional fields and indexes, from Python declarations."""
    settings = settings_for(url, namespace)
    settings["start_block"] = start_block
    with (
        connect(url, _declared(declarations), **settings) as store,
        output.progress("Migrating") as progress,
    ):
        store.migrate(progress=progress)
        names = list(store.entities)
    output.write_outcome(json, {"tables": names}, f"Up to date: {', '.join(names)}.")


def _declared(name: str) -> list[Any]:
    if ":" not in name or name.partition(":")[0].endswith(".py"):
        raise typer.BadParameter(f"expected MODULE:ATTR, such as indexer.tables:ALL, not {name!r}")
    sys.path.insert(0, os.getcwd())  # as `python -m` does
    try:
        found = pkgutil.resolve_name(name)
    except Exception as error:
        raise DeclarationError(f"cannot load {name}: {type(error).__name__}: {error}") from None
    tables = list(found) if isinstance(found, Iterable) else [found]
    if not (tables and all(map(is_table, tables))):
        raise DeclarationError(f"{name} is neither a declared class nor a list of them")
    return tables


def upgrade(url: Url, namespace: Namespace = None, json: Json = False) -> None:
    """Bring a store to this release's format. Older releases then refuse it."""
    with writing(url, namespace) as store, output.progress("Upgrading") as progress:
        before = reader_of(store).fresh()
        store.migrate(progress=progress)
    if json:
        output.write_json(
            {"from": before.format, "to": FORMAT_VERSION, "upgraded": not before.upgraded}
        )
    elif before.upgraded:
        output.write(f"The store has format {FORMAT_VERSION} already.")
    elif before.format == FORMAT_VERSION:
        output.write(f"Finished an interrupted upgrade to format {FORMAT_VERSION}.")
    else:
        output.write(f"Upgraded the store from format {before.format} to {FORMAT_VERSION}.")


def revert(
    url: Url,
    at: Annotated[
        str, typer.Argument(metavar="BLOCK", help="The block to keep: a height, hash or ISO time.")
    ],
    yes: Yes = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Undo everything above a block, after saying what would go."""
    block = to_reference(at)
    with writing(url, namespace) as store:
        tip = store.tip()
        if dry_run or not yes:
            report = store.revert_to(block, dry_run=True)
        if not dry_run and (yes or report.tip != tip):
            if not yes:
                output.confirm(_undone("Would lower", tip, report), "Revert?")
            # The store refuses this if a writer moved the tip while the user was being asked.
            with output.progress("Reverting"):
                report = store.revert_to(block)
    if json:
        output.write_json(exact_json(report._asdict()) | {"dry_run": dry_run})
    elif report.tip == tip:
        output.write("Nothing is above that block.")
    else:
        output.write("\n".join(_undone("Would lower" if dry_run else "Lowered", tip, report)))


def _undone(verb: str, tip: int | None, report: RevertReport) -> list[str]:
    return [
        f"{verb} the tip from {tip} to {report.tip}, undoing {counted(report.blocks, 'block')}.",
        *(f"  {name}: {counted(count, 'write')}" for name, count in report.writes.items()),
    ]


def drop(url: Url, yes: Yes = False, namespace: Namespace = None, json: Json = False) -> None:
    """Remove a store with all of its tables and history, after saying what would go."""
    with writing(url, namespace) as store:
        names = list(store.entities)
        if not yes:
            summary = store.summary()
            place = hide(url, [url]) + (f", namespace {namespace}" if namespace else "")
            reached = "no blocks" if summary.tip is None else f"blocks up to {summary.tip}"
            plan = [f"Would remove the store in {place}, with {reached}."]
            for table in summary.tables:
                size = "every row" if table.writes is None else counted(table.writes, "write")
                plan.append(f"  {table.name}: {size}")
            output.confirm(plan, "Drop it?")
        with output.progress("Dropping"):
            store.drop()
    text = f"Dropped the store and its {counted(len(names), 'table')}."
    output.write_outcome(json, {"dropped": names}, text)


def prune(
    url: Url,
    retention: Annotated[
        int, typer.Option(min=0, metavar="N", help="Keep the heights from tip - N to the tip.")
    ],
    finality_depth: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Refuse a retention below this depth of reorg."),
    ] = None,
    max_versions: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Delete at most this many.")
    ] = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Delete old versions for good. Reads and reverts below the new floor are then refused."""
    depth = retention if finality_depth is None else finality_depth
    with (
        writing(url, namespace, {"retention": retention, "finality_depth": depth}) as store,
        output.progress("Pruning"),
    ):
        report = store.prune(max_versions)
    floor = "there is no floor" if report.floor is None else f"the floor is {report.floor}"
    rest = "" if report.complete else " More are left; run it again."
    text = f"Deleted {counted(report.versions_deleted, 'version')}; {floor}.{rest}"
    output.write_outcome(json, exact_json(report._asdict()), text)


def compact(
    url: Url,
    hours_after: Annotated[
        int,
        typer.Option(min=0, max=10**6, metavar="DAYS", help="From this age, a sample an hour."),
    ] = 7,
    days_after: Annotated[
        int, typer.Option(min=0, max=10**6, metavar="DAYS", help="From this age, a sample a day.")
    ] = 90,
    now: Annotated[
        str | None, typer.Option(metavar="TIME", help="Count ages from this ISO time.")
    ] = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Thin out the old samples of every series."""
    with writing(url, namespace) as store, output.progress("Compacting"):
        removed = store.compact(
            None if now is None else to_time(now),
            hours_after=timedelta(days=hours_after),
            days_after=timedelta(days=days_after),
        )
    text = f"Deleted {counted(removed, 'sample')}."
    output.write_outcome(json, {"samples_deleted": removed}, text)


def verify(url: Url, namespace: Namespace = None, json: Json = False) -> None:
    """Check the store's invariants, and exit with 1 if any is broken."""
    with reading(url, namespace) as store, output.progress("Verifying") as progress:
        problems = store.verify(progress=progress)
    if json:
        output.write_json({"ok": not problems, "problems": problems})
    else:
        for line in problems or ["No problems found."]:
            output.say(line)
    if problems:
        raise BackendError(f"the store is damaged: {counted(len(problems), 'problem')} found")
