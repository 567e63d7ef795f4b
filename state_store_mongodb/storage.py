"""One store in a database: reads at one cluster time, and commits as one transaction."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from os import urandom

from bson import Timestamp
from pymongo.client_session import ClientSession
from pymongo.errors import (
    DocumentTooLarge,
    DuplicateKeyError,
    PyMongoError,
)
from pymongo.read_concern import ReadConcern

from state_store.errors import (
    BackendError,
    CommitTooLargeError,
    CommitUnknownError,
    NotMigratedError,
)
from state_store.options import BatchBounds
from state_store.storage import Commit, Create, DuplicateError, Query, Snapshot, Storage, Table
from state_store_mongodb.cluster import Cluster, failures
from state_store_mongodb.documents import (
    LEDGER,
    ROWS,
    Document,
    TableLayout,
    starting_with,
    table_named_in,
)
from state_store_mongodb.indexing import place_rows
from state_store_mongodb.places import declared_in
from state_store_mongodb.provision import provision
from state_store_mongodb.reads import Reader
from state_store_mongodb.write_lock import WriteLock
from state_store_mongodb.writes import requests

_DUPLICATE_KEY = 11000
_NO_SUCH_TRANSACTION = 251
# A transaction past its size, its lifetime or the cache, and a document past 16 MB.
_TOO_LARGE = {257, 290, 388, 10334, 17419, 17420}
_LIFETIME_SECONDS = 60
#: Rows to a request, in work that covers a whole table.
_STEP = 5000


class MongoStorage(Storage):
    name = "mongodb"
    durable = True
    local = False
    #: This is about 12,000 writes, or a second or two of the minute that a transaction may take.
    #: Statements are short, because each table in a commit counts as at least one.
    batch = BatchBounds(statements=1000, rows_per_statement=25, bytes=8 * 2**20)

    def __init__(self, cluster: Cluster, namespace: str | None) -> None:
        self._cluster = cluster
        self._ledger = cluster.database[LEDGER]
        # The head's `store` starts every id, so a store made again sees nothing of the last.
        self._head = {"_id": f"head:{namespace or ''}"}
        self._write_lock = WriteLock(cluster, namespace or "")
        #: The cluster time of this handle's last commit, and the signed form that vouches for it.
        self._committed: tuple[Timestamp, Document] | None = None

    def read(self, known: int | None, queries: Sequence[Query]) -> Snapshot:
        return self._cluster.retrying(partial(self._read, known, queries))

    def commit(self, commit: Commit) -> bool:
        retrying = self._cluster.retrying
        creates = [write for write in commit.writes if isinstance(write, Create)]
        if creates or commit.expected is None:
            retrying(partial(provision, self._cluster))
        if commit.expected is None:
            self._clear_dropped()
            retrying(self._write_lock.create)
        with self._write_lock.held():
            self._write_lock.in_doubt = False
            try:
                for create in creates:
                    if create.existing:
                        self._index(create.table, commit.expected)
                return retrying(partial(self._commit, commit))
            except BackendError:
                self._write_lock.in_doubt = True
                raise

    def exclusive(self) -> AbstractContextManager[object]:
        return self._write_lock.held()

    def drop(self, tables: Sequence[Table]) -> None:
        retrying = self._cluster.retrying
        with self._write_lock.held():
            if head := retrying(partial(self._ledger.find_one, self._head)):
                this = self._head | {"store": head["store"]}
                retrying(partial(self._ledger.update_one, this, {"$unset": {"revision": ""}}))
            retrying(self._write_lock.remove)
        self._clear_dropped()

    def close(self) -> None:
        self._write_lock.session.end_session()
        self._cluster.client.close()

    def namespaces(self) -> list[str | None]:
        heads = {"_id": starting_with("head:"), "revision": {"$exists": True}}
        ids = self._cluster.retrying(partial(self._ledger.distinct, "_id", heads))
        return [id.removeprefix("head:") or None for id in ids]

    def _read(self, known: int | None, queries: Sequence[Query]) -> Snapshot:
        cluster = self._cluster
        with cluster.client.start_session(causal_consistency=False) as session:
            cursor = self._find_head(session)
            heads = cursor["firstBatch"]
            if not heads or "revision" not in heads[0]:
                raise NotMigratedError(
                    f"there is no such store in the database {cluster.database.name}; "
                    "call migrate()"
                )
            head, at = heads[0], {"level": "snapshot", "atClusterTime": cursor["atClusterTime"]}
            reader = self._reader(head, session, {"readConcern": at})
            results = reader.answer(queries)
        revision = int(head["revision"])
        return Snapshot(revision, None if revision == known else head["text"], results)

    def _find_head(self, session: ClientSession) -> Document:
        """The cursor of a reply with the head, at a time that includes every finished commit."""
        cluster = self._cluster
        concern: Document = {"level": "snapshot"}
        if committed := self._committed:
            # Another router than the one that took the commit may not have heard of it.
            concern["afterClusterTime"] = committed[0]
            session.advance_cluster_time(committed[1])
        find = {"find": LEDGER, "filter": self._head, "singleBatch": True, "readConcern": concern}
        reply = cluster.database.command(find, session=session)
        # A router reads at the latest time that it has heard of. The shard's reply tells it of
        # other handles' commits through other routers, so a second read includes those.
        latest = reply["$clusterTime"]["clusterTime"]
        if cluster.sharded and reply["cursor"]["atClusterTime"] < latest:
            concern["afterClusterTime"] = latest
            reply = cluster.database.command(find, session=session)
        cursor: Document = reply["cursor"]
        return cursor

    def _reader(self, head: Document, session: ClientSession, options: Document) -> Reader:
        def fetch(command: Document) -> list[Document]:
            return self._cluster.fetch(command | options, session)

        return Reader(head, fetch, skips=self._cluster.skips_safely)

    def _commit(self, commit: Commit) -> bool:
        session, began = self._write_lock.session, time.monotonic()
        session.start_transaction(ReadConcern("snapshot"))
        try:
            if (head := self._replace_head(commit, session)) is None:
                return False
            self._write(head, commit, session)
            self._finish(session, time.monotonic() - began)
            return True
        except (PyMongoError, DocumentTooLarge) as error:
            _raise_if_too_large(error, time.monotonic() - began)
            for failure in failures(error):
                if failure["code"] == _DUPLICATE_KEY:
                    raise DuplicateError(_table_of(failure)) from None
            raise
        finally:
            if session.in_transaction:
                with suppress(PyMongoError):
                    session.abort_transaction()

    def _replace_head(self, commit: Commit, session: ClientSession) -> Document | None:
        """The new head, or None if the revision differs."""
        fields: Document = {"revision": commit.revision, "text": commit.head}
        indexes = {
            write.table.name: declared
            for write in commit.writes
            if isinstance(write, Create) and (declared := declared_in(write.table))
        }
        if commit.expected is not None:
            fields |= {f"indexes.{table}": declared for table, declared in indexes.items()}
            return self._ledger.find_one_and_update(
                self._head | {"revision": commit.expected},
                {"$set": fields},
                {"store": 1, "indexes": 1},
                return_document=True,
                session=session,
            )
        head: Document = self._head | fields | {"store": urandom(8).hex(), "indexes": indexes}
        try:
            self._ledger.insert_one(head, session=session)
        except DuplicateKeyError:
            return None
        return head

    def _write(self, head: Document, commit: Commit, session: ClientSession) -> None:
        database, reader = self._cluster.database, self._reader(head, session, {})
        for collection, operations in requests(head, commit.writes, reader):
            # A router cuts an ordered batch wherever the next row is for another shard.
            database[collection].bulk_write(operations, ordered=False, session=session)

    def _finish(self, session: ClientSession, seconds: float) -> None:
        try:
            session.commit_transaction()
        except PyMongoError as error:
            _raise_if_too_large(error, seconds)
            raise CommitUnknownError(f"MongoDB: {self._cluster.describe(error)}") from None
        if session.operation_time and session.cluster_time:
            self._committed = session.operation_time, dict(session.cluster_time)

    def _index(self, table: Table, revision: int | None) -> None:
        """Place a table's rows in its new indexes, ahead of the commit that declares them.

        No read uses those places before the commit, whose revision is stale if rows came meanwhile.
        """
        current = self._head | {"revision": revision}
        if not (head := self._cluster.retrying(partial(self._ledger.find_one, current))):
            return
        layout = TableLayout(head, table)
        if new := {n: it for n, it in declared_in(table).items() if n not in layout.declared}:
            # In the lock's session, so that the next writer ends the step if this one is killed.
            place_rows(self._cluster, self._write_lock.session, layout.prefix, new)

    def _clear_dropped(self) -> None:
        """Delete what a dropped store left. Its head goes last, so this resumes after a crash."""
        retrying, database = self._cluster.retrying, self._cluster.database
        dropped: Document = {**self._head, "revision": None}
        if head := retrying(partial(self._ledger.find_one, dropped)):
            for collection in (ROWS, LEDGER):
                for step in self._steps(collection, head["store"] + "/"):
                    retrying(partial(database[collection].delete_many, step))
            retrying(partial(self._ledger.delete_one, dropped | {"store": head["store"]}))

    def _steps(self, name: str, prefix: str) -> Iterator[Document]:
        """Filters that cover the ids with a prefix, a bounded number each."""
        collection, rest = self._cluster.database[name], starting_with(prefix)

        def edge() -> Document | None:
            return collection.find_one({"_id": rest}, ["_id"], sort=[("_id", 1)], skip=_STEP)

        while found := self._cluster.retrying(edge):
            yield {"_id": rest | {"$lt": found["_id"]}}
            rest = rest | {"$gte": found["_id"]}
        yield {"_id": rest}


def _table_of(failure: Document) -> str:
    operation = failure["op"]
    id = operation.get("_id") or operation["q"].get("_id") or operation["q"]["_key"]
    return table_named_in(id if isinstance(id, str) else id["$in"][0])


def _raise_if_too_large(error: Exception, seconds: float) -> None:
    codes = {failure["code"] for failure in failures(error)}
    expired = _NO_SUCH_TRANSACTION in codes and seconds > _LIFETIME_SECONDS
    if expired or codes & _TOO_LARGE or isinstance(error, DocumentTooLarge):
        raise CommitTooLargeError(
            "the commit is more than MongoDB takes: a row holds 16 MB, and a transaction must fit "
            "the cache and end within transactionLifetimeLimitSeconds; write less at once, or "
            "raise the server's limits"
        ) from None
