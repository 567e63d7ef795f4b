"""A job from init to done."""

from __future__ import annotations

import builtins
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeAlias, get_args

import msgspec
from msgspec.structs import replace

from state_store.blocks import check_span, to_height
from state_store.bookkeeping.draft import Draft
from state_store.errors import InvalidValueError, JobError, each, show
from state_store.extras import needs
from state_store.jobs import ledger
from state_store.jobs.importing.request import Dates, Format, Request
from state_store.jobs.job import Job, Strategy
from state_store.jobs.staging import Staging, default_staging
from state_store.jobs.worker import Worker, staging_of
from state_store.schema.codec import Codec
from state_store.schema.declarations import Row
from state_store.schema.stored import Kind
from state_store.storage import Erase
from state_store.storage.layout import JOBS
from state_store.store import Store, session_of

FilePath: TypeAlias = str | os.PathLike[str]

_STRATEGIES: dict[Kind, Strategy] = {
    "entity": "block_overwrite",
    "event": "block_overwrite",
    "record": "normal_upsert",
    "series": "time_upsert",
}
_POLL_SECONDS = 0.25


class Jobs:
    """The bulk jobs of one store. Threads may share it.

    `staging` holds uploads. The default is a local folder, which workers in other processes of
    this machine find too. An unknown id raises `JobError`, and a wrong argument
    `InvalidValueError`.
    """

    def __init__(self, store: Store, staging: Staging | None = None) -> None:
        self._session = session_of(store)
        self._reader, self._transactions = self._session.reader, self._session.transactions
        self.staging = staging or default_staging()

    def init(
        self,
        table: str | type[Row],
        strategy: Strategy | None = None,
        *,
        format: Format | None = None,
        mapping: Mapping[str, str] | None = None,
        values: Mapping[str, object] | None = None,
        ignore: Iterable[str] = (),
        dates: Dates | None = None,
        first: int | None = None,
        last: int | None = None,
        overwrite: bool = True,
    ) -> Job:
        """Start a job, and return it with its `upload_url`. Put the file there, then `commit`.

        The strategy is `block_overwrite` for entities and events, `normal_upsert` for records and
        `time_upsert` for series; None picks it. Without a `format` the file's content tells.
        `mapping` names the column of a field, or of `block_number`, `block_hash`,
        `block_timestamp`, `parent_hash`, `transaction_index`, `log_index` or `removed`. `values`
        gives a field that has no column one value for every row: a Python value, or text as in a
        file. `ignore` leaves columns out. `first` and `last` are the heights to replace, by default
        the file's own. Without `overwrite`, the job fails if any of them holds rows. `dates` says
        how to read `01/02/2024`.
        """
        request = _request(format, mapping, ignore, dates, first, last, overwrite)
        job = replace(self._new(table, strategy, request, values), staging=self.staging.location)
        url = self.staging.upload_url(job.id)
        self._transactions.run(lambda draft: ledger.put(draft, job))
        return replace(job, upload_url=url)

    def commit(self, id: str) -> Job:
        """Hand an uploaded job to the workers. Raises `JobError` if there is no upload yet.

        A job that was committed before is returned as it is, so a lost reply can be retried.
        """
        job = self.get(id)
        if job.state != "initialized":
            return job
        staging = staging_of(job, self.staging)
        if staging is None:
            raise JobError(f"job {id} is staged in {job.staging}; commit it with that staging")
        if not staging.exists(id) and self.get(id).state == "initialized":
            raise JobError(f"job {id} has no file yet; put one at its upload URL, then commit")

        def plan(draft: Draft) -> Job:
            job = self.get(id)
            waiting = job.state == "initialized"
            return ledger.put(draft, replace(job, state="committed")) if waiting else job

        return self._transactions.run(plan)

    def cancel(self, id: str) -> Job:
        """Remove a job, in any state, and its upload. Returns the job as it last was.

        Its worker stops at the next step. The steps that it had loaded stay.
        """

        def plan(draft: Draft) -> Job:
            draft.writes.append(Erase(JOBS, [id]))
            return ledger.get(self._reader, id)

        job = self._transactions.run(plan)
        if staging := staging_of(job, self.staging):
            staging.remove(id)
        return job

    def get(self, id: str) -> Job:
        """A job as it is now."""
        return ledger.get(self._reader, id)

    def list(self) -> builtins.list[Job]:
        """Every job that has not been cancelled, oldest first."""
        return ledger.every(self._reader)

    def work(
        self,
        *,
        once: bool = False,
        progress: Callable[[Job], object] | None = None,
        stop: threading.Event | None = None,
    ) -> int:
        """Work committed jobs and those of dead workers, and return how many it finished.

        It waits for more until `stop` is set; with `once` it returns when there is none to take.
        A job that is stopped halfway goes back for any worker to resume. `progress` is called
        with the job as it advances, and last with its outcome: a failed job is not raised.
        """
        stop = stop or threading.Event()
        worker, finished = Worker(self._session, self.staging, progress, stop), 0
        while not stop.is_set():
            if job := worker.take():
                finished += worker.run(job).finished
            elif once:
                break
            else:
                stop.wait(_POLL_SECONDS)
        return finished

    def load(
        self,
        table: str | type[Row],
        paths: FilePath | Iterable[FilePath],
        strategy: Strategy | None = None,
        *,
        format: Format | None = None,
        mapping: Mapping[str, str] | None = None,
        values: Mapping[str, object] | None = None,
        ignore: Iterable[str] = (),
        dates: Dates | None = None,
        first: int | None = None,
        last: int | None = None,
        overwrite: bool = False,
        progress: Callable[[Job], object] | None = None,
    ) -> Job:
        """Load local files as one job, and return it when it is done. The files are only read.

        The arguments are those of `init`, but `overwrite` is off. The same call after a crash
        resumes the job. Raises `JobError`, with the cause, if the job fails or is cancelled.
        """
        paths = [paths] if isinstance(paths, str | os.PathLike) else each(paths, "paths")
        request = _request(format, mapping, ignore, dates, first, last, overwrite)
        request = replace(request, paths=tuple(map(_existing, paths)))
        job = self._new(table, strategy, request, values)
        if not job.request.paths:
            raise InvalidValueError("there are no files to load")
        worker = Worker(self._session, self.staging, progress, threading.Event())
        job = worker.run(worker.adopt(job))
        if job.state != "done":
            raise JobError(job.error or f"job {job.id} was cancelled, or taken by another worker")
        return job

    def _new(
        self,
        table: str | type[Row],
        strategy: Strategy | None,
        request: Request,
        values: Mapping[str, object] | None,
    ) -> Job:
        self._transactions.check_writable()
        codec = self._codec(table)
        fitting = _STRATEGIES[codec.kind]
        if strategy not in (None, fitting):
            raise InvalidValueError(
                f"{codec.name} is a table of the kind {codec.kind}, so its strategy is {fitting}, "
                f"not {show(strategy)}"
            )
        if not codec.declaration.in_blocks and (request.first, request.last) != (None, None):
            raise InvalidValueError(f"{codec.name} is not written in blocks, so it has no range")
        if values:
            with needs("files"):
                from state_store.jobs.importing import columns, fixed_values

            request = replace(request, values=fixed_values.as_text(codec, values))
            # Bad values are refused now, before anyone uploads a file for them.
            fixed_values.stored_forms(codec, request)
            columns.Matcher(codec, request)
        return Job(
            id=uuid.uuid4().hex,
            state="initialized",
            table=codec.name,
            strategy=fitting,
            created=time.time(),
            request=request,
            position=self._reader.fresh().position,
        )

    def _codec(self, table: str | type[Row]) -> Codec:
        reader = self._reader
        if not isinstance(table, str):
            return reader.codec(table)
        reader.fresh()
        if table not in (stored := reader.catalog.stored):
            raise InvalidValueError(
                f"there is no table {show(table)}; there are {', '.join(stored)}"
            )
        return reader.catalog.whole(table)


def _request(
    format: Format | None,
    mapping: Mapping[str, str] | None,
    ignore: Iterable[str],
    dates: Dates | None,
    first: int | None,
    last: int | None,
    overwrite: bool,
) -> Request:
    if format not in (None, *get_args(Format)):
        raise InvalidValueError(f"a format is {', '.join(get_args(Format))}, not {show(format)}")
    if dates not in (None, *get_args(Dates)):
        raise InvalidValueError(f"dates are {' or '.join(get_args(Dates))}, not {show(dates)}")
    if first is not None and last is not None:
        check_span(first, last)
    try:
        columns = msgspec.convert(mapping or {}, dict[str, str])
        ignored = msgspec.convert(list(each(ignore, "ignore")), tuple[str, ...])
    except msgspec.ValidationError as error:
        raise InvalidValueError(f"mapping and ignore take names of columns: {error}") from None
    return Request(
        format=format,
        mapping=columns,
        ignore=ignored,
        dates=dates,
        first=None if first is None else to_height(first, "a range's first"),
        last=None if last is None else to_height(last, "a range's last"),
        overwrite=bool(overwrite),
    )


def _existing(path: FilePath) -> str:
    if not (isinstance(path, str | os.PathLike) and os.path.isfile(path)):
        named = os.fspath(path) if isinstance(path, os.PathLike) else path
        raise InvalidValueError(f"{show(named)} is not a file; check the path")
    return str(Path(path).absolute())
