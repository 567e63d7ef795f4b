"""Five days of real minute prices, written in shuffled order and then compacted."""

import csv
import random
from datetime import UTC, datetime, timedelta

import pytest

from state_store import Key, Series, connect

HALF_MINUTE = timedelta(seconds=30)


class Price(Series):
    id: Key[str]
    value: float


def august(day, hour=0):
    return datetime(2023, 8, day, hour, tzinfo=UTC)


@pytest.fixture(scope="module")
def prices(data):
    with (data / "eth-price-minute" / "prices.csv").open(newline="") as text:
        lines = sorted(csv.DictReader(text), key=lambda line: line[""])  # the time has no name
    assert len(lines) == 7200
    return {
        datetime.fromisoformat(line.pop("") + "Z"): {id: float(it) for id, it in line.items()}
        for line in lines
    }


def assert_keeps(store, prices, kept):
    """The store has the samples at the times `kept`, and answers every minute from them."""
    for id in "WETH", "USDC":
        samples = {time: Price(id=id, time_at=time, value=prices[time][id]) for time in kept}
        assert list(store.series(Price, id, min(prices), max(prices))) == list(samples.values())
        assert store.get_current(Price, id) == samples[max(prices)]
        newest = None
        for time in prices:
            assert store.get_as_of(Price, id, time - HALF_MINUTE) == newest
            newest = samples.get(time, newest)
            assert store.get_as_of(Price, id, time) == newest
            assert store.get_bucket(Price, id, time - HALF_MINUTE) == newest


def test_shuffled_prices_read_back_before_and_after_compaction(prices, path):
    times = random.Random(1).sample(list(prices), len(prices))
    with connect(path, [Price]) as store:
        store.migrate()
        for time in times[:200]:
            store.upsert_time_rows(Price, prices[time], time)
        for start in range(200, len(times), 100):
            store.upsert_rows(
                Price(id=id, time_at=time, value=value)
                for time in times[start : start + 100]
                for id, value in prices[time].items()
            )
        assert_keeps(store, prices, list(prices))

        hourly = [time for time in prices if time > august(16, 12) or time.minute == 0]
        assert store.compact(august(16, 12) + timedelta(days=7)) == 2 * (7200 - len(hourly))
        assert_keeps(store, prices, hourly)

        # The last hour ends at midnight, after the last sample, which stands for it.
        daily = [august(13), august(14), august(15)]
        daily += [time for time in prices if time > august(15) and time.minute == 0]
        store.compact(august(15) + timedelta(days=90))
        assert_keeps(store, prices, [*daily, max(prices)])
