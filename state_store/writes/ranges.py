"""Planning the blocks of a range of heights: above the tip, or anywhere and in any order."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from msgspec import structs

from state_store.bookkeeping import chain, cursors, log, spans
from state_store.bookkeeping.draft import Draft
from state_store.errors import BlockNotRetainedError
from state_store.writes.encoding import EncodedBlock
from state_store.writes.splice import Spliced, splice


def append(draft: Draft, blocks: Sequence[EncodedBlock]) -> None:
    """Plan blocks above the tip. They cover every height up to the last, in all declared tables."""
    reader, last = draft.reader, blocks[-1].block.number
    chain.extend(draft, [it.block for it in blocks])
    changed, _ = _write(draft, reader.catalog.block_tables, draft.before.height + 1, last, blocks)
    log.append(draft, log.Entry("blocks", blocks[0].block.number, last, reader.handle_id, changed))


def replace(
    draft: Draft, tables: Sequence[str], first: int, last: int, blocks: Sequence[EncodedBlock]
) -> None:
    """Plan that `blocks` become all that the tables hold from `first` to `last`."""
    head = draft.head
    for name in tables:
        floor = head.floors.get(name, -1)
        if first <= floor:
            raise BlockNotRetainedError(
                f"cannot rewrite {name} from block {first}: it is pruned up to block {floor}; "
                "start above that, or fill a new table",
                first,
                floor + 1,
                head.height,
            )
    chain.record(draft, [it.block for it in blocks])
    if last > draft.before.height:
        draft.move_tip(structs.replace(head.chain, tip=last))
    changed, replaced = _write(draft, tables, first, last, blocks)
    head.rewritten = head.rewritten | dict.fromkeys(tables, head.revision)
    entry = log.Entry("blocks", first, last, draft.reader.handle_id, changed, tuple(replaced))
    log.append(draft, entry)


def _write(
    draft: Draft, tables: Collection[str], first: int, last: int, blocks: Sequence[EncodedBlock]
) -> Spliced:
    """Plan the rows, the coverage and the cursors."""
    spliced, starts = splice(draft, tables, first, last, blocks), draft.reader.catalog.starts
    draft.head.covered = covered = draft.head.covered.copy()
    for name in tables:
        covered[name] = spans.add(covered.get(name, ()), max(first, starts[name]), last)
    cursors.put(draft, [(cursor, it.block.number) for it in blocks for cursor in it.cursors])
    return spliced
