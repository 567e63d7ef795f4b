"""The write queue: callers go on at once, and their writes share commits."""

from __future__ import annotations

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from datetime import datetime
from itertools import count
from typing import Any, Self, TypeAlias

from state_store.blocks import Block, BlockRef, Cursor, Mutation, check_block, check_cursor
from state_store.bookkeeping.chain import follow
from state_store.bookkeeping.head import ChainEnd
from state_store.errors import (
    BackendError,
    BlockOrderError,
    ClosedError,
    InvalidValueError,
    QueueOverloadError,
    show,
)
from state_store.reads.references import check_reference
from state_store.schema.declarations import Record, Series, Tables
from state_store.writes import batching, operations, records
from state_store.writes.committer import Committer
from state_store.writes.encoding import EncodedBlock, encode
from state_store.writes.operations import Append, Operation, Replace, Undo, moves_chain
from state_store.writes.pending import Pending

CAPACITY = 100_000
#: The queue is full too once its rows take about this much memory.
MAX_BYTES = 256 * 2**20
#: What Python's objects add to each row. A write's own objects count as three rows.
_ROW_BYTES = 200

#: The writes that the queue's thread takes at one time share one future. Its result maps the number
#: of each write that failed to its error.
Outcomes: TypeAlias = Future[dict[int, BaseException]]
_numbers = count(1)


class WriteResult:
    """A write that the queue has accepted. It is not durable until `wait` returns."""

    __slots__ = ("_number", "_outcomes", "affected_rows", "job_id")

    def __init__(self, affected_rows: int, handle_id: str, number: int, outcomes: Outcomes) -> None:
        #: The rows that it writes or deletes; 0 for a revert.
        self.affected_rows = affected_rows
        self.job_id = f"{handle_id}-{number}"
        self._number, self._outcomes = number, outcomes

    def __repr__(self) -> str:
        return f"WriteResult(affected_rows={self.affected_rows}, job_id={self.job_id!r})"

    def done(self) -> bool:
        """Whether `wait` would end at once."""
        return self._outcomes.done()

    def wait(self, timeout: float | None = None) -> None:
        """Return once it is durable, or raise why it failed, or `TimeoutError`."""
        if timeout is not None and not isinstance(timeout, int | float):
            raise InvalidValueError(f"timeout must be seconds, not {show(timeout)}")
        if error := self._outcomes.result(timeout).get(self._number):
            raise error


class Writer:
    """From `Store.writer`. Threads may share it, and its writes are made in the order given.

    Each method validates, queues and returns, or raises `QueueOverloadError` and queues nothing.
    After a block is refused or fails, those above it are refused until it is given again.
    """

    def __init__(self, committer: Committer, pending: Pending, capacity: int) -> None:
        self._reader, self._guard, self._bounds = (
            committer.reader,
            committer.guard,
            committer.bounds,
        )
        self._queue = _Queue(committer, pending, capacity)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Wait until every accepted write is done, and raise the first failure, if any."""
        self._queue.close()

    def apply_block(
        self, block: Block, mutations: Iterable[Mutation] = (), *, cursor: Cursor | None = None
    ) -> WriteResult:
        """Queue `Store.apply_block`."""
        return self._block(block, mutations, cursor, operations.append)

    def write_block(
        self, block: Block, mutations: Iterable[Mutation] = (), *, entities: Tables | None = None
    ) -> WriteResult:
        """Queue `Store.write_block`."""

        def replace(encoded: EncodedBlock) -> Operation:
            tables, height = self._reader.block_tables(entities), block.number
            if others := [codec.name for codec in encoded.tables if codec.name not in tables]:
                raise InvalidValueError(f"there are rows of {others[0]}, which is not in entities")
            return operations.replace(height, height, encoded, tables, self._guard.fetched())

        return self._block(block, mutations, None, replace)

    def revert_to(self, at: BlockRef, *, cursor: Cursor | None = None) -> WriteResult:
        """Queue `Store.revert_to`. If it is refused or fails, so is every block until the next."""
        try:
            check_reference(at)
            return self._queue.put(operations.undo(at, cursor and check_cursor(cursor)))
        except BaseException:
            self._guard.note_failed_revert()
            raise

    def upsert_rows(self, rows: Iterable[Record | Series]) -> WriteResult:
        """Queue `Store.upsert_rows`."""
        self._queue.check_room()
        return self._queue.put(operations.upsert(records.encode_rows(self._reader, rows)))

    def upsert_time_rows(
        self, entity: type[Series], values: Mapping[Any, Any], time_at: datetime
    ) -> WriteResult:
        """Queue `Store.upsert_time_rows`."""
        codec = self._reader.codec(entity, "series")
        return self.upsert_rows(records.samples_of(codec, values, time_at))

    def _block(
        self,
        block: Block,
        mutations: Iterable[Mutation],
        cursor: Cursor | None,
        to_operation: Callable[[EncodedBlock], Operation],
    ) -> WriteResult:
        height = check_block(block).number
        try:
            self._queue.check_room()
            operation = to_operation(
                encode(self._reader, EncodedBlock(block, {}), mutations, cursor)
            )
            batching.warn_if_oversized(self._bounds, height, operation.weight)
            return self._queue.put(operation)
        except BaseException:
            self._guard.note_failed_heights(height)
            raise


class _Queue:
    """The operations that a writer has accepted, and the thread that commits them."""

    def __init__(self, committer: Committer, pending: Pending, capacity: int) -> None:
        if type(capacity) is not int or capacity < 1:
            raise InvalidValueError(f"capacity must be a number of writes, not {show(capacity)}")
        committer.transactions.check_writable()
        self._committer, self._reader, self._guard = committer, committer.reader, committer.guard
        self._pending, self._capacity = pending, capacity
        #: Held until the thread ends. After a Ctrl-C in `join`, the next one may not wait.
        self._working = threading.Lock()
        self._working.acquire()

        #: Protects the fields below. Ctrl-C in a Condition's own `with` can leave that locked.
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        #: The operations that the thread has not taken yet, by their numbers, and their outcomes.
        self._waiting: dict[int, Operation] = {}
        self._outcomes = _new_outcomes()
        self._last_outcomes: Outcomes | None = None
        #: The errors of operations that were held back before the thread took them.
        self._held_back: dict[int, BaseException] = {}
        self._unfinished = self._bytes = 0
        #: The end of the chain once all that is queued is done, as far as it can be known.
        self._chain = self._reader.fresh().chain
        self._failure: BaseException | None = None
        self._closing = False
        threading.Thread(target=self._work, name="state-store writer", daemon=True).start()
        pending.add_queue(self)
        atexit.register(self.close)

    def check_room(self) -> None:
        self._reader.lifetime.check_open()
        if self._closing:
            raise ClosedError("this writer is closed")
        if self._unfinished >= self._capacity or self._bytes >= MAX_BYTES:
            raise QueueOverloadError(
                f"{QueueOverloadError.code}: {self._unfinished:,} writes are waiting; wait for one "
                "of them, then give this write again"
            )

    def put(self, operation: Operation) -> WriteResult:
        with self._lock:
            self.check_room()
            if not self._waiting:
                self._changed.notify_all()
            self._admit(operation)
            number = next(_numbers)
            self._unfinished += 1
            self._bytes += _memory(operation)
            self._waiting[number] = operation
            self._last_outcomes = outcomes = self._outcomes
        if number % 32 == 0:
            time.sleep(0)  # or a tight loop would keep the interpreter from the committing thread
        return WriteResult(operation.weight.rows, self._reader.handle_id, number, outcomes)

    def flush(self) -> None:
        if last := self._last_outcomes:
            last.result()

    def close(self) -> None:
        if self._reader.lifetime.inherited:
            return  # the parent's thread has the writes
        with self._lock:
            self._closing = True
            self._changed.notify_all()
        with self._working, self._lock:
            atexit.unregister(self.close)
            self._pending.remove(self)
            failure, self._failure = self._failure, None
        if failure:
            raise failure

    def _admit(self, operation: Operation) -> None:
        """Refuse now what the commit would refuse, and note where the tip is going."""
        if not self._unfinished:
            self._follow_the_store()  # the handle itself may have written meanwhile
        chain = self._chain
        if isinstance(operation, Append):
            self._guard.admit_block(chain, operation.block.block.number)
            self._chain = follow(chain, operation.block.block)
        elif isinstance(operation, Replace):
            self._guard.check_range(operation.first)
            self._chain = ChainEnd(operation.last) if operation.last > chain.height else chain
        elif isinstance(operation, Undo):
            self._guard.note_revert()
            at, tip = operation.at, chain.tip
            self._chain = ChainEnd(min(at, tip) if type(at) is int and tip is not None else None)

    def _follow_the_store(self) -> None:
        self._chain = self._reader.head.chain if self._reader.head else ChainEnd()

    def _work(self) -> None:
        try:
            while True:
                with self._lock:
                    self._changed.wait_for(lambda: self._waiting or self._closing)
                    taken, outcomes, errors = self._waiting, self._outcomes, self._held_back
                    self._waiting, self._outcomes, self._held_back = {}, _new_outcomes(), {}
                if not taken:
                    return
                self._commit(taken, errors)
                size = sum(map(_memory, taken.values()))
                with self._lock:
                    self._unfinished -= len(taken)
                    self._bytes -= size
                outcomes.set_result(errors)
        finally:
            self._working.release()

    def _commit(self, taken: dict[int, Operation], errors: dict[int, BaseException]) -> None:
        """Commit the operations that have no error yet, and note the errors of those that fail."""
        left = deque(number for number in taken if number not in errors)

        def done(committed: Sequence[Operation], _: object) -> None:
            for _ in committed:
                left.popleft()

        while left:
            batch = next(batching.batches(self._committer.bounds, map(taken.__getitem__, left)))
            after = len(left) - len(batch)
            try:
                self._committer.commit(batch, done=done)
            except Exception as error:
                # A refusal is about one operation. A failure of the database is about them all.
                blamed = len(left) - after if isinstance(error, BackendError) else 1
                failed = [left.popleft() for _ in range(blamed)]
                errors.update(dict.fromkeys(failed, error))
                with self._lock:
                    self._failure = self._failure or error
                    if any(moves_chain(taken[number]) for number in failed):
                        self._guard.note_failed(map(taken.__getitem__, failed))
                        errors.update(self._hold_back({n: taken[n] for n in left}, error))
                        self._held_back |= self._hold_back(self._waiting, error)
                        self._follow_the_store()
                left = deque(number for number in left if number not in errors)

    def _hold_back(
        self, behind: dict[int, Operation], cause: BaseException
    ) -> dict[int, BaseException]:
        """Fail the blocks and reverts that were given in the belief that a write would succeed."""
        self._guard.note_failed(behind.values())
        error = BlockOrderError(f"not applied, because a write before it failed: {cause}")
        return {number: error for number, operation in behind.items() if moves_chain(operation)}


def _memory(operation: Operation) -> int:
    return operation.weight.bytes + _ROW_BYTES * (operation.weight.rows + 3)


def _new_outcomes() -> Outcomes:
    outcomes: Outcomes = Future()
    outcomes.set_running_or_notify_cancel()  # so that no waiter can cancel it for the others
    return outcomes
