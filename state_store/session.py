"""A handle's line to its storage: reads that come with a head, and commits guarded by one."""

from __future__ import annotations

import os
import random
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

from msgspec.structs import replace

from state_store.blocks import load_block
from state_store.bookkeeping import format_1, hash_index, large_rows
from state_store.bookkeeping.head import Draft, Head, load_head
from state_store.errors import (
    BackendError,
    ClosedError,
    CommitUnknownError,
    InvalidValueError,
    NotMigratedError,
    ReadOnlyError,
    SchemaMismatchError,
    StateStoreError,
)
from state_store.maintenance import upgrade
from state_store.options import Options
from state_store.schema.catalog import Schema
from state_store.schema.codec import Codec
from state_store.schema.declarations import Kind, Row
from state_store.storage import (
    Commit,
    DuplicateError,
    Insert,
    Query,
    Scan,
    Snapshot,
    Storage,
    StoredRow,
    Table,
    Upsert,
    Write,
    pages,
)
from state_store.storage.layout import BLOCKS, CATALOG
from state_store.writes.guard import Failures

if TYPE_CHECKING:
    from state_store.writes.stream import Run

T = TypeVar("T")
Rows: TypeAlias = list[StoredRow]

PAGE = large_rows.PAGE
#: The limit of a scan that takes a small table whole.
EVERYTHING = 2**31 - 1
_ATTEMPTS = 4
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.002, 0.1
_ARTICLES = {"entity": "an Entity", "event": "an Event", "record": "a Record", "series": "a Series"}


class QueueHooks(NamedTuple):
    """What a handle needs of a write queue that is open on it."""

    #: Wait for the writes that it has accepted so far.
    drain: Callable[[], None]
    close: Callable[[], None]


class Session:
    def __init__(
        self, storage: Storage, declared: Mapping[str, type[Row]] | None, options: Options
    ) -> None:
        #: The backend itself, and what the rules reach it through.
        self.backend = storage
        self.storage = options.wrap(storage) if options.wrap else storage
        self.options = options
        self.batch = options.batch or storage.batch
        #: Names this handle in the head and the log.
        self.token = os.urandom(6).hex()
        self.closed = False
        #: One commit at a time, so a lost reply can only be about the last.
        self.lock = threading.RLock()
        self._publishing = threading.Lock()
        self.schema = Schema(0, (), declared or {}, options.start_block)
        #: The newest head seen, which may be out of date.
        self.head: Head | None = None
        #: The heights that this handle failed to apply.
        self.failed = Failures()
        #: The streams of blocks that are under way, and the open write queues.
        self.runs: list[Run] = []
        self.writers: list[QueueHooks] = []
        #: The thread that is in the middle of a commit.
        self._committer: int | None = None
        #: When the store that this handle dropped was made. A replica may still show it.
        self._dropped: int | None = None
        #: Whether this is a forked child's copy of its parent's handle.
        self.inherited = False
        _SESSIONS.add(self)
        try:
            head = self.fresh()
        except NotMigratedError:
            if declared is None:
                raise
            head = Head(0, 0, 0, 0)
        if declared is None:
            self.schema = self._load_schema(None, head)
        #: Who had last moved the tip when this handle connected.
        self.met_mover = head.mover
        #: The log position up to which this handle's ranges have allowed for reverts.
        self.met_position = head.position

    def read(self, *queries: Query) -> tuple[Head, list[Rows]]:
        """Each query's rows, and the head of the snapshot that they came from."""
        self.check_open()
        known = self.head or (self.fresh() if queries else None)
        head, snapshot = self._read_from(known, queries)
        if head is not known:
            self._publish(head)
            if known and known.format != head.format:
                return self.read(*queries)
        return head, snapshot.results

    def rows(self, query: Query) -> Rows:
        return self.read(query)[1][0]

    def fresh(self) -> Head:
        return self.read()[0]

    def walk(self, scan: Scan) -> Iterator[StoredRow]:
        """Every row of a scan, a page at a time."""
        for page in pages(self.rows, scan):
            yield from page

    def walk_each(self, scans: Sequence[Scan]) -> list[Iterable[StoredRow]]:
        """`walk` for many scans. Those with few rows, which is most, share one request."""
        if len(scans) < 2:
            return list(map(self.walk, scans))
        share = PAGE // len(scans) + 1
        _, found = self.read(*(replace(scan, limit=share) for scan in scans))
        return [
            rows if len(rows) < share else self.walk(scan)
            for scan, rows in zip(scans, found, strict=True)
        ]

    def codec(self, cls: type[Row], *kinds: Kind, write: bool = False) -> Codec:
        """The codec of a declared table that matches the stored one and is of one of `kinds`."""
        try:
            codec = self.schema.writable(cls) if write else self.schema.readable(cls)
        except NotMigratedError:
            self.fresh()  # another handle may have migrated
            codec = self.schema.writable(cls) if write else self.schema.readable(cls)
        if kinds and codec.kind not in kinds:
            raise InvalidValueError(
                f"{codec.name} is {_ARTICLES[codec.kind]}, and this takes "
                + " or ".join(_ARTICLES[kind] for kind in kinds)
            )
        return codec

    def block_tables(self, entities: Iterable[type[Row]] | None) -> list[str]:
        """The names of the given entities and events, or of all the declared ones."""
        if entities is None:
            try:
                return list(self.schema.followed)
            except NotMigratedError:
                self.fresh()  # another handle may have migrated
                return list(self.schema.followed)
        if not isinstance(entities, Iterable) or not (entities := list(entities)):
            raise InvalidValueError("entities must be a list of at least one table")
        return list({self.codec(cls, "entity", "event").name: None for cls in entities})

    def page_rows(self, codec: Codec) -> int:
        """How many rows of a table a read may fetch at once."""
        if not large_rows.unbounded_columns(codec.table):
            return PAGE
        # A read at a block has just fetched the head, to find that block.
        head = self.head if self.head and codec.declaration.in_blocks else self.fresh()
        return head.page_rows(codec.name)

    def transact(
        self, plan: Callable[[Draft], T], *, blind: bool = False, upgrading: bool = False
    ) -> T:
        """Commit the draft that `plan` fills in, planning again if another commit comes first.

        A `blind` plan reads nothing but the head, so it is first tried on the last head seen.
        """
        self.check_writable()
        with self.lock:
            self.schema.check_finished()
            if not ((self.head or self.fresh()).upgraded or upgrading):
                upgrade.upgrade(self)
            if blind and self.head:
                draft = Draft(self.head, self.token)
                try:
                    result = plan(draft)
                except StateStoreError:
                    pass  # only a fresh head may refuse
                else:
                    if draft.changes and self.commit(draft):
                        return result
            deadline = time.monotonic() + self.options.timeout
            while time.monotonic() < deadline:
                with self.storage.exclusive():
                    draft = Draft(self.fresh(), self.token)
                    try:
                        result = plan(draft)
                    except StateStoreError as error:
                        # Without a real lock, the plan may have read across two snapshots.
                        if isinstance(error, BackendError) or self._stands(draft):
                            raise
                    else:
                        if self.commit(draft) if draft.changes else self._stands(draft):
                            return result
                time.sleep(random.uniform(0, 0.005))
        raise BackendError("other writers kept getting in first; try again", retryable=True)

    def write(self, *writes: Write) -> None:
        """Commit writes that depend on nothing stored."""
        self.transact(lambda draft: draft.writes.extend(writes), blind=True)

    def commit(self, draft: Draft) -> bool:
        """False if another commit came first. A lost reply is looked up before any retry."""
        commit = draft.commit()
        lost: CommitUnknownError | None = None
        clash: str | None = None
        for _ in range(_ATTEMPTS):
            try:
                if self._commit(commit):
                    self._publish(draft.head)
                    return True
                if lost is None:
                    return False
            except DuplicateError as error:
                clash = error.table
                break
            except CommitUnknownError as error:
                lost = error
            except BackendError:
                if lost is None:
                    raise
            # While the revision stands, the lost commit may yet arrive, and so may its twin:
            # the guard lets only one of them in.
            with suppress(BackendError, NotMigratedError):
                head = self.fresh()
                if head.revision != draft.before.revision:
                    if (outcome := draft.took_effect(head)) is None:
                        break
                    return outcome
        if clash == BLOCKS.name:
            # The database does not say which hash it is. Another commit may have freed it since.
            records = (it for it in draft.writes if isinstance(it, Insert | Upsert))
            rows = (row for it in records if it.table is BLOCKS for row in BLOCKS.rows(it.values))
            hash_index.check_unique(self.rows, map(load_block, rows))
            if not self._stands(draft):
                return False
        if clash:
            raise BackendError(f"rows of {clash} clash; the store is damaged")
        raise CommitUnknownError(
            f"a commit may or may not have taken effect ({lost}); check tip() before going on"
        )

    def check_open(self) -> None:
        if self.inherited:
            raise ClosedError("this handle belongs to the parent process; connect after the fork")
        if self.closed:
            raise ClosedError("this handle is closed; connect again")
        if self._committer == threading.get_ident():
            raise BackendError(
                "a signal handler called the store in the middle of a commit; set a flag instead",
                retryable=True,
            )

    def check_writable(self) -> None:
        self.check_open()
        if self.options.read_only:
            raise ReadOnlyError("this handle was opened with read_only=True")

    def drop(self, tables: Sequence[Table]) -> None:
        self.storage.drop(tables)
        self._dropped = self.head.created if self.head else None
        self.forget()

    def forget(self) -> None:
        """Go back to knowing no store, once it is dropped."""
        self.head, self.met_mover, self.met_position = None, ("", 0), 0
        self.schema = Schema(0, (), self.schema.declared, self.options.start_block)
        self.failed.clear()

    def _commit(self, commit: Commit) -> bool:
        try:
            self._committer = threading.get_ident()
            return self.storage.commit(commit)
        finally:
            self._committer = None

    def _stands(self, draft: Draft) -> bool:
        return self.fresh().revision == draft.before.revision

    def _publish(self, head: Head) -> None:
        schema = self.schema
        if head.schema > schema.revision:
            schema = self._load_schema(schema.declared, head)
        with self._publishing:
            if schema.revision > self.schema.revision:
                self.schema = schema
            if self.head is None or head.revision > self.head.revision:
                self.head = head

    def _read_from(
        self, known: Head | None, queries: Sequence[Query], *, just_made: bool = False
    ) -> tuple[Head, Snapshot]:
        """A snapshot no older than a known head. A replica gets `timeout` to catch up with it."""
        revision, pause, deadline = known.revision if known else None, _FIRST_PAUSE_SECONDS, None
        while True:
            try:
                if known and known.format == 1:
                    snapshot = format_1.read(self.storage, revision, queries)
                else:
                    snapshot = self.storage.read(revision, queries)
            except NotMigratedError:
                if not just_made or self.storage.local:
                    raise
            else:
                if known and snapshot.head is None:
                    return known, snapshot
                head = load_head(snapshot.head or "")
                if head.created == self._dropped:
                    if known is None:
                        raise NotMigratedError("this handle has dropped the store; call migrate()")
                elif known and known.created != head.created:
                    raise SchemaMismatchError("the store was dropped and made again; connect again")
                elif known is None or head.revision > known.revision:
                    return head, snapshot
            deadline = deadline or time.monotonic() + self.options.timeout
            if self.storage.local or time.monotonic() + pause > deadline:
                raise BackendError(
                    "the database answers with older state than it did before: it is a lagging "
                    "replica, or it was restored and this handle must connect again",
                    retryable=True,
                )
            time.sleep(pause)
            self.check_open()
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _load_schema(self, declared: Mapping[str, type[Row]] | None, known: Head) -> Schema:
        catalog = Scan(CATALOG, EVERYTHING)
        head, snapshot = self._read_from(known, [catalog], just_made=self.head is None)
        schema = Schema(head.schema, snapshot.results[0], declared, self.options.start_block)
        schema.unfinished = head.unfinished not in (None, self.token)
        return schema


_SESSIONS: weakref.WeakSet[Session] = weakref.WeakSet()


def _disown() -> None:
    """A child that used its parent's handle would share its sockets and its place as the writer."""
    for session in _SESSIONS:
        session.closed = session.inherited = True
        session.lock = threading.RLock()
        session.runs.clear()
        session.writers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
