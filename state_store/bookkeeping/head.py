"""The head: one small document that every read is checked against and every commit replaces."""

from __future__ import annotations

from typing import Literal

import msgspec
from msgspec import Struct

from state_store.bookkeeping import large_rows
from state_store.bookkeeping.large_rows import Sizes
from state_store.bookkeeping.spans import Spans
from state_store.errors import BackendError, FormatVersionError
from state_store.storage import Commit, Insert, Upsert, Write
from state_store.storage.layout import FORMAT_VERSION, LOG

#: How many handles' last commits the head remembers, for those whose reply is lost.
REMEMBERED_WRITERS = 16


class Stamp(Struct):
    format: int


class Tail(Struct, frozen=True):
    """What the next block must agree with."""

    tip: int | None = None
    #: The height and the hash of the newest recorded block.
    newest: int | None = None
    hash: str | None = None
    #: The latest recorded timestamp, and its fraction of a second.
    time: int | None = None
    microsecond: int = 0

    @property
    def height(self) -> int:
        """The tip, or -1 if there is none."""
        return -1 if self.tip is None else self.tip


class Head(Struct, omit_defaults=True):
    format: int
    #: Revisions start from the clock, so a store made again after `drop` repeats none.
    created: int
    revision: int
    #: The revision that last changed the declarations.
    schema: int
    #: The handle that is copying into this store, until it is done.
    unfinished: str | None = None
    tail: Tail = Tail()
    #: The handle that last moved the tip, and the revision in which it did.
    mover: tuple[str, int] = ("", 0)
    #: The last revision that each recent handle committed, oldest first.
    writers: dict[str, int] = {}
    covered: dict[str, Spans] = {}
    floors: dict[str, int] = {}
    #: The revision of each table's last range.
    rewritten: dict[str, int] = {}
    #: Log positions: the last entry, and the last that prune dropped.
    position: int = 0
    dropped: int = 0
    #: The same two, among entries that reverted or replaced heights.
    upset: int = 0
    dropped_upset: int = 0
    large_rows: dict[str, Sizes] = {}
    #: During an upgrade, the height from which hashes may not be stored as their keys yet.
    unkeyed_from: int | None = None
    #: Whether two heights hold two spellings of one hash, which format 1 allowed.
    shared_hashes: bool = False

    @property
    def upgraded(self) -> bool:
        return self.format == FORMAT_VERSION and self.unkeyed_from is None

    def page_rows(self, name: str) -> int:
        return large_rows.page_rows(self.large_rows.get(name, {}) if self.format > 1 else None)


class Entry(Struct, omit_defaults=True):
    """One item of the log: the heights `first` to `last` were written, or reverted."""

    kind: Literal["blocks", "revert"]
    first: int
    last: int
    writer: str
    changed: tuple[str, ...] = ()
    #: The tables in which some of those heights had been covered before.
    replaced: tuple[str, ...] = ()

    @property
    def upsets(self) -> bool:
        return self.kind == "revert" or bool(self.replaced)


_encode = msgspec.json.Encoder().encode
_decode_stamp = msgspec.json.Decoder(Stamp).decode
_decode_head = msgspec.json.Decoder(Head).decode
load_entry = msgspec.json.Decoder(Entry).decode


def load_head(text: str) -> Head:
    try:
        version = _decode_stamp(text).format
        if version <= FORMAT_VERSION:
            return _decode_head(text)
    except msgspec.DecodeError as error:
        raise BackendError(f"the store's head is damaged ({error}); restore a copy") from None
    raise FormatVersionError(
        f"the store has format {version}, and this release reads up to {FORMAT_VERSION}; "
        "upgrade state-store"
    )


class Draft:
    """A commit in the making. The head's dicts are shared with `before`: replace, don't mutate."""

    def __init__(self, before: Head, writer: str) -> None:
        self.before = before
        self.head = msgspec.structs.replace(before, revision=before.revision + 1)
        self.writer = writer
        self.writes: list[Write] = []

    @property
    def changes(self) -> bool:
        head, before = self.head, self.before
        return (
            bool(self.writes)
            or head.floors is not before.floors
            or (head.schema, head.unkeyed_from) != (before.schema, before.unkeyed_from)
        )

    def move_tip(self, tail: Tail) -> None:
        self.head.tail = tail
        self.head.mover = (self.writer, self.head.revision)

    def log(self, entry: Entry) -> None:
        head = self.head
        head.position += 1
        if entry.upsets:
            head.upset = head.position
        self.writes.append(Insert(LOG, [head.position, _encode(entry).decode()]))

    def commit(self) -> Commit:
        head, before = self.head, self.before
        head.writers = writers = before.writers.copy()
        writers.pop(self.writer, None)
        writers[self.writer] = head.revision
        if len(writers) > REMEMBERED_WRITERS:
            del writers[next(iter(writers))]
        for write in self.writes:
            if (
                isinstance(write, (Insert, Upsert))
                and large_rows.unbounded_columns(write.table)
                and (sizes := large_rows.measure(write.table, write.values))
            ):
                name, counted = write.table.name, head.large_rows
                head.large_rows = counted | {name: large_rows.added(counted.get(name, {}), sizes)}
        expected = None if before.revision == before.created else before.revision
        return Commit(expected, head.revision, _encode(head).decode(), self.writes)

    def took_effect(self, later: Head) -> bool | None:
        """Whether a later head includes this commit, or None if it no longer remembers."""
        revision, writers = self.head.revision, later.writers
        if self.writer in writers:
            return writers[self.writer] == revision
        forgot = len(writers) == REMEMBERED_WRITERS and min(writers.values()) > revision
        return None if forgot else False
