"""The example, on a day of a real pool, against the minute bars of the data's publisher."""

import csv
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from examples import uniswap
from examples.uniswap import POOL, Pool, Swap
from state_store import connect


def run_example(file, path):
    command = [sys.executable, uniswap.__file__, "--store", path, file]
    return subprocess.check_output(command, text=True).splitlines()


def lines_of(file):
    with file.open(newline="") as text:
        return list(csv.DictReader(text))


@pytest.fixture(scope="module")
def folder(data):
    return data / "univ3-eth"


@pytest.fixture(scope="module")
def store(folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("uniswap") / "pool.db"
    run_example(folder / "events.csv", path)
    with connect(path, [Swap, Pool], read_only=True) as store:
        yield store


@pytest.fixture(scope="module")
def swaps(folder):
    return [line for line in lines_of(folder / "events.csv") if line["tx_type"] == "SWAP"]


@pytest.fixture(scope="module")
def bars(folder, swaps):
    """The bars of the minutes with swaps, by the time at which each begins."""
    minutes = {line["block_timestamp"][:16] for line in swaps}
    assert len(minutes) == 1408
    bars = {bar["timestamp"][:16]: bar for bar in lines_of(folder / "minutes.csv")}
    return {datetime.fromisoformat(minute + "Z"): bars[minute] for minute in minutes}


def test_the_pool_at_the_end_of_each_minute_equals_the_bar(store, bars):
    for minute, bar in bars.items():
        pool = store.get_as_of(Pool, POOL, minute + timedelta(seconds=59))
        assert pool.tick == float(bar["closeTick"]), minute
        assert pool.liquidity == int(bar["currentLiquidity"]), minute


def test_the_swaps_of_each_minute_add_up_to_the_bar(store, bars):
    net0, net1 = Counter(), Counter()
    for block, swap in store.events(Swap):
        minute = datetime.fromtimestamp(block.timestamp, UTC).replace(second=0)
        net0[minute] += swap.amount0
        net1[minute] += swap.amount1
    assert net0 == {minute: int(bar["netAmount0"]) for minute, bar in bars.items()}
    assert net1 == {minute: int(bar["netAmount1"]) for minute, bar in bars.items()}


def test_a_senders_swaps_come_back_in_chain_order(store, swaps):
    sender = swaps[0]["sender"]
    found = store.events(Swap, where={"sender": sender})
    assert [(block.number, swap.log_index) for block, swap in found] == [
        (int(line["block_number"]), int(line["log_index"]))
        for line in swaps
        if line["sender"] == sender
    ]


def test_it_prints_every_hour_and_a_second_run_adds_nothing(folder, path):
    output = run_example(folder / "events.csv", path)
    assert output[0].startswith("6,046 swaps")
    assert len(output) == 1 + 24
    assert run_example(folder / "events.csv", path) == output
