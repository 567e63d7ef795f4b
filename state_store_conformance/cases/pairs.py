"""`get_many_as_of`, which reads many keys, each at a block or a time of its own."""

from datetime import datetime
from typing import Any

import pytest

from state_store import (
    BlockNotCoveredError,
    BlockNotRetainedError,
    InvalidValueError,
    NoSuchBlockError,
    Store,
)
from state_store_conformance.checks import amount_of
from state_store_conformance.probe import StorageProbe
from state_store_conformance.tables import (
    Account,
    Allowance,
    Label,
    Price,
    Transfer,
    block,
    count_up,
    hash_of,
    put,
    remove,
    time_of,
    transfer,
)
from state_store_conformance.variants import case_keeping_all, heavy_case


@case_keeping_all(Account)
def each_pair_is_read_at_its_own_height_hash_or_time(store: Store) -> None:
    assert store.get_many_as_of(Account, []) == []
    store.apply_blocks(
        [
            (block(2), [put("a", 2)]),
            (block(4), [put("a", 4), put("b", 40)]),
            (block(6), [remove("a")]),
            (block(8), [put("a", 8)]),
        ]
    )
    expected: list[tuple[str, Any, int | None]] = [
        ("a", 8, 8),
        ("a", 3, 2),
        ("b", 3, None),
        ("a", 7, None),
        ("a", 3, 2),
        ("absent", 8, None),
        ("a", hash_of(4), 4),
        ("a", bytes.fromhex(hash_of(2)[2:]), 2),
        ("a", time_of(4), 4),
        ("a", time_of(4, plus=-0.5), 2),
        ("b", time_of(8), 40),
    ]
    rows = store.get_many_as_of(Account, ((key, at) for key, at, _ in expected))
    assert [amount_of(row) for row in rows] == [amount for *_, amount in expected]


@case_keeping_all(Allowance, Transfer)
def pairs_may_have_compound_keys_or_name_events(store: Store) -> None:
    rows: list[Any] = [Allowance(owner="a", slot=height % 2, amount=height) for height in range(4)]
    store.apply_blocks([(block(n), [row, transfer(n % 2, amount=n)]) for n, row in enumerate(rows)])
    pairs = [(("a", 1), 0), (("a", 1), 2), (("a", 0), 2), (("a", 1), 3)]
    assert store.get_many_as_of(Allowance, pairs) == [None, *rows[1:]]
    events = store.get_many_as_of(Transfer, [(1, 0), (1, 2), (1, 3)])
    assert events == [None, transfer(1, amount=1), transfer(1, amount=3)]


@case_keeping_all(Price)
def a_pair_of_a_series_never_sees_a_later_sample_in_its_bucket(store: Store) -> None:
    for seconds in 50, 110, 300:
        store.upsert_time_rows(Price, {"eth": seconds, "btc": -seconds}, time_of(0, seconds))
    expected = [
        ("eth", 49, None),
        ("eth", 50, 50),
        ("btc", 109.5, -50),
        ("eth", 110, 110),
        ("btc", 299, -110),
        ("eth", 10**6, 300),
        ("absent", 300, None),
    ]
    rows = store.get_many_as_of(Price, [(id, time_of(0, seconds)) for id, seconds, _ in expected])
    assert [row and row.value for row in rows] == [value for *_, value in expected]


@case_keeping_all(Account, Label, Price, retention=3, finality_depth=1)
def one_bad_pair_refuses_them_all_as_get_as_of_would(store: Store) -> None:
    count_up(store, range(1, 10))
    pairs: list[tuple[Any, type[Exception]]] = [
        (("k", 10), BlockNotCoveredError),
        (("k", time_of(10)), BlockNotCoveredError),
        (("k", 5), BlockNotRetainedError),
        (("k", hash_of(5)), BlockNotRetainedError),
        (("k", time_of(5)), BlockNotRetainedError),
        (("k", hash_of(8, branch=1)), NoSuchBlockError),
        *(
            (("k", at), InvalidValueError)
            for at in (-1, None, 8.0, True, [8], datetime(2024, 1, 1))
        ),
        *((pair, InvalidValueError) for pair in ((5, 8), ("k",), ("k", 8, 9), "k8", None)),
    ]
    for pair, error in pairs:
        with pytest.raises(error):
            store.get_many_as_of(Account, [("k", 7), pair, ("k", 9)])
    for table, at in (Label, 9), (Price, 9), (Price, datetime(2024, 1, 1)):
        with pytest.raises(InvalidValueError):
            store.get_many_as_of(table, [("k", at)])


@heavy_case(Account, Price)
def hundreds_of_pairs_take_a_few_requests(store: Store, probe: StorageProbe) -> None:
    store.apply_blocks([(block(h), [put(key, h) for key in "abcde"]) for h in range(100)])
    for minute in range(3):
        store.upsert_time_rows(Price, dict.fromkeys("abcde", minute), time_of(5 * minute))
    pairs = [(key, height) for key in "abcde" for height in range(0, 100, 3)]
    for spell in int, hash_of, time_of:
        probe.requests = probe.rows_read = 0
        rows = store.get_many_as_of(Account, [(key, spell(height)) for key, height in pairs])
        assert rows == [put(*pair) for pair in pairs]
        assert probe.requests <= 4
        assert probe.rows_read <= 2 * len(pairs)
    times = [(key, time_of(height)) for key, height in pairs]
    assert probe.reads(lambda: store.get_many_as_of(Price, times))[0] <= 4
