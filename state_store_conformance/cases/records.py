"""Records: one current row per id, outside the chain."""

from typing import Any

import pytest

from state_store import InvalidValueError, Store
from state_store_conformance.checks import refused
from state_store_conformance.stores import Stores
from state_store_conformance.tables import Account, Label, Price, block, count_up, put, time_of
from state_store_conformance.variants import case, case_keeping_all


def _label(name: str, text: Any = "") -> Label:
    return Label(name=name, text=text)


@case_keeping_all(Label)
def records_are_upserted_listed_and_deleted_without_a_block(store: Store, stores: Stores) -> None:
    store.upsert_rows([_label("c"), _label("a", "old"), _label("b"), _label("d")])
    store.upsert_rows([_label("a", "newer"), _label("a", "newest")])
    store.delete_rows(Label, ["b", "never written"])
    store = stores.reopen(store, Label)
    assert store.get_current(Label, "a") == _label("a", "newest")
    assert store.get_current(Label, "b") is None
    page = store.list_current(Label, limit=2, reverse=True)
    assert (list(page.rows), page.next) == ([_label("d"), _label("c")], "c")
    assert list(store.list_current(Label, after="c").rows) == [_label("d")]
    assert store.tip() is None


@case_keeping_all(Label)
def one_bad_record_refuses_them_all(store: Store) -> None:
    with pytest.raises(InvalidValueError):
        store.upsert_rows([_label("a"), _label("b", 5)])
    assert store.get_current(Label, "a") is None


@case(Account, Label, Price)
def reverts_and_prunes_leave_records_and_series_alone(store: Store) -> None:
    count_up(store, [1, 20, 40])
    store.upsert_rows([_label("a")])
    store.upsert_time_rows(Price, {"eth": 1.0}, time_of(40))
    store.revert_to(30)
    store.prune()
    assert store.get_current(Label, "a") == _label("a")
    assert [row.value for row in store.series(Price, "eth", time_of(0), time_of(99))] == [1.0]


@case_keeping_all()
def a_verb_refuses_a_table_of_the_wrong_kind(stores: Stores) -> None:
    store: Any = stores.open(Account, Label, Price)
    count_up(store, [1])
    misuses: list[Any] = [
        lambda: store.upsert_rows([put("k", 0)]),
        lambda: store.delete_rows(Account, ["k"]),
        lambda: store.upsert_time_rows(Label, {"a": "a"}, time_of(1)),
        lambda: store.get_as_of(Label, "a", 1),
        lambda: store.get_as_of(Price, "eth", 1),
        lambda: store.get_bucket(Account, "k", time_of(1)),
        lambda: list(store.history(Label, "a")),
        lambda: list(store.events(Account)),
        lambda: store.apply_block(block(2), [_label("a")]),
    ]
    for misuse in misuses:
        with refused(store, InvalidValueError):
            misuse()
