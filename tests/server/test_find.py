"""`FindRows`, and the newer types of field through the other calls."""

import json
from datetime import timedelta

import pytest

from state_store import connect, declare
from state_store.finding.filters import LOOKUPS
from state_store_server.proto import blockdb_pb2 as pb
from tests.support.pools_store import FINE, HUGE, NOON, TABLES, A, B, Pool, Slot, filled
from tests.support.server_requests import block, finished, refusal
from tests.support.servers.grpc import Served

Odd = declare("odd", id=["a"], fields={"a": int, "a__gt": int})


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = filled(tmp_path_factory.mktemp("pools") / "state.db")
    with connect(path, [Odd]) as store:
        store.migrate()
    return path


@pytest.fixture(scope="module")
def shared(file):
    with Served(file) as server:
        yield server


@pytest.fixture
def server(shared):
    shared.writes.RevertTo(pb.RevertToRequest(at={"height": 2}, wait=True))
    return shared


def listed(*values):
    return {"list": {"values": values}}


def compare(field, lookup, value):
    return {"compare": {"field": field, "lookup": lookup, "value": value}}


def any_of(*filters):
    return {"any_of": {"filters": filters}}


def big(number):
    return {"big": str(number)}


def find(server, table="pool", **request):
    return server.reads.FindRows(pb.FindRowsRequest(table_id=table, **request))


def ids(response):
    return [it.row.fields["id"].integer for it in response.rows]


def nested(depth):
    node = top = pb.Filter()
    for _ in range(depth):
        node = node.any_of.filters.add()
    node.CopyFrom(pb.Filter(**ONE))
    return top


ONE = compare("id", "EQ", {"integer": 1})


def test_the_message_has_every_lookup_of_the_store():
    assert set(map(str.lower, pb.Filter.Lookup.keys())) == {"eq", *LOOKUPS}


@pytest.mark.parametrize(
    ("where", "found"),
    [
        (None, [1, 2, 3, 4]),
        (compare("amount", "GT", big(HUGE - 1)), [3]),
        (compare("label", "EQ", {}), [4]),
        (compare("label", "NOT_IN", listed({}, {"text": "null"})), [2, 3]),
        (compare("id", "IN", listed()), []),
        (compare("id", "IN", listed(*({"integer": -n} for n in range(-1, 9999)))), [1]),
        (compare("route", "EQ", listed()), [1]),
        (compare("route", "CONTAINS", listed({"text": A}, {"text": B})), [2]),
        (any_of(ONE, compare("price", "EQ", {"decimal": str(FINE)})), [1, 2]),
        (
            {"all_of": {"filters": [{"negate": ONE}, compare("side", "NE", {"text": "sell"})]}},
            [3, 4],
        ),
        (any_of(), []),
        (any_of(*[ONE] * 255), [1]),
        (nested(16), [1]),
    ],
)
def test_a_filter_tree_picks_its_rows(server, where, found):
    assert ids(find(server, where=where)) == found


def test_pages_follow_an_order_now_and_at_a_block(server):
    first = find(server, order_by=["-amount"], limit=3)
    second = find(server, order_by=["-amount"], after=first.next)
    assert (ids(first), ids(second), second.next) == ([3, 2, 4], [1], "")
    [then] = find(server, at={"hash": "0x0001"}).rows
    assert (then.row.fields["amount"].big, then.HasField("block")) == ("9", False)


def test_grpcurl_finds_events_with_their_blocks(server):
    since = compare("_time", "GTE", {"time": "2024-01-05T12:02:00Z"})
    request = {"tableId": "swap", "where": since, "orderBy": ["-_block"], "limit": 1}
    reply = server.grpcurl("blockdb.v1.ReadService/FindRows", data=json.dumps(request))
    [found] = json.loads(reply.stdout)["rows"]
    assert found["block"] == {"number": "2", "hash": "0x0002", "timestamp": "1704456120"}
    assert found["row"]["fields"] == {"index": {"integer": "1"}, "pool": {"integer": "4"}}


def test_explain_gives_the_stores_line_and_no_rows(server, file):
    with connect(file, TABLES, read_only=True) as store:
        line = store.explain(Pool, order_by="-amount")
    assert find(server, order_by=["-amount"], explain=True) == pb.FindRowsResponse(explanation=line)


def test_a_page_of_large_rows_ends_early_and_the_next_misses_none(server):
    fields = {"amount": big(1), "side": {"text": "buy"}, "label": {"text": "x" * 200_000}}
    rows = [{"fields": fields | {"id": {"integer": n}}} for n in range(5, 30)]
    server.writes.ApplyBlock(block(3, {"table_id": "pool", "rows": rows}))
    pages = [find(server)]
    while pages[-1].next:
        pages.append(find(server, after=pages[-1].next))
    assert len(pages) > 1
    assert [id for page in pages for id in ids(page)] == list(range(1, 30))


@pytest.mark.parametrize(
    ("request_", "says"),
    [
        ({"where": {}}, "one of compare"),
        ({"where": compare("amount__gt", "EQ", big(1))}, "no field 'amount__gt'"),
        ({"where": compare("amount", 99, big(1))}, "no lookup 99"),
        ({"where": compare("amount", "EQ", None)}, "needs a value"),
        ({"where": compare("amount", "EQ", {"real": 1.0})}, "pool.amount cannot be 1.0"),
        ({"where": compare("amount", "IN", big(1))}, "takes a list"),
        ({"where": compare("id", "IN", listed(*[big("x")] * 10_001))}, "at most 10,000"),
        ({"where": any_of(*[ONE] * 256, {})}, "at most 256"),
        ({"where": nested(17)}, "at most 16 deep"),
        (
            {"table_id": "odd", "where": compare("a", "GT", {"integer": 1})},
            "a field is named a__gt",
        ),
        ({"order_by": ["id"] * 9}, "up to 8"),
        ({"limit": 1001}, "at most 1,000"),
        ({"after": "abc"}, "after cannot be 'abc'"),
    ],
)
def test_a_bad_query_is_refused_with_its_cause(server, request_, says):
    error = refusal(server.reads.FindRows, pb.FindRowsRequest(**{"table_id": "pool"} | request_))
    assert error.code().name == "INVALID_ARGUMENT"
    assert says in error.details()


def test_a_filter_too_deep_for_protobuf_is_refused_as_clearly(server):
    request = pb.FindRowsRequest(table_id="pool")
    node = request.where
    for _ in range(150):
        node = node.negate
    node.SetInParent()
    error = refusal(server.reads.FindRows, request)
    assert error.code().name == "INVALID_ARGUMENT"
    assert "at most 16 deep" in error.details()


def test_get_store_shows_indexes_and_refs(server):
    tables = {it.table_id: it for it in server.reads.GetStore(pb.GetStoreRequest()).tables}
    assert [it.fields for it in tables["pool"].indexes] == [["amount"], ["side", "amount"]]
    assert (tables["swap"].fields[0].ref, tables["swap"].id[0].HasField("ref")) == ("pool", False)


START = NOON + timedelta(microseconds=1)
KEY = {
    "open": {"boolean": False},
    "side": {"text": "buy"},
    "start": {"time": START},
    "size": big(-HUGE),
}
SIZES = listed(big(HUGE), {}, big(0))


@pytest.mark.parametrize("form", ["rows", "columns"])
def test_bool_enum_time_and_big_keys_are_written_read_paged_and_deleted(server, file, form):
    rows = [KEY | {"sizes": SIZES}, KEY | {"open": {"boolean": True}, "sizes": listed()}]
    columns = [{"name": name, "values": [row[name] for row in rows]} for name in rows[0]]
    given = [{"fields": row} for row in rows] if form == "rows" else columns
    server.writes.ApplyBlock(block(3, {"table_id": "slot", form: given}))
    with connect(file, TABLES, read_only=True) as store:
        assert store.get_current(Slot, (False, "buy", START, -HUGE)).sizes == [HUGE, None, 0]
    first, second = (pb.Row(fields=row) for row in rows)
    assert server.reads.GetRow(pb.GetRowRequest(table_id="slot", key=KEY.values())).row == first
    page = server.reads.ListRows(pb.ListRowsRequest(table_id="slot", limit=1))
    rest = server.reads.ListRows(pb.ListRowsRequest(table_id="slot", after=page.next))
    assert [*page.rows, *rest.rows] == [first, second]
    server.writes.ApplyBlock(block(4, {"table_id": "slot", "deletes": [{"key": KEY.values()}]}))
    request = pb.ListChangesRequest(table_id="slot", before={"height": 3}, after={"height": 4})
    assert list(server.reads.ListChanges(request)) == [pb.Change(before=first)]


LISTS = {
    "id": {"boolean": False},
    "texts": listed({"text": ""}, {"text": "a\0,"}),
    "flags": listed({"boolean": False}),
    "times": listed({"time": START}, {"time": {}}),
    "prices": listed({"decimal": str(FINE)}),
    "sides": listed({"text": "sell"}),
    "codes": listed({"binary": b""}, {"binary": b"\xff"}),
    "counts": listed({"integer": -(2**63)}, {"integer": 0}),
    "ratios": listed({"real": 0.1}, {"real": float("-inf")}),
}


def upsert(fields):
    return pb.UpsertRowsRequest(
        tables=[{"table_id": "lists", "rows": [{"fields": fields}]}], wait=True
    )


def test_lists_of_every_type_travel_exactly(server):
    server.writes.UpsertRows(upsert(LISTS))
    where = compare("id", "EQ", LISTS["id"])
    assert [it.row for it in find(server, "lists", where=where).rows] == [pb.Row(fields=LISTS)]


@pytest.mark.parametrize("bad", [{"text": "[]"}, listed({}), listed(listed()), listed(big(1))])
def test_a_list_that_does_not_fit_is_refused_by_name(server, bad):
    error = refusal(server.writes.UpsertRows, upsert(LISTS | {"texts": bad}))
    assert "InvalidValueError: lists.texts" in error.details()


def test_a_series_takes_lists_under_a_bool_key(server):
    key, value = [{"boolean": False}], listed(big(-HUGE))
    samples = [{"key": key, "value": value}]
    server.writes.UpsertTimeRows(
        pb.UpsertTimeRowsRequest(table_id="depth", time_at=NOON, samples=samples, wait=True)
    )
    request = pb.ListSamplesRequest(table_id="depth", key=key, start=NOON, end=NOON)
    assert [it.fields["value"] for it in server.reads.ListSamples(request)] == [pb.Value(**value)]


def test_a_bulk_job_takes_lists_as_its_fixed_values(server):
    values = {name: value for name, value in LISTS.items() if name != "id"}
    init = pb.InitWriteJobRequest(table_id="lists", format="csv", values=values)
    id, data = server.jobs.InitWriteJob(init).job_id, b"id\ntrue\n"
    server.jobs.UploadWriteJob(
        iter([pb.UploadWriteJobRequest(job_id=id, size=len(data), data=data)])
    )
    server.jobs.CommitWriteJob(pb.WriteJobRequest(job_id=id))
    assert finished(server, id).error == ""
    found = server.reads.GetRow(pb.GetRowRequest(table_id="lists", key=[{"boolean": True}]))
    assert found.row == pb.Row(fields=values | {"id": {"boolean": True}})
