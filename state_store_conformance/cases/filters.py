"""What each filter and order of `find` means, and which ones are refused."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from enum import StrEnum
from functools import partial
from typing import Any

import pytest

from state_store import (
    Address,
    BigInt,
    Block,
    Entity,
    Hex,
    InvalidValueError,
    Json,
    Key,
    NoSuchBlockError,
    Store,
    UInt256,
    declare,
)
from state_store.limits import (
    MAX_FILTER_DEPTH,
    MAX_FILTER_TERMS,
    MAX_FILTER_VALUES,
    MAX_ORDER_FIELDS,
    MAX_PAGE,
    MAX_VALUE_BYTES,
)
from state_store_conformance.probe import StorageProbe
from state_store_conformance.searches import ON_TEXT, Search, check_search, fields_of
from state_store_conformance.stores import Stores
from state_store_conformance.tables import Account, Label, Transfer, block, put, time_of, transfer
from state_store_conformance.variants import case_keeping_all, heavy_case


class Side(StrEnum):
    SELL = "sell"
    BUY = "buy"
    BURN = "Burn"


class Mixed(Entity):
    id: Key[int]
    number: int | None = None
    text: str | None = None
    data: Hex | None = None
    side: Side | None = None
    tags: list[str] | None = None
    document: Json | None = None


_EAST = timezone(timedelta(hours=9))
#: Each type that has an order, with values that a careless stored form would put out of it.
_ORDERED: dict[str, tuple[Any, list[Any]]] = {
    "small": (int, [2**63 - 1, -(2**63), 2**53, 2**53 + 1, -1]),
    "unsigned": (UInt256, [256, 0, 2**256 - 1, 255]),
    "big": (BigInt, [-256, 2**900, -(2**900), 0, -255]),
    "real": (float, [0.1, -1e300, 0.0, 5e-324, 0.1 + 2**-56]),
    "exact": (Decimal, [Decimal(it) for it in ("10", "-0.5", "9.99", "1e-40", "-0.55")]),
    "flag": (bool, [True, False]),
    "text": (str, ["a", "", "B", "a ", "é", "\uffff", "\U0001f600", "a\0"]),
    "data": (bytes, [b"\xff", b"", b"\x00\x01", b"\x00", b"\x7f\xff"]),
    "hex": (Hex, ["0xff", "0x", "0x0001", "0x00", "0x7fff"]),
    "address": (Address, ["0x" + byte * 20 for byte in ("a0", "0f", "ff")]),
    "side": (Side, list(Side)),
    "time": (
        datetime,
        [time_of(0, 1e-6), datetime(1969, 1, 1, tzinfo=UTC), time_of(0).astimezone(_EAST)],
    ),
}


def _equalities(name: str, values: list[Any]) -> Iterator[Search]:
    for value in *values, None:
        yield Search({name: value})
    for lookup, given in [("ne", values[0]), ("in", [values[1], None]), ("not_in", values[:2])]:
        yield Search({f"{name}__{lookup}": given})


def _check_table(
    stores: Stores,
    columns: dict[str, tuple[Any, list[Any]]],
    searches: list[Search],
    *,
    indexed: bool,
) -> None:
    """Check searches of a table with these types and values: now, and then as a past block."""
    fields = {"id": int} | {name: hint | None for name, (hint, _) in columns.items()}
    table = declare("sample", id=["id"], fields=fields)
    # Each column has all its values, a null, and its first value once more.
    cycles = {name: [*values, None] for name, (_, values) in columns.items()}
    rows = [
        {"id": id} | {name: values[id % len(values)] for name, values in cycles.items()}
        for id in range(max(map(len, cycles.values())) + 1)
    ]
    store = stores.open(table)
    store.apply_block(block(1), [table(**row) for row in rows])
    for search in searches:
        check_search(store.find, table, rows, search)
    store.apply_block(block(2), [table(id=id) for id in range(0, len(rows), 2)])
    if indexed:
        table = declare("sample", id=["id"], fields=fields, indexes=[(it,) for it in columns])
        store = stores.reopen(store, table)
    for search in searches:
        check_search(partial(store.find, at=1), table, rows, search)


def _ids(store: Store, where: Any, order_by: Any = ()) -> list[int]:
    return [row.id for row in store.find(Mixed, where, order_by=order_by).rows]


@heavy_case()
def every_type_compares_and_sorts_as_in_python_with_an_index_or_without(stores: Stores) -> None:
    searches: list[Search] = []
    for name, (_, values) in _ORDERED.items():
        searches += _equalities(name, values)
        searches += [Search({f"{name}__{it}": values[0]}) for it in ("gt", "lte")]
        searches += [Search({f"{name}__{it}": values[-1]}) for it in ("gte", "lt")]
        searches += [Search({}, [sign + name], 4) for sign in ("", "-")]
    _check_table(stores, _ORDERED, searches, indexed=True)


@heavy_case()
def text_is_searched_letter_for_letter_and_no_sign_is_a_wildcard(stores: Stores) -> None:
    texts = [
        "",
        "100%",
        "1000",
        "a_c",
        "abc",
        "ABC",
        "a\\c",
        "a.c*",
        "it's",
        "Éa",
        "éA",
        "a\n",
        "a\0c",
        "Straße",
        "ΣΑΣ",
        "\U0010ffffz",
    ]
    parts = ["", "%", "_", "\\", ".c*", "'", "a", "C", "é", "\0", "SSE", "σ", "\U0010ffff"]  # noqa: RUF001
    searches = [Search({f"text__{lookup}": part}) for lookup in ON_TEXT for part in parts]
    searches += [Search({"not": {f"text__{lookup}": "a"}}) for lookup in ON_TEXT]
    _check_table(stores, {"text": (str, texts)}, searches, indexed=True)


@heavy_case()
def bytes_hex_and_enums_are_searched_by_their_parts(stores: Stores) -> None:
    columns: dict[str, tuple[Any, list[Any]]] = {
        "data": (bytes, [b"", b"\xff", b"\xff\xff\x00", b"\x00\xff", b"%", b"\x0f\xf0"]),
        "hex": (Hex, ["0x", "0xab", "0xabcd", "0xac", "0x0abc"]),
        "side": (Side, list(Side)),
    }
    searches = [
        Search({f"data__{lookup}": part})
        for lookup in ON_TEXT[:3]
        for part in (b"", b"\xff", b"\x00", b"%")
    ]
    searches += [Search({"hex__startswith": part}) for part in ("0x", "0xa", "0xab", "0xabc")]
    searches += [Search({f"hex__{it}": part}) for it in ON_TEXT[1:3] for part in ("c", "cd", "bc")]
    searches += [Search({"hex__istartswith": "0xAB"}), Search({"hex__icontains": "BCD"})]
    searches += [Search({f"side__{lookup}": part}) for lookup in ON_TEXT for part in ("bu", "L")]
    _check_table(stores, columns, searches, indexed=True)


@heavy_case()
def lists_and_json_are_compared_whole_and_a_list_contains_items(stores: Stores) -> None:
    columns: dict[str, tuple[Any, list[Any]]] = {
        "words": (list[str], [["a", "b"], ["b", "a"], [], ["ab"], ["a", "a"], [""], ["é", "%"]]),
        "numbers": (list[BigInt | None], [[1, None], [256], [-1, 1, 2, 3, 4, 5], [None], []]),
        "document": (Json, [{"a": 1, "b": [None]}, [1, 2], "1", 1, {}, {"a": "é"}]),
    }
    searches = [it for name, (_, values) in columns.items() for it in _equalities(name, values)]
    searches += [Search({"document": {"b": [None], "a": 1.0}})]
    items: dict[str, list[list[Any]]] = {
        "words": [[], ["a"], ["b", "a"], ["a", "a"], [""], ["%"], ["a", "c"]],
        "numbers": [[None], [1], [0], [5, 4, 3, 2, 1], [1, 2, 3, 4, 6]],
    }
    for name, lists in items.items():
        searches += [Search({f"{name}__contains": it}) for it in lists]
        searches += [Search({"not": {f"{name}__contains": lists[1]}})]
    _check_table(stores, columns, searches, indexed=False)


@case_keeping_all()
def a_value_in_a_filter_may_be_spelt_in_any_way_that_a_row_takes(stores: Stores) -> None:
    fields = {"id": int, "exact": Decimal, "real": float, "data": Hex, "side": Side, "at": datetime}
    table = declare("spelt", id=["id"], fields=fields)
    store = stores.open(table)
    row = table(id=1, exact=Decimal("1.50"), real=0.0, data="0xab", side=Side.BUY, at=time_of(1))
    store.apply_block(block(1), [row])
    spellings = [
        ("exact", Decimal("1.5000")),
        ("real", -0.0),
        ("real", 0),
        ("data", "0xAB"),
        ("data", b"\xab"),
        ("side", "buy"),
        ("at", time_of(1).astimezone(_EAST)),
    ]
    for name, value in spellings:
        assert store.find(table, {name: value}).rows == [row], name
        assert store.find(table, {f"{name}__gt": value}).rows == [], name


@case_keeping_all(Mixed)
def null_equals_null_fails_every_ordering_and_sorts_above_values(store: Store) -> None:
    store.apply_block(block(1), [Mixed(id=1), Mixed(id=2, number=5), Mixed(id=3, number=7)])
    expected: list[tuple[Any, list[int]]] = [
        ({"number": None}, [1]),
        ({"number__ne": None}, [2, 3]),
        ({"number__ne": 5}, [1, 3]),
        ({"number__in": [None, 5]}, [1, 2]),
        ({"number__in": []}, []),
        ({"number__not_in": [5]}, [1, 3]),
        ({"number__not_in": [None, 5]}, [3]),
        ({"number__gt": 5}, [3]),
        ({"number__lte": 5}, [2]),
        ({"number__gt": 5, "number__lt": 5}, []),
        ({"or": [{"number__lt": 6}, {"id": 3}]}, [2, 3]),
        ({"or": []}, []),
        ({"and": []}, [1, 2, 3]),
    ]
    for where, ids in expected:
        assert _ids(store, where) == ids, where
        assert _ids(store, {"not": where}) == [id for id in (1, 2, 3) if id not in ids], where
    assert _ids(store, None, "number") == [2, 3, 1]
    assert _ids(store, None, "-number") == [1, 3, 2]


@case_keeping_all()
def a_field_whose_name_ends_like_a_lookup_wins(stores: Stores) -> None:
    table = declare("odd", id=["id"], fields={"id": int, "size": int, "size__gt": int})
    store = stores.open(table)
    rows = [table(id=1, size=9, size__gt=1), table(id=2, size=0, size__gt=5)]
    store.apply_block(block(1), rows)
    assert store.find(table, {"size__gt": 5}).rows == rows[1:]
    assert store.find(table, {"size__gt__lt": 5}).rows == rows[:1]
    assert store.find(table, {"size__gte": 5}).rows == rows[:1]


@case_keeping_all(Account, Transfer)
def ties_go_by_key_in_the_direction_of_the_last_name(store: Store) -> None:
    store.apply_block(block(1), [put("b", 1), put("c", 2), transfer(1), transfer(0)])
    store.apply_block(block(2), [put("a", 1), put("d", 2), transfer(0)])
    orders: list[tuple[Any, str]] = [
        ((), "abcd"),
        ("amount", "abcd"),
        ("-amount", "dcba"),
        ("_block", "bcad"),
        (["-amount", "name"], "cdab"),
        (["amount", "-_block"], "abdc"),
    ]
    for order_by, names in orders:
        assert "".join(it.name for it in store.find(Account, order_by=order_by).rows) == names
    events = [(block(1), transfer(0)), (block(1), transfer(1)), (block(2), transfer(0))]
    assert store.find(Transfer).rows == store.find(Transfer, order_by="amount").rows == events
    assert store.find(Transfer, order_by="-amount").rows == events[::-1]


@case_keeping_all(Account)
def a_rows_block_is_the_one_that_last_wrote_it(store: Store) -> None:
    store.apply_block(block(1), [put("a", 1), put("b", 1)])
    store.apply_block(block(5), [put("a", 5)])
    assert store.find(Account, {"_block": 1}).rows == [put("b", 1)]
    assert store.find(Account, {"_block__gt": 1}).rows == [put("a", 5)]
    assert store.find(Account, {"_block": 1}, at=4).rows == [put("a", 1), put("b", 1)]


@heavy_case(Transfer)
def events_are_found_by_time_where_blocks_share_one_or_differ_by_a_fraction(store: Store) -> None:
    seconds = [0, 0, 0.25, 0.25, 0.5, 3, 3]
    blocks = [Block(2 * n + 1, timestamp=time_of(0, it)) for n, it in enumerate(seconds)]
    updates = [(it, [transfer(n, amount=(it.number + n) % 3) for n in (0, 1)]) for it in blocks]
    times = [time_of(0, it) for it in (-(10**9), 0, 0.25, 0.3, 3, 10**9)]
    searches = [
        Search({f"_time{lookup}": time})
        for lookup in ("", "__ne", "__gt", "__gte", "__lt", "__lte")
        for time in times
    ]
    searches += [Search({"_time__in": times[2:]}), Search({"_time__not_in": times[:2]})]
    orders = [
        ["_time"],
        ["-_time"],
        ["-_time", "amount"],
        ["amount", "-_time"],
        ["_time", "-_block"],
        ["position", "_time"],
    ]
    searches += [Search({}, order_by, 3) for order_by in orders]
    rows = [fields_of(event, it) for it, events in updates for event in events]
    store.apply_blocks(updates[:3])

    def handler(state: Any, events: list[Transfer]) -> None:
        for event in events:
            state.set(event)
        for search in searches if state.block == blocks[-1] else ():
            if list(search.where) in (["_time"], ["_time__gt"], ["_time__lte"]):
                check_search(state.find, Transfer, rows, search)

    store.process(updates[3:], handler)
    for search in searches:
        check_search(store.find, Transfer, rows, search)
    for search in searches[::3]:
        check_search(store.at(5).find, Transfer, rows[:6], search)


@case_keeping_all(Transfer)
def a_search_by_time_is_refused_if_a_block_has_none(store: Store) -> None:
    store.apply_blocks([(block(1), [transfer(0)]), (Block(2), [transfer(0)])])
    with pytest.raises(NoSuchBlockError, match="block 2 has no timestamp"):
        store.find(Transfer, {"_time__gt": time_of(1)})
    with pytest.raises(NoSuchBlockError, match="block 2 has no timestamp"):
        store.find(Transfer, order_by=["_time", "amount"])


@case_keeping_all(Mixed, Label)
def a_bad_field_lookup_value_or_order_is_refused_by_name(store: Store) -> None:
    filters: list[tuple[Any, str]] = [
        ({"numbr": 1}, "no field 'numbr'; it has id, number"),
        ({"numbr__gt": 1}, "no field 'numbr'"),
        ({5: 1}, "no field 5"),
        ({"_time": time_of(1)}, "no field '_time'"),
        ({"_lower": 1}, "no field '_lower'"),
        ({"number__above": 1}, "no lookup 'above'; use ne, gt"),
        ({"number__contains": 1}, "mixed.number"),
        ({"tags__gt": ["a"]}, "mixed.tags"),
        ({"tags__icontains": "a"}, "mixed.tags"),
        ({"document__lt": 1}, "mixed.document"),
        ({"document": {1, 2}}, "mixed.document"),
        ({"number": "five"}, "mixed.number"),
        ({"number": 1.5}, "mixed.number"),
        ({"number": 2**64}, "mixed.number"),
        ({"number": [1]}, "mixed.number"),
        ({"number__gt": None}, "mixed.number"),
        ({"number__in": [1, "two"]}, "mixed.number"),
        ({"number__in": 1}, "takes a list"),
        ({"text__in": "abc"}, "takes a list"),
        ({"tags__contains": "a"}, "takes a list"),
        ({"tags__contains": [1]}, "mixed.tags"),
        ({"text__contains": 1}, "mixed.text"),
        ({"text__startswith": "\ud800"}, "mixed.text"),
        ({"data": "0xzz"}, "mixed.data"),
        ({"data__contains": 5}, "mixed.data"),
        ({"side": "hold"}, "mixed.side"),
        ({"or": {"id": 1}}, "takes a list"),
        ({"not": [{"id": 1}]}, "is a dict"),
        ("id = 1", "is a dict"),
    ]
    arguments: list[tuple[dict[str, Any], str]] = [
        *(({"where": where}, message) for where, message in filters),
        ({"order_by": "-numbr"}, "no field 'numbr'"),
        ({"order_by": ""}, "no field ''"),
        ({"order_by": "tags"}, "has no order"),
        ({"order_by": "document"}, "has no order"),
        ({"order_by": [1]}, "order_by"),
        ({"order_by": {"id", "number"}}, "order_by"),
        *(({"limit": limit}, "limit") for limit in (0, -1, 1.5, None, MAX_PAGE + 1)),
    ]
    empty = store.at()
    with store.block(block(1)) as state:
        for find in store.find, empty.find, state.find:
            for given, message in arguments:
                with pytest.raises(InvalidValueError, match=message):
                    find(Mixed, **given)
    with pytest.raises(InvalidValueError, match="no field '_block'"):
        store.find(Label, {"_block": 1})


def _nested(depth: int) -> dict[str, Any]:
    """Return a filter for id 1 in which no level can be merged with the next."""
    where: dict[str, Any] = {"id": 1}
    for level in range(depth):
        where = {"or": [where, {"number": level}], "text__ne": str(level)}
    return where


@case_keeping_all(Mixed)
def a_filter_at_each_limit_is_answered(store: Store) -> None:
    store.apply_block(block(1), [Mixed(id=1, number=-1), Mixed(id=-1, number=-2, text="a")])
    store.apply_block(block(2), [Mixed(id=-1, number=-3)])
    filters = [
        _nested(MAX_FILTER_DEPTH),
        {"or": [{"number": -1 - 10 * n} for n in range(MAX_FILTER_TERMS - 1)]},
        {"or": [{"id__gt": n} for n in range(MAX_FILTER_TERMS - 1)]},
        {"id__in": range(MAX_FILTER_VALUES)},
        {"number__in": range(-1, MAX_FILTER_VALUES - 1)},
        {"number__not_in": range(-1 - MAX_FILTER_VALUES, -1)},
    ]
    for where in filters:
        for at in None, 1:
            assert [row.id for row in store.find(Mixed, where, at=at).rows] == [1]


@case_keeping_all(Mixed)
def a_filter_past_a_limit_or_in_a_cycle_is_refused_before_any_read(
    store: Store, probe: StorageProbe
) -> None:
    store.apply_block(block(1))
    negation: dict[str, Any] = {}
    negation["not"] = negation
    branching: dict[str, Any] = {"or": []}
    branching["or"] += [branching, branching]
    endless: list[Any] = []
    endless.append(endless)
    half = range(MAX_FILTER_VALUES // 2 + 1)
    filters: list[tuple[Any, str]] = [
        (_nested(MAX_FILTER_DEPTH + 1), f"{MAX_FILTER_DEPTH} deep"),
        (negation, f"{MAX_FILTER_DEPTH} deep"),
        (branching, f"{MAX_FILTER_DEPTH} deep"),
        ({"or": [{"id": n} for n in range(MAX_FILTER_TERMS)]}, f"{MAX_FILTER_TERMS} items"),
        ({"and": [{}] * 100_000}, f"{MAX_FILTER_TERMS} items"),
        ({"id__in": range(10**12)}, f"{MAX_FILTER_VALUES:,} values"),
        ({"id__in": range(2**256)}, f"{MAX_FILTER_VALUES:,} values"),
        ({"id__in": half, "number__not_in": half}, f"{MAX_FILTER_VALUES:,} values"),
        ({"text": "x" * (MAX_VALUE_BYTES + 1)}, "mixed.text"),
        ({"document": endless}, "mixed.document"),
        ({"tags__contains": endless}, "mixed.tags"),
        ({"id__in": endless}, "mixed.id"),
    ]
    probe.requests = 0
    for where, message in filters:
        with pytest.raises(InvalidValueError, match=message):
            store.find(Mixed, where)
    with pytest.raises(InvalidValueError, match=f"up to {MAX_ORDER_FIELDS}"):
        store.find(Mixed, order_by=["id"] * (MAX_ORDER_FIELDS + 1))
    assert probe.requests == 0
