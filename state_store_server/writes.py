"""WriteService: calls into the queue, and the results that can be waited for."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, TypeAlias

from state_store import Block, StateStoreError, Store, WriteResult
from state_store.errors import InvalidValueError, show
from state_store_server import limits
from state_store_server.calls import Context, ThreadQuota
from state_store_server.errors import StillQueuedError, UnknownJobError
from state_store_server.proto import blockdb_pb2 as pb
from state_store_server.tables import Tables, check_rows
from state_store_server.values import (
    given,
    read_block,
    read_cursor,
    read_reference,
    read_time,
    read_value,
)

#: A decoded write, which a call gives to the queue.
Give: TypeAlias = Callable[[], WriteResult]

#: How soon a wait notices that its caller has gone.
_GLANCE_SECONDS = 0.25


class Results:
    """The newest results, by id. An id holds a token of its process, so none is ever reused."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._kept: OrderedDict[str, WriteResult] = OrderedDict()
        self._lock = threading.Lock()

    def add(self, result: WriteResult) -> None:
        with self._lock:
            self._kept[result.job_id] = result
            if len(self._kept) > self._size:
                self._kept.popitem(last=False)

    def get(self, id: str) -> WriteResult:
        if (result := self._kept.get(id)) is None:
            raise UnknownJobError(
                f"the write {show(id)} is unknown: it is from before a restart, or too old; read "
                "the tip or a cursor to learn what was kept"
            )
        return result

    def pending(self) -> list[WriteResult]:
        with self._lock:
            return [result for result in self._kept.values() if not result.done()]


class Writes:
    def __init__(self, store: Store, tables: Tables, streams: ThreadQuota, capacity: int) -> None:
        self._writer = store.writer(capacity)
        self._tables, self._streams = tables, streams
        self._results = Results(capacity + limits.KEPT_RESULTS)
        self._waits = ThreadQuota(limits.MAX_WAITS, "calls waiting for writes")

    def drain(self) -> None:
        """Take no more writes, and finish those queued. Raises if one of those fails."""
        pending = self._results.pending()
        with suppress(StateStoreError):  # its first failure ever, which may be long mended
            self._writer.close()
        for result in pending:
            result.wait()

    def apply_block(self, request: pb.ApplyBlockRequest, context: Context) -> pb.WriteResult:
        return self._answer(self._apply, request, context)

    def apply_blocks(
        self, requests: Iterator[pb.ApplyBlocksRequest], context: Context
    ) -> Iterator[pb.ApplyBlocksResponse]:
        with self._streams:
            for request in requests:
                response = pb.ApplyBlocksResponse()
                try:
                    for block in request.blocks:
                        response.results.append(self._answer(self._apply, block, context))
                except Exception:
                    for dropped in request.blocks[len(response.results) + 1 :]:
                        self._hold_back(dropped)
                    yield response
                    raise
                yield response

    def write_block(self, request: pb.WriteBlockRequest, context: Context) -> pb.WriteResult:
        return self._answer(self._rewrite, request, context)

    def revert_to(self, request: pb.RevertToRequest, context: Context) -> pb.WriteResult:
        return self._answer(self._revert, request, context)

    def upsert_rows(self, request: pb.UpsertRowsRequest, context: Context) -> pb.WriteResult:
        return self._answer(self._upsert, request, context)

    def upsert_time_rows(
        self, request: pb.UpsertTimeRowsRequest, context: Context
    ) -> pb.WriteResult:
        return self._answer(self._sample, request, context)

    def wait_write(self, request: pb.WaitWriteRequest, context: Context) -> pb.WriteResult:
        result = self._results.get(request.job_id)
        with self._waits:
            _wait(result, context)
        return _message(result)

    def _answer(
        self, read: Callable[[Any], Give], request: Any, context: Context
    ) -> pb.WriteResult:
        with ExitStack() as held:
            try:
                if request.wait:  # taken first, so that a refusal means nothing was queued
                    held.enter_context(self._waits)
                give = read(request)
            except Exception:
                self._hold_back(request)
                raise
            self._results.add(result := give())
            if request.wait:
                _wait(result, context)
        return _message(result)

    def _apply(self, request: pb.ApplyBlockRequest) -> Give:
        block, cursor = read_block(request.block), read_cursor(request)
        mutations = self._tables.read_writes(request.tables)
        return partial(self._writer.apply_block, block, mutations, cursor=cursor)

    def _rewrite(self, request: pb.WriteBlockRequest) -> Give:
        block, entities = read_block(request.block), self._tables.named(request.table_ids)
        mutations = self._tables.read_writes(request.tables)
        return partial(self._writer.write_block, block, mutations, entities=entities)

    def _revert(self, request: pb.RevertToRequest) -> Give:
        at, cursor = read_reference(request, "at"), read_cursor(request)
        return partial(self._writer.revert_to, at, cursor=cursor)

    def _upsert(self, request: pb.UpsertRowsRequest) -> Give:
        if any(write.deletes for write in request.tables):
            raise InvalidValueError("UpsertRows takes no deletes")
        return partial(self._writer.upsert_rows, self._tables.read_writes(request.tables))

    def _sample(self, request: pb.UpsertTimeRowsRequest) -> Give:
        check_rows(len(request.samples))
        table, what = self._tables[request.table_id], f"{request.table_id}.value"
        values = {table.read_key(it.key): read_value(it.value, what) for it in request.samples}
        return partial(
            self._writer.upsert_time_rows, table.cls, values, read_time(request, "time_at")
        )

    def _hold_back(self, request: Any) -> None:
        """Have the queue refuse what never reached it, so that it lets no later block skip it."""
        unusable: Any = None
        with suppress(StateStoreError):
            if isinstance(request, pb.RevertToRequest):
                self._writer.revert_to(unusable)
            elif isinstance(request, pb.ApplyBlockRequest | pb.WriteBlockRequest):
                self._writer.apply_block(Block(given(request.block, "number")), unusable)


def _wait(result: WriteResult, context: Context) -> None:
    while not result.done():
        if not context.is_active():
            raise StillQueuedError(f"the write {result.job_id} is still queued")
        with suppress(TimeoutError):
            result.wait(_GLANCE_SECONDS)
    result.wait()


def _message(result: WriteResult) -> pb.WriteResult:
    return pb.WriteResult(affected_rows=result.affected_rows, job_id=result.job_id)
