"""A commit in the making."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from state_store.bookkeeping import large_rows
from state_store.bookkeeping.head import ChainEnd, Head
from state_store.bookkeeping.reader import Reader
from state_store.storage import Commit, Insert, Upsert, Write

#: How many handles' last commits the head remembers, for those whose reply is lost.
_REMEMBERED_WRITERS = 16

_encode = msgspec.json.Encoder().encode


class Draft:
    """What a plan fills in: the next head, and the writes that lead to it.

    The two heads share their dicts, so a plan replaces a dict and never changes one.
    """

    def __init__(self, reader: Reader, before: Head) -> None:
        self.reader = reader
        self.before = before
        self.head = replace(before, revision=before.revision + 1)
        self.writes: list[Write] = []

    @property
    def changes(self) -> bool:
        return bool(self.writes) or self.head != replace(self.before, revision=self.head.revision)

    def move_tip(self, chain: ChainEnd) -> None:
        self.head.chain = chain
        self.head.tip_writer = (self.reader.handle_id, self.head.revision)

    def to_commit(self) -> Commit:
        head, before, writer = self.head, self.before, self.reader.handle_id
        head.writers = writers = before.writers.copy()
        writers.pop(writer, None)
        writers[writer] = head.revision
        if len(writers) > _REMEMBERED_WRITERS:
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
        if self.reader.handle_id in writers:
            return writers[self.reader.handle_id] == revision
        forgot = len(writers) == _REMEMBERED_WRITERS and min(writers.values()) > revision
        return None if forgot else False
