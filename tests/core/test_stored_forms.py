"""Values come back from a SQLite file exactly, and their stored forms sort as they do."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from enum import StrEnum

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from state_store import Address, Block, Hex, Int256, Json, UInt256, connect, declare, to_hex


class Colour(StrEnum):
    RED = "red"
    GREEN = "green"


def integers(low, high):
    """Any of them, and often one next to a power of two, where a stored form changes length."""
    edges = {sign * 2**n + by for sign in (1, -1) for n in range(257) for by in (-1, 0, 1)}
    return st.integers(low, high) | st.sampled_from(sorted(n for n in edges if low <= n <= high))


TEXT = st.text(st.characters(codec="utf-8"), max_size=20)
ZONES = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
DECIMALS = st.builds(
    lambda digits, exponent: Decimal(f"{digits}E{exponent}"),
    st.integers(-200, 200) | st.integers(-(10**80), 10**80),
    st.integers(-3, 3) | st.integers(-900, 900),
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e308, 1e308) | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)
KEYS = {
    "str": (str, TEXT),
    "bytes": (bytes, st.binary(max_size=20)),
    "int": (int, integers(-(2**63), 2**63 - 1)),
    "UInt256": (UInt256, integers(0, 2**256 - 1)),
    "Int256": (Int256, integers(-(2**255), 2**255 - 1)),
    "Address": (Address, st.binary(min_size=20, max_size=20).map(to_hex)),
    "Hex": (Hex, st.binary(max_size=40).map(to_hex)),
}
ORDERED = KEYS | {
    "float": (float, st.floats(allow_nan=False)),
    "bool": (bool, st.booleans()),
    "Decimal": (Decimal, DECIMALS),
    "datetime": (datetime, st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=ZONES)),
    "enum": (Colour, st.sampled_from(Colour)),
}
TYPES = ORDERED | {"Json": (Json, JSON), "optional": (UInt256 | None, st.none() | integers(0, 9))}


def for_many_lists(name, path, id, check):
    """Call `check(store, table, values)` with each list of values as the store's only rows."""
    hint, strategy = TYPES[name]
    table = declare("item", id=id, fields={"n": int, "value": hint})
    with connect(path, [table]) as store:
        store.migrate()

        @settings(deadline=None, max_examples=50, database=None)
        @given(st.lists(strategy, min_size=1, max_size=30))
        def holds(values):
            store.revert_to(0)
            store.apply_block(Block(1), [table(n=n, value=v) for n, v in enumerate(values)])
            check(store, table, values)

        holds()


@pytest.mark.parametrize("name", TYPES)
def test_a_value_comes_back_exactly(name, path):
    def check(store, table, values):
        found = [row.value for row in store.scan(table)]
        assert found == values
        assert list(map(type, found)) == list(map(type, values))
        assert name != "datetime" or all(time.tzinfo is UTC for time in found)

    for_many_lists(name, path, ["n"], check)


@pytest.mark.parametrize("name", ORDERED)
def test_stored_forms_sort_and_tie_as_the_values_do(name, path):
    def check(store, table, values):
        with closing(sqlite3.connect(path)) as db:
            order = [n for (n,) in db.execute("SELECT n FROM state__item ORDER BY value, n")]
        assert order == sorted(range(len(values)), key=values.__getitem__)

    for_many_lists(name, path, ["n"], check)


@pytest.mark.parametrize("name", KEYS)
def test_keys_list_in_the_order_of_their_values(name, path):
    def check(store, table, values):
        assert [row.value for row in store.list_current(table).rows] == sorted(set(values))

    for_many_lists(name, path, ["value"], check)
