"""Writes, reads and the feed, through a real server process."""

import json
import math
import sqlite3
from contextlib import closing, contextmanager
from decimal import Decimal

import grpc
import pytest

from state_store import connect, declare
from state_store_server import limits
from state_store_server.proto import blockdb_pb2 as pb
from tests.support.server_requests import (
    EVERY_KIND,
    TABLES,
    TIME,
    Everything,
    Score,
    block,
    eventually,
    migrated,
    outcome,
    points,
    refusal,
    scores,
)
from tests.support.servers.grpc import Served

INVALID = ("INVALID_ARGUMENT", "InvalidValueError")
HELD_BACK = ("FAILED_PRECONDITION", "BlockOrderError")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return migrated(tmp_path_factory.mktemp("served") / "state.db")


@pytest.fixture(scope="module")
def shared(file):
    with Served(file) as server:
        server.writes.ApplyBlock(block(0))
        yield server


@pytest.fixture
def server(shared):
    """A server whose tip is the empty block 0."""
    shared.writes.RevertTo(pb.RevertToRequest(at={"height": 0}, wait=True))
    return shared


@contextmanager
def locked(path):
    """No commit can happen meanwhile, so writes stay queued."""
    with closing(sqlite3.connect(path, isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        yield


def applied(server, blocks):
    """Stream blocks, one to a message, and give their results as they come."""
    replies = server.writes.ApplyBlocks(pb.ApplyBlocksRequest(blocks=[it]) for it in blocks)
    return (result for reply in replies for result in reply.results)


def wait(server, result, **options):
    return server.writes.WaitWrite(pb.WaitWriteRequest(job_id=result.job_id), **options)


def test_grpcurl_finds_the_services_writes_a_block_and_reads_it(server):
    listed = set(server.grpcurl("list").stdout.split())
    assert listed >= {"blockdb.v1.BatchWriteService", "grpc.health.v1.Health"}
    assert "SERVING" in server.grpcurl("grpc.health.v1.Health/Check").stdout
    row = {"fields": {"player": {"text": "ann"}, "points": {"big": str(2**256 - 1)}}}
    write = {"block": {"number": 1}, "tables": [{"tableId": "score", "rows": [row]}], "wait": True}
    written = server.grpcurl("blockdb.v1.WriteService/ApplyBlock", data=json.dumps(write))
    assert json.loads(written.stdout)["affectedRows"] == "1"
    read = {"tableId": "score", "key": [{"text": "ann"}], "at": {"height": 1}}
    found = server.grpcurl("blockdb.v1.ReadService/GetRow", data=json.dumps(read))
    assert json.loads(found.stdout) == {"row": {"fields": row["fields"] | {"note": {}}}}


@pytest.mark.parametrize("form", ["rows", "columns"])
@pytest.mark.parametrize("document", [EVERY_KIND["document"], {"json": "null"}])
def test_every_type_travels_exactly(server, file, form, document):
    fields = EVERY_KIND | {"document": document, "part": {"binary": b"\0\xff" + form.encode()}}
    columns = [{"name": name, "values": [value]} for name, value in fields.items()]
    write = {"table_id": "everything", form: [{"fields": fields}] if form == "rows" else columns}
    server.writes.UpsertRows(pb.UpsertRowsRequest(tables=[write], wait=True))
    key = [fields["id"], fields["part"]]
    found = server.reads.GetRow(pb.GetRowRequest(table_id="everything", key=key))
    assert found.row == pb.Row(fields=fields)
    with connect(file, [Everything], read_only=True) as store:
        row = store.get_current(Everything, (-(2**63), fields["part"]["binary"]))
    assert (row.signed, row.time, row.absent) == (-(2**255), TIME, None)
    assert row.exact == Decimal(fields["exact"]["decimal"])


@pytest.mark.parametrize(
    "field, value",
    [
        ("unsigned", {"big": str(2**256)}),
        ("unsigned", {"big": "1_000"}),
        ("unsigned", {"real": 1.0}),
        ("real", {"real": math.nan}),
        ("exact", {"decimal": "NaN"}),
        ("time", {"time": {"nanos": 1}}),
        ("time", {"time": {"seconds": 2**62}}),
        ("document", {"json": "[" * 100_000}),
        ("document", {"json": "Infinity"}),
        ("text", {}),
        ("nothing", {"text": ""}),
    ],
)
def test_a_value_that_does_not_fit_is_refused_by_name(server, field, value):
    write = {"table_id": "everything", "rows": [{"fields": EVERY_KIND | {field: value}}]}
    error = refusal(server.writes.UpsertRows, pb.UpsertRowsRequest(tables=[write]))
    assert error.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert field in error.details()


def columns(players, bigs):
    lists = [{"name": "player", "texts": players}, {"name": "points", "bigs": bigs}]
    return {"table_id": "score", "columns": lists}


def test_columns_and_deletes_are_written_in_order(server):
    server.writes.ApplyBlock(block(1, columns(["ann", "bob"], ["007", "5"])))
    deletes = {"table_id": "score", "deletes": [{"key": [{"text": it}]} for it in ("ann", "bob")]}
    result = server.writes.ApplyBlock(block(2, deletes, columns(["bob"], ["0xff"])))
    assert result.affected_rows == 2
    assert [points(server, "ann", 1), points(server, "ann"), points(server, "bob")] == [
        7,
        None,
        255,
    ]
    request = pb.ListChangesRequest(table_id="score", before={"height": 1}, after={"height": 2})
    assert [it.HasField("after") for it in server.reads.ListChanges(request)] == [False, True]


@pytest.mark.parametrize(
    "bad",
    [
        block(1, scores(ann=-1)),
        block(1, columns(["ann"], [" 1"])),
        block(1, columns(["ann", "bob"], ["1", ""])),
        block(1, columns(["ann", "bob"], ["1"])),
        block(1, {"table_id": "score", "columns": [{"name": "player", "texts": ["ann"]}]}),
        block(1, {"table_id": "score", "deletes": [{"key": [{"json": "[]"}]}]}),
        block(1, hash="0xnothex"),
        block(1, timestamp=1, microsecond=10**6),
        block(1, microsecond=1),
    ],
)
def test_a_refused_block_holds_back_later_ones_until_it_is_given_again(server, bad):
    assert outcome(server.writes.ApplyBlock, bad) == INVALID
    assert outcome(server.writes.ApplyBlock, block(2)) == HELD_BACK
    server.writes.ApplyBlock(block(1, scores(ann=1)))
    server.writes.ApplyBlock(block(2))
    assert points(server, "ann", 2) == 1


def test_rows_of_one_write_may_differ_in_their_fields_and_kinds(server):
    write = scores(a=1, b=2, c=3, d=4)
    write["rows"][1]["fields"]["points"] = {"integer": 0}
    write["rows"][2]["fields"]["note"] = {"text": ""}
    server.writes.ApplyBlock(block(1, write))
    rows = server.reads.ListRows(pb.ListRowsRequest(table_id="score")).rows
    assert [row.fields["points"].big for row in rows] == ["1", "0", "3", "4"]
    assert [row.fields["note"].HasField("text") for row in rows] == [False, False, True, False]


def test_a_stream_ends_at_its_first_error_after_the_results_before_it(server):
    blocks = [block(n, scores(ann=2 - n), wait=False) for n in range(1, 4)] + [block(4)]
    replies = server.writes.ApplyBlocks(iter([pb.ApplyBlocksRequest(blocks=blocks)]))
    assert len([wait(server, result) for result in next(replies).results]) == 2
    assert outcome(lambda: replies) == INVALID
    assert server.reads.GetStore(pb.GetStoreRequest()).tip == 2


def test_the_blocks_that_a_stream_drops_behind_its_error_hold_back_later_ones(server):
    repeated = pb.ApplyBlocksRequest(blocks=[block(0), block(1, scores(ann=1)), block(2)])
    assert outcome(server.writes.ApplyBlocks, iter([repeated])) == HELD_BACK
    for number in 1, 2:
        assert outcome(server.writes.ApplyBlock, block(3)) == HELD_BACK
        server.writes.ApplyBlock(repeated.blocks[number])
    server.writes.ApplyBlock(block(3))
    assert points(server, "ann", 3) == 1


def test_a_table_added_meanwhile_is_not_covered_and_asks_for_a_restart(server, file):
    late = declare("late", id=["id"], fields={"id": int})
    with connect(file, [late]) as store:
        store.migrate()
        error = refusal(server.reads.GetCoverage, pb.GetCoverageRequest(table_id="late"))
        assert "restart" in error.details()
        server.writes.ApplyBlock(block(1))
        assert store.coverage(late).ranges == []


@pytest.mark.parametrize(
    "bad",
    [
        {},
        {"at": {"time": {"nanos": 1}}},
        {"at": {"hash": "0xnothex"}},
        {"at": {"height": 0}, "cursor": {"key": "k", "height": 2**63}},
    ],
)
def test_a_refused_revert_holds_back_every_block_until_the_next_revert(server, bad):
    assert outcome(server.writes.RevertTo, pb.RevertToRequest(**bad)) == INVALID
    assert outcome(server.writes.ApplyBlock, block(1)) == HELD_BACK
    server.writes.RevertTo(pb.RevertToRequest(at={"height": 0}))
    server.writes.ApplyBlock(block(1))


@pytest.mark.parametrize("call", ["ApplyBlock", "WriteBlock"])
@pytest.mark.parametrize(
    "bad, error", [({"table_id": "nothing"}, "UnknownTableError"), (scores(ann="x"), INVALID[1])]
)
def test_a_block_that_never_reaches_the_queue_holds_back_later_ones(server, call, bad, error):
    write, request = getattr(server.writes, call), getattr(pb, f"{call}Request")
    assert outcome(write, request(block={"number": 1}, tables=[bad]))[1] == error
    assert outcome(server.writes.ApplyBlock, block(2)) == HELD_BACK
    write(request(block={"number": 1}, tables=[scores(ann=1)]))
    server.writes.ApplyBlock(block(2))
    assert points(server, "ann", 2) == 1


def test_fractions_of_a_second_travel_both_ways_and_tell_blocks_apart(server):
    def at(microsecond):
        return {"time": {"seconds": 100, "nanos": microsecond * 1000}}

    blocks = []
    for n, microsecond in enumerate([0, 250_000, 500_001], 1):
        goals = [{"name": "index", "integers": [0]}, {"name": "player", "texts": ["ann"]}]
        tables = scores(ann=n), {"table_id": "goal", "columns": goals}
        request = block(n, *tables, timestamp=100, microsecond=microsecond)
        server.writes.ApplyBlock(request)
        blocks.append(request.block)
    assert server.reads.GetBlock(pb.GetBlockRequest(at=at(500_000))).block == blocks[1]
    assert server.reads.ListBlocks(pb.ListBlocksRequest(limit=3)).blocks == blocks[::-1]
    between = pb.ListEventsRequest(table_id="goal", first=at(1), last=at(500_001))
    assert [it.block for it in server.reads.ListEvents(between)] == blocks[1:]
    later = pb.GetRowRequest(table_id="score", key=[{"text": "ann"}], at=at(500_002))
    assert outcome(server.reads.GetRow, later) == ("OUT_OF_RANGE", "BlockNotCoveredError")
    server.writes.RevertTo(pb.RevertToRequest(at=at(249_999), wait=True))
    assert points(server, "ann") == 1


def test_hashes_that_differ_in_leading_zeros_are_one(server):
    server.writes.ApplyBlock(block(1, hash="0x00ab"))
    server.writes.ApplyBlock(block(2, parent_hash="0xab"))
    assert server.reads.GetBlock(pb.GetBlockRequest(at={"hash": "0x0ab"})).block.hash == "0x00ab"


def test_a_block_without_a_number_is_not_taken_for_block_0(server):
    assert outcome(server.writes.WriteBlock, pb.WriteBlockRequest()) == INVALID


def test_the_server_goes_on_after_a_write_fails_in_its_commit_and_still_ends_well(path):
    with Served(migrated(path)) as server:
        server.writes.ApplyBlock(block(1, hash="0xaa"))
        doomed = server.writes.ApplyBlock(block(2, hash="0xaa", wait=False))
        assert outcome(wait, server, doomed) == ("ABORTED", "ForkError")
        assert outcome(server.writes.ApplyBlock, block(3)) == HELD_BACK
        server.writes.ApplyBlock(block(2, scores(ann=2), hash="0xbb"))
        assert points(server, "ann", 2) == 2
        server.terminate()
        assert server.status() == 0


def test_reads_that_have_no_answer_say_why(server):
    def get(**request):
        request = {"table_id": "score", "key": [{"text": "ann"}]} | request
        return server.reads.GetRow(pb.GetRowRequest(**request))

    assert outcome(get, at={"height": 9}) == ("OUT_OF_RANGE", "BlockNotCoveredError")
    assert outcome(get, table_id="\U0001f600" * 9999) == ("NOT_FOUND", "UnknownTableError")
    assert outcome(get, key=[]) == outcome(get, at={}) == INVALID
    trailers = dict(refusal(get, at={"hash": "0x01"}).trailing_metadata())
    assert trailers == {"error-name": "NoSuchBlockError", "error-reason": "unknown-hash"}


def test_pages_are_limited_by_rows_and_by_bytes(server):
    write = scores(a=1, b=2, c=3, d=4, e=5)
    for row in write["rows"][2:]:
        row["fields"]["note"] = {"text": "x" * 2**21}
    server.writes.ApplyBlock(block(1, write))
    server.writes.ApplyBlock(block(2, scores(f=6)))
    pages, request = [], pb.ListRowsRequest(table_id="score", at={"height": 1}, limit=2)
    while not pages or request.after:
        page = server.reads.ListRows(request)
        pages.append("".join(row.fields["player"].text for row in page.rows))
        request.ClearField("after")
        request.after.extend(page.next)
    assert pages == ["ab", "c", "d", "e"]
    request.limit = limits.MAX_PAGE + 1
    assert outcome(server.reads.ListRows, request) == INVALID


def test_a_page_of_large_rows_fetches_only_a_few(server):
    for height in range(1, 21):
        write = scores(**{f"large {height}": 1, f"a{height}": 1})
        write["rows"][0]["fields"]["note"] = {"text": "x" * 2**21}
        server.writes.ApplyBlock(block(height, write))
    page = server.reads.ListRows(pb.ListRowsRequest(table_id="score", limit=20))
    assert (len(page.rows), bool(page.next)) == (16, True)


def test_a_message_or_a_write_over_the_limit_is_refused(server):
    huge = block(1, scores(**{"x" * limits.MAX_MESSAGE_BYTES: 1}))
    assert outcome(server.writes.ApplyBlock, huge)[0] == "RESOURCE_EXHAUSTED"
    many = [{"name": "index", "integers": [0] * (limits.MAX_WRITE_ROWS + 1)}]
    request = block(1, {"table_id": "goal", "columns": many})
    assert outcome(server.writes.ApplyBlock, request) == ("RESOURCE_EXHAUSTED", "LimitError")


def test_blocks_in_any_order_show_in_coverage_events_and_block_records(server):
    goals = [{"name": "index", "integers": [0, 1]}, {"name": "player", "texts": ["ann", "bob"]}]
    for number in 4, 1:
        header = {"number": number, "hash": f"0x0{number}", "timestamp": number}
        tables = [{"table_id": "goal", "columns": goals}]
        server.writes.WriteBlock(pb.WriteBlockRequest(block=header, tables=tables, wait=True))
    coverage = server.reads.GetCoverage(pb.GetCoverageRequest(table_id="goal"))
    assert (list(coverage.gaps), coverage.consensus_height) == ([pb.Range(first=2, last=3)], 1)
    wanted = pb.ListEventsRequest(
        table_id="goal", last={"height": 1}, where={"player": {"text": "bob"}}
    )
    (event,) = server.reads.ListEvents(wanted)
    assert (event.block.hash, event.row.fields["index"].integer) == ("0x01", 1)
    assert [it.number for it in server.reads.ListBlocks(pb.ListBlocksRequest()).blocks] == [4, 1, 0]
    assert server.reads.GetBlock(pb.GetBlockRequest(at={"hash": "0x04"})).block.timestamp == 4
    assert not server.reads.GetBlock(pb.GetBlockRequest(at={"height": 3})).HasField("block")
    store = server.reads.GetStore(pb.GetStoreRequest())
    assert (store.tip, len(store.tables)) == (4, len(TABLES))


def test_a_cursor_is_read_back_until_a_revert_makes_it_stale(server):
    request = block(1)
    request.cursor.CopyFrom(pb.Cursor(key="sync", value="one"))
    server.writes.ApplyBlock(request)
    asking = pb.GetCursorRequest(key="sync")
    assert server.reads.GetCursor(asking).value == "one"
    server.writes.RevertTo(pb.RevertToRequest(at={"height": 0}, wait=True))
    assert outcome(server.reads.GetCursor, asking) == ("FAILED_PRECONDITION", "StaleCursorError")


def test_samples_are_read_by_time(server):
    series = {"table_id": "token_time_demo", "key": [{"text": "eth"}]}
    for seconds in 60, 120:
        samples = [{"key": series["key"], "value": {"real": seconds / 7}}]
        server.writes.UpsertTimeRows(
            pb.UpsertTimeRowsRequest(
                table_id="token_time_demo", time_at={"seconds": seconds}, samples=samples, wait=True
            )
        )
    found = server.reads.GetRow(pb.GetRowRequest(**series, at={"time": {"seconds": 119}}))
    assert found.row.fields["value"].real == 60 / 7
    rows = server.reads.ListSamples(pb.ListSamplesRequest(**series, start={}, end={"seconds": 999}))
    assert [row.fields["time_at"].time.seconds for row in rows] == [60, 120]


def test_a_subscriber_reads_each_block_as_its_event_arrives_and_can_resume(server):
    events = server.feed.Subscribe(pb.SubscribeRequest(table_ids=["score"]))
    events.initial_metadata()
    results = applied(server, (block(n, scores(ann=n), wait=n % 3 == 0) for n in range(1, 41)))
    seen, heights = [], []
    while 40 not in heights:
        seen.append(next(events))
        for height in range(seen[-1].committed.first, seen[-1].committed.last + 1):
            assert points(server, "ann", height) == height
            heights.append(height)
    assert heights == list(range(1, 41)) and len(list(results)) == 40
    events.cancel()
    server.writes.RevertTo(pb.RevertToRequest(at={"height": 7}))
    resumed = server.feed.Subscribe(pb.SubscribeRequest(after=seen[0].position))
    assert [next(resumed) for _ in seen[1:]] == seen[1:]
    assert next(resumed).reverted.to == 7
    resumed.cancel()
    assert outcome(server.feed.Subscribe, pb.SubscribeRequest(after=2**40)) == INVALID


def test_subscribers_cannot_starve_other_calls_and_free_their_places(server):
    def subscribed():
        stream = server.feed.Subscribe(pb.SubscribeRequest(after=position - 1))
        try:
            next(stream)
        except grpc.RpcError:
            return None
        return stream

    server.writes.ApplyBlock(block(1))
    position = server.reads.GetStore(pb.GetStoreRequest()).position
    streams = [eventually(subscribed) for _ in range(limits.MAX_SUBSCRIBERS)]
    assert outcome(server.feed.Subscribe, pb.SubscribeRequest()) == (
        "RESOURCE_EXHAUSTED",
        "LimitError",
    )
    server.writes.ApplyBlock(block(2, scores(ann=2)))
    assert points(server, "ann") == 2
    assert {next(stream).committed.last for stream in streams} == {2}
    for stream in streams:
        stream.cancel()
    eventually(subscribed).cancel()


def test_a_full_queue_is_refused_and_sigterm_drains_it(path):
    with Served(migrated(path), "--capacity", 5) as server:
        events = server.feed.Subscribe(pb.SubscribeRequest(after=0))
        events.initial_metadata()
        with locked(path):
            results = [
                server.writes.ApplyBlock(block(n, scores(ann=n), wait=False)) for n in range(5)
            ]
            error = refusal(server.writes.ApplyBlock, block(5))
            assert error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
            assert "QUEUE_OVERLOAD" in error.details()
            assert ("error-code", "QUEUE_OVERLOAD") in error.trailing_metadata()
            assert outcome(wait, server, results[0], timeout=0.05)[0] == "DEADLINE_EXCEEDED"
            server.terminate()
            closed = ("UNAVAILABLE", "ClosedError")
            eventually(lambda: outcome(server.writes.ApplyBlock, block(5)) == closed)
        heard = []
        assert outcome(lambda: (heard.append(it.committed.last) for it in events)) == closed
        assert heard[-1] == 4
        assert server.status() == 0
    with connect(path, TABLES) as store:
        assert [version.row.points for version in store.history(Score, "ann")] == [0, 1, 2, 3, 4]


def test_a_write_that_fails_while_draining_makes_the_exit_status_1(path):
    with Served(migrated(path)) as server:
        server.writes.ApplyBlock(block(1, hash="0xaa"))
        with locked(path):
            server.writes.ApplyBlock(block(2, hash="0xaa", wait=False))
            server.terminate()
            eventually(lambda: outcome(server.writes.ApplyBlock, block(1))[0] == "UNAVAILABLE")
        assert server.status() == 1
        assert "error: block 2 has the hash 0xaa" in server.log.read_text()


def test_after_sigkill_under_load_every_durable_write_is_there_and_old_ids_are_unknown(path):
    def load(first):
        for n in range(first, 10**9):
            yield block(n, columns([f"p{k}" for k in range(100)], [str(n)] * 100), wait=False)

    with Served(migrated(path)) as server:
        tip = -1
        for _ in range(2):  # the second load goes on from what the first left
            results = applied(server, load(tip + 1))
            for height, result in zip(range(tip + 1, tip + 201), results, strict=False):
                if height % 50 == 0 or height == tip + 200:
                    wait(server, result)
            server.kill()
            server.start()
            assert all(points(server, "p99", n) == n for n in range(tip + 1, height + 1))
            tip = server.reads.GetStore(pb.GetStoreRequest()).tip
            assert outcome(wait, server, result) == ("NOT_FOUND", "UnknownJobError")
    with connect(path) as store:
        assert store.verify() == []
