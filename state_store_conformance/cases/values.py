"""Types, their limits, and the order of keys."""

import json
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from enum import StrEnum
from itertools import pairwise
from math import copysign, inf, nan
from random import Random
from types import GenericAlias
from typing import Any, get_type_hints
from unittest.mock import patch

import pytest

from state_store import (
    Address,
    BigInt,
    Delete,
    Entity,
    Hex,
    Indexed,
    Int256,
    InvalidValueError,
    Json,
    Key,
    OversizedBlockWarning,
    Record,
    Store,
    UInt256,
    declare,
    to_dict,
)
from state_store_conformance.checks import feed
from state_store_conformance.stores import Stores
from state_store_conformance.tables import block
from state_store_conformance.variants import case_keeping_all, heavy_case

CHECKSUMMED = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"
TEXTS = ["", "a\0b", "a\0c", "\u2028", "\U0001f600", "'\"; --", "$set", " a ", "007", "\\x00"]


class Side(StrEnum):
    BUY = "buy"
    SELL = "sell"


class Sample(Entity):
    id: Key[int]
    text: str | None = None
    blob: bytes | None = None
    whole: int | None = None
    real: float | None = None
    flag: bool | None = None
    exact: Decimal | None = None
    moment: datetime | None = None
    unsigned: UInt256 | None = None
    signed: Int256 | None = None
    big: BigInt | None = None
    address: Address | None = None
    digest: Hex | None = None
    side: Side | None = None
    document: Json | None = None
    route: list[int] | None = None


class Tagged(Entity):
    name: Key[str]
    tag: Indexed[str]
    note: str = ""


ACCEPTED: dict[str, list[Any]] = {
    "text": TEXTS,
    "blob": [b"", b"\0", b"\0\0", bytes(range(256))],
    "whole": [0, -(2**63), 2**63 - 1, 10**18, 2**53 + 1],
    "real": [0.0, 0.1, 1.0, 5e-324, 1.7976931348623157e308, -1 / 3, 2.0**63, inf, -inf],
    "flag": [True, False],
    "exact": [Decimal(text) for text in ("0", "-0.1", "1e-40", "1" * 60 + ".25", "1e40")],
    "moment": [
        datetime(2024, 2, 29, 23, 59, 59, 999_999, UTC),
        datetime(1969, 12, 31, 0, 0, 0, 1, UTC),
        datetime(9999, 1, 1, 0, 0, 0, 1, UTC),
        datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=5, minutes=45))),
    ],
    "unsigned": [0, 2**64, 2**256 - 1],
    "signed": [-(2**255), -1, 0, 2**255 - 1],
    "big": [1 - 2**1000, -1, 0, 2**256, 2**1000 - 1],
    "route": [[], [3, 1, 3]],
    "address": ["0x" + "00" * 20, CHECKSUMMED.lower()],
    "digest": ["0x", "0x00", "0x00ff"],
    "side": list(Side),
    "document": [{}, [], "", 0, False, {"a.b": [None, 1.5, 2**200], "$c": {"": "x\0\u2028"}}],
}

REFUSED: dict[str, list[Any]] = {
    "id": [None, "1", True],
    "text": [5, b"a", "\ud800"],
    "blob": ["a", 5],
    "whole": [2**63, -(2**63) - 1, 1.5, "1", True],
    "real": [nan, "1.0"],
    "flag": [1, "true"],
    "exact": [Decimal("NaN"), 0.1],
    "moment": [datetime(2024, 1, 1), "2024-01-01"],
    "unsigned": [-1, 2**256, 1.0],
    "signed": [2**255, -(2**255) - 1],
    "big": [2**1000, -(2**1000), 10**5000, 1.0, True],
    "route": [1, "1", b"1", {1}, [None], [[1]], [1, True], [2**63], [2**62] * 2**19],
    "address": ["0x1234", "0x" + "zz" * 20, b"\0" * 21, 5],
    "digest": ["0xzz", 5],
    "side": ["hold", 1],
    "document": [{"a": {1}}, [nan], {1: "a"}],
}


@case_keeping_all(Sample)
def every_type_comes_back_exactly_as_it_was_written(store: Store, stores: Stores) -> None:
    written = [{field: value} for field, values in ACCEPTED.items() for value in values]
    rows = [Sample(id=index, **fields) for index, fields in enumerate([*written, {}])]
    store.apply_block(block(1), rows)
    store = stores.reopen(store, Sample)
    for found in list(store.scan(Sample)), store.get_many(Sample, range(len(rows)), 1):
        assert found == rows
        for row, fields in zip(found, written, strict=False):
            for field, value in fields.items():
                assert type(getattr(row, field)) is type(value), field


@case_keeping_all(Sample)
def negative_zero_is_stored_as_zero(store: Store) -> None:
    store.apply_block(block(1), [Sample(id=1, real=-0.0)])
    assert [copysign(1, row.real) for row in store.scan(Sample) if row.real == 0] == [1]


@case_keeping_all(Sample)
def a_wrong_type_or_range_is_refused_by_name_before_anything_is_written(store: Store) -> None:
    for field, values in REFUSED.items():
        for value in values:
            fields: dict[str, Any] = {"id": 2, field: value}
            with pytest.raises(InvalidValueError) as caught:
                store.apply_block(block(1), [Sample(id=1), Sample(**fields)])
            assert "sample" in str(caught.value).lower()
            assert field in str(caught.value)
    with pytest.raises(InvalidValueError, match="-12345"):
        store.apply_block(block(1), [Sample(id=1, unsigned=-12345)])
    assert (store.tip(), store.get_current(Sample, 1)) == (None, None)


@case_keeping_all()
def keys_sort_by_value_or_by_bytes(stores: Stores) -> None:
    ascending: list[tuple[Any, list[Any]]] = [
        (str, ["", "B", "_", "a", "a\0b", "a\0c", "a ", "é", "\u2028", "\ufffd", "\U0001f600"]),
        (bytes, [b"", b"\0", b"\0\0", b"\0\xff", b"\x01", b"\xff", b"\xff\0"]),
        (int, [-(2**63), -10, -9, 0, 9, 10, 2**53, 2**53 + 1, 2**63 - 1]),
        (UInt256, [0, 9, 10, 255, 256, 2**64, 2**255, 2**256 - 1]),
        (Int256, [-(2**255), -257, -256, -1, 0, 9, 10, 2**255 - 1]),
        (BigInt, [1 - 2**1000, -(2**256), -1, 0, 255, 256, 2**999, 2**1000 - 1]),
        (bool, [False, True]),
        (Side, [Side.BUY, Side.SELL]),
        (datetime, sorted(ACCEPTED["moment"])),
        (Address, ["0x" + byte * 20 for byte in ("00", "09", "a0", "ff")]),
        (Hex, ["0x", "0x00", "0x0000", "0x00ff", "0x01", "0xff"]),
    ]
    tables: list[Any] = [
        declare(f"keyed_{index}", id=["id"], fields={"id": kind})
        for index, (kind, _) in enumerate(ascending)
    ]
    store = stores.open(*tables)
    expected = {table: keys for table, (_, keys) in zip(tables, ascending, strict=True)}
    store.apply_block(
        block(1), [table(id=key) for table in tables for key in expected[table][::-1]]
    )
    for table, keys in expected.items():
        assert [row.id for row in store.scan(table, 1)] == keys
        assert [row.id for row in store.list_current(table, reverse=True).rows] == keys[::-1]
        for key, following in pairwise(keys):
            assert list(store.list_current(table, after=key, limit=1).rows) == [table(id=following)]


@case_keeping_all(Sample)
def wide_integers_and_decimals_sum_exactly(store: Store) -> None:
    numbers = [-(2**255), -1, 9, 10, 2**255 - 1]
    exact = Decimal("1" * 40 + ".1")
    store.apply_block(
        block(1),
        [Sample(id=i, signed=n, big=2**1000 - 1, exact=exact) for i, n in enumerate(numbers)],
    )
    assert store.at().sum(Sample, "signed") == 17
    assert store.at().sum(Sample, "big") == 5 * (2**1000 - 1)
    assert store.at().sum(Sample, "exact") == Decimal("5" * 40 + ".5")


@case_keeping_all()
def every_spelling_of_an_address_is_one_key_and_text_keeps_its_case(stores: Stores) -> None:
    table: Any = declare("owner", id=["who"], fields={"who": Address, "code": Hex})
    store = stores.open(table, Tagged)
    spellings = [CHECKSUMMED, CHECKSUMMED.lower(), bytes.fromhex(CHECKSUMMED[2:])]
    canonical = (CHECKSUMMED.lower(), "0xabcd")
    with store.block(block(1)) as state:
        for spelling, code in zip(spellings, ["0xabcd", b"\xab\xcd", "0xABcd"], strict=True):
            state.set(table(who=spelling, code=code))
            row: Any = state.get(table, CHECKSUMMED)
            assert (row.who, row.code) == canonical
        state.set(Tagged(name="a", tag="lower"))
        state.set(Tagged(name="A", tag="upper"))
    found: list[Any] = store.get_many(table, spellings)
    assert [(row.who, row.code) for row in found] == [canonical] * 3
    assert store.at().count(table) == 1
    assert [row.tag for row in store.scan(Tagged)] == ["upper", "lower"]


@case_keeping_all(Tagged)
def keys_and_indexed_values_work_up_to_their_limit_and_are_refused_above(store: Store) -> None:
    noise = Random(0).randbytes(50_000).hex()
    for text in noise, noise[:1025], "é" * 513:
        for fields in {"name": text, "tag": ""}, {"name": "", "tag": text}:
            with pytest.raises(InvalidValueError):
                store.apply_block(block(1), [Tagged(**fields)])
    with pytest.raises(InvalidValueError):
        store.apply_block(block(1), [Tagged(name="", tag="", note="x" * (4 * 2**20 + 1))])
    row = Tagged(name=noise[:1024], tag=noise[-1024:], note=noise)
    store.apply_block(block(1), [row])
    assert store.get_current(Tagged, row.name) == row


@case_keeping_all()
def values_share_the_room_of_an_index_beside_the_longest_key(stores: Stores) -> None:
    noise = Random(0).randbytes(1024).hex()
    fields: dict[str, Any] = {"id": str, "a": str, "b": bytes, "n": BigInt}
    table: Any = declare("packed", id=["id"], fields=fields, indexes=[("a", "b", "n", "_block")])
    store, share = stores.open(table), (1024 - 126) // 2
    fitting = {
        "id": noise[:1024],
        "a": noise[-share:],
        "b": Random(1).randbytes(share),
        "n": 3**630,
    }
    for longer in {"a": "a" * (share + 1)}, {"b": bytes(share + 1)}:
        with pytest.raises(InvalidValueError, match=r"449 bytes, to fit in the index on \(a, b"):
            store.apply_block(block(1), [table(**fitting | longer)])
    row = table(**fitting)
    store.apply_blocks([(block(1), [row]), (block(2), [Delete(table, row.id)])])
    assert store.find(table, {"a": row.a, "b": row.b}, at=1).rows == [row]


@case_keeping_all()
def lists_of_every_type_come_back_exactly(stores: Stores) -> None:
    hints = get_type_hints(Sample, include_extras=True)
    items = {name: values for name, values in ACCEPTED.items() if name not in ("document", "route")}
    fields = {name: GenericAlias(list, hints[name]) for name in items}
    table: Any = declare("lists", id=["id"], fields={"id": int, **fields})
    rows = [
        table(id=0, **{name: [] for name in items}),
        table(id=1, **{name: [None, *values, None, *values] for name, values in items.items()}),
    ]
    stores.open(table).apply_block(block(1), rows)
    store, revived = stores.open(table), stores.connect()
    assert list(store.scan(table)) == store.get_many(table, [0, 1], 1) == rows
    found = store.get_current(table, 1)
    for name, values in items.items():
        assert type(getattr(found, name)[1]) is type(values[0]), name
    assert list(map(to_dict, revived.scan(revived.entities["lists"]))) == list(map(to_dict, rows))
    assert stores.asynchronous or store.verify() == []


@case_keeping_all()
def flags_enums_and_times_are_keys_through_diffs_reverts_and_prunes(stores: Stores) -> None:
    early, late = ACCEPTED["moment"][1], ACCEPTED["moment"][0]
    keys: list[tuple[dict[str, Any], Any, Any]] = [
        ({"a": bool}, False, True),
        ({"a": Side}, Side.BUY, Side.SELL),
        ({"a": datetime}, early, late),
        ({"a": bool, "b": Side, "c": datetime}, (False, Side.SELL, late), (True, Side.BUY, early)),
    ]
    for id, low, high in keys:
        table: Any = declare("keyed", id=list(id), fields={**id, "n": int})
        record: Any = declare("noted", id=list(id), fields={**id, "n": int}, kind=Record)
        first, second = (
            dict(zip(id, it if len(id) > 1 else [it], strict=True)) for it in (low, high)
        )
        store = stores.open(table, record, retention=2, finality_depth=2)
        store.apply_block(block(1), [table(**first, n=1), table(**second, n=1)])
        store.apply_block(block(2), [Delete(table, low), table(**second, n=2)])
        assert repr([change.key for change in store.diff(table, 1, 2)]) == repr([low, high])
        assert store.find(table, at=1, after=store.find(table, at=1, limit=1).next).rows == [
            table(**second, n=1)
        ]
        store.revert_to(1)
        assert store.get_many(table, [high, low]) == [table(**second, n=1), table(**first, n=1)]
        store.apply_blocks((block(n), [table(**first, n=n)]) for n in range(2, 9))
        store.prune()
        assert [version.row.n for version in store.history(table, low)] == [6, 7, 8]
        store.upsert_rows([record(**first, n=1), record(**second, n=2)])
        store.delete_rows(record, [high])
        assert store.get_many(record, [low, high]) == [record(**first, n=1), None]
        assert stores.asynchronous or store.verify() == []
        store.drop()


@case_keeping_all(Sample)
def a_list_is_copied_as_it_is_written_and_as_it_is_read(store: Store) -> None:
    seen = []

    def tamper(row: Any) -> None:
        seen.append(list(row.route))
        row.route.append(2)

    def handler(state: Any, first: bool) -> None:
        if first:
            state.set(row := Sample(id=1, route=[1]))
            tamper(row)
        tamper(state.get(Sample, 1))
        tamper(state.find(Sample, {"id": 1}).rows[0])

    store.process([(block(1), True), (block(2), False)], handler)
    for _ in range(2):
        tamper(store.get_current(Sample, 1))
        tamper(store.get_as_of(Sample, 1, 1))
    assert seen == [[1]] * 9


@contextmanager
def _local_time_zone(name: str) -> Iterator[None]:
    if sys.platform == "win32":
        pytest.skip("the local time zone of a running process cannot be changed on Windows")
    try:
        with patch.dict(os.environ, TZ=name):
            time.tzset()
            yield
    finally:
        time.tzset()


@case_keeping_all()
def a_row_is_the_same_under_any_local_time_zone(stores: Stores) -> None:
    moment = datetime(2024, 3, 10, 2, 30, 0, 5, timezone(timedelta(hours=-8)))
    row = Sample(id=1, moment=moment)
    with _local_time_zone("EAST-13"):
        store = stores.open(Sample)
        with store.block(block(1)) as state:
            state.set(row)
            in_handler = state.get(Sample, 1)
        committed = store.get_current(Sample, 1)
    with _local_time_zone("WEST+9:30"):
        reopened = stores.reopen(store, Sample).get_current(Sample, 1)
    assert in_handler == committed == reopened == row
    assert repr(in_handler) == repr(committed) == repr(reopened)


@case_keeping_all(Sample)
def changing_a_json_value_changes_nothing_stored_or_cached(store: Store) -> None:
    seen = []

    def tamper(row: Any) -> None:
        seen.append(list(row.document["items"]))
        row.document["items"].append("tampered")

    def handler(state: Any, first: bool) -> None:
        if first:
            row = Sample(id=1, document={"items": [1]})
            state.set(row)
            tamper(row)
        tamper(state.get(Sample, 1))
        tamper(state.list(Sample).rows[0])

    store.process([(block(1), True), (block(2), False)], handler)
    tamper(store.get_current(Sample, 1))
    store.process([(block(3), False)], handler)
    tamper(store.get_current(Sample, 1))
    assert seen == [[1]] * 9


@case_keeping_all(Sample)
def a_stored_row_converts_to_json_without_loss(store: Store) -> None:
    fields = {field: values[-1] for field, values in ACCEPTED.items() if field != "real"}
    store.apply_block(block(1), [Sample(id=1, **fields)])
    (row,) = store.scan(Sample)
    plain = json.loads(json.dumps(to_dict(row), allow_nan=False))
    assert (plain["unsigned"], plain["side"]) == (str(2**256 - 1), "sell")
    document = {"at": [2**53 - 1, -(2**53), True, 1e300]}
    plain = to_dict(Sample(id=1, document=document))
    assert plain["document"] == {"at": [2**53 - 1, str(-(2**53)), True, 1e300]}


@heavy_case()
def a_block_of_seventy_thousand_wide_rows_is_one_commit(stores: Stores) -> None:
    columns = {f"column_{index}": index for index in range(39)}
    table: Any = declare("wide", id=["id"], fields=dict.fromkeys(["id", *columns], int))
    store = stores.open(table)
    rows = [table(id=index, **columns) for index in range(70_000)]
    with warnings.catch_warnings(action="ignore", category=OversizedBlockWarning):
        store.apply_block(block(1), rows)
    assert len(feed(store)) == 1
    fetched = store.get_many(table, range(70_000))
    assert sum(found == row for found, row in zip(fetched, rows, strict=True)) == 70_000
