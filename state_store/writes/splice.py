"""Replacing what tables hold in a range of heights.

Applying blocks, writing a range and reverting are all this one operation. It keeps one invariant:
a version's `_upper` is the height of its key's next write, so the order of commits cannot matter.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from state_store.bookkeeping import journal, spans
from state_store.bookkeeping.bundles import bundle_of
from state_store.bookkeeping.draft import Draft
from state_store.bookkeeping.reader import Reader
from state_store.errors import InvalidValueError
from state_store.schema.codec import Codec
from state_store.storage import End, Erase, Insert, Seek, StoredKey, Table, Upsert, chunks
from state_store.storage.layout import BUNDLES, JOURNAL
from state_store.writes.encoding import EncodedBlock, RowsByKey

#: Ending a key's version loads its page, and inserting the next needs it again. With this many keys
#: at a time, those pages are still in SQLite's cache.
_KEYS_TO_A_PASS = 4096

Written = list[tuple[int, RowsByKey]]


class Spliced(NamedTuple):
    #: The tables whose rows changed, in order of name.
    changed: tuple[str, ...]
    #: The number of earlier writes that went, for each table that had covered some of the range.
    replaced: dict[str, int]


def splice(
    draft: Draft,
    names: Collection[str],
    first: int,
    last: int,
    blocks: Sequence[EncodedBlock],
) -> Spliced:
    """Make `blocks` all that the named tables hold from `first` to `last`. Coverage is not set."""
    reader = draft.reader
    catalog, covered = reader.catalog, draft.before.covered
    new = _by_table(reader, blocks)
    earlier_writes = _journalled(draft, names, first, last)
    changed = []
    entries: list[Any] = []
    bundles: list[Any] = []
    for name in names:
        codec, written = new.pop(name, _NOTHING)
        old = earlier_writes.get(name, _NO_WRITES)
        if not (written or old.writes):
            continue
        changed.append(name)
        codec = codec or catalog.whole(name)
        table, versioned = codec.table, codec.kind == "entity"
        if old.writes:
            draft.writes += [
                Erase(JOURNAL, [name], (first, last)),
                Erase(table, sorted(old.keys) if versioned else None, (first, last)),
            ]
        if versioned:
            ranges = covered.get(name, ())
            top = ranges[-1][1] if ranges else -1
            earlier = bool(ranges) and ranges[0][0] < first
            _link_versions(draft, table, written, old.keys, first, last, top, earlier)
        elif written:
            rows = (writes[key] for _, writes in written for key in sorted(writes))
            draft.writes.append(Insert(table, [value for row in rows for value in row]))

        counts = {bundle: -count for bundle, count in old.writes.items()}
        for height, writes in written:
            bundle = bundle_of(height)
            counts[bundle] = counts.get(bundle, 0) + len(writes)
            if versioned:
                journal.record(entries, name, height, list(writes))
            else:
                entries += (name, height, 0, len(writes), journal.NO_KEYS)
        for bundle, count in counts.items():
            bundles += (name, bundle, count, draft.head.revision)
    if new:
        raise InvalidValueError(f"there are rows of {', '.join(new)}, which is not in entities")
    if entries:
        draft.writes.append(Insert(JOURNAL, entries))
    if bundles:
        draft.writes.append(Upsert(BUNDLES, bundles, "writes"))
    replaced = {name: sum(old.writes.values()) for name, old in earlier_writes.items()}
    return Spliced(tuple(sorted(changed)), replaced)


_NOTHING: tuple[Codec | None, Written] = (None, [])
_NO_WRITES = journal.Summary(set(), {})


def _journalled(
    draft: Draft, names: Iterable[str], first: int, last: int
) -> dict[str, journal.Summary]:
    """What each table wrote in a range, for those that have covered some of it."""
    reader, covered = draft.reader, draft.before.covered
    names = [
        name
        for name in names
        if (ranges := covered.get(name))
        and ranges[-1][1] >= first
        and spans.within(ranges, first, last)
    ]
    if not names:
        return {}
    found = reader.walk_each([journal.scan(name, first, last) for name in names])
    return {
        name: journal.summarise(reader.catalog.whole(name).table, parts) if parts else _NO_WRITES
        for name, parts in zip(names, found, strict=True)
    }


def _by_table(
    reader: Reader, blocks: Sequence[EncodedBlock]
) -> dict[str, tuple[Codec | None, Written]]:
    by_codec: dict[Codec, Written] = {}
    for encoded in blocks:
        height = encoded.block.number
        for codec, writes in encoded.tables.items():
            if codec in by_codec:
                by_codec[codec].append((height, writes))
            else:
                by_codec[codec] = [(height, writes)]
    tables: dict[str, tuple[Codec | None, Written]] = {}
    for codec, written in by_codec.items():
        reader.catalog.writable(codec.cls)
        if codec.name in tables:
            raise InvalidValueError(f"one commit has rows of two classes for {codec.name}")
        tables[codec.name] = (codec, written)
    return tables


def _link_versions(
    draft: Draft,
    table: Table,
    written: Written,
    erased: set[StoredKey],
    first: int,
    last: int,
    top: int,
    earlier: bool,
) -> None:
    """Insert the new versions with their final `_upper`, and join them to those on either side.

    `top` is the table's highest covered height, and `earlier` says whether it covers any below
    `first`. The writes that free the live index come before those that claim it.
    """
    lower, last_upper = table.lower, table.upper - len(table.columns)
    # Each key's versions lie end to end in one flat list, as `Insert` wants them.
    chains: dict[StoredKey, list[Any]] = {}
    for height, writes in written:
        for key, row in writes.items():
            chain = chains.get(key)
            if chain is None:
                chains[key] = list(row)
            else:
                if chain[last_upper] is None:
                    chain[last_upper] = height
                chain += row
    keys = sorted(chains.keys() | erased if erased else chains)

    following: dict[StoredKey, int] = {}
    if top > last:
        later = draft.reader.rows(Seek(table, keys, last, forward=True))
        following = {table.key_of(row): row[lower] for row in later}
    for some in chunks(keys, _KEYS_TO_A_PASS):
        values: list[Any] = []
        uppers: list[int | None] = []
        for key in some:
            chain = chains.get(key)
            if chain is None:
                uppers.append(following.get(key))
                continue
            if following and chain[last_upper] is None:
                chain[last_upper] = following.get(key)
            uppers.append(chain[lower])
            values += chain
        if earlier:
            draft.writes.append(End(table, some, uppers, first - 1, live=top < first))
        if values:
            draft.writes.append(Insert(table, values))
