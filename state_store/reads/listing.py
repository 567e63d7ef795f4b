"""Reading rows in key order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from operator import ge, le
from typing import Any, NamedTuple, TypeAlias

from state_store.bookkeeping import journal
from state_store.bookkeeping.head import Head
from state_store.errors import InvalidValueError, show
from state_store.limits import MAX_HEIGHT, MAX_PAGE
from state_store.reads.by_key import holding
from state_store.reads.references import Pin
from state_store.results import Page
from state_store.schema.codec import Codec
from state_store.session import PAGE, Rows, Session
from state_store.storage import Index, Scan, Seek, StoredKey, StoredRow, Table

Read: TypeAlias = Callable[..., tuple[Head, list[Rows]]]

#: A past page may read a part of the journal for every so many candidates that came to nothing.
_MISSES_TO_A_PART = 16


class Slice(NamedTuple):
    """The keys that start with `prefix` and whose other columns come after `after`."""

    prefix: tuple[Any, ...] = ()
    after: tuple[Any, ...] = ()
    reverse: bool = False

    def scan(
        self, table: Table, index: Index | None, limit: int, columns: tuple[str, ...] | None = None
    ) -> Scan:
        return Scan(table, limit, index, self.prefix, None, None, self.after, self.reverse, columns)

    def past(self, table: Table, row: StoredRow) -> Slice | None:
        """What is left after a row, or None if nothing can be."""
        after = row[len(self.prefix) : table.width]
        return Slice(self.prefix, after, self.reverse) if after else None

    def holds(self, parts: tuple[Any, ...]) -> bool:
        lead, rest = parts[: len(self.prefix)], parts[len(self.prefix) :]
        beyond = not self.after or (rest < self.after if self.reverse else rest > self.after)
        return lead == self.prefix and beyond


def check_limit(limit: object) -> None:
    if not (type(limit) is int and 1 <= limit <= MAX_PAGE):
        raise InvalidValueError(f"limit must be from 1 to {MAX_PAGE:,}, not {show(limit)}")


def page(
    codec: Codec,
    fetch: Callable[[Slice, int], Rows],
    prefix: object,
    limit: int,
    after: object,
    reverse: bool,
) -> Page[Any]:
    """Check a listing's arguments, and make a page of what `fetch(slice, limit)` finds."""
    check_limit(limit)
    table, lead = codec.table, codec.encode_prefix(prefix)
    keys: Slice | None = Slice(lead, (), bool(reverse))
    if keys and after is not None:
        parts = table.parts(codec.encode_key(after))
        if parts[: len(lead)] == lead:
            keys = keys.past(table, parts)
        elif (parts < lead) == keys.reverse:
            keys = None
    rows = fetch(keys, limit + 1) if keys else []
    following = codec.decode_key(table.key_of(rows[limit - 1])) if len(rows) > limit else None
    return Page(list(map(codec.decode, rows[:limit])), following)


def current(session: Session, codec: Codec, keys: Slice, limit: int) -> Rows:
    table = codec.table
    if codec.kind != "series":
        index = table.index("_live") if codec.kind == "entity" else None
        return session.rows(keys.scan(table, index, limit))
    ids: list[StoredKey] = []
    rest: Slice | None = keys
    while (
        rest and len(ids) < limit and (found := session.rows(rest.scan(table, None, 1, table.id)))
    ):
        ids.append(table.key_of(found[0]))
        rest = rest.past(table, found[0])
    return sorted(
        session.rows(Seek(table, ids, MAX_HEIGHT)), key=table.key_of, reverse=keys.reverse
    )


def pinned(pin: Pin | None, codec: Codec, keys: Slice, limit: int) -> Rows:
    if pin is None:
        return []
    return as_of(partial(pin.read, codec), pin.session, codec, pin.height, keys, limit)


def as_of(read: Read, session: Session, codec: Codec, height: int, keys: Slice, limit: int) -> Rows:
    """The rows that hold at a height.

    Every key ever written is live or has been deleted, so two indexes name the candidates. Only
    those written since the height take a seek, and no key's history is walked. Where most
    candidates come to nothing and the height is near either end, the journal names fewer.
    """
    table, reverse = codec.table, keys.reverse
    lower, key_of = table.width, table.key_of
    live, deleted = table.index("_live"), table.index("_deleted")
    rows: Rows = []
    rest: Slice | None = keys
    step, seen = limit, 0
    while rest and len(rows) < limit:
        scans = [rest.scan(table, live, step), rest.scan(table, deleted, step, table.primary)]
        misses = min(seen - len(rows), 8 * PAGE)
        if parts := misses // _MISSES_TO_A_PART:
            scans.append(journal.scan(table.name, 0, height, parts))
            scans.append(journal.scan(table.name, height + 1, None, parts))
        head, (alive, gone, *sides) = read(*scans)
        if head.tail.tip == height:
            return (rows + alive)[:limit]
        # Beyond the end of a full page, its index may hold keys that it has not shown yet.
        ends = [some[-1] for some in (alive, gone) if len(some) == step]
        short = [len(side) < parts and journal.count(side) <= misses for side in sides]
        if sides and short[0] and table.name not in head.floors:
            alive, gone, ends = [], _journalled(table, sides[0], rest), []
        elif sides and short[1]:
            gone, ends = _journalled(table, sides[1], rest), alive[step - 1 :]
        end = (max if reverse else min)(ends, key=key_of, default=None)
        if end and gone:
            edge, within = key_of(end), ge if reverse else le
            alive, gone = (
                [row for row in some if within(key_of(row), edge)] for some in (alive, gone)
            )
        found = {key_of(row): row for row in alive if row[lower] <= height}
        newer = {key_of(row) for row in (*alive, *gone) if row[lower] > height or row is end}
        if sought := sorted(newer - found.keys()):
            _, (older,) = read(Seek(table, sought, height))
            found.update([(key_of(row), row) for row in holding(codec, older, height)])
        rows += [found[key] for key in sorted(found, reverse=reverse)]
        rest = rest.past(table, end) if end else None
        # Ask next for a little more than the yield so far suggests, but grow by steps.
        seen += len(alive) + len(gone)
        suggested = (limit - len(rows)) * (seen + 1) * 5 // (4 * len(rows) + 4)
        step = 8 + min(suggested, 4 * seen, max(limit, 4 * session.page_rows(codec)))
    return rows[:limit]


def _journalled(table: Table, parts: Rows, keys: Slice) -> Rows:
    """A slice's keys in some parts of the journal, as candidates that take a seek."""
    written = map(table.parts, journal.summarise(table, parts).keys)
    return [(*key, MAX_HEIGHT) for key in written if keys.holds(key)]


def all_pages(table: Table, fetch: Callable[[Slice, int], Rows], size: int) -> Iterator[Rows]:
    keys: Slice | None = Slice()
    while keys:
        rows = fetch(keys, size)
        yield rows
        keys = keys.past(table, rows[-1]) if len(rows) == size else None
