"""A lock that a store's writers get in the order in which they asked for it.

MongoDB has no lock to wait for: of two transactions that write one document, the later fails. So
a busy writer would starve the rest, and a dead one would hold its rows for a minute. This lock, a
queue of leases, cures both. Commits are correct without it, since each checks the head's revision.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from pymongo import WriteConcern
from pymongo.errors import OperationFailure, PyMongoError

from state_store.errors import BackendError
from state_store.storage.retry import Backoff
from state_store_mongodb.cluster import Cluster
from state_store_mongodb.documents import LEDGER, Document

#: A writer that is silent for this long loses its place and its open transaction.
LEASE = timedelta(seconds=5)
_RENEW_SECONDS = 1.0


class WriteLock:
    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self._cluster = cluster
        # If a failover loses a place in the queue, its writer only waits longer, so w=1 will do.
        self._ledger = cluster.database.get_collection(LEDGER, write_concern=WriteConcern(w=1))
        self._queue: Document = {"_id": f"turns:{namespace}"}
        #: All the handle's transactions use this session, so a new one aborts one left open.
        self.session = cluster.client.start_session()
        self._me = self.session.session_id["id"]
        self._lock = threading.RLock()
        self._held = False
        #: A transaction may be open, so the place is left to lapse and the next writer ends it.
        self.in_doubt = False

    def create(self) -> None:
        change: Document = {"$setOnInsert": {"writers": []}}
        self._ledger.update_one(self._queue, change, upsert=True)

    def remove(self) -> None:
        self._ledger.delete_one(self._queue)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Wait for the writers that came first. A thread that holds the lock may enter again."""
        with self._lock:
            if self._held:
                yield
                return
            self._wait()
            self._held, self.in_doubt, done = True, False, threading.Event()
            try:
                threading.Thread(target=self._renew, args=[done], daemon=True).start()
                yield
            finally:
                self._held = False
                done.set()
                if not self.in_doubt:
                    self._leave()

    def _renew(self, done: threading.Event) -> None:
        mine = self._queue | {"writers.id": self._me}
        while not done.wait(_RENEW_SECONDS):
            with suppress(PyMongoError):
                self._ledger.update_one(mine, {"$currentDate": {"writers.$.seen": True}})

    def _wait(self) -> None:
        cluster = self._cluster
        backoff = Backoff(cluster.timeout, longest=0.05)
        while not cluster.retrying(self._is_first):
            if not backoff.wait():
                self._leave()
                raise BackendError(
                    f"another writer held the store for {cluster.timeout:g} s; try again",
                    retryable=True,
                )

    def _is_first(self) -> bool:
        queue = self._join()
        if queue is None:
            return True  # there is no store, as the caller is about to find
        for writer in queue["writers"]:
            if writer["id"] == self._me:
                break
            if queue["now"] - writer["seen"] < LEASE:
                return False
            self._evict(writer)
        return True

    def _join(self) -> Document | None:
        """Join the queue or renew a place in it, by the server's clock. Returns the queue."""
        me = {"id": self._me, "seen": "$$NOW"}
        mine = {"$cond": [{"$eq": ["$$this.id", self._me]}, me, "$$this"]}
        renewed = {"$map": {"input": "$writers", "in": mine}}
        joined = {"$concatArrays": ["$writers", [me]]}
        writers = {"$cond": [{"$in": [self._me, "$writers.id"]}, renewed, joined]}
        return self._change([{"$set": {"writers": writers, "now": "$$NOW"}}])

    def _evict(self, writer: Document) -> None:
        # Hosts refuse this with codes of their own. The server then ends the transaction in time.
        with suppress(OperationFailure):
            self._cluster.client.admin.command("killSessions", [{"id": writer["id"]}])
        self._change({"$pull": {"writers": writer}})

    def _leave(self) -> None:
        with suppress(PyMongoError):  # the place lapses by itself
            self._change({"$pull": {"writers": {"id": self._me}}})

    def _change(self, update: Document | list[Document]) -> Document | None:
        return self._ledger.find_one_and_update(self._queue, update, return_document=True)
