"""The write queue: callers go on at once, and their writes share commits."""

from __future__ import annotations

import atexit
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from datetime import datetime
from itertools import count
from typing import Any, Self

from state_store.blocks import Block, BlockRef, Cursor, Mutation
from state_store.bookkeeping.chain import follow
from state_store.bookkeeping.head import Tail
from state_store.errors import (
    ClosedError,
    InvalidValueError,
    QueueOverloadError,
    show,
)
from state_store.reads.references import check_reference
from state_store.schema.declarations import Record, Series, Tables
from state_store.session import QueueHooks, Session
from state_store.writes import committer, encoding, records
from state_store.writes.committer import Apply, Queued, Rewrite, Undo, Upserting

CAPACITY = 100_000
#: The queue is full too once its rows take about this much memory.
MAX_BYTES = 256 * 2**20
_ROW_BYTES = 200


class WriteResult:
    """A write that the queue has accepted. It is not durable until `wait` returns."""

    __slots__ = ("_error", "_round", "affected_rows", "job_id")

    def __init__(self, affected_rows: int, job_id: str, round: Future[None]) -> None:
        #: The rows that it writes or deletes; 0 for a revert.
        self.affected_rows = affected_rows
        self.job_id = job_id
        self._round = round
        self._error: BaseException | None = None

    def __repr__(self) -> str:
        return f"WriteResult(affected_rows={self.affected_rows}, job_id={self.job_id!r})"

    def done(self) -> bool:
        """Whether `wait` would end at once."""
        return self._round.done()

    def wait(self, timeout: float | None = None) -> None:
        """Return once it is durable, or raise why it failed, or `TimeoutError`."""
        if timeout is not None and not isinstance(timeout, int | float):
            raise InvalidValueError(f"timeout must be seconds, not {show(timeout)}")
        self._round.result(timeout)
        if self._error:
            raise self._error


class Writer:
    """From `Store.writer`. Threads may share it, and its writes are made in the order given.

    Each method validates, queues and returns, or raises `QueueOverloadError` and queues nothing.
    After a block is refused or fails, those above it are refused until it is given again.
    """

    def __init__(self, session: Session, capacity: int) -> None:
        if type(capacity) is not int or capacity < 1:
            raise InvalidValueError(f"capacity must be a number of writes, not {show(capacity)}")
        session.check_writable()
        self._session = session
        self._capacity = capacity
        self._scale = encoding.Scale(session)
        #: Taken directly, since Ctrl-C in a Condition's own `with` can leave it locked.
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        #: Held until the thread ends. After a Ctrl-C in `join`, the next one may not wait.
        self._working = threading.Lock()
        self._working.acquire()
        self._waiting: list[tuple[Queued, WriteResult]] = []
        self._round: Future[None] = _new_round()
        self._last_round: Future[None] | None = None
        self._count = self._bytes = 0
        self._ids = count(1)
        #: The tail once all that is queued is done, as far as it can be known.
        self._tail = session.fresh().tail
        self._failed = session.failed
        self._failure: BaseException | None = None
        self._closing = False
        threading.Thread(target=self._work, name="state-store writer", daemon=True).start()
        self._hooks = QueueHooks(self._drain, self.close)
        session.writers.append(self._hooks)
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Wait until every accepted write is done, and raise the first failure, if any."""
        if self._session.inherited:
            return  # the parent's thread has the writes
        with self._lock:
            self._closing = True
            self._changed.notify_all()
        with self._working, self._lock:
            atexit.unregister(self.close)
            if self._hooks in self._session.writers:
                self._session.writers.remove(self._hooks)
            failure, self._failure = self._failure, None
        if failure:
            raise failure

    def apply_block(
        self, block: Block, mutations: Iterable[Mutation] = (), *, cursor: Cursor | None = None
    ) -> WriteResult:
        """Queue `Store.apply_block`."""
        return self._block(block, mutations, cursor, Apply)

    def write_block(
        self, block: Block, mutations: Iterable[Mutation] = (), *, entities: Tables | None = None
    ) -> WriteResult:
        """Queue `Store.write_block`."""

        def rewrite(staged: encoding.Staged) -> Queued:
            names = self._session.block_tables(entities)
            if others := [codec.name for codec in staged.writes if codec.name not in names]:
                raise InvalidValueError(f"there are rows of {others[0]}, which is not in entities")
            return Rewrite(staged, names, self._session.met_position)

        return self._block(block, mutations, None, rewrite)

    def revert_to(self, at: BlockRef, *, cursor: Cursor | None = None) -> WriteResult:
        """Queue `Store.revert_to`. If it is refused or fails, so is every block until the next."""
        try:
            check_reference(at)
            return self._accept(Undo(at, cursor and encoding.check_cursor(cursor)), 0, 0)
        except BaseException:
            self._failed.revert_failed = True
            raise

    def upsert_rows(self, rows: Iterable[Record | Series]) -> WriteResult:
        """Queue `Store.upsert_rows`."""
        self._check_room()
        upserts = records.encode_rows(self._session, rows)
        total, size, load = self._scale.measure(upserts)
        return self._accept(Upserting(upserts, load), total, size)

    def upsert_time_rows(
        self, entity: type[Series], values: Mapping[Any, Any], time_at: datetime
    ) -> WriteResult:
        """Queue `Store.upsert_time_rows`."""
        codec = self._session.codec(entity, "series")
        return self.upsert_rows(records.samples_of(codec, values, time_at))

    def _drain(self) -> None:
        if last := self._last_round:
            last.result()

    def _block(
        self,
        block: Block,
        mutations: Iterable[Mutation],
        cursor: Cursor | None,
        wrap: Callable[[encoding.Staged], Queued],
    ) -> WriteResult:
        staged = encoding.begin(block)
        try:
            self._check_room()
            encoding.stage(self._session, staged, mutations, cursor)
            return self._accept(wrap(staged), *self._scale.weigh(staged))
        except BaseException:
            self._failed.add(block.number)
            raise

    def _check_room(self) -> None:
        if self._closing:
            raise ClosedError("this writer is closed")
        self._session.check_open()
        if self._count >= self._capacity or self._bytes >= MAX_BYTES:
            raise QueueOverloadError(
                f"{QueueOverloadError.code}: {self._count:,} writes are waiting; wait for one of "
                "them, then give this write again"
            )

    def _accept(self, write: Queued, rows: int, size: int) -> WriteResult:
        with self._lock:
            self._check_room()
            number = next(self._ids)
            result = WriteResult(rows, f"{self._session.token}-{number}", self._round)
            write.bytes = size + _ROW_BYTES * (rows + 3)
            if not self._waiting:
                self._changed.notify_all()
            self._project(write)
            self._count += 1
            self._bytes += write.bytes
            self._waiting.append((write, result))
            self._last_round = self._round
        if number % 32 == 0:
            time.sleep(0)  # or a tight loop would keep the interpreter from the committing thread
        return result

    def _project(self, write: Queued) -> None:
        """Refuse now what the commit would refuse, and note where the tip is going."""
        if not self._count and self._session.head:
            self._tail = self._session.head.tail  # the handle itself may have written meanwhile
        tail = self._tail
        if isinstance(write, Undo):
            self._tail = Tail()
            if type(write.at) is int and tail.tip is not None:
                self._tail = Tail(min(write.at, tail.tip))
            self._failed.clear()
        elif isinstance(write, Apply | Rewrite):
            block = write.staged.block
            self._failed.check_revert(block.number)
            if isinstance(write, Apply):
                self._failed.check(tail, block.number)
                self._tail = follow(tail, block)
            elif block.number > tail.height:
                self._tail = Tail(block.number)
            self._failed.forget_up_to(self._tail.height)

    def _work(self) -> None:
        try:
            while True:
                with self._lock:
                    self._changed.wait_for(lambda: self._waiting or self._closing)
                    taken, done = self._waiting, self._round
                    self._waiting, self._round = [], _new_round()
                if not taken:
                    return
                self._commit(taken, done)
        finally:
            self._working.release()

    def _commit(self, taken: list[tuple[Queued, WriteResult]], done: Future[None]) -> None:
        errors = committer.commit(self._session, [write for write, _ in taken])
        stopped = next(
            (e for n, e in errors.items() if not isinstance(taken[n][0], Upserting)), None
        )
        emptied = None
        with self._lock:
            failed = [(taken[n][0], taken[n][1], error) for n, error in errors.items()]
            if stopped:
                # What was queued behind it was given in the belief that it would succeed.
                behind = [it for it in self._waiting if not isinstance(it[0], Upserting)]
                self._waiting = [it for it in self._waiting if isinstance(it[0], Upserting)]
                failed += [
                    (write, result, committer.held_back(stopped)) for write, result in behind
                ]
                self._count -= len(behind)
                self._bytes -= sum([write.bytes for write, _ in behind])
                if not self._waiting:
                    emptied, self._round = self._round, _new_round()
                self._tail = self._session.head.tail if self._session.head else Tail()
            for write, result, error in failed:
                result._error = error
                self._failure = self._failure or error
                if isinstance(write, Undo):
                    self._failed.revert_failed = True
                elif isinstance(write, Apply | Rewrite):
                    self._failed.add(write.staged.block.number)
            self._count -= len(taken)
            self._bytes -= sum([write.bytes for write, _ in taken])
        done.set_result(None)
        if emptied:
            emptied.set_result(None)


def _new_round() -> Future[None]:
    """Tells the writes that are taken together that they are done. No waiter can cancel it."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    return future
