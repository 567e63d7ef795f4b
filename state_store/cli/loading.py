"""The commands of bulk jobs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import Annotated, Any, cast

import typer

from state_store.cli import output
from state_store.cli.arguments import Json, Namespace, TableName, Url, reading, table_named, writing
from state_store.cli.output import counted
from state_store.fields.text import exact_json
from state_store.jobs import Job, Jobs
from state_store.jobs.importing.request import Dates
from state_store.results import Progress

JobId = Annotated[str, typer.Argument(metavar="ID", help="A job's id, as jobs list prints it.")]

jobs = typer.Typer(help="List, show and cancel bulk jobs.")


def import_files(
    url: Url,
    table: TableName,
    files: Annotated[list[str], typer.Argument(metavar="FILE", help="CSV, JSON lines or Parquet.")],
    mappings: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="FIELD=COLUMN", help="Read a field from this column."),
    ] = None,
    values: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="FIELD=VALUE", help="Give every row this value, for lack of a column."
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Leave this column out.")
    ] = None,
    dates: Annotated[
        str | None,
        typer.Option(metavar="ORDER", help="How to read 01/02/2024: day-first or month-first."),
    ] = None,
    first: Annotated[
        int | None,
        typer.Option(metavar="HEIGHT", help="The first height to cover (default: the files')."),
    ] = None,
    last: Annotated[
        int | None,
        typer.Option(metavar="HEIGHT", help="The last height to cover (default: the files')."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace heights that already hold rows.")
    ] = False,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Load files into a table as one bulk job. If any value is bad, nothing is loaded."""
    mapping = _by_field(mappings, "--map takes FIELD=COLUMN")
    constants = _by_field(values, "--set takes FIELD=VALUE")
    with writing(url, namespace) as store:
        cls = table_named(store, table)
        with _importing() as report:
            job = Jobs(store).load(
                cls,
                files,
                mapping=mapping,
                values=constants,
                ignore=ignore or (),
                dates=cast(Dates | None, dates),
                first=first,
                last=last,
                overwrite=overwrite,
                progress=report,
            )
        gaps = store.coverage(cls).gaps if cls.__declaration__.in_blocks else []
    output.write_outcome(json, _describe(job), _outcome(job))
    if gaps:
        output.note(_gap(job, *gaps[0]))


@jobs.command("list")
def list_jobs(url: Url, namespace: Namespace = None, json: Json = False) -> None:
    """Print every job, oldest first."""
    with reading(url, namespace) as store:
        found = list(map(_describe, Jobs(store).list()))
    if json:
        output.write_json_array(found)
    else:
        header = ["id", "state", "table", "rows", "loaded"]
        output.write_table(header, ([job[name] for name in header] for job in found))


@jobs.command()
def show(url: Url, id: JobId, namespace: Namespace = None, json: Json = False) -> None:
    """Print one job, with the reason if it failed."""
    with reading(url, namespace) as store:
        job = _describe(Jobs(store).get(id))
    if json:
        output.write_json(job)
    else:
        output.write_fields(job)


@jobs.command()
def cancel(url: Url, id: JobId, namespace: Namespace = None, json: Json = False) -> None:
    """Remove a job and its upload. What it has loaded stays."""
    with writing(url, namespace) as store:
        job = Jobs(store).cancel(id)
    text = f"Removed job {job.id}, which had loaded {counted(job.loaded, 'row')}."
    output.write_outcome(json, _describe(job), text)


def worker(
    url: Url,
    once: Annotated[bool, typer.Option("--once", help="End when no job is left to take.")] = False,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Work committed jobs, and those of dead workers, printing how each one ends."""
    with writing(url, namespace) as store, ExitStack() as display:
        progress: Progress | None = None

        def report(job: Job) -> None:
            nonlocal progress
            if not job.finished:
                progress = progress or display.enter_context(output.progress("Working"))
                progress(*_stage(job))
                return
            display.close()
            progress = None
            if json:
                output.write_json(_describe(job))
            else:
                output.say(f"{job.id}  {_outcome(job)}")

        Jobs(store).work(once=once, progress=report)


def _by_field(pairs: list[str] | None, usage: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in pairs or ():
        field, equals, text = pair.partition("=")
        if not (field and equals) or field in found:
            raise typer.BadParameter(f"{usage}, once for a field, not {pair!r}")
        found[field] = text
    return found


@contextmanager
def _importing() -> Iterator[Callable[[Job], None]]:
    """Show a job's progress, and say what is left of it after Ctrl-C or SIGTERM."""
    latest: Job | None = None

    def report(job: Job) -> None:
        nonlocal latest
        latest = job
        progress(*_stage(job))

    try:
        with output.progress("Importing") as progress:
            yield report
    except (KeyboardInterrupt, SystemExit):
        if latest and not latest.finished:
            output.note(
                f"Job {latest.id} is unfinished. The same command or a worker resumes it, and "
                "jobs cancel removes it; what it has loaded stays."
            )
        raise


def _gap(job: Job, first: int, last: int) -> str:
    """Say how to close the gaps. Widening a job past the gaps beside it would erase rows."""
    before, after = job.first == last + 1, job.last == first - 1
    widen = f"--first {first}" if before else f"--last {last}"
    advice = f" If nothing happened in them, import again with {widen} --overwrite."
    return (
        f"Blocks {first} to {last} of {job.table} are not covered yet, so reads as of later "
        f"blocks are refused.{advice if before or after else ''}"
    )


def _stage(job: Job) -> tuple[str, int]:
    if job.rows is None:
        return f"reading for {job.table}", job.read
    return f"loading {job.table}, {job.progress:.0%}", job.loaded


def _outcome(job: Job) -> str:
    if job.error:
        return f"Failed: {job.error}"
    heights = "" if job.first is None else f", covering blocks {job.first} to {job.last}"
    folded = f" ({job.read:,} were read)" if job.read != job.loaded else ""
    removed = f" Left out {counted(job.removed, 'row')} of removed logs." if job.removed else ""
    return f"Loaded {counted(job.loaded, 'row')}{folded} into {job.table}{heights}.{removed}"


def _describe(job: Job) -> dict[str, Any]:
    """A job's fields, without the upload's secret URL and those that only workers need."""
    return {
        "id": job.id,
        "state": job.state,
        "table": job.table,
        "strategy": job.strategy,
        "created": datetime.fromtimestamp(job.created, UTC).isoformat(timespec="seconds"),
        "files": job.request.paths,
        "read": job.read,
        "removed": job.removed,
        "rows": job.rows,
        "loaded": job.loaded,
        "first": exact_json(job.first),
        "last": exact_json(job.last),
        "error": job.error,
    }
