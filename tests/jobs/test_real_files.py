"""Real exports import, as they are and as Excel on Windows would save them."""

import csv
import json
from datetime import UTC, datetime

import pytest

from state_store import (
    Address,
    Entity,
    Event,
    Hex,
    Int256,
    JobError,
    Key,
    Series,
    UInt256,
    connect,
)
from state_store.jobs import Jobs


class Transfer(Event):
    log_index: Key[int]
    to: Address
    value: UInt256


class Allowance(Entity):
    owner: Key[Address]
    spender: Key[Address]
    value: UInt256


class PoolEvent(Event):
    log_index: Key[int]
    tx_type: str
    amount0: Int256
    sqrt_price_x96: UInt256 | None = None
    current_tick: int | None = None


class Header(Event):
    hash: Key[Hex]
    miner: Address
    extra_data: Hex


class Price(Series):
    id: Key[str]
    value: float


class Bar(Series):
    id: Key[str]
    value: Int256


@pytest.fixture
def store():
    with connect("memory://", [Transfer, Allowance, PoolEvent, Header, Price, Bar]) as store:
        store.migrate()
        yield store


@pytest.fixture(params=["as published", "windows"])
def load(request, data, store, tmp_path):
    """Loads a file, and returns its rows as the standard library reads them."""

    def load(table, name, **options):
        path = data / name
        lines = path.read_text(encoding="utf-8").splitlines()
        is_csv = path.suffix == ".csv"
        if request.param == "windows":
            path = tmp_path / path.name
            text = "\r\n".join(lines)
            path.write_bytes((text.replace(",", ";") if is_csv else text).encode("utf-8-sig"))
        Jobs(store).load(table, path, **options)
        return list(csv.DictReader(lines) if is_csv else map(json.loads, lines))

    return load


def events(store, table):
    return list(store.events(table, *store.coverage(table).ranges[0]))


def test_doubled_transfers_collapse_once_their_shortened_hashes_are_ignored(store, load):
    with pytest.raises(JobError, match="row 2, column 'block_hash'"):
        load(Transfer, "reth-rindexer/transfers.csv")
    rows = load(Transfer, "reth-rindexer/transfers.csv", ignore=["block_hash"])
    values = [row.value for _, row in events(store, Transfer)]
    assert (len(values), 2 * sum(values)) == (7909, sum(int(row["value"]) for row in rows))


def test_allowances_end_at_each_pairs_last_approval(store, load):
    rows = load(Allowance, "reth-rindexer/approvals.csv", ignore=["block_hash"], first=0)
    rows.sort(key=lambda row: (int(row["block_number"]), int(row["log_index"])))
    last = {(row["owner"], row["spender"]): int(row["value"]) for row in rows}
    assert {(it.owner, it.spender): it.value for it in store.scan(Allowance)} == last
    assert 2**256 - 1 in last.values()


def test_bare_json_numbers_stay_exact(store, load):
    rows = load(Transfer, "ethereum-etl/token_transfers.json", mapping={"to": "to_address"})
    assert [(b.hash, b.timestamp, row.value) for b, row in events(store, Transfer)] == [
        (row["block_hash"], row["block_timestamp"], row["value"]) for row in rows
    ]


def test_block_headers_become_block_records(store, load):
    rows = sorted(load(Header, "ethereum-etl/blocks.csv"), key=lambda row: int(row["number"]))
    assert [(b.hash, b.parent_hash, b.timestamp) for b, _ in events(store, Header)] == [
        (row["hash"], row["parent_hash"], int(row["timestamp"])) for row in rows
    ]


def test_pool_events_keep_their_signs_ticks_and_times(store, load):
    rows = load(PoolEvent, "univ3-eth/events.csv")
    loaded = events(store, PoolEvent)
    assert [row.amount0 for _, row in loaded] == [int(row["amount0"]) for row in rows]
    assert loaded[0][1].current_tick == 199045
    assert loaded[0][0].timestamp == datetime(2024, 1, 5, 0, 0, 23, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("table", "name", "time", "id", "number"),
    [
        (Price, "eth-price-minute/prices.csv", "", "WETH", float),
        (Bar, "univ3-eth/minutes.csv", "timestamp", "netAmount1", int),
    ],
)
def test_a_column_for_each_id_becomes_a_series(store, load, table, name, time, id, number):
    rows = load(table, name)
    wanted = sorted((datetime.fromisoformat(row[time] + "Z"), number(row[id])) for row in rows)
    samples = store.series(table, id, wanted[0][0], wanted[-1][0])
    assert [(sample.time_at, sample.value) for sample in samples] == wanted
