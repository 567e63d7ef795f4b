"""Finding the newest recorded block that is still on the chain, and reverting to it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from state_store.bookkeeping.block_records import load_block
from state_store.errors import ForkError, InvalidValueError, show
from state_store.handlers.runner import Runner
from state_store.hashes import same_hash, to_hash
from state_store.results import RevertReport
from state_store.session import Session
from state_store.storage import Scan
from state_store.storage.layout import BLOCKS
from state_store.writes.operations import undo

#: Records to a request. Few reorganisations are deeper.
_DEPTH = 64


async def rewind(runner: Runner, session: Session, hash_at: Callable[[int], Any]) -> RevertReport:
    if not callable(hash_at):
        raise InvalidValueError(f"rewind takes a function of a height, not {show(hash_at)}")
    await runner.call(session.pending.before_write)
    reader, committer = session.reader, session.committer
    recorded = map(load_block, reader.walk(Scan(BLOCKS, _DEPTH, reverse=True)))
    hashed = (block for block in recorded if block.hash)
    lowest_dead: int | None = None
    while block := await runner.call(next, hashed, None):
        on_chain = await runner.result(hash_at(block.number))
        if on_chain is not None and same_hash(to_hash(on_chain), block.hash):
            below_dead = -1 if lowest_dead is None else lowest_dead - 1
            return await runner.call(committer.revert, undo(block.hash, or_up_to=below_dead))
        lowest_dead = block.number
        committer.guard.note_failed_revert()  # until this search has ended in a revert
    if lowest_dead is not None:
        raise ForkError(
            f"no recorded block is on this chain, not even block {lowest_dead}; check the node, or "
            "revert_to a height below the fork"
        )
    if (await runner.call(reader.fresh)).tip is not None:
        raise ForkError("no recorded block has a hash to compare; end each range with one")
    committer.guard.note_revert()
    return RevertReport(None, 0, {})
