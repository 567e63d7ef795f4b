"""Lists, `BigInt`, and keys of flags, enums and times in files and copies. Data is synthetic."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from state_store import (
    Address,
    BigInt,
    Block,
    Delete,
    Entity,
    Event,
    Hex,
    Int256,
    JobError,
    Record,
    UInt256,
    connect,
    declare,
    to_dict,
)
from state_store.files.export import export_bundles, export_table
from state_store.jobs import Jobs
from state_store_conformance.cases.values import ACCEPTED, Side

ALICE, NOON = "0x" + "a1" * 20, datetime(2024, 1, 31, 12, tzinfo=UTC)
ITEMS = {
    "text": str,
    "blob": bytes,
    "whole": int,
    "real": float,
    "flag": bool,
    "exact": Decimal,
    "moment": datetime,
    "unsigned": UInt256,
    "signed": Int256,
    "big": BigInt,
    "address": Address,
    "digest": Hex,
    "side": Side,
}
ID = {"open": bool, "way": Side, "due": datetime, "size": BigInt}
FULL = {name: [None, *ACCEPTED[name], None] for name in ITEMS}
FULL["text"] += ["null", "=1+1", "a,b\n"]


def table_and_rows(kind):
    lists = {name: list[item | None] | None for name, item in ITEMS.items()}
    table = declare("thing", id=list(ID), fields=ID | lists, kind=kind)
    return table, [
        table(open=False, way=Side.BUY, due=NOON, size=1 - 2**1000, **FULL),
        table(open=False, way=Side.SELL, due=NOON, size=0),
        table(open=True, way=Side.BUY, due=NOON, size=2**1000 - 1, **{it: [] for it in ITEMS}),
        table(open=True, way=Side.SELL, due=NOON, size=7, **{it: [None] for it in ITEMS}),
    ]


def opened(table, url="memory://"):
    store = connect(url, [table])
    store.migrate()
    return store


@pytest.mark.parametrize("kind", [Entity, Event])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_an_export_imports_exactly(kind, suffix, tmp_path, path):
    (table, rows), file = table_and_rows(kind), tmp_path / f"things.{suffix}"
    with opened(table, path) as store, opened(table) as other:
        store.apply_block(Block(0), rows)
        export_table(store, table, file)
        Jobs(other).load(table, file, first=0, last=0)
        assert list(other.at(0).scan(table)) == rows
        assert other.verify() == []


def test_bundles_import_with_their_deletes(tmp_path, path):
    table, rows = table_and_rows(Entity)
    with opened(table, path) as store, opened(table) as other:
        store.apply_block(Block(0), rows)
        store.apply_block(Block(999), [Delete(table, (False, Side.SELL, NOON, 0))])
        export_bundles(store, table, tmp_path / "bundles")
        Jobs(other).load(table, sorted((tmp_path / "bundles").rglob("*.parquet")))
        assert list(other.at(0).scan(table)) == rows
        assert list(other.scan(table)) == [rows[0], *rows[2:]]


@pytest.mark.parametrize("as_text", [False, True])
def test_a_job_sets_lists_and_keys_for_every_row(as_text, tmp_path):
    table, (row, *_) = table_and_rows(Record)
    values = dict(vars(row))
    if as_text:
        values = {n: it if type(it) is str else json.dumps(it) for n, it in to_dict(row).items()}
    del values["open"]
    (tmp_path / "rows.csv").write_text("open,other\nno,1\n")
    with opened(table) as store:
        Jobs(store).load(table, tmp_path / "rows.csv", values=values)
        assert list(store.scan(table)) == [row]


def test_arrow_gets_lists_of_what_it_gets_for_their_items(path):
    table, rows = table_and_rows(Entity)
    with opened(table, path) as store:
        store.apply_block(Block(0), rows)
        arrow = store.at(0).to_arrow(table)
    for name in "text", "blob", "whole", "real", "flag", "moment", "address", "side", "open":
        assert arrow[name].to_pylist() == [getattr(row, name) for row in rows]
    assert arrow["big"][0].as_py() == [None, *map(str, ACCEPTED["big"]), None]
    assert arrow["moment"].type == pa.list_(pa.timestamp("us", "UTC"))


def test_a_copy_from_sqlite_can_be_searched_and_reverted(database_url, tmp_path):
    table, rows = table_and_rows(Entity)
    with opened(table, tmp_path / "source.db") as store:
        store.apply_block(Block(0), rows[::2])
        store.apply_block(Block(100), rows[1::2])
        store.copy_to(database_url)
    with connect(database_url, [table]) as copy:
        assert copy.verify() == []
        assert copy.find(table, {"open__ne": False, "due": NOON}).rows == rows[2:]
        assert copy.find(table, {"or": [{"open": True}, {"size": 0}]}).rows == rows[1:]
        copy.revert_to(0)
        assert list(copy.scan(table)) == rows[::2]


@pytest.fixture
def read(tmp_path):
    """What a column becomes. It is an Arrow array, the cells of a CSV file, or a JSON file."""

    def read(hint, cells):
        table, file = (
            declare("t", id=["n"], fields={"n": int, "v": hint}, kind=Record),
            tmp_path / "f",
        )
        if isinstance(cells, pa.Array):
            pq.write_table(pa.table({"n": range(len(cells)), "v": cells}), file)
        elif isinstance(cells, str):
            file.write_text(cells)
        else:
            quoted = (cell.replace('"', '""') for cell in cells)
            file.write_text("n;v\n" + "".join(f'{n};"{it}"\n' for n, it in enumerate(quoted)))
        with opened(table) as store:
            Jobs(store).load(table, file)
            return [row.v for row in store.scan(table)]

    return read


@pytest.mark.parametrize(
    ("hint", "cells", "expected"),
    [
        (list[BigInt], [f' [{3**600}, "0xff",1,234] '], [[3**600, 255, 1, 234]]),
        (
            list[Decimal],
            ["[1.234, 0.1000000000000000000001]"],
            [[Decimal("1.234"), Decimal("0.1000000000000000000001")]],
        ),
        (list[int] | None, ["", "NULL", "[]"], [None, None, []]),
        (list[Address], [json.dumps([ALICE.upper(), ALICE[2:]])], [[ALICE, ALICE]]),
        (list[datetime], ['[1706702400, "31 Jan 2024 12:00"]'], [[NOON, NOON]]),
        (list[UInt256], f'{{"n": 0, "v": [{2**255}, "7"]}}', [[2**255, 7]]),
        (list[Address], json.dumps({"data": {"t": [{"n": 0, "v": [{"id": ALICE}]}]}}), [[ALICE]]),
        (list[UInt256], pa.array([[1], [], [2, 3]], pa.large_list(pa.int8())), [[1], [], [2, 3]]),
        (list[int] | None, pa.array([[1, 2], [3, 4]], pa.list_(pa.int64(), 2)), [[1, 2], [3, 4]]),
        (list[BigInt], pa.array([[Decimal(10**30)]]), [[10**30]]),
        (list[Address], pa.array([[b"\xa1" * 20]]), [[ALICE]]),
        (list[datetime], pa.array([[NOON]], pa.list_(pa.timestamp("ns"))), [[NOON]]),
        (list[str] | None, pa.array([[], None]), [[], None]),
        (list[int], pa.array(["[1]"]), [[1]]),
        (BigInt, pa.array([(2**254).to_bytes(32)]), [2**254]),
    ],
    ids=lambda it: str(it)[:30],
)
def test_items_are_read_as_cells_of_their_type_are(read, hint, cells, expected):
    assert read(hint, cells) == expected


@pytest.mark.parametrize(
    ("hint", "cells", "cause"),
    [
        *((list[int], ["[]", it], "row 3.*a JSON array") for it in ("{1,2}", "1", "['1']", "[1")),
        (list[int], ["[" * 100_000], "row 2.*a JSON array"),
        (list[str], ['["\\ud800"]'], "row 2.*a JSON array"),
        (list[str], ['["a", ["b"]]'], "one value as item 2"),
        (list[int], ["[1]", "[]", "[2, null]"], "row 4.*item 2: it needs a value"),
        (list[int], ["[]", "[]", "[1.5]"], "row 4.*item 1: expected a whole number"),
        (list[UInt256], ["[1.2e+21]"], "item 1: its last digits"),
        (list[Hex], ["[1234]"], "text in quotes as item 1"),
        (list[datetime], ['["01/02/2024"]'], "item 1: it could mean"),
        (list[UInt256], pa.array([[1.0], [1e21]]), "row 2.*item 1: its last digits"),
        (list[datetime], pa.array([[1]], pa.list_(pa.timestamp("ns"))), "whole microseconds"),
        (list[int], pa.array([1]), "expected a list"),
        (list[str], pa.array([["x" * 2**21] * 2]), "at most 4,194,304 bytes"),
        (BigInt, [str(2**1000)], r"to 2\*\*1000-1"),
        (BigInt, pa.array([b"\xff" * 32]), "a uint256 or a negative int256"),
    ],
    ids=lambda it: str(it)[:30],
)
def test_a_bad_cell_is_refused_with_its_row_and_item(read, hint, cells, cause):
    with pytest.raises(JobError, match=cause):
        read(hint, cells)
