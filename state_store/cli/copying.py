"""The commands that take data out of a store."""

from pathlib import Path
from typing import Annotated

import typer

from state_store.cli import output
from state_store.cli.arguments import (
    At,
    Json,
    Namespace,
    Url,
    offering_covered,
    optional_reference,
    reading,
    settings_for,
    table_named,
    writing,
)
from state_store.cli.output import counted
from state_store.fields.text import exact_json
from state_store.store import Store


def export(
    url: Url,
    table: Annotated[
        str | None,
        typer.Argument(metavar="TABLE", help="A table. With --bundles, all of them by default."),
    ] = None,
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="A .csv, .jsonl or .parquet file.")
    ] = None,
    at: At = None,
    allow_formulas: Annotated[
        bool,
        typer.Option("--allow-formulas", help="Let CSV hold text that a spreadsheet would run."),
    ] = False,
    bundles: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep a Parquet file here for each bundle of writes."),
    ] = None,
    start: Annotated[
        int | None,
        typer.Option(
            "--from", min=0, metavar="HEIGHT", help="Leave out events, or bundles, below it."
        ),
    ] = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Write a table to a file, or its bundles to a folder."""
    if bundles is not None:
        if file is not None or at is not None or allow_formulas:
            raise typer.BadParameter("--bundles takes no FILE, --at or --allow-formulas")
        with reading(url, namespace) as store:
            _export_bundles(store, table, bundles, start or 0, json)
        return
    if table is None or file is None:
        raise typer.BadParameter("give TABLE and FILE, or --bundles DIR")
    from state_store.files.export import export_table

    with reading(url, namespace) as store, output.progress("Exporting") as progress:
        cls = table_named(store, table)
        with offering_covered(store, cls):
            done = export_table(
                store,
                cls,
                file,
                optional_reference(at),
                start=start,
                allow_formulas=allow_formulas,
                progress=progress,
            )
    if json:
        output.write_json({"file": str(file), "rows": done.rows, "height": exact_json(done.height)})
    else:
        block = "" if done.height is None else f" as of block {done.height}"
        output.say(f"Wrote {counted(done.rows, 'row')}{block} to {file}.")


def _export_bundles(store: Store, table: str | None, folder: Path, start: int, json: bool) -> None:
    from state_store.files.export import export_bundles

    tables = [cls for cls in store.entities.values() if cls.__declaration__.in_blocks]
    with output.progress("Exporting") as progress:
        reports = {
            cls.__declaration__.name: export_bundles(
                store, cls, folder, start=start, progress=progress
            )
            for cls in (tables if table is None else [table_named(store, table)])
        }
    if json:
        output.write_json({name: report._asdict() for name, report in reports.items()})
    else:
        output.write_table(
            ["table", "written", "unchanged", "removed"],
            ([name, *map(len, report)] for name, report in reports.items()),
        )


def copy(
    source: Annotated[str, typer.Argument(metavar="SRC", help="The store to copy.")],
    target: Annotated[str, typer.Argument(metavar="DST", help="Where there is no store yet.")],
    start: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="BLOCK", help="Start from the state at this block, as the floor."
        ),
    ] = None,
    namespace: Namespace = None,
    to_namespace: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The copy's namespace (default: the same; '' is none)."),
    ] = None,
    json: Json = False,
) -> None:
    """Copy a whole store to any backend, while it is in use. This is also the backup."""
    there = namespace if to_namespace is None else to_namespace or None
    with reading(source, namespace) as store, output.progress("Copying") as progress:
        store.copy_to(
            target,
            start=optional_reference(start),
            progress=progress,
            **settings_for(target, there),
        )
    # A read-only handle would leave SQLite's -wal and -shm files beside a backup.
    with writing(target, there) as made:
        tip, names = made.tip(), list(made.entities)
    reached = "" if tip is None else f", up to block {tip}"
    text = f"Copied {counted(len(names), 'table')}{reached}."
    output.write_outcome(json, {"tip": exact_json(tip), "tables": names}, text)
