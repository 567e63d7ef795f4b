"""A worker's hold on a job, which runs out if the worker dies."""

from __future__ import annotations

import os
import platform
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msgspec.structs import replace

from state_store.bookkeeping.draft import Draft
from state_store.bookkeeping.transactions import Transactions
from state_store.errors import StateStoreError
from state_store.jobs import ledger
from state_store.jobs.job import Job, Lease

#: How long a silent worker keeps its job. A live one renews its lease three times as often.
LEASE_SECONDS = 30.0


class Interrupted(Exception):
    """This worker is not to go on: it was asked to stop, or the job is no longer its own."""


class LeasedJob:
    """A job in the hands of its worker. Every commit for it checks the lease."""

    def __init__(
        self,
        transactions: Transactions,
        job: Job,
        progress: Callable[[Job], object] | None,
        stop: threading.Event,
    ) -> None:
        assert job.lease is not None
        self.job = self._planned = job
        self._transactions, self._lease = transactions, job.lease
        self._progress, self._stop = progress, stop
        self._lost = False
        #: Whether the caller's `progress` is running, or has raised.
        self.reporting = False

    def plan(self, draft: Draft, **changes: Any) -> None:
        """Add changes of the job to a commit. Call `note_committed` once that is made."""
        self._planned = self._changed(draft, **changes)

    def note_committed(self) -> None:
        self.job = self._planned
        self.note()

    def _changed(self, draft: Draft, **changes: Any) -> Job:
        """Write the job with some changes, unless another worker has taken it."""
        job = ledger.find(draft.reader, self.job.id)
        if job is None or job.lease is None or job.lease.token != self._lease.token:
            self._lost = True
            raise Interrupted
        lease = replace(self._lease, until=time.time() + LEASE_SECONDS)
        noted = {"lease": lease, "read": self.job.read, "removed": self.job.removed}
        return ledger.put(draft, replace(job, **noted | changes))

    def save(self, **changes: Any) -> None:
        self.job = self._transactions.run(lambda draft: self._changed(draft, **changes))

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
                        self._transactions.run(self._changed)

        thread = threading.Thread(target=renew, name="state-store-lease", daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()


def take(draft: Draft, job: Job) -> Job:
    lease = Lease(os.urandom(8).hex(), platform.node(), os.getpid(), time.time() + LEASE_SECONDS)
    return ledger.put(draft, replace(job, state="processing", lease=lease))


def is_free(job: Job) -> bool:
    if job.state != "processing":
        return job.state == "committed"
    return job.lease is None or job.lease.until < time.time() or _has_died(job.lease)


def _has_died(lease: Lease) -> bool:
    """Saves waiting for a lease to run out. A wrong guess is safe, since every commit checks it."""
    if os.name == "posix" and lease.host == platform.node():
        try:
            os.kill(lease.pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False
