"""Series: off-chain samples in buckets."""

from datetime import UTC, datetime, timedelta, timezone
from math import nan
from random import Random
from typing import Any

import pytest

from state_store import InvalidValueError, Store
from state_store_conformance.stores import Stores
from state_store_conformance.tables import Price
from state_store_conformance.variants import case_keeping_all

MINUTE, HOUR, DAY = 60, 3600, 86_400


def _at(seconds: float) -> datetime:
    return datetime(2024, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def _sample(store: Store, *times: float) -> None:
    """Write one sample at each time, whose value is that time."""
    for seconds in times:
        store.upsert_time_rows(Price, {"eth": float(seconds)}, _at(seconds))


def _kept(store: Store, start: float = 0, end: float = 999 * DAY) -> list[float]:
    return [row.value for row in store.series(Price, "eth", _at(start), _at(end))]


def _value(row: Price | None) -> float | None:
    return None if row is None else row.value


@case_keeping_all(Price)
def a_bucket_ends_at_a_minute_and_keeps_its_latest_sample(store: Store) -> None:
    _sample(store, 10, 60, 59, 60.5, 170, 130)
    assert _kept(store) == [60, 60.5, 170]
    assert _kept(store, 60.5, 170) == [60.5, 170]
    assert _kept(store, 61, 169) == []
    times = [row.time_at for row in store.series(Price, "eth", _at(0), _at(HOUR))]
    assert times == [_at(60), _at(60.5), _at(170)]


@case_keeping_all(Price)
def the_later_write_wins_a_tie_whatever_its_time_zone(store: Store) -> None:
    store.upsert_time_rows(Price, {"eth": 2.0, "btc": 3.0}, _at(30))
    store.upsert_time_rows(Price, {"eth": 1.0}, _at(30).astimezone(timezone(timedelta(hours=9))))
    (row,) = store.series(Price, "eth", _at(0), _at(60))
    assert (row.id, row.value, row.time_at.utcoffset()) == ("eth", 1.0, timedelta(0))
    assert [_value(store.get_current(Price, id)) for id in ("eth", "btc", "x")] == [1.0, 3.0, None]


@case_keeping_all(Price)
def a_late_sample_never_replaces_a_newer_current_value(store: Store, stores: Stores) -> None:
    _sample(store, 590, 100, 580)
    store = stores.reopen(store, Price)
    assert _value(store.get_current(Price, "eth")) == 590
    assert _kept(store) == [100, 590]


@case_keeping_all(Price)
def get_bucket_rounds_up_and_get_as_of_never_sees_the_future(store: Store) -> None:
    _sample(store, 50, 110, 300)
    times = [0, 1, 50, 60, 61, 110, 240, 241, 300, DAY]
    buckets = [_value(store.get_bucket(Price, "eth", _at(time))) for time in times]
    as_of = [_value(store.get_as_of(Price, "eth", _at(time))) for time in times]
    assert buckets == [None, 50, 50, 50, 110, 110, 110, 300, 300, 300]
    assert as_of == [None, None, 50, 50, 50, 110, 110, 110, 300, 300]


@case_keeping_all(Price)
def samples_in_any_order_leave_the_same_series(store: Store) -> None:
    times = list(range(20, 601, 20))
    Random(0).shuffle(times)
    _sample(store, *times)
    assert _kept(store) == list(range(60, 601, 60))


@case_keeping_all(Price)
def compacting_coarsens_to_hours_after_a_week_and_to_days_after_ninety(store: Store) -> None:
    ancient = [HOUR, 5 * HOUR, DAY, DAY + MINUTE]
    old = [50 * DAY + offset for offset in (MINUTE, 30 * MINUTE, HOUR + MINUTE, 2 * HOUR)]
    recent = [99 * DAY + MINUTE, 99 * DAY + 2 * MINUTE]
    _sample(store, *ancient, *old, *recent)
    store.upsert_time_rows(Price, {"btc": 1.0}, _at(HOUR))
    assert store.compact(now=_at(100 * DAY)) == 4
    assert _kept(store) == [DAY, DAY + MINUTE, old[1], old[3], *recent]
    assert store.compact(now=_at(100 * DAY)) == 0
    assert _value(store.get_as_of(Price, "eth", _at(old[2]))) == old[1]
    assert _value(store.get_as_of(Price, "eth", _at(5 * HOUR))) is None
    assert [_value(store.get_current(Price, id)) for id in ("eth", "btc")] == [recent[1], 1.0]


@case_keeping_all(Price)
def a_bad_sample_or_a_naive_time_refuses_the_whole_write(store: Store) -> None:
    writes: list[Any] = [
        ({"eth": 1.0, "btc": nan}, _at(0)),
        ({"eth": 1.0, 5: 1.0}, _at(0)),
        ({"eth": 1.0}, datetime(2024, 1, 1)),
    ]
    for values, time_at in writes:
        with pytest.raises(InvalidValueError):
            store.upsert_time_rows(Price, values, time_at)
    assert store.get_current(Price, "eth") is None
