"""`find` on each kind of table and in handlers, its page tokens, and `explain`."""

import ast
import re
from collections.abc import Callable
from functools import partial
from threading import get_ident
from typing import Any

import pytest

from state_store import (
    BlockNotCoveredError,
    BlockState,
    Entity,
    Event,
    InvalidValueError,
    NoSuchBlockError,
    Record,
    Series,
    Store,
    declare,
)
from state_store.storage import Commit
from state_store_conformance.probe import StorageProbe
from state_store_conformance.search_model import Fields
from state_store_conformance.searches import Search, check_search
from state_store_conformance.stores import Stores
from state_store_conformance.tables import (
    Account,
    Counter,
    Holding,
    Label,
    Price,
    Transfer,
    block,
    count_up,
    hash_of,
    put,
    time_of,
    transfer,
)
from state_store_conformance.variants import case, case_keeping_all, heavy_case


@case_keeping_all(Account)
def a_search_is_made_at_a_height_a_hash_or_a_time(store: Store) -> None:
    assert store.find(Account).rows == store.at().find(Account).rows == []
    count_up(store, [1, 2, 3])
    for at in 2, hash_of(2), time_of(2, plus=5):
        assert store.find(Account, at=at).rows == store.at(at).find(Account).rows == [put("k", 2)]


@case_keeping_all(Account)
def a_view_searches_its_own_block_until_that_is_reverted(store: Store) -> None:
    count_up(store, [1, 2])
    view = store.at()
    count_up(store, [3])
    assert view.find(Account, order_by="amount").rows == [put("k", 2)]
    store.revert_to(1)
    store.apply_block(block(2, branch=1), [put("k", 20)])
    with pytest.raises(NoSuchBlockError):
        view.find(Account)


@case_keeping_all()
def records_and_samples_are_found_with_an_index_or_without(stores: Stores) -> None:
    fields = {"id": str, "value": float}
    samples: list[Fields] = [
        {"id": id, "value": float((n + ord(id)) % 3), "time_at": time_of(0, 70 * n + ord(id) % 2)}
        for n in range(4)
        for id in "abc"
    ]
    records = [{"id": str(n), "value": float(n % 3)} for n in range(7)]
    middle = samples[4]["time_at"]
    shared = [Search({}, (), 5), Search({"value__gt": 0.5}, ["-value"], 3), Search({"value": 1.0})]
    by_time = [
        Search({"id": "a"}, ["-time_at"], 3),
        Search({"id__in": ["a", "b"]}, ["time_at"], 3),
        Search({}, ["-time_at", "value"], 5),
        *(Search({f"time_at{it}": middle}) for it in ("", "__gt", "__gte", "__lt", "__lte")),
    ]
    for indexes in [], [("value",)]:
        record = declare("record", id=["id"], fields=fields, kind=Record, indexes=indexes)
        series = declare("sample", id=["id"], fields=fields, kind=Series, indexes=indexes)
        store = stores.open(record, series)
        if not indexes:
            store.upsert_rows([record(**it) for it in records])
            for it in samples:
                store.upsert_time_rows(series, {it["id"]: it["value"]}, it["time_at"])
        for search in shared:
            check_search(store.find, record, records, search)
        for search in shared + by_time:
            check_search(store.find, series, samples, search)
    store.apply_block(block(1))
    for table in record, series:
        with pytest.raises(InvalidValueError, match=table.__declaration__.name):
            store.find(table, at=1)


@case_keeping_all(Account)
def a_token_is_url_safe_and_outlives_its_row_its_handle_and_a_new_index(
    store: Store, stores: Stores
) -> None:
    names = ["a/?&", "b+= ", "c\xff\xfe", "d"]
    store.apply_block(block(1), [put(name, -1) for name in names])
    first = store.find(Account, {"amount__lt": 5, "name__in": names}, order_by="amount", limit=2)
    assert re.fullmatch(r"[A-Za-z0-9_-]+", first.next)
    store.apply_block(block(2), [put(names[1], 9), put(names[0], -2)])
    fields = {"name": str, "amount": int}
    indexed = declare("account", id=["name"], fields=fields, indexes=[("amount",)])
    store = stores.reopen(store, indexed)
    where = {"name__in": names[::-1], "amount__lt": 5}
    rest = store.find(indexed, where, order_by=["amount"], after=first.next)
    assert ([row.name for row in rest.rows], rest.next) == (names[2:], None)


@case_keeping_all(Account, Counter)
def a_token_that_is_damaged_or_from_another_query_is_refused(store: Store) -> None:
    store.apply_block(block(1), [put("a", 1), put("b", 2)])
    query: dict[str, Any] = {"where": {"amount__gt": 0}, "order_by": "amount"}
    token = store.find(Account, **query, limit=1).next
    changed = token[:12] + ("A" if token[12] != "A" else "B") + token[13:]
    others: list[dict[str, Any]] = [
        {"where": {"amount__gt": -1}},
        {"where": {"amount__gte": 0}},
        {"where": None},
        {"order_by": "-amount"},
        {"order_by": "name"},
        *({"after": it} for it in ("", "a", "é", token[:-2], token * 2, changed, 1, ("a",))),
    ]
    for other in others:
        with pytest.raises(InvalidValueError, match="same where and order_by"):
            store.find(Account, **{**query, "after": token, **other})
    with pytest.raises(InvalidValueError, match="same where and order_by"):
        store.find(Counter, **query, after=token)
    assert store.find(Account, **query, after=token).rows == [put("b", 2)]


@case_keeping_all(Holding, Transfer)
def explain_names_the_index_the_key_or_the_scan_in_a_line(store: Store) -> None:
    store.apply_blocks([(block(n), [Holding(name="k", token="t", amount=n)]) for n in (1, 2)])
    expected: list[tuple[Any, Any, Any, str]] = [
        (Holding, {"token": "t"}, "-amount", r"index \(token, amount\) of holding"),
        (Holding, {"token": "t"}, "_block", r"index \(token, amount\) of holding, then a sort"),
        (Holding, {"name": "k"}, (), "key of holding"),
        (Holding, {"amount": 1}, (), "scan of the whole table holding"),
        (
            Transfer,
            {"or": [{"sender": "a"}, {"receiver": "a"}]},
            "-_block",
            r"index \(sender\).* and index \(receiver\) of transfer",
        ),
    ]
    for table, where, order_by, line in expected:
        for explain in store.explain, partial(store.explain, at=1), store.at(1).explain:
            assert re.fullmatch(line, explain(table, where, order_by=order_by))


@heavy_case()
def a_handler_is_refused_a_scan_and_told_the_index_that_cures_it(stores: Stores) -> None:
    fields = {"id": int, "a": int, "b": str | None}
    searches: list[tuple[Any, Search]] = [
        (Entity, Search({"a": 1})),
        (Entity, Search({}, ["-a"])),
        (Entity, Search({"a__gt": 0}, ["b"])),
        (Entity, Search({"b__startswith": "x"})),
        (Entity, Search({"b": None, "a__in": [1, 2]}, ["-_block"])),
        (Entity, Search({"or": [{"a": 1}, {"b": "x"}]}, ["-id"])),
        (Entity, Search({"b__contains": "x"}, ["a", "-b"])),
        (Event, Search({"a": 1}, ["-_time"])),
        (Event, Search({"b": "x", "a__ne": 0}, ["id"])),
        (Event, Search({}, ["a", "_time"])),
    ]
    names = [f"table_{n}" for n in range(len(searches))]
    kinds = dict(zip(names, searches, strict=True))
    indexes: dict[str, Any] = dict.fromkeys(names, ())

    def declared() -> list[Any]:
        return [
            declare(it, id=["id"], fields=fields, kind=kinds[it][0], indexes=indexes[it])
            for it in names
        ]

    store = stores.open(*(tables := declared()))
    with store.block(block(1)) as state:
        for name, table in zip(names, tables, strict=True):
            where, order_by, _ = kinds[name][1]
            with pytest.raises(InvalidValueError, match=f"would scan {name}; declare") as refusal:
                state.find(table, where, order_by=order_by)
            indexes[name] = ast.literal_eval(re.findall(r"indexes=(\[.*\])", str(refusal.value))[0])
        with pytest.raises(InvalidValueError, match="narrow it"):  # No index would serve this.
            state.find(tables[0], {"b__contains": "x"})
    store = stores.reopen(store, *(tables := declared()))
    rows = [{"id": id, "a": id % 3, "b": "x" if id % 2 else None} for id in range(6)]
    with store.block(block(2)) as state:
        for table, (kind, search) in zip(tables, searches, strict=True):
            for row in rows:
                state.set(table(**row))
            written: Fields = {"_block": 2} | ({"_time": time_of(2)} if kind is Event else {})
            check_search(state.find, table, [row | written for row in rows], search)


@case(Holding, Transfer)
def a_handler_finds_stored_rows_waiting_blocks_and_its_own_writes(store: Store) -> None:
    def holding(name: str, amount: int) -> Holding:
        return Holding(name=name, token="t", amount=amount)

    store.apply_block(block(1), [holding("a", 9), holding("b", 8), holding("c", 7), transfer(0)])
    seen = []

    def handler(state: BlockState, change: tuple[str, Holding]) -> None:
        state.delete(Holding, change[0])
        state.set(change[1])
        state.set(transfer(0, sender=change[0]))
        top = state.find(Holding, {"token": "t"}, order_by="-amount", limit=2)
        sent = state.find(Transfer, {"sender": "a"}, order_by="-_block")
        seen.append(([it.name for it in top.rows], [it.number for it, _ in sent.rows]))

    changes = [("a", holding("d", 1)), ("x", holding("b", 0)), ("c", holding("a", 5))]
    store.process([(block(n), it) for n, it in enumerate(changes, 2)], handler)
    assert seen == [(["b", "c"], [2, 1]), (["c", "d"], [2, 1]), (["a", "d"], [2, 1])]


@case_keeping_all(Account, Transfer)
def a_handler_cannot_search_a_table_that_has_a_gap(store: Store) -> None:
    count_up(store, [1])
    store.write_block(block(3), [put("k", 3)])
    with store.block(block(4)) as state:
        for table in Account, Transfer:
            with pytest.raises(BlockNotCoveredError):
                state.find(table)


def _read_off_chain_rows(store: Store, around: Callable[[Callable[[], None]], None]) -> None:
    """Process blocks whose handler reads a record and a series, through its state and the store."""
    label = Label(name="k", text="one")
    store.upsert_rows([label])
    store.upsert_time_rows(Price, {"eth": 1.0}, time_of(0))
    store.upsert_time_rows(Price, {"eth": 2.0}, time_of(100))
    price = store.get_as_of(Price, "eth", time_of(0))

    def read(state: BlockState) -> None:
        assert state.get(Label, "k") == store.get_current(Label, "k") == label
        assert (
            state.get_many(Label, ["x", "k"]) == store.get_many(Label, ["x", "k"]) == [None, label]
        )
        assert state.find(Label, {"name": "k"}).rows == store.find(Label).rows == [label]
        assert store.list_current(Label).rows == list(store.scan(Label)) == [label]
        time = time_of(state.block.number)
        assert state.get_as_of(Price, "eth", time) == store.get_as_of(Price, "eth", time) == price
        assert state.get_as_of(Price, "eth", time_of(-1)) is None
        assert store.get_many_as_of(Price, [("eth", time)]) == [price]
        assert store.get_bucket(Price, "eth", time) == price
        assert list(store.series(Price, "eth", time_of(0), time)) == [price]
        assert state.find(Price, {"id": "eth"}, limit=1).rows == [price]

    def handler(state: BlockState, amount: int) -> None:
        state.set(put("k", amount))
        around(partial(read, state))

    assert store.process([(block(height), height) for height in range(1, 6)], handler) == 5


@case_keeping_all(Account, Label, Price)
def a_handler_reads_records_and_samples(store: Store) -> None:
    _read_off_chain_rows(store, lambda read: read())


@heavy_case(Account, Label, Price)
def reading_records_and_samples_in_a_handler_forces_no_commit(
    store: Store, probe: StorageProbe
) -> None:
    threads = []

    def note_thread(send: Callable[[Commit], bool], commit: Commit) -> bool:
        threads.append(get_ident())
        return send(commit)

    def watch(read: Callable[[], None]) -> None:
        probe.on_commit = note_thread
        read()
        probe.on_commit = None

    _read_off_chain_rows(store, watch)
    # A stream's timer may commit at any time, but it does so on a thread of its own.
    assert get_ident() not in threads
