"""A stream of blocks on its way to the store, many to a commit."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any, NamedTuple

from msgspec.structs import replace

from state_store.blocks import Block
from state_store.bookkeeping import coverage
from state_store.bookkeeping.chain import follow
from state_store.bookkeeping.draft import Draft
from state_store.bookkeeping.head import ChainEnd, Head
from state_store.errors import ClosedError
from state_store.writes import operations
from state_store.writes.batching import Batch, warn_if_oversized
from state_store.writes.committer import Committer
from state_store.writes.encoding import EncodedBlock
from state_store.writes.operations import Append, Fetched, Operation, Replace

#: Waiting blocks are committed once no other has joined them for this long, or at this age.
_IDLE_SECONDS = 0.02
_OLDEST_SECONDS = 3.0


class Base(NamedTuple):
    """What a stream's waiting blocks build on."""

    head: Head
    #: The highest height that is committed for the stream's tables.
    height: int


class Stream:
    """Holds finished blocks, and commits them when they fill a batch or their source pauses.

    With `backfill` the blocks go below the tip, as ranges of those tables. One thread or task feeds
    it, and any may flush it.
    """

    def __init__(self, committer: Committer, backfill: Sequence[str] | None = None) -> None:
        committer.transactions.check_writable()
        self.backfill = backfill
        self._committer, self._guard, self._reader = committer, committer.guard, committer.reader
        #: Held for the whole of a flush.
        self._flushing = threading.RLock()
        #: Not an Event, which a Ctrl-C in the middle of `set` can leave locked for good.
        self._batch_begun: SimpleQueue[bool] = SimpleQueue()

        #: Protects the fields below. It is never held while the database is asked.
        self._lock = threading.RLock()
        self._base = self._base_on(self._reader.fresh())
        self._fetched = self._guard.fetched(own=self._base.head.position)
        self._batch = Batch(committer.bounds)
        #: The operations that a flush has taken from the batch and not yet committed.
        self._in_flight: Sequence[Operation] = ()
        #: The tables that handlers have read since the last `refresh`.
        self._read: frozenset[str] = frozenset()
        self._failure: BaseException | None = None
        self._closed = False

        #: The end of the chain once the waiting blocks are committed. Only the feeder uses it.
        self._chain = self._chain_of(self._base)

    @property
    def base(self) -> Base:
        return self._base

    @property
    def is_empty(self) -> bool:
        with self._lock:
            return not (self._batch.operations or self._in_flight)

    def writes(self, table: str) -> bool:
        """Whether its blocks write a table. A backfill's write only the tables that it names."""
        return not self.backfill or table in self.backfill

    def waiting(self) -> tuple[Base, list[EncodedBlock]]:
        """The base, and the blocks that are above it."""
        with self._lock:
            base, waiting = self._base, [*self._in_flight, *self._batch.operations]
        appended = [it.block for it in waiting if isinstance(it, Append)]
        return base, appended or [b for it in waiting if isinstance(it, Replace) for b in it.blocks]

    def note_read(self, table: str) -> bool:
        """Make later commits depend on a table. False if they already did."""
        if table in self._read:
            return False
        with self._lock:
            self._read |= {table}
        return True

    def refresh(self, *, after_own_revert: bool = False) -> None:
        """Catch up with the store. No block may be waiting."""
        with self._flushing:
            self._check_usable()
            base = self._base_on(self._reader.fresh())
            with self._lock:
                self._base, self._chain, self._read = base, self._chain_of(base), frozenset()
                if after_own_revert:
                    self._fetched = Fetched(base.head.position, base.head.position)

    def admit(self, block: Block) -> ChainEnd:
        """Refuse a block that cannot come next, before any work is spent on it."""
        self._check_usable()
        if not self.backfill:
            self._guard.check_fence(self._base.head)
            self._guard.admit_block(self._chain, block.number)
        return follow(self._chain, block)

    def add(self, block: EncodedBlock | None, chain: ChainEnd) -> bool:
        """Take a block, with what `admit` gave for it. False if the batch needs a flush first."""
        operation: Operation
        if block and not self.backfill:
            operation = operations.append(block)
        else:
            first, tables = self._chain.height + 1, self.backfill or ()
            operation = operations.replace(first, chain.height, block, tables, self._fetched)
        with self._lock:
            self._check_usable()
            batch = self._batch
            # A block that is too large fits only in an empty batch, so only there is it warned of.
            if first_in_batch := not batch.operations:
                warn_if_oversized(self._committer.bounds, chain.height, operation.weight)
            if not batch.add(operation):
                return False
            if first_in_batch:
                self._batch_begun.put(True)
        self._chain = chain
        return True

    def cover_up_to(self, height: int) -> None:
        """Commit a backfill's heights up to this one as empty. No block may be waiting."""
        self.add(None, ChainEnd(height))
        self.flush()

    def flush(self) -> None:
        """Commit the waiting blocks. Raises if that, or an earlier commit, failed."""
        with self._flushing:
            if self._failure:
                raise self._failure
            if self._in_flight or not self._batch.operations:
                return  # only a signal handler can find blocks in flight
            try:
                with self._lock:
                    batch = Batch(self._committer.bounds)
                    self._in_flight, self._batch = self._batch.operations, batch
                self._committer.commit(self._in_flight, self._check_unchanged, self._advance)
            except BaseException as error:
                with self._lock:
                    self._failure = error
                    if not self.backfill:
                        self._guard.note_failed([*self._in_flight, *self._batch.operations])
                raise
            with self._lock:
                self._fetched = Fetched(self._base.head.position, self._base.head.position)

    def start_timer(self) -> None:
        threading.Thread(target=self._flush_when_idle, name="state-store", daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._batch_begun.put(False)
        self.flush()

    def _check_usable(self) -> None:
        if self._failure:
            raise self._failure
        if self._closed:
            raise ClosedError("this handle was closed while its stream ran; connect again")

    def _base_on(self, head: Head) -> Base:
        reached = (coverage.consensus(self._reader, head, name) for name in self.backfill or ())
        return Base(head, min(reached, default=head.height))

    def _chain_of(self, base: Base) -> ChainEnd:
        return ChainEnd(base.height) if self.backfill else base.head.chain

    def _check_unchanged(self, draft: Draft, _: object) -> None:
        with self._lock:
            (head, height), read = self._base, self._read
        self._guard.check_unchanged(head, draft.before, read, height + 1, at_tip=not self.backfill)

    def _advance(self, committed: Sequence[Any], head: Head) -> None:
        height = committed[-1].last if self.backfill else head.height
        with self._lock:
            # Other writers' ranges count only after `refresh`: a handler may hold rows from before.
            own = dict.fromkeys(self.backfill or (), head.revision)
            self._base = Base(replace(head, rewritten=self._base.head.rewritten | own), height)
            self._in_flight = self._in_flight[len(committed) :]

    def _flush_when_idle(self) -> None:
        while self._batch_begun.get():
            batch, count, deadline = self._batch, 0, time.monotonic() + _OLDEST_SECONDS
            while count < len(batch.operations) and time.monotonic() < deadline:
                count = len(batch.operations)
                time.sleep(_IDLE_SECONDS)
            try:
                with self._flushing:
                    if count and batch is self._batch:
                        self.flush()
            except BaseException:
                return  # the stream raises it at its next block, or at its end
