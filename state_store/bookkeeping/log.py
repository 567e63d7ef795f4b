"""The log of the heights that each commit wrote or reverted. Subscribers see it as the feed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from state_store.bookkeeping.draft import Draft
from state_store.bookkeeping.head import Head
from state_store.bookkeeping.reader import Reader
from state_store.storage import PAGE, Insert, Scan
from state_store.storage.layout import LOG


class Entry(Struct, omit_defaults=True):
    """The heights `first` to `last` were written, or reverted, by the handle `writer`."""

    kind: Literal["blocks", "revert"]
    first: int
    last: int
    writer: str
    changed: tuple[str, ...] = ()
    #: The tables in which some of those heights had been covered before.
    replaced: tuple[str, ...] = ()

    @property
    def undoes(self) -> bool:
        return self.kind == "revert" or bool(self.replaced)


_encode = msgspec.json.Encoder().encode
load_entry = msgspec.json.Decoder(Entry).decode


def append(draft: Draft, entry: Entry) -> None:
    head = draft.head
    head.position += 1
    if entry.undoes:
        head.undo_position = head.position
    draft.writes.append(Insert(LOG, [head.position, _encode(entry).decode()]))


def undoing(reader: Reader, after: int, head: Head) -> Iterator[Entry]:
    """The entries after a position, up to a head, that reverted or replaced heights.

    If prune has removed any of them, a revert of everything stands in for those.
    """
    if head.undo_position > after:
        scan = Scan(LOG, PAGE, first=after + 1, last=head.undo_position)
        entries = (load_entry(text) for _, text in reader.walk(scan))
        yield from (entry for entry in entries if entry.undoes)
        if (reader.head or head).pruned_undo_position > after:
            yield Entry("revert", 0, 0, "")
