"""A handle's reads of its storage. Each comes with the head of its snapshot."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from state_store.bookkeeping import format_1, large_rows
from state_store.bookkeeping.head import Head, load_head
from state_store.errors import (
    BackendError,
    InvalidValueError,
    NotMigratedError,
    SchemaMismatchError,
)
from state_store.lifetime import Lifetime
from state_store.options import Options
from state_store.schema.catalog import Catalog
from state_store.schema.codec import Codec
from state_store.schema.declarations import Row
from state_store.schema.stored import Kind
from state_store.storage import EVERYTHING, PAGE, Query, Rows, Scan, Storage, StoredRow, pages
from state_store.storage.layout import CATALOG
from state_store.storage.retry import Backoff

_ARTICLES = {"entity": "an Entity", "event": "an Event", "record": "a Record", "series": "a Series"}


class Reader:
    """Keeps the newest head and catalog that the handle has seen, and never reads older state."""

    def __init__(
        self, backend: Storage, declared: Mapping[str, type[Row]] | None, options: Options
    ) -> None:
        self.backend = backend
        #: The backend, behind the caller's `wrap` if there is one.
        self.storage = options.wrap(backend) if options.wrap else backend
        self.options = options
        self.bounds = options.batch or backend.batch
        self.lifetime = Lifetime()
        #: Names this handle in the head and the log.
        self.handle_id = os.urandom(6).hex()
        #: The newest head seen, which may be out of date. It is None while there is no store.
        self.head: Head | None = None
        self.catalog = Catalog(0, (), declared or {}, options.start_block)
        self._lock = threading.Lock()
        #: When the store that this handle dropped was made. A replica may still show it.
        self._dropped: int | None = None
        try:
            head = self.fresh()
        except NotMigratedError:
            if declared is None:
                raise
        else:
            if declared is None:
                self.catalog = self._load_catalog(None, head)

    def read(self, *queries: Query) -> tuple[Head, list[Rows]]:
        """Each query's rows, and the head of the snapshot that they came from."""
        self.lifetime.check_open()
        known = self.head or (self.fresh() if queries else None)
        head, results = self._read_from(known, queries)
        if head is not known:
            self.take_in(head)
            if known and known.format != head.format:
                return self.read(*queries)
        return head, results

    def rows(self, query: Query) -> Rows:
        return self.read(query)[1][0]

    def fresh(self) -> Head:
        """The head as it is now."""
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

    def page_rows(self, codec: Codec) -> int:
        """How many rows of a table a read may fetch at once."""
        if not large_rows.unbounded_columns(codec.table):
            return PAGE
        # A read at a block has just fetched the head, to find that block.
        head = self.head if self.head and codec.declaration.in_blocks else self.fresh()
        return head.page_rows(codec.name)

    def codec(self, cls: type[Row], *kinds: Kind, write: bool = False) -> Codec:
        """The codec of a declared table that matches the stored one and is of one of `kinds`."""
        try:
            codec = self.catalog.writable(cls) if write else self.catalog.readable(cls)
        except NotMigratedError:
            self.fresh()  # another handle may have migrated
            codec = self.catalog.writable(cls) if write else self.catalog.readable(cls)
        if kinds and codec.kind not in kinds:
            raise InvalidValueError(
                f"{codec.name} is {_ARTICLES[codec.kind]}, and this takes "
                + " or ".join(_ARTICLES[kind] for kind in kinds)
            )
        return codec

    def block_tables(self, entities: Iterable[type[Row]] | None) -> list[str]:
        """The names of the given entities and events, or of all the declared ones."""
        if entities is None:
            codecs = map(self.codec, self.catalog.declared.values())
            return [codec.name for codec in codecs if codec.declaration.in_blocks]
        if not isinstance(entities, Iterable) or not (entities := list(entities)):
            raise InvalidValueError("entities must be a list of at least one table")
        return list({self.codec(cls, "entity", "event").name: None for cls in entities})

    def take_in(self, head: Head) -> None:
        """Note a head that was read or committed, with its catalog if that has changed."""
        catalog = self.catalog
        if head.catalog_revision > catalog.revision:
            catalog = self._load_catalog(catalog.declared, head)
        with self._lock:
            if catalog.revision > self.catalog.revision:
                self.catalog = catalog
            if self.head is None or head.revision > self.head.revision:
                self.head = head

    def forget(
        self, declared: Mapping[str, type[Row]] | None = None, *, dropped: bool = False
    ) -> None:
        """Go back to knowing no store, perhaps with other declarations for the next one."""
        declared = self.catalog.declared if declared is None else declared
        with self._lock:
            if dropped and self.head:
                self._dropped = self.head.created
            self.head, self.catalog = None, Catalog(0, (), declared, self.options.start_block)

    def _read_from(
        self, known: Head | None, queries: Sequence[Query], *, just_made: bool = False
    ) -> tuple[Head, list[Rows]]:
        """A snapshot no older than a known head. A replica gets `timeout` to catch up with it."""
        revision, backoff = known.revision if known else None, None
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
                    return known, snapshot.results
                if self._is_newer(head := load_head(snapshot.head or ""), known):
                    return head, snapshot.results
            backoff = backoff or Backoff(self.options.timeout)
            if self.storage.local or not backoff.wait():
                raise BackendError(
                    "the database answers with older state than it did before: it is a lagging "
                    "replica, or it was restored and this handle must connect again",
                    retryable=True,
                )
            self.lifetime.check_open()

    def _is_newer(self, head: Head, known: Head | None) -> bool:
        if head.created == self._dropped:
            if known is None:
                raise NotMigratedError("this handle has dropped the store; call migrate()")
            return False
        if known and known.created != head.created:
            raise SchemaMismatchError("the store was dropped and made again; connect again")
        return known is None or head.revision > known.revision

    def _load_catalog(self, declared: Mapping[str, type[Row]] | None, known: Head) -> Catalog:
        everything = [Scan(CATALOG, EVERYTHING)]
        head, (rows,) = self._read_from(known, everything, just_made=self.head is None)
        unfinished = head.unfinished not in (None, self.handle_id)
        return Catalog(head.catalog_revision, rows, declared, self.options.start_block, unfinished)
