"""Taking a job, holding on to it, and recording how it ends."""

from __future__ import annotations

import os
import platform
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from state_store.bookkeeping.head import Draft
from state_store.errors import BackendError, ClosedError, CommitUnknownError, StateStoreError
from state_store.extras import needs
from state_store.jobs import ledger
from state_store.jobs.job import Job, Lease
from state_store.jobs.staging import LocalStaging, Staging
from state_store.session import Session

if TYPE_CHECKING:
    from state_store.store import Store

#: How long a silent worker keeps its job. A live one renews its lease three times as often.
LEASE_SECONDS = 30.0


class Interrupted(Exception):
    """This worker is not to go on: it was asked to stop, or the job is no longer its own."""


class Hold:
    """A job in the hands of its worker. Every commit for it is fenced by the lease."""

    def __init__(
        self,
        session: Session,
        job: Job,
        progress: Callable[[Job], object] | None,
        stop: threading.Event,
    ) -> None:
        assert job.lease is not None
        self.job = job
        self._session, self._lease = session, job.lease
        self._progress, self._stop = progress, stop
        self._lost = False
        #: Whether the caller's `progress` is running, or has raised.
        self.reporting = False

    def fence(self, draft: Draft, **changes: Any) -> Job:
        """Add changes of the job to a commit, which then holds only if the job is still ours."""
        job = ledger.find(self._session, self.job.id)
        if job is None or job.lease is None or job.lease.token != self._lease.token:
            self._lost = True
            raise Interrupted
        lease = replace(self._lease, until=time.time() + LEASE_SECONDS)
        noted = {"lease": lease, "read": self.job.read, "removed": self.job.removed}
        return ledger.put(draft, replace(job, **noted | changes))

    def save(self, **changes: Any) -> None:
        self.job = self._session.transact(lambda draft: self.fence(draft, **changes))

    def note(self, **changes: Any) -> None:
        """Report progress. It is also where a worker stops."""
        self.job = replace(self.job, **changes)
        if self._progress:
            self.reporting = True
            self._progress(self.job)
            self.reporting = False
        if self._lost or self._stop.is_set():
            raise Interrupted

    @contextmanager
    def renewed(self) -> Iterator[None]:
        """Keep the lease through work that commits nothing, such as a long sort."""
        over = threading.Event()

        def renew() -> None:
            with suppress(Interrupted):
                while not over.wait(LEASE_SECONDS / 3):
                    with suppress(StateStoreError):
                        self._session.transact(self.fence)

        thread = threading.Thread(target=renew, name="state-store-lease", daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()


class Worker:
    def __init__(
        self,
        store: Store,
        staging: Staging,
        progress: Callable[[Job], object] | None,
        stop: threading.Event,
    ) -> None:
        with needs("files"):
            from state_store.jobs.loading import load

        self._load = load
        self._session = store._settled()
        self._session.check_writable()
        self._staging, self._progress, self._stop = staging, progress, stop
        self._idle_at: tuple[int, float] = (0, 0.0)

    def take(self) -> Job | None:
        """Lease the oldest job that is free and within reach."""
        revision = self._session.fresh().revision
        if revision == self._idle_at[0] and time.monotonic() < self._idle_at[1]:
            return None
        # Looking needs no write lock, which an idle worker must not keep taking.
        if self._next() is None:
            self._idle_at = (revision, time.monotonic() + 2)
            return None
        return self._session.transact(lambda draft: (job := self._next()) and _lease(draft, job))

    def adopt(self, new: Job) -> Job:
        """Record a job as this worker's own, or resume an abandoned one that asks the same."""

        def plan(draft: Draft) -> Job:
            same = (
                job
                for job in ledger.every(self._session)
                if (job.table, job.request) == (new.table, new.request) and _is_free(job)
            )
            return _lease(draft, next(same, new))

        return self._session.transact(plan)

    def run(self, job: Job) -> Job:
        """Work a leased job as far as it goes, and return it as it then is."""
        hold = Hold(self._session, job, self._progress, self._stop)
        staging = staging_of(job, self._staging)
        try:
            error = self._attempt(hold, staging)
            hold.save(state="failed" if error else "done", error=error, lease=None)
        except BaseException as reason:
            with suppress(Interrupted, StateStoreError):
                hold.save(lease=None)
            if isinstance(reason, Interrupted):
                return hold.job
            raise
        if staging:
            with suppress(BackendError):  # the job's outcome stands, and `cancel` tries again
                staging.remove(job.id)
        if self._progress:
            self._progress(hold.job)
        return hold.job

    def _attempt(self, hold: Hold, staging: Staging | None) -> str | None:
        """Why the job fails, if it does. What may pass, such as an outage, is raised instead."""
        job = hold.job
        try:
            with hold.renewed(), tempfile.TemporaryDirectory(prefix="state-store-") as scratch:
                hold.note(read=0)
                files = [(path, Path(path)) for path in job.request.paths]
                if staging:
                    files = [("the upload", staging.fetch(job.id, Path(scratch)))]
                self._load(self._session, hold, files, Path(scratch))
        except (Interrupted, ClosedError, CommitUnknownError):
            raise
        except Exception as error:
            # Even a surprise fails the job, or its file would bring down one worker after another.
            if hold.reporting or (isinstance(error, BackendError) and error.retryable):
                raise
            cause = str(error) if isinstance(error, StateStoreError) else f"unexpected {error!r}"
            loaded = hold.job.loaded
            return f"{cause} (the first {loaded:,} rows were loaded)" if loaded else cause
        return None

    def _next(self) -> Job | None:
        return next(filter(self._can_take, ledger.every(self._session)), None)

    def _can_take(self, job: Job) -> bool:
        if not _is_free(job):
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


def _lease(draft: Draft, job: Job) -> Job:
    lease = Lease(os.urandom(8).hex(), platform.node(), os.getpid(), time.time() + LEASE_SECONDS)
    return ledger.put(draft, replace(job, state="processing", lease=lease))


def _is_free(job: Job) -> bool:
    if job.state != "processing":
        return job.state == "committed"
    return job.lease is None or job.lease.until < time.time() or _has_died(job.lease)


def _has_died(lease: Lease) -> bool:
    """Saves waiting for a lease to run out. A wrong guess is safe, since every step is fenced."""
    if os.name == "posix" and lease.host == platform.node():
        try:
            os.kill(lease.pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False
