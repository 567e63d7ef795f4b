"""ReadService."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from state_store import Page, Store
from state_store.errors import InvalidValueError
from state_store.limits import MAX_ORDER_FIELDS
from state_store.store import reader_of
from state_store_server import limits
from state_store_server.calls import Context, ThreadQuota
from state_store_server.filters import read_filter
from state_store_server.proto import blockdb_pb2 as pb
from state_store_server.tables import Table, Tables
from state_store_server.values import (
    optional_reference,
    read_reference,
    read_time,
    read_value,
    write_block,
)


class Reads:
    def __init__(self, store: Store, tables: Tables, streams: ThreadQuota) -> None:
        self._store, self._tables, self._streams = store, tables, streams

    def get_store(self, request: pb.GetStoreRequest, context: Context) -> pb.GetStoreResponse:
        head = reader_of(self._store).fresh()
        tables = [table.describe() for table in self._tables.values()]
        return pb.GetStoreResponse(tip=head.tip, position=head.position, tables=tables)

    def get_row(self, request: pb.GetRowRequest, context: Context) -> pb.GetRowResponse:
        table, at = self._tables[request.table_id], optional_reference(request, "at")
        key = table.read_key(request.key)
        if at is None:
            row = self._store.get_current(table.cls, key)
        else:
            row = self._store.get_as_of(table.cls, key, at)
        return pb.GetRowResponse(row=table.write_row(row))

    def list_rows(self, request: pb.ListRowsRequest, context: Context) -> pb.ListRowsResponse:
        table, at = self._tables[request.table_id], optional_reference(request, "at")
        prefix = table.read_parts(request.prefix)
        paging: dict[str, Any] = {
            "limit": min(_limit(request.limit), self._tables.most_rows(table)),
            "after": table.read_key(request.after) if request.after else None,
            "reverse": request.reverse,
        }
        if at is None:
            page = self._store.list_current(table.cls, prefix, **paging)
        else:
            page = self._store.list_as_of(table.cls, at, prefix, **paging)
        response, size = pb.ListRowsResponse(), 0
        for row in filter(None, map(table.write_row, page.rows)):
            size += row.ByteSize()
            if response.rows and size > limits.PAGE_BYTES:
                break
            response.rows.append(row)
        if page.next is not None or len(response.rows) < len(page.rows):
            response.next.extend(table.key_in(response.rows[-1]))
        return response

    def find_rows(self, request: pb.FindRowsRequest, context: Context) -> pb.FindRowsResponse:
        table, at = self._tables[request.table_id], optional_reference(request, "at")
        where = read_filter(table.cls, request.where) if request.HasField("where") else None
        # One name too many is enough for the store to refuse.
        query: dict[str, Any] = {"order_by": request.order_by[: MAX_ORDER_FIELDS + 1], "at": at}
        if request.explain:
            return pb.FindRowsResponse(explanation=self._store.explain(table.cls, where, **query))
        limit = min(_limit(request.limit), self._tables.most_rows(table))
        while True:
            page = self._store.find(
                table.cls, where, limit=limit, after=request.after or None, **query
            )
            response = _as_many_as_fit(table, page)
            if len(response.rows) == len(page.rows):
                return response
            limit = len(response.rows)  # only the store can make the token of a shorter page

    def list_events(self, request: pb.ListEventsRequest, context: Context) -> Iterator[pb.EventRow]:
        table = self._tables[request.table_id]
        first, last = optional_reference(request, "first"), optional_reference(request, "last")
        where = {name: read_value(value, "where") for name, value in request.where.items()}
        with self._streams:
            for block, row in self._store.events(
                table.cls, first, last, where=where or None, reverse=request.reverse
            ):
                yield pb.EventRow(block=write_block(block), row=table.write_row(row))

    def list_changes(self, request: pb.ListChangesRequest, context: Context) -> Iterator[pb.Change]:
        table = self._tables[request.table_id]
        blocks = read_reference(request, "before"), read_reference(request, "after")
        with self._streams:
            for _, before, after in self._store.diff(table.cls, *blocks):
                yield pb.Change(before=table.write_row(before), after=table.write_row(after))

    def list_samples(self, request: pb.ListSamplesRequest, context: Context) -> Iterator[pb.Row]:
        table = self._tables[request.table_id]
        times = read_time(request, "start"), read_time(request, "end")
        with self._streams:
            samples = self._store.series(table.cls, table.read_key(request.key), *times)
            yield from filter(None, map(table.write_row, samples))

    def get_coverage(self, request: pb.GetCoverageRequest, context: Context) -> pb.Coverage:
        coverage = self._store.coverage(self._tables[request.table_id].cls)
        return pb.Coverage(
            start=coverage.start,
            ranges=[pb.Range(first=first, last=last) for first, last in coverage.ranges],
            gaps=[pb.Range(first=first, last=last) for first, last in coverage.gaps],
            consensus_height=coverage.consensus_height,
        )

    def get_block(self, request: pb.GetBlockRequest, context: Context) -> pb.GetBlockResponse:
        block = self._store.get_block(read_reference(request, "at"))
        return pb.GetBlockResponse(block=write_block(block) if block else None)

    def list_blocks(self, request: pb.ListBlocksRequest, context: Context) -> pb.ListBlocksResponse:
        blocks = self._store.recent_blocks(_limit(request.limit))
        return pb.ListBlocksResponse(blocks=map(write_block, blocks))

    def get_cursor(self, request: pb.GetCursorRequest, context: Context) -> pb.GetCursorResponse:
        return pb.GetCursorResponse(value=self._store.read_cursor(request.key))


def _as_many_as_fit(table: Table, page: Page[Any]) -> pb.FindRowsResponse:
    response, size = pb.FindRowsResponse(next=page.next), len(page.next or "")
    for item in page.rows:
        block, row = item if table.cls.__kind__ == "event" else (None, item)
        found = response.rows.add(row=table.write_row(row), block=block and write_block(block))
        size += found.ByteSize()
        if size > limits.PAGE_BYTES and len(response.rows) > 1:
            del response.rows[-1]
            break
    return response


def _limit(asked: int) -> int:
    if asked > limits.MAX_PAGE:
        raise InvalidValueError(f"a page holds at most {limits.MAX_PAGE:,}, not {asked:,}")
    return asked or limits.DEFAULT_PAGE
