"""A stream of blocks on its way to the store, many to a commit."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from queue import Empty, SimpleQueue

from msgspec.structs import replace

from state_store.blocks import Block
from state_store.bookkeeping.chain import follow
from state_store.bookkeeping.coverage import consensus
from state_store.bookkeeping.head import Draft, Head, Tail
from state_store.errors import ClosedError, ForkError, WriterConflictError
from state_store.schema.codec import Codec
from state_store.session import Session
from state_store.writes import ranges, revert
from state_store.writes.encoding import Scale, Staged

#: Finished blocks are committed once no other has joined them for this long, or at this age.
_IDLE_SECONDS = 0.02
_OLDEST_SECONDS = 3.0

#: The runs whose stream or handler is executing in this thread or task.
_enclosing: ContextVar[tuple[Run, ...]] = ContextVar("enclosing runs", default=())


def settle(session: Session) -> None:
    """Commit the finished blocks of the caller's own runs, so that a stream sees what it gave."""
    for run in _enclosing.get():
        if run.session is session:
            run.flush()


def take_turn(session: Session) -> Session:
    """Let the writes that were given earlier go first."""
    if session.runs:
        settle(session)
    if session.writers:
        for writer in tuple(session.writers):
            writer.drain()
    return session


class Run:
    """Holds finished blocks, and commits them when they fill a batch or their source pauses.

    With `backfill` the blocks go below the tip, as ranges of those tables. One thread adds blocks
    while any may flush: a block stays in `waiting` until its commit is done.
    """

    def __init__(self, session: Session, backfill: Sequence[str] | None = None) -> None:
        session.check_writable()
        self.session = session
        self.backfill = backfill
        self.waiting: list[Staged] = []
        self.applied = 0
        self.last_added = -1
        #: The tables that handlers have read since `base` was fetched.
        self.read: set[str] = set()
        #: The head that the waiting blocks build on, and the highest height that it covers.
        self.base = session.fresh()
        self.committed, self.tail = self._resume(self.base)
        #: The log position up to which a backfill has allowed for reverts.
        self.position = self.base.position
        #: The tail once the block that `admit` last passed is added.
        self._admitted = self.tail
        self._scale = Scale(session)
        self._added_load = self._flushed_load = 0.0
        #: The tables of the waiting blocks, and maybe of some that were flushed meanwhile.
        self._written: set[Codec] = set()
        self._failure: BaseException | None = None
        self._committing = threading.RLock()
        self._flushing = False
        self._arrived = self._closed = False
        #: Not an Event: Ctrl-C in the middle of `set` can leave one locked for good.
        self._wake: SimpleQueue[bool] = SimpleQueue()

    def enter(self) -> None:
        """Make the calling thread or task part of this run, for `settle`."""
        _enclosing.set((*_enclosing.get(), self))
        self.session.runs.append(self)

    def leave(self) -> None:
        _enclosing.set(tuple(run for run in _enclosing.get() if run is not self))

    def refresh(self) -> None:
        """Catch up with the store. Call it between blocks, when none is waiting."""
        with self._committing:
            self._raise_failure()
            self.base = head = self.session.fresh()
            self.read.clear()
            self.committed, self.tail = self._resume(head)

    def admit(self, staged: Staged) -> None:
        """Refuse a block that cannot come next, before any work is spent on it."""
        self._raise_failure()
        if self._closed:
            raise ClosedError("this handle was closed while its stream ran; connect again")
        if not self.backfill:
            if not self.waiting:
                revert.check_fence(self.session, self.base)
            if self.session.failed:
                self.session.failed.check(self.tail, staged.block.number)
        self._admitted = follow(self.tail, staged.block)

    def weigh(self, staged: Staged) -> bool:
        """Weigh a finished block, and say whether it fits in one commit with those waiting."""
        self._scale.weigh(staged)
        tables = len(self._written) + len(set(staged.writes) - self._written)
        return self._scale.fits(self._added_load - self._flushed_load + staged.load, tables)

    def add(self, staged: Staged) -> None:
        self.tail = self._admitted
        self.last_added = staged.block.number
        self._added_load += staged.load
        if not self.waiting:
            self._written.clear()
        self._written.update(staged.writes)
        self.waiting.append(staged)
        self.applied += 1
        if not self._arrived:
            self._arrived = True
            self._wake.put(True)

    def fail(self, item: object) -> None:
        """Note that a stream's item was not applied, if a block can be found in it."""
        block = item[0] if isinstance(item, (tuple, list)) and item else item
        if isinstance(block, Block) and not self.backfill:
            self.session.failed.add(block.number)

    def flush(self) -> None:
        with self._committing:
            self._raise_failure()
            if self._flushing or not self.waiting:  # only a signal handler can find it flushing
                return
            try:
                self._flushing = True
                self._commit_leading(len(self.waiting))
                self.position = self.base.position
            except BaseException as error:
                self._failure = error
                for staged in self.waiting[:]:
                    self.fail(staged.block)
                raise
            finally:
                self._flushing = False

    def cover_up_to(self, height: int) -> None:
        """Commit a backfill's heights up to this one as empty. No block may be waiting."""
        with self._committing:
            self._commit([], height)
            self.position = self.base.position

    def start_timer(self) -> None:
        threading.Thread(target=self._flush_promptly, name="state-store", daemon=True).start()

    def close(self) -> None:
        """Commit what is waiting. Raises if that, or an earlier commit, failed."""
        self._closed = True
        self._wake.put(False)
        try:
            self.flush()
        finally:
            with suppress(ValueError):  # the handle's own close may have come first
                self.session.runs.remove(self)

    def _resume(self, head: Head) -> tuple[int, Tail]:
        if self.backfill:
            height = min(consensus(self.session, head, name) for name in self.backfill)
            return height, Tail(height)
        return head.tail.height, head.tail

    def _commit_leading(self, count: int) -> None:
        blocks = self.waiting[:count]
        last = blocks[-1].block
        try:
            self._commit(blocks, last.number)
        except ForkError:
            if count == 1:
                raise
            # Halving finds the block, and commits those before it.
            self._commit_leading(count // 2)
            self._commit_leading(count - count // 2)
        else:
            self._flushed_load += sum([staged.load for staged in blocks])
            del self.waiting[:count]

    def _commit(self, blocks: list[Staged], last: int) -> None:
        session, base, names = self.session, self.base, self.backfill
        first = self.committed + 1

        def plan(draft: Draft) -> Head:
            for name in tuple(self.read):
                if draft.before.rewritten.get(name) != base.rewritten.get(name):
                    raise WriterConflictError(
                        f"{name} was rewritten after a handler read it; process from block "
                        f"{first} again"
                    )
            if names:
                # The stream was fetched for the chain as it was, whoever has reverted it since.
                ranges.check_not_reverted(session, self.position, draft.before, last, None)
                ranges.replace(session, draft, names, first, last, blocks)
            elif draft.before.mover != base.mover:
                raise WriterConflictError(
                    f"the tip moved to {draft.before.tail.tip} while block "
                    f"{blocks[0].block.number} was being prepared; process from the tip again"
                )
            else:
                revert.append(session, draft, blocks)
            return draft.head

        head = ranges.attempt(session, plan) if names else session.transact(plan, blind=True)
        # Others' ranges stay unacknowledged until `refresh`: a handler may hold rows from before.
        own = dict.fromkeys(names or (), head.revision)
        self.base = replace(head, rewritten=base.rewritten | own)
        self.committed = last
        if not names:
            session.failed.forget_up_to(last)

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _flush_promptly(self) -> None:
        while self._wake.get():
            since, seen, flushed = time.monotonic(), -1, self.committed
            while self.applied != seen and time.monotonic() - since < _OLDEST_SECONDS:
                seen = self.applied
                with suppress(Empty):
                    self._wake.get(timeout=_IDLE_SECONDS)
                if self._closed:
                    return
                if self._flushing or self.committed != flushed:
                    since, seen, flushed = time.monotonic(), -1, self.committed
            self._arrived = False
            try:
                self.flush()
            except BaseException:
                return  # the stream's own thread raises it next
