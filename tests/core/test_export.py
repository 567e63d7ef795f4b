"""Exports hold exactly what the store does, whoever reads them and whatever happens meanwhile."""

import json
from datetime import timedelta
from itertools import pairwise

import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

from state_store import (
    Block,
    BlockNotCoveredError,
    BlockNotRetainedError,
    Delete,
    Event,
    InvalidValueError,
    Key,
    NoSuchBlockError,
    Record,
    connect,
    declare,
    to_dict,
)
from state_store.files.export import export_bundles, export_table
from state_store.jobs import Jobs
from state_store.jobs.importing.sorting import BatchFile
from tests.support.export_store import (
    ALICE,
    BOB,
    MOST,
    NOON,
    SAMPLES,
    TABLES,
    TEXTS,
    Balance,
    Price,
    Sample,
    Tick,
    Transfer,
    fill,
)

FORMATS = ["csv", "jsonl", "parquet"]


@pytest.fixture
def store():
    with connect("memory://", TABLES) as store:
        fill(store)
        yield store


@pytest.fixture
def empty():
    with connect("memory://", TABLES) as store:
        store.migrate()
        yield store


def ticks(count, liquidity=0):
    return [Tick(pool="p", index=n, liquidity=liquidity) for n in range(count)]


def by_pandas(path):
    if path.suffix == ".csv":
        frame = pd.read_csv(path, dtype=str, keep_default_na=False)
    elif path.suffix == ".jsonl":
        frame = pd.read_json(path, lines=True, dtype=False)
    else:
        frame = pd.read_parquet(path)
    return frame.to_dict("list")


def by_polars(path):
    if path.suffix == ".csv":
        return pl.read_csv(path, infer_schema=False).to_dict(as_series=False)
    read = pl.read_ndjson if path.suffix == ".jsonl" else pl.read_parquet
    return read(path).to_dict(as_series=False)


@pytest.mark.parametrize("read", [by_pandas, by_polars])
@pytest.mark.parametrize("format", FORMATS)
def test_big_integers_and_text_read_back_equal(empty, tmp_path, format, read):
    rows = [Balance(holder=bytes([n]) * 20, amount=MOST - n, label=t) for n, t in enumerate(TEXTS)]
    empty.apply_block(Block(1), rows)
    path = tmp_path / f"out.{format}"
    assert export_table(empty, Balance, path) == (len(rows), 1)
    assert read(path) == {name: [to_dict(row)[name] for row in rows] for name in vars(rows[0])}


def test_csv_keeps_null_apart_from_empty_text(store, tmp_path):
    export_table(store, Balance, path := tmp_path / "out.csv", 10)
    assert path.read_text().splitlines()[1:] == [f'"{ALICE}","5",', f'"{BOB}","1",""']
    assert by_polars(path)["label"] == [None, ""]


def test_json_lines_hold_the_values_of_to_dict_and_json_fields_as_they_are(store, tmp_path):
    export_table(store, Sample, path := tmp_path / "out.jsonl")
    expected = [to_dict(row) | {"extra": row.extra} for row in SAMPLES]
    assert list(map(json.loads, path.read_bytes().splitlines())) == expected


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("table", [Balance, Transfer, Sample, Price])
def test_an_export_imports_again_to_equal_rows(store, empty, tmp_path, table, format):
    export_table(store, table, path := tmp_path / f"out.{format}")
    span = {Balance: {"first": 30, "last": 30}, Transfer: {"first": 0, "last": 30}}.get(table, {})
    Jobs(empty).load(table, path, **span)
    if table is Balance:
        assert empty.list_current(table) == store.list_current(table)
    elif table is Transfer:
        assert [(block.number, row) for block, row in empty.events(table)] == [
            (block.number, row) for block, row in store.events(table)
        ]
    else:
        assert list(empty.scan(table)) == list(store.scan(table))


def test_a_field_named_block_number_keeps_its_column(tmp_path):
    class Bridged(Event):
        id: Key[int]
        block_number: int

    with connect("memory://", [Bridged]) as store:
        store.migrate()
        store.apply_block(Block(5), [Bridged(id=1, block_number=900)])
        export_table(store, Bridged, path := tmp_path / "out.parquet")
    assert by_polars(path) == {"_block_number": [5], "id": [1], "block_number": [900]}


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_an_empty_table_keeps_its_columns(empty, tmp_path, format):
    assert export_table(empty, Transfer, path := tmp_path / f"out.{format}") == (0, None)
    assert by_polars(path) == {"block_number": [], "log_index": [], "value": []}


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1+1"])
def test_csv_refuses_a_formula_unless_told_otherwise(store, tmp_path, text):
    store.apply_block(Block(31), [Balance(holder=BOB, amount=1, label=text)])
    with pytest.raises(InvalidValueError, match=f"label of the row '{BOB}'.*Parquet"):
        export_table(store, Balance, path := tmp_path / "out.csv")
    assert list(tmp_path.iterdir()) == []
    export_table(store, Balance, path, allow_formulas=True)
    assert text in by_pandas(path)["label"]


def test_csv_refuses_text_that_readers_would_cut(store, tmp_path):
    store.apply_block(Block(31), [Balance(holder=BOB, amount=1, label="a\0b")])
    with pytest.raises(InvalidValueError, match="NUL"):
        export_table(store, Balance, tmp_path / "out.csv", allow_formulas=True)


def test_blocks_that_arrive_during_an_export_stay_out_of_it(empty, tmp_path):
    empty.apply_block(Block(1), ticks(1500))

    def write(what, rows):
        empty.apply_block(Block(rows), ticks(1600, liquidity=1))

    export_table(empty, Tick, path := tmp_path / "out.parquet", progress=write)
    assert by_polars(path)["liquidity"] == [0] * 1500


def test_a_revert_during_an_export_leaves_the_old_file(empty, tmp_path):
    empty.apply_block(Block(1), ticks(1500))
    (path := tmp_path / "out.csv").write_text("old")
    with pytest.raises(NoSuchBlockError):
        export_table(empty, Tick, path, progress=lambda what, rows: empty.revert_to(0))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_export_past_a_gap_is_refused(store, tmp_path):
    store.write_block(Block(50))
    with pytest.raises(BlockNotCoveredError):
        export_table(store, Transfer, tmp_path / "out.csv")


def test_a_bundle_holds_its_writes_and_deletes(store, tmp_path):
    assert export_bundles(store, Balance, tmp_path).written == [1]
    found = by_pandas(tmp_path / "balance" / "0000001.parquet")
    assert found["block_number"] == [10, 10, 20, 30, 30]
    assert found["_deleted"] == [False, False, False, True, False]
    assert found["amount"][2] == str(MOST)


def test_a_rerun_redoes_only_the_bundles_that_changed(store, tmp_path):
    for height in (1500, 2500):
        store.apply_block(Block(height), [Balance(holder=BOB, amount=height)])
    assert export_bundles(store, Balance, tmp_path) == ([1, 2, 3], [], [])
    store.apply_block(Block(2600), [Delete(Balance, ALICE)])
    assert export_bundles(store, Balance, tmp_path) == ([3], [1, 2], [])
    (tmp_path / "balance" / "0000001.parquet").write_text("cut short")
    (tmp_path / "balance" / "0000009.parquet").write_text("not ours")
    store.revert_to(2000)
    assert export_bundles(store, Balance, tmp_path) == ([1], [2], [3])
    assert sorted(int(path.stem) for path in (tmp_path / "balance").iterdir()) == [1, 2, 9]


@pytest.mark.parametrize("change", ["append", "revert", "rewrite", "backfill"])
def test_a_file_holds_the_revision_that_it_is_labelled_with(empty, tmp_path, change):
    empty.apply_block(Block(1), ticks(1200))
    empty.write_block(Block(3), ticks(5))
    states = {}

    def remember():
        (bundle,) = empty.bundles(Tick)
        states[bundle.revision] = bundle.rows

    def meddle(what, rows):
        if len(states) == 1:
            if change == "revert":
                empty.revert_to(1)
            else:
                height = {"append": 4, "rewrite": 1, "backfill": 2}[change]
                write = empty.apply_block if change == "append" else empty.write_block
                write(Block(height), ticks(7))
            remember()

    remember()
    export_bundles(empty, Tick, tmp_path, progress=meddle)
    table = pq.read_table(tmp_path / "tick" / "0000001.parquet")
    revision = int(table.schema.metadata[b"state_store.revision"])
    assert revision == (min if change == "append" else max)(states)
    assert table.num_rows == states[revision]


def test_a_pruned_store_exports_nothing_below_its_floor(path, tmp_path):
    with connect(path, TABLES, retention=10, finality_depth=10) as store:
        fill(store)
        export_bundles(store, Balance, tmp_path / "early")
        store.apply_block(Block(1005), [Balance(holder=ALICE, amount=1)])
        store.prune()
    with connect(path, TABLES) as store:
        with pytest.raises(BlockNotRetainedError):
            export_table(store, Balance, tmp_path / "out.csv", 20)
        with pytest.raises(BlockNotRetainedError, match="--from 1001"):
            export_bundles(store, Balance, tmp_path / "late")
        assert export_bundles(store, Balance, tmp_path / "late", start=1001) == ([2], [], [])
        assert export_bundles(store, Balance, tmp_path / "early") == ([2], [1], [])
        assert export_bundles(store, Transfer, tmp_path / "late").written == [1]


@pytest.mark.parametrize("format", [*FORMATS, "bundles"])
def test_fractions_of_a_second_survive_an_export_and_an_import(empty, tmp_path, format):
    times = [NOON, None, NOON + timedelta(microseconds=250_001)]
    with connect("memory://", TABLES) as source:
        source.migrate()
        for n, time in enumerate(times):
            source.apply_block(Block(n, None, time), [Transfer(log_index=0, value=n)])
        if format == "bundles":
            export_bundles(source, Transfer, tmp_path)
            assert export_bundles(source, Transfer, tmp_path).written == []
        else:
            export_table(source, Transfer, tmp_path / f"out.{format}")
    Jobs(empty).load(Transfer, sorted(tmp_path.rglob("*.*")))
    assert [block.time for block, _ in empty.events(Transfer)] == times


def test_events_of_whole_seconds_are_exported_without_times(store, tmp_path):
    export_table(store, Transfer, path := tmp_path / "out.parquet")
    assert pq.read_schema(path).names == ["block_number", "log_index", "value"]


@pytest.mark.parametrize("format", FORMATS)
def test_large_values_are_exported_and_imported_a_few_at_a_time(tmp_path, monkeypatch, format):
    table = declare("t", id=["n"], fields={"n": int, "text": str}, kind=Record)
    rows = [table(n=n, text="x" * 2**20) for n in range(40)]
    fetched, read, sorted_bytes = [0], [0], []
    query = BatchFile.query

    def measured(spool, sql):
        sorted_bytes.extend(batch.nbytes for batch in spool)
        return query(spool, sql)

    monkeypatch.setattr(BatchFile, "query", measured)
    with connect("memory://", [table]) as source, connect("memory://", [table]) as copy:
        source.migrate(), copy.migrate()
        source.upsert_rows(rows)
        path = tmp_path / f"t.{format}"
        export_table(source, table, path, progress=lambda _, rows: fetched.append(rows))
        Jobs(copy).load(table, path, progress=lambda job: read.append(job.read))
        assert list(copy.scan(table)) == rows
    assert max(b - a for counts in (fetched, read) for a, b in pairwise(counts)) <= 32
    assert sum(sorted_bytes) < 2**20
