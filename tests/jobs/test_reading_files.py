"""Reading users' files. All data here is synthetic."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from state_store import (
    Address,
    Block,
    Delete,
    Entity,
    Event,
    Hex,
    Int256,
    InvalidValueError,
    JobError,
    Json,
    Key,
    Record,
    Series,
    UInt256,
    connect,
    declare,
)
from state_store.files.export import export_bundles, export_table
from state_store.jobs import Jobs, LocalStaging
from state_store.jobs.importing import csv_source

ALICE, BOB = "0x" + "a1" * 20, "0x" + "b2" * 20
NOON = datetime(2024, 1, 31, 12, tzinfo=UTC)


class Balance(Entity):
    holder: Key[Address]
    amount: UInt256
    label: str | None = None


class Transfer(Event):
    log_index: Key[int]
    value: UInt256


class Price(Series):
    id: Key[str]
    value: float


@pytest.fixture
def store():
    with connect("memory://", [Balance, Transfer, Price]) as store:
        store.migrate()
        yield store


@pytest.fixture
def load(store, tmp_path):
    def load(table, content, name="rows.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Jobs(store).load(table, tmp_path / name, **options)

    return load


@pytest.fixture
def read(tmp_path):
    """The values that one column of a type becomes."""

    def read(type, cells, separator=","):
        table = declare("t", id=["n"], fields={"n": int, "v": type}, kind=Record)
        path = tmp_path / "column"
        if isinstance(cells, pa.Array):
            pq.write_table(pa.table({"n": range(len(cells)), "v": cells}), path)
        else:
            rows = (f'{n}{separator}"{cell}"' for n, cell in enumerate(cells))
            path.write_text("\n".join([f"n{separator}v", *rows]), encoding="utf-8")
        with connect("memory://", [table]) as store:
            store.migrate()
            Jobs(store).load(table, path)
            return [row.v for row in store.scan(table)]

    return read


CLEAN = f"block_number,holder,amount,label\n7,{ALICE},{2**255},é\n9,{BOB},3,\n"
LINES = [
    {"blockNumber": 7, "holder": ALICE, "amount": 2**255, "label": "é"},
    {"blockNumber": "0x9", "holder": BOB, "amount": "3"},
]


def reply(result, **options):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "result": result}, **options)


FAILED = json.dumps({"jsonrpc": "2.0", "id": 2, "error": {"code": -32005, "message": "too many"}})
SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Balances,,,\nExported today\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "header words": CLEAN.replace("block_number,holder", "Block Number,HOLDER"),
    "spaces": CLEAN.replace(",", ", "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "rows end in a separator": CLEAN.replace("\n", ",\n").replace("label,", "label"),
    "rows end in a quoted cell": CLEAN.replace("\n", ',""\n').replace('label,""', "label"),
    "header ends in a separator": CLEAN.replace("label", "label,"),
    "json-rpc": reply(LINES),
    "json-rpc indented": reply(LINES, indent=2),
    "json-rpc batch": f"[{reply(LINES[1:])}, {reply([])}, {reply(LINES[:1])}]",
    "json-rpc pages": f"{reply(LINES[:1])}\n{reply(LINES[1:])}",
    "json-rpc indented pages": f"{reply(LINES[:1], indent=2)}\n{reply(LINES[1:], indent=2)}",
    "subscription": "\n".join(
        json.dumps({"jsonrpc": "2.0", "method": "eth_subscription", "params": {"result": line}})
        for line in LINES
    ),
    "explorer": json.dumps({"status": "1", "message": "OK", "result": LINES}),
    "graphql": json.dumps(
        {"data": {"balances": [it | {"holder": {"id": it["holder"]}} for it in LINES]}}, indent=1
    ),
    "graphql edges": json.dumps({"data": {"all": {"edges": [{"node": it} for it in LINES]}}}),
    "json lines": "\ufeff" + "\r\n\r\n".join(map(json.dumps, reversed(LINES))),
    "json lines ended by CR": "\r".join(map(json.dumps, LINES)),
    "json array": json.dumps(LINES, indent=2),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_reads_the_same_however_it_was_saved_or_named(store, load, content):
    job = load(Balance, content, "a [1]*.txt")
    assert (job.first, job.last, job.rows) == (7, 9, 2)
    assert rows(store) == [
        Balance(holder=ALICE, amount=2**255, label="é"),
        Balance(holder=BOB, amount=3),
    ]


def rows(store):
    return store.list_current(Balance).rows


def word(number):
    return (number % 2**256).to_bytes(32)


@pytest.mark.parametrize(
    ("type", "cells", "separator", "expected"),
    [
        (Int256, ["199045.0", "0xff", " -5 ", str(-(2**255))], ",", [199045, 255, -5, -(2**255)]),
        (UInt256, ["1,234", "1,234,567", "1 000"], ",", [1234, 1234567, 1000]),
        (int, ["1.990450E+05"], ",", [199045]),
        (float, ["1.234", "1e-3", "-inf"], ",", [1.234, 0.001, float("-inf")]),
        (float, ["1.234", "0,5"], ";", [1234, 0.5]),
        (Decimal, ["1.234", "0.1"], ";", [Decimal("1.234"), Decimal("0.1")]),
        (int | None, ["NULL", "", "#N/A", "4"], ",", [None, None, None, 4]),
        (str | None, ["NULL", "", " 04 "], ",", ["NULL", "", " 04 "]),
        pytest.param(str, ["x" * 200_000], ",", ["x" * 200_000], id="long"),
        (bool, ["TRUE", "0"], ",", [True, False]),
        (datetime, ["2024-01-31 12:00", "2024-01-31T13:00+01:00", "1706702400"], ",", [NOON] * 3),
        (datetime, ["31.01.2024 12:00", "1706702400000", "31 Jan 2024 12:00 UTC"], ",", [NOON] * 3),
        (datetime, ["1/2/24 12:00 PM", "1/31/24 12:00"], ",", [NOON.replace(day=2), NOON]),
        (UInt256, pa.array([Decimal(10**37)], pa.decimal128(38)), "", [10**37]),
        (int | None, pa.array([199045.0, None]), "", [199045, None]),
        (Address, pa.array([b"\xa1" * 20], pa.binary(20)), "", [ALICE]),
        (datetime, ["1706702400000000", "1706702400000000000"], ",", [NOON] * 2),
        (datetime, pa.array([1706702400000001]), "", [NOON.replace(microsecond=1)]),
        (Address, ["\\x" + "a1" * 20, "A1" * 20, "\\\\x" + "a1" * 20], ",", [ALICE] * 3),
        (Hex, ["\\x00ff", "00FF", "\\x"], ",", ["0x00ff", "0x00ff", "0x"]),
        (bytes, ["\\x00ff"], ",", [b"\0\xff"]),
        (UInt256, pa.array([word(2**255), word(10**22)], pa.large_binary()), "", [2**255, 10**22]),
        (Int256, pa.array([word(-5), word(7)], pa.binary(32)), "", [-5, 7]),
        (int | None, pa.array([None, word(7)]), "", [None, 7]),
        (datetime, pa.array([NOON], pa.timestamp("ns", "Asia/Tokyo")), "", [NOON]),
        (Json, pa.array([{"a": [1]}]), "", [{"a": [1]}]),
    ],
)
def test_values_are_read_exactly(read, type, cells, separator, expected):
    assert read(type, cells, separator) == expected


@pytest.mark.parametrize(
    ("type", "cells", "separator", "cause"),
    [
        (UInt256, ["1", "1.2E+21"], ",", r"row 3, column 'v'.*1\.2E\+21.*rounded away"),
        (UInt256, ["1", "1", "-1"], ",", r"row 4.*from 0 to 2\*\*256-1"),
        (UInt256, ["1.200000000000000000e+18"], ",", "rounded away"),
        (UInt256, ["1.000"], ",", "could mean 1.000 or 1000"),
        (int, ["1.5"], ",", "whole number"),
        (int, ["0xffffffffffffffff"], ",", "64-bit"),
        (float, ["1,234"], ",", "could mean 1234 or 1.234"),
        (float, ["1.234"], ";", "could mean 1.234 or 1234"),
        (float, ["0.5", "0,5"], ";", "written another way"),
        (float, ["nan"], ",", "expected a number"),
        (datetime, ["01/02/2024"], ",", "could mean 2024-02-01.* or 2024-01-02"),
        (datetime, ["45322.5"], ",", "spreadsheet's date"),
        (datetime, ["17067024000000"], ",", "seconds, milliseconds or microseconds"),
        (datetime, ["1706702400000000001"], ",", "whole microseconds"),
        (Hex, ["1.2E+21"], ",", "pairs of hex digits"),
        (Hex, [""], ",", "pairs of hex digits"),
        (bytes, ["beef"], ",", "expected 0x"),
        (UInt256, pa.array([b"123"]), "", "32 big-endian bytes"),
        (UInt256, pa.array([b"1" * 32]), "", "32 big-endian bytes"),
        (UInt256, pa.array([word(5)[::-1]], pa.binary(32)), "", "little-endian"),
        (Address, ["0xa1…a1"], ",", "expected an address"),
        (UInt256, pa.array([1.0, 1.2e21]), "", "row 2.*rounded away"),
        (int, pa.array([1, None]), "", "row 2.*needs a value"),
        (datetime, pa.array([1], pa.timestamp("ns")), "", "whole microseconds"),
    ],
)
def test_a_doubtful_value_is_refused_with_its_cause(read, type, cells, separator, cause):
    with pytest.raises(JobError, match=cause):
        read(type, cells, separator)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Title\n" + CLEAN + f"\n \n10,{BOB},x,\n", r"rows\.csv, row 7, column 'amount'.*'x'"),
        (CLEAN + "10,1\n", "row 4: the header has 4 columns and this row has 2"),
        (CLEAN + f'10,{BOB},1,"open\n11,{BOB},2,\n', "row 4: a quote is opened and never closed"),
        (CLEAN + f'10,{BOB},1,"open\n11,{BOB},2,"x"\n', "row 4: a quote is opened"),
        (CLEAN + f'10,{BOB},1,"cut sho', "row 4: a quote is opened"),
        (CLEAN + f'10,{BOB},1,"a" b\n', "row 4: .* closed inside its cell"),
        (CLEAN.replace(",", ", ").replace("é", '"é"'), "row 2, column 'label': after a space"),
        (CLEAN.encode("cp1252"), "row 2, column 'label'.*UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("amount", "wei"), "no column for amount among .*'wei'"),
        (CLEAN.replace("label", "labels"), "map label=labels, or ignore 'labels'"),
        (CLEAN.replace("label", "amount"), "mean the same"),
        (CLEAN.replace("block_number", "n"), "no column for the block number"),
        (json.dumps(LINES[0]) + "\n{", "row 2: expected one JSON object"),
        (FAILED, "the reply reports an error, 'too many'"),
        (f"[{reply(LINES)}, {FAILED}]", "reply 2 reports an error, 'too many'"),
        (json.dumps({"data": {"a": LINES}, "errors": [{"message": "late"}]}), "an error, 'late'"),
        (json.dumps({"data": {"a": LINES, "b": []}}), r"several lists, 'data\.a', 'data\.b'"),
        (reply({"transactions": ["0xaa"], "uncles": []}), "several lists"),
        (f"[{reply({'a': LINES})}, {reply({'b': LINES})}]", r"reply 2 has its rows in 'result\.b'"),
        (reply(None), "no list of rows, but 'null' as its result"),
        (reply(["0xaa"]), "a row must be an object"),
        ('{"status":"0","message":"NOTOK","result":"Rate limit"}', "no list .*'Rate limit'"),
        (reply(LINES, indent=2)[:-9], "not one JSON array or reply"),
        (json.dumps(LINES[0] | {"holder": int("1" * 40)}), "expected hex digits in quotes"),
        (f"block_number,holder,amount\n7,{ALICE},1,\n8,{BOB},1,234\n", "row 2: the header has 3"),
        (
            "block_number,holder,amount\n" + f"7,{ALICE},1,\n" * 60 + f"8,{BOB},1,234\n",
            "row 62: the header has 3 columns and this row has 4",
        ),
        (b"PAR1\0cut short", "cannot be read"),
        ("", "it is empty"),
    ],
)
def test_a_bad_file_is_named_with_the_cause_and_loads_nothing(store, load, content, cause):
    with pytest.raises(JobError, match=cause):
        load(Balance, content)
    assert (store.tip(), rows(store)) == (None, [])


def test_columns_can_be_mapped_and_ignored(store, load):
    content = f"n,who,amount,block_hash,at\n5,{ALICE},1,0xab…cd,2024-01-31 12:00:00\n"
    mapping = {"block_number": "n", "holder": "WHO", "block_timestamp": "at"}
    with pytest.raises(JobError, match=r"column 'block_hash'.*ignore"):
        load(Balance, content, mapping=mapping)
    with pytest.raises(JobError, match="cannot ignore 'blok_hash'"):
        load(Balance, content, mapping=mapping, ignore=["blok_hash"])
    load(Balance, content, mapping=mapping, ignore=["block_hash"])
    assert store.get_block(5) == Block(5, timestamp=NOON)


def test_a_bare_hash_is_not_taken_for_the_blocks(store, load):
    load(Transfer, "block_number,hash,log_index,value\n5,0xaa,0,1\n5,0xbb,1,1\n")
    assert store.get_block(5) == Block(5)


@pytest.mark.parametrize(("column", "winner"), [("log_index", 1), ("other", 3)])
def test_the_last_state_of_a_block_wins_by_log_index_or_else_by_row(store, load, column, winner):
    lines = (f"4,{ALICE},{amount},{index}" for amount, index in ((1, 10), (2, 9), (3, 2)))
    load(Balance, "\n".join([f"block_number,holder,amount,{column}", *lines]))
    assert rows(store) == [Balance(holder=ALICE, amount=winner)]


def test_equal_events_collapse_and_different_ones_are_refused_across_batches(load, monkeypatch):
    monkeypatch.setattr("state_store.jobs.importing.sorting.BATCH_ROWS", 1)
    monkeypatch.setattr(csv_source, "BATCH_ROWS", 2)
    content = "block_number,log_index,value\n1,0,5\n1,1,6\n2,0,5\n1,0,0x5\n"
    with pytest.raises(JobError, match=r"row 6: block 1 has two transfer events .*id 1.*row 3"):
        load(Transfer, content + "1,1,7\n")
    job = load(Transfer, content)
    assert (job.read, job.rows) == (4, 3)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("1,0xaa,5,0,1\n1,0xbb,5,1,1", "row 3: block 1 has two hashes, here and in .*row 2"),
        ("1,0xaa,5,0,1\n2,0xaa,6,0,1", "row 3: block 2 has the hash of block 1"),
        ("1,0xaa,5,0,1\n2,0x00aa,6,0,1", "row 3: block 2 has the hash of block 1"),
        ("1,0xaa,1706702400.25,0,1\n1,0xaa,1706702400.5,1,1", "row 3: block 1 has two times"),
        ("1,0xaa,5,0,1\n2,0xbb,4,0,1", "a block below it has 5"),
    ],
)
def test_blocks_that_form_no_chain_are_refused(store, load, lines, cause):
    with pytest.raises(JobError, match=cause):
        load(Transfer, "block_number,block_hash,timestamp,log_index,value\n" + lines)
    assert store.tip() is None


@pytest.mark.parametrize(
    "content",
    [
        ",ETH,BTC\n2024-01-31 12:00:00,2,\n2024-01-31 11:59:30,1,9\n",
        "Date,2024-01-31\n,ETH,BTC\n2024-01-31 12:00:00,2,\n2024-01-31 11:59:30,1,9\n",
        "id,time,value\nETH,1706702400,1\nETH,1706702400,2\nETH,1706702370,1\nBTC,1706702370,9",
    ],
)
def test_a_series_keeps_the_latest_sample_of_a_minute_in_either_layout(store, load, content):
    assert load(Price, content).rows == 2
    assert [(row.id, row.value) for row in store.scan(Price)] == [("BTC", 9), ("ETH", 2)]


@pytest.mark.parametrize(
    "content",
    [
        "ETH,BTC,\n1,9,2024-01-31 12:00:00\n",
        "Day,ETH,BTC\n2024-01-30,1,9\n,2.5,8\n2024-01-31,3,7\n",
    ],
)
def test_a_series_without_a_time_column_asks_for_one(load, content):
    with pytest.raises(JobError, match="no column for the time"):
        load(Price, content)


class Side(StrEnum):
    BUY = "buy"
    SELL = "sell"


VALUES = {
    "text": (str, ["", ' a,"b"\r\n ', "NULL"]),
    "raw": (bytes, [b"", b"\0\xff", b"0x"]),
    "block_number": (int, [-(2**63), 2**63 - 1, 0]),
    "ratio": (float, [1.234, 1e300, float("inf")]),
    "flag": (bool, [True, False, True]),
    "exact": (Decimal, [Decimal("1.234"), Decimal("1e40"), Decimal("-1e-40")]),
    "time": (datetime, [NOON, datetime(1, 1, 2, tzinfo=UTC), NOON.replace(microsecond=1)]),
    "big": (Int256, [-(2**255), 2**255 - 1, 1000]),
    "hash": (Hex, ["0x", "0x00", ALICE]),
    "side": (Side, [Side.BUY, Side.SELL, Side.BUY]),
    "extra": (Json, [{"a": [2**200, 1.5]}, "null", [None]]),
}


def of_every_type(kind):
    fields = {name: type for name, (type, _) in VALUES.items()}
    fields |= {f"maybe_{name}": type | None for name, type in fields.items()}
    table = declare("t", id=["id"], fields={"id": str, **fields}, kind=kind)

    def row(n):
        values = {name: values[n % 3] for name, (_, values) in VALUES.items()}
        maybe = {f"maybe_{name}": value for name, value in values.items() if n < 3}
        return table(id="k" * n, **values, **maybe)

    return table, [row(n) for n in range(4)]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("kind", [Entity, Event, Record])
def test_an_export_imports_to_equal_rows(tmp_path, kind, suffix):
    (table, written), file = of_every_type(kind), tmp_path / f"t.{suffix}"
    with connect("memory://", [table]) as source, connect("memory://", [table]) as copy:
        source.migrate(), copy.migrate()
        if kind is Record:
            source.upsert_rows(written)
        else:
            source.apply_blocks([(Block(0), written[:2]), (Block(1), written[2:])])
        export_table(source, table, file)
        Jobs(copy).load(table, file, **({"first": 0, "last": 0} if kind is Entity else {}))
        assert list(copy.scan(table)) == written


def test_exported_bundles_import_to_the_same_history_with_its_deletes(store, tmp_path):
    store.apply_block(Block(0), [Balance(holder=it, amount=1) for it in (ALICE, BOB)])
    store.apply_block(Block(1500), [Delete(Balance, ALICE), Balance(holder=BOB, amount=2)])
    export_bundles(store, Balance, tmp_path)
    with connect("memory://", [Balance]) as copy:
        copy.migrate()
        Jobs(copy).load(Balance, tmp_path.glob("balance/*.parquet"))
        for holder in (ALICE, BOB):
            assert list(copy.history(Balance, holder)) == list(store.history(Balance, holder))
        assert copy.get_current(Balance, ALICE) is None


@pytest.mark.parametrize("type", [UInt256, Int256])
def test_a_plain_column_of_big_integers_gets_the_stored_form_of_single_values(tmp_path, type):
    table = declare("t", id=["n"], fields={"n": type}, kind=Record)
    numbers = sorted({2**bits - less for bits in range(253) for less in (0, 1)})
    (tmp_path / "t").write_text("\n".join(map(str, ["n", *numbers])))
    with connect("memory://", [table]) as store:
        store.migrate()
        Jobs(store).load(table, tmp_path / "t")
        assert [row.n for row in store.get_many(table, numbers)] == numbers


@pytest.mark.parametrize("n", [0, 2, 3])
def test_a_value_of_any_type_can_be_set_and_reaches_another_worker(tmp_path, n):
    table, written = of_every_type(Record)
    values = {name: value for name, value in vars(written[n]).items() if name != "id"}
    with connect(tmp_path / "s.db", [table]) as store, connect(tmp_path / "s.db", [table]) as other:
        store.migrate()
        jobs = Jobs(store, LocalStaging(tmp_path))
        job = jobs.init(table, values=values)
        (tmp_path / job.id).write_text("id\na\nb\n")
        jobs.commit(job.id)
        Jobs(other).work(once=True)
        assert list(store.scan(table)) == [table(id=id, **values) for id in "ab"]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("time,value,cap\n2024-01-31 12:00,2,9\n", {"values": {"ID": "ETH"}}),
        ("time,usd\n2024-01-31 12:00,2\n", {"values": {"id": "ETH"}, "mapping": {"value": "usd"}}),
        ("time,id,value\n2024-01-31 12:00,1027,2\n", {"values": {"id": "ETH"}, "ignore": ["id"]}),
        ("id,value\nETH,2\n", {"values": {"time_at": "2024-01-31 12:00"}}),
        ("ETH\n2\n", {"values": {"time_at": NOON}}),
    ],
)
def test_a_set_value_stands_in_for_a_missing_column(store, load, content, options):
    load(Price, content, **options)
    assert list(store.scan(Price)) == [Price(id="ETH", value=2, time_at=NOON)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"values": {"amont": "1"}}, "cannot set 'amont': balance takes holder, amount, label"),
        ({"values": {"amount": "-1"}}, "cannot set amount to '-1': expected an integer from 0"),
        ({"values": {"amount": "1,000"}}, "could mean"),
        ({"values": {"amount": 1.5}}, "amount cannot be 1.5"),
        ({"values": {"amount": None}}, "amount cannot be None"),
        ({"values": {"amount": 1, "Amount": 2}}, "set twice"),
        ({"values": {"amount": 1}, "mapping": {"amount": "wei"}}, "both set and mapped"),
        ({"values": ["amount=1"]}, "maps names of fields"),
    ],
)
def test_a_bad_set_value_makes_no_job(store, load, options, cause):
    with pytest.raises(InvalidValueError, match=cause):
        load(Balance, CLEAN, **options)
    assert Jobs(store).list() == []


def test_a_set_value_never_silently_replaces_a_column(load):
    with pytest.raises(JobError, match="label is set, but the file has the column 'label'"):
        load(Balance, CLEAN, values={"label": "x"})
    with pytest.raises(JobError, match="time_at is set, but the file has the column 'date'"):
        load(Price, "date,id,value\n2024-01-31,ETH,1\n", values={"time_at": NOON})


def test_a_delete_takes_a_set_key_and_no_set_value(store, load):
    content = "block_number,amount,_deleted\n0,5,false\n1,,true\n"
    load(Balance, content, values={"holder": ALICE, "label": "x"})
    assert store.get_as_of(Balance, ALICE, 0) == Balance(holder=ALICE, amount=5, label="x")
    assert (store.get_current(Balance, ALICE), store.verify()) == (None, [])


def test_rows_that_look_like_replies_stay_rows(tmp_path):
    table = declare("t", id=["id"], fields={"id": int, "result": Json}, kind=Record)
    (tmp_path / "t").write_text(reply([{"id": 2, "result": 3}]))
    with connect("memory://", [table]) as store:
        store.migrate()
        Jobs(store).load(table, tmp_path / "t")
        assert list(store.scan(table)) == [table(id=1, result=[{"id": 2, "result": 3}])]


@pytest.mark.parametrize("id", [" ETH", "ETH ", "ETH\u00a0"])
def test_spaces_around_a_text_key_count_only_in_quotes(store, load, id):
    content = f'time,id,value\n2024-01-30,"{id}",1\n'
    with pytest.raises(JobError, match=r"row 3, column 'id'.*has a space around it"):
        load(Price, content + f"2024-01-31,{id},2\n")
    load(Price, content)
    assert [row.id for row in store.scan(Price)] == [id]


def test_writes_are_ordered_by_transaction_and_then_by_log(store, load):
    header = "block_number,holder,tx_index,log_index,amount\n"
    load(Balance, header + f"4,{ALICE},10,1,1\n4,{ALICE},10,0,2\n4,{ALICE},9,5,3\n")
    assert rows(store) == [Balance(holder=ALICE, amount=1)]
    with pytest.raises(JobError, match="row 3: it has no transaction index"):
        load(Balance, header + f"5,{ALICE},1,2,1\n5,{ALICE},,3,2\n")


def logs(entries):
    """`5a0` is log 0 of block 5 with the hash 0x5a, and a minus marks it as removed."""
    return "\n".join(
        json.dumps(
            {"blockNumber": it[0], "blockHash": f"0x{it[:2]}", "logIndex": it[2]}
            | {"holder": ALICE, "value": int(it[:3], 16), "amount": int(it[:3], 16)}
            | ({"removed": True} if it.endswith("-") else {})
        )
        for it in entries.split()
    )


@pytest.mark.parametrize(
    ("entries", "kept"),
    [
        ("4a0 5a0-", "4a0"),
        ("4a0 5a0 5a0-", "4a0"),
        ("5a0 5a1 5a0- 5a1- 5b0", "5b0"),
        ("5a0 5b0 5a0-", "5b0"),
        ("4a0 5a0 5a1 5a0-", "4a0"),
        ("5a0 5a0- 5b0 5b0- 5a0", "5a0"),
        ("5a0 5a0- 5a0 5a1 5a1- 5a1", "5a0 5a1"),
    ],
)
def test_a_removed_log_takes_back_its_earlier_copies_and_its_block(store, load, entries, kept):
    job = load(Transfer, logs(entries), first=0)
    found = [(block.hash, f"{row.value:x}") for block, row in store.events(Transfer)]
    assert found == [(f"0x{it[:2]}", it) for it in kept.split()]
    assert (job.removed, job.last) == (len(entries.split()) - len(found), int(kept[0]))
    assert Jobs(store).get(job.id).removed == job.removed
    load(Balance, logs(entries), first=0)
    assert rows(store) == [Balance(holder=ALICE, amount=int(kept[-3:], 16))]


def test_a_mark_takes_back_a_log_of_an_earlier_file(store, tmp_path):
    (tmp_path / "a").write_text(logs("4a0 5a0"))
    (tmp_path / "b").write_text(logs("5a0-"))
    Jobs(store).load(Transfer, [tmp_path / "a", tmp_path / "b"], first=0)
    assert [row.value for _, row in store.events(Transfer)] == [0x4A0]


def test_a_removed_log_of_a_stored_block_asks_for_a_revert(store, load):
    load(Transfer, logs("5a0"))
    with pytest.raises(JobError, match=r"block 5 .* as removed, but the store has that block"):
        load(Transfer, logs("5a0- 6b0"))
    assert store.tip() == 5


def test_removed_marks_nothing_as_a_field_or_outside_logs(store, load, tmp_path):
    assert load(Balance, f"block_number,holder,amount,removed\n1,{ALICE},1,true\n").loaded == 1
    table = declare("t", id=["n"], fields={"n": int, "removed": bool}, kind=Event)
    (tmp_path / "t").write_text("block_number,n,removed\n1,0,true\n")
    with connect("memory://", [table]) as other:
        other.migrate()
        assert Jobs(other).load(table, tmp_path / "t").loaded == 1


@pytest.mark.parametrize(
    "time",
    [
        "2024-01-31T12:00:00.25Z",
        "2024-01-31 12:00:00.250 UTC",
        "1706702400250",
        1706702400250000,
        1706702400.25,
        NOON.replace(microsecond=250_000),
    ],
)
def test_a_block_keeps_the_fraction_of_its_imported_time(store, tmp_path, time):
    columns = {"block_number": [1], "block_time": [time], "log_index": [0], "value": [1]}
    pq.write_table(pa.table(columns), tmp_path / "t")
    Jobs(store).load(Transfer, tmp_path / "t")
    assert store.get_block(1).time == NOON.replace(microsecond=250_000)


def test_rows_may_spell_their_blocks_hashes_and_time_differently(store, load):
    header = "block_number,block_hash,parent_hash,timestamp,log_index,value\n"
    load(Transfer, header + "1,0xabc,0x1,1706702400,0,1\n1,\\x0abc,0x01,1706702400.5,1,1\n")
    assert store.get_block(1) == Block(1, "0xabc", NOON.replace(microsecond=500_000), "0x1")


def test_events_with_large_values_collapse_only_if_they_are_equal(tmp_path):
    table = declare("t", id=["n"], fields={"n": int, "a": str, "b": Hex | None}, kind=Event)
    lines = [f"1,{n},{'é' * 300 * n},{'ab' * 600 * (n % 2)}\n" for n in (2, 1, 0, 1)]
    (file := tmp_path / "t").write_text("block_number,n,a,b\n" + "".join(lines), encoding="utf-8")
    with connect("memory://", [table]) as store:
        store.migrate()
        Jobs(store).load(table, file, first=0)
        found = [(row.a, row.b) for row in store.scan(table)]
        assert found == [("", None), ("é" * 300, "0x" + "ab" * 600), ("é" * 600, None)]
        file.write_text(f"block_number,n,a\n2,0,{'x' * 600}\n2,0,{'x' * 599}y\n")
        with pytest.raises(JobError, match="differ in a"):
            Jobs(store).load(table, file)


def test_a_log_index_field_is_found_under_its_usual_names(store, load):
    load(Transfer, "evt_block_number,evt_index,value\n5,3,7\n", first=0)
    assert list(store.events(Transfer)) == [(Block(5), Transfer(log_index=3, value=7))]


def test_a_nested_value_is_mapped_by_its_path(store, load):
    row = {"logIndex": 3, "value": "7", "transaction": {"id": "0x01", "block": {"number": "5"}}}
    reply = json.dumps({"data": {"transfers": [row]}})
    load(Transfer, reply, first=0, mapping={"block_number": "transaction.block.number"})
    assert list(store.events(Transfer)) == [(Block(5), Transfer(log_index=3, value=7))]
