"""Block records, and the rule that they form one chain."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from state_store.blocks import Block, check_block
from state_store.bookkeeping import hash_index
from state_store.bookkeeping.block_records import TIMESTAMP, load_block, store_block
from state_store.bookkeeping.coverage import check_processed
from state_store.bookkeeping.draft import Draft
from state_store.bookkeeping.head import ChainEnd
from state_store.bookkeeping.reader import Reader
from state_store.bookkeeping.transactions import Transactions
from state_store.errors import BlockOrderError, ForkError, InvalidValueError, StateStoreError, each
from state_store.hashes import hash_key, same_hash
from state_store.storage import PAGE, Erase, Insert, Rows, Scan, Upsert
from state_store.storage.layout import BLOCKS, BY_TIME

#: How many of the records above new blocks are held against them, for a parent among those blocks.
_RECORDS_ABOVE = 16


def follow(end: ChainEnd, block: Block) -> ChainEnd:
    """The end of the chain after a block.

    Raises `BlockOrderError` or `ForkError` if the block cannot come next.
    A time that steps back raises `InvalidValueError` if the parent shows that it is no fork.
    """
    number, time, tip = block.number, block.timestamp, end.tip
    if tip is not None and number <= tip:
        raise BlockOrderError(
            f"block {number} is not above the last one given, {tip}; go on from {tip + 1}, giving "
            "each block once and whole, or revert first to replace one"
        )
    parent = block.parent_hash
    if parent and end.hash and end.newest == number - 1 and not same_hash(parent, end.hash):
        raise ForkError(
            f"block {number} has the parent {parent}, but block {end.newest} is {end.hash}; "
            "rewind to the fork first"
        )
    if time is None:
        return ChainEnd(number, number, block.hash, end.time, end.microsecond)
    if end.time is not None and (time, block.microsecond) < (end.time, end.microsecond):
        raise _backwards(block, Block(0, None, end.time, microsecond=end.microsecond), end.hash)
    return ChainEnd(number, number, block.hash, time, block.microsecond)


def check_parents(
    reader: Reader, below: str | None, blocks: Sequence[Block], unchecked: Container[int] = ()
) -> None:
    """Refuse a block whose parent is a recorded block other than the newest below it.

    `blocks` follow each other on the recorded chain, and `below` is the hash of the one before.
    The record before an `unchecked` height is not among them.
    """
    unlinked: list[tuple[str, Block]] = []
    for block in blocks:
        parent = block.parent_hash
        if parent and not same_hash(parent, below) and block.number not in unchecked:
            unlinked.append((hash_key(parent), block))
        below = block.hash
    if not unlinked:
        return
    heights = hash_index.heights_of(reader, (parent for parent, _ in unlinked))
    heights |= {hash_key(block.hash): block.number for block in blocks if block.hash}
    for parent, block in unlinked:
        if (height := heights.get(parent, block.number)) != block.number:
            raise ForkError(
                f"block {block.number} has the parent {block.parent_hash}, which is block {height} "
                "and not the newest recorded below it; rewind to the fork first"
            )


def complete(recorded: Block, given: Block) -> Block:
    """A record with the fields that it lacked. Raises `ForkError` if the two disagree.

    A time in whole seconds agrees with every fraction of that second.
    """
    fields: dict[str, Any] = {}
    for name in ("hash", "timestamp", "parent_hash", "microsecond"):
        old, new = getattr(recorded, name), getattr(given, name)
        lacking = 0 if name == "microsecond" else None
        differ = not same_hash(old, new) if type(old) is str else old != new
        if differ and lacking not in (old, new):
            raise ForkError(
                f"block {given.number} is recorded with the {name} {old}, not {new}; "
                "if the chain has reorganised, rewind first"
            )
        fields[name] = new if old == lacking else old
    return Block(given.number, **fields)


def extend(draft: Draft, blocks: Sequence[Block]) -> None:
    """Record ascending blocks above the tip, and move the tip to the last."""
    end = draft.head.chain
    values: list[Any] = []
    for block in blocks:
        end = follow(end, block)
        values += store_block(block)
    check_parents(draft.reader, draft.head.chain.hash, blocks)
    draft.writes.append(Insert(BLOCKS, values))
    draft.move_tip(end)


def cut(draft: Draft, height: int) -> int:
    """Remove the records above a height, and move the tip there. Returns how many they were."""
    reader, end = draft.reader, draft.head.chain
    count, oldest_stamped = 0, None
    for row in reader.walk(Scan(BLOCKS, PAGE, first=height + 1, columns=BY_TIME.columns)):
        count += 1
        if oldest_stamped is None and row[0] is not None:
            oldest_stamped = row
    draft.writes.append(Erase(BLOCKS, None, (height + 1, end.height)))
    newest = reader.rows(Scan(BLOCKS, 1, last=height, reverse=True))
    stamped = newest
    if oldest_stamped and newest and newest[0][TIMESTAMP] is None:
        stamped = reader.rows(Scan(BLOCKS, 1, BY_TIME, after=oldest_stamped, reverse=True))
    if oldest_stamped:
        end = follow(ChainEnd(), load_block(stamped[0])) if stamped else ChainEnd()
    draft.move_tip(_naming(newest, replace(end, tip=height)))
    return count


def record(draft: Draft, blocks: Sequence[Block]) -> None:
    """Add or complete the records of ascending blocks, anywhere on the chain."""
    if not blocks:
        return
    if blocks[0].number > draft.head.height:
        extend(draft, blocks)
        return
    reader = draft.reader
    known: dict[int, Block] = {}
    groups, edges = [], set[int]()
    for group, below, around in _neighbourhoods(reader, blocks):
        groups.append(group)
        edges.update(row[0] for row in below if row[0] not in known)
        known.update((row[0], load_block(row)) for row in below + around)
    values: list[Any] = []
    for block in blocks:
        old = known.get(block.number)
        known[block.number] = new = complete(old, block) if old else block
        if old is None or vars(new) != vars(old):
            values += store_block(new)
    if not values:
        return
    ascending, checked = [known[number] for number in sorted(known)], ChainEnd()
    check_parents(reader, None, ascending, edges)
    for block in ascending:
        checked = follow(checked, block)
    for group in groups:
        _check_times(reader, [known[it.number] for it in group if it.timestamp is not None])
    draft.writes.append(Upsert(BLOCKS, values))

    end = draft.head.chain
    if end.newest is None or checked.height >= end.newest:
        end = replace(end, newest=checked.newest, hash=checked.hash)
    if checked.time is not None and (checked.time, checked.microsecond) >= (
        end.time or 0,
        end.microsecond,
    ):
        end = replace(end, time=checked.time, microsecond=checked.microsecond)
    draft.head.chain = end


def with_newest(reader: Reader, end: ChainEnd) -> ChainEnd:
    """The same end of a chain, but naming the newest block recorded up to its tip."""
    return _naming(reader.rows(Scan(BLOCKS, 1, last=end.height, reverse=True)), end)


def _naming(newest: Rows, end: ChainEnd) -> ChainEnd:
    block = load_block(newest[0]) if newest else None
    return replace(end, newest=block.number if block else None, hash=block.hash if block else None)


def record_blocks(transactions: Transactions, blocks: Iterable[Block]) -> None:
    merged: dict[int, Block] = {}
    for block in map(check_block, each(blocks, "blocks")):
        merged[block.number] = (
            complete(merged[block.number], block) if block.number in merged else block
        )
    ascending = [merged[number] for number in sorted(merged)]

    def plan(draft: Draft) -> None:
        if ascending:
            check_processed(draft.before, ascending[-1].number)
        record(draft, ascending)

    transactions.run(plan)


def _neighbourhoods(
    reader: Reader, blocks: Sequence[Block]
) -> Iterator[tuple[Sequence[Block], Rows, Rows]]:
    """Groups of blocks, each with the record below them and a page of those among and above."""
    start, last = 0, blocks[-1].number
    while start < len(blocks):
        first = blocks[start].number
        _, (below, among, above) = reader.read(
            Scan(BLOCKS, 1, last=first - 1, reverse=True),
            Scan(BLOCKS, PAGE, first=first, last=last),
            Scan(BLOCKS, _RECORDS_ABOVE, first=last + 1),
        )
        if len(among) < PAGE:
            yield blocks[start:], below, among + above
            return
        stop = bisect_left(blocks, among[-1][0], key=attrgetter("number"))
        yield blocks[start:stop], below, among
        start = stop


def _check_times(reader: Reader, stamped: Sequence[Block]) -> None:
    """Hold the outermost new times against the nearest recorded ones, however far away they are."""
    if not stamped:
        return
    first, last = stamped[0], stamped[-1]
    # The index has whole seconds, so look both within each block's second and beyond it.
    _, found = reader.read(
        Scan(BLOCKS, 1, BY_TIME, after=(first.timestamp,)),
        Scan(BLOCKS, 1, BY_TIME, (first.timestamp,), last=first.number - 1, reverse=True),
        Scan(BLOCKS, 1, BY_TIME, after=(last.timestamp,), reverse=True),
        Scan(BLOCKS, 1, BY_TIME, (last.timestamp,), first=last.number + 1),
    )
    for other in (load_block(rows[0]) for rows in found if rows):
        if other.number < first.number:
            follow(follow(ChainEnd(), other), first)
        elif other.number > last.number:
            follow(follow(ChainEnd(), last), other)


def _backwards(block: Block, earlier: Block, newest_hash: str | None) -> StateStoreError:
    late, early = [
        f"{it.timestamp}.{it.microsecond:06}".rstrip("0").rstrip(".") for it in (block, earlier)
    ]
    fault = f"block {block.number} has the timestamp {late}, but a block below it has {early}"
    way_out = "give each block a time that never steps back, such as Bitcoin's median time, or none"
    if block.timestamp == earlier.timestamp and not block.microsecond:
        way_out = "give every block of that second its fraction, with record_blocks if it is stored"
    if block.parent_hash and same_hash(block.parent_hash, newest_hash):
        return InvalidValueError(f"{fault}; {way_out}")
    return ForkError(f"{fault}; rewind if the chain has reorganised, and otherwise {way_out}")
