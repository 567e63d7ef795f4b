"""BatchWriteService, and the worker that loads its jobs."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from itertools import chain
from typing import Any

from state_store import BackendError, JobError, StateStoreError, Store
from state_store.errors import InvalidValueError
from state_store.jobs import Job, Jobs, LocalStaging, Staging
from state_store.storage.retry import Backoff
from state_store_server import limits
from state_store_server.calls import Context, Scrub, ThreadQuota, log
from state_store_server.errors import LimitError, UnknownJobError
from state_store_server.proto import blockdb_pb2 as pb
from state_store_server.tables import Tables
from state_store_server.values import given, read_value

_RETRY_SECONDS = 2


class BatchWrites:
    def __init__(
        self, store: Store, tables: Tables, streams: ThreadQuota, staging: Staging, scrub: Scrub
    ) -> None:
        self._jobs = Jobs(store, staging)
        self._tables, self._streams, self._scrub = tables, streams, scrub
        self._counting = threading.Lock()

    def work(self, stop: threading.Event) -> None:
        """Load committed jobs until `stop` is set, through outages of the database or of S3."""
        backoff = Backoff(math.inf, _RETRY_SECONDS, _RETRY_SECONDS)
        while not stop.is_set():
            try:
                self._jobs.work(stop=stop)
            except Exception as error:
                surprise = not isinstance(error, StateStoreError)
                log.warning("the worker will try again: %s", error, exc_info=surprise)
                backoff.wait(stop)

    def init_write_job(
        self, request: pb.InitWriteJobRequest, context: Context
    ) -> pb.InitWriteJobResponse:
        table = self._tables[request.table_id]
        strategy: Any = request.WhichOneof("strategy")
        # A job reads text as it reads a cell, so a JSON document goes to it unparsed.
        values = {name: it.json or read_value(it, "values") for name, it in request.values.items()}
        with self._counting:
            if len(self._open()) >= limits.MAX_OPEN_JOBS:
                raise LimitError(
                    f"{limits.MAX_OPEN_JOBS} jobs are open; wait for one to finish, or cancel one"
                )
            job = self._jobs.init(
                table.cls,
                strategy,
                format=given(request, "format"),
                mapping=dict(request.mapping),
                values=values,
                ignore=list(request.ignore),
                first=given(request.block_overwrite, "first"),
                last=given(request.block_overwrite, "last"),
            )
        return pb.InitWriteJobResponse(job_id=job.id, upload_url=job.upload_url)

    def upload_write_job(
        self, requests: Iterator[pb.UploadWriteJobRequest], context: Context
    ) -> pb.WriteJob:
        with self._streams:
            if (first := next(requests, None)) is None:
                raise InvalidValueError("the first message must name the job and the file's size")
            job, folder = self._receiving(first.job_id), self._jobs.staging
            if not isinstance(folder, LocalStaging) or job.staging != folder.location:
                raise JobError(f"job {job.id} takes its file at its upload URL")
            try:
                folder.put(job.id, first.size, (it.data for it in chain([first], requests)))
            except BackendError:
                self._receiving(job.id)  # a job that ends takes its unfinished uploads with it
                raise
            try:
                job = self._get(job.id)
            except UnknownJobError:
                folder.remove(job.id)  # it was cancelled meanwhile
                raise
            if job.finished:
                folder.remove(job.id)
            return self._message(job)

    def commit_write_job(self, request: pb.WriteJobRequest, context: Context) -> pb.WriteJob:
        return self._message(self._jobs.commit(self._get(request.job_id).id))

    def cancel_write_job(self, request: pb.WriteJobRequest, context: Context) -> pb.WriteJob:
        return self._message(self._jobs.cancel(self._get(request.job_id).id))

    def get_write_job(self, request: pb.WriteJobRequest, context: Context) -> pb.WriteJob:
        return self._message(self._get(request.job_id))

    def list_write_jobs(
        self, request: pb.ListWriteJobsRequest, context: Context
    ) -> Iterator[pb.WriteJob]:
        with self._streams:
            yield from map(self._message, self._open())

    def _open(self) -> list[Job]:
        return [job for job in self._jobs.list() if not job.finished]

    def _get(self, id: str) -> Job:
        """Only an id that the store made ever reaches the staging."""
        try:
            return self._jobs.get(id)
        except JobError as error:
            raise UnknownJobError(str(error)) from None

    def _receiving(self, id: str) -> Job:
        if (job := self._get(id)).state != "initialized":
            raise JobError(f"job {job.id} is {job.state}, and takes no more files")
        return job

    def _message(self, job: Job) -> pb.WriteJob:
        return pb.WriteJob(
            job_id=job.id,
            state=job.state.upper(),
            table_id=job.table,
            strategy=job.strategy,
            rows=job.rows,
            loaded=job.loaded,
            first=job.first,
            last=job.last,
            error=job.error and self._scrub(job.error),
        )
