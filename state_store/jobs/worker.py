"""Taking a job, working it, and recording how it ends."""

from __future__ import annotations

import os
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from state_store.bookkeeping.draft import Draft
from state_store.errors import BackendError, ClosedError, CommitUnknownError, StateStoreError
from state_store.extras import needs
from state_store.jobs import lease, ledger
from state_store.jobs.job import Job
from state_store.jobs.lease import Interrupted, LeasedJob
from state_store.jobs.staging import LocalStaging, Staging
from state_store.session import Session


class Worker:
    def __init__(
        self,
        session: Session,
        staging: Staging,
        progress: Callable[[Job], object] | None,
        stop: threading.Event,
    ) -> None:
        with needs("files"):
            from state_store.jobs.loading import load

        self._load = load
        self._session = session
        session.pending.before_read()
        self._session.transactions.check_writable()
        self._staging, self._progress, self._stop = staging, progress, stop
        self._idle_at: tuple[int, float] = (0, 0.0)

    def take(self) -> Job | None:
        """Lease the oldest job that is free and within reach."""
        revision = self._session.reader.fresh().revision
        if revision == self._idle_at[0] and time.monotonic() < self._idle_at[1]:
            return None
        # Looking needs no write lock, which an idle worker must not keep taking.
        if self._next() is None:
            self._idle_at = (revision, time.monotonic() + 2)
            return None
        return self._session.transactions.run(
            lambda draft: (job := self._next()) and lease.take(draft, job)
        )

    def adopt(self, new: Job) -> Job:
        """Record a job as this worker's own, or resume an abandoned one that asks the same."""

        def plan(draft: Draft) -> Job:
            same = (
                job
                for job in ledger.every(self._session.reader)
                if (job.table, job.request) == (new.table, new.request) and lease.is_free(job)
            )
            return lease.take(draft, next(same, new))

        return self._session.transactions.run(plan)

    def run(self, job: Job) -> Job:
        """Work a leased job as far as it goes, and return it as it then is."""
        leased = LeasedJob(self._session.transactions, job, self._progress, self._stop)
        staging = staging_of(job, self._staging)
        try:
            error = self._attempt(leased, staging)
            leased.save(state="failed" if error else "done", error=error, lease=None)
        except BaseException as reason:
            with suppress(Interrupted, StateStoreError):
                leased.save(lease=None)
            if isinstance(reason, Interrupted):
                return leased.job
            raise
        if staging:
            with suppress(BackendError):  # the job's outcome stands, and `cancel` tries again
                staging.remove(job.id)
        if self._progress:
            self._progress(leased.job)
        return leased.job

    def _attempt(self, leased: LeasedJob, staging: Staging | None) -> str | None:
        """Why the job fails, if it does. What may pass, such as an outage, is raised instead."""
        job = leased.job
        try:
            with leased.renewed(), tempfile.TemporaryDirectory(prefix="state-store-") as scratch:
                leased.note(read=0)
                files = [(path, Path(path)) for path in job.request.paths]
                if staging:
                    files = [("the upload", staging.fetch(job.id, Path(scratch)))]
                self._load(self._session.committer, leased, files, Path(scratch))
        except (Interrupted, ClosedError, CommitUnknownError):
            raise
        except Exception as error:
            # Even a surprise fails the job, or its file would bring down one worker after another.
            if leased.reporting or (isinstance(error, BackendError) and error.retryable):
                raise
            cause = str(error) if isinstance(error, StateStoreError) else f"unexpected {error!r}"
            loaded = leased.job.loaded
            return f"{cause} (the first {loaded:,} rows were loaded)" if loaded else cause
        return None

    def _next(self) -> Job | None:
        return next(filter(self._can_take, ledger.every(self._session.reader)), None)

    def _can_take(self, job: Job) -> bool:
        if not lease.is_free(job):
            return False
        if job.request.paths:
            return all(map(os.path.isfile, job.request.paths))
        staging = staging_of(job, self._staging)
        # Another machine's folder is not here, and its uploads are for a worker there.
        return staging.folder.is_dir() if isinstance(staging, LocalStaging) else bool(staging)


def staging_of(job: Job, own: Staging) -> Staging | None:
    """What holds a job's upload, if it has one and that is `own` or a local folder."""
    if job.staging == own.location:
        return own
    return LocalStaging(job.staging) if job.staging and os.path.isabs(job.staging) else None
