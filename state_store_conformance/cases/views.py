"""Views pinned to one height."""

import pytest

from state_store import (
    BlockNotRetainedError,
    Entity,
    InvalidValueError,
    Key,
    NoSuchBlockError,
    Store,
    UInt256,
)
from state_store_conformance.checks import amounts, retains
from state_store_conformance.stores import Stores
from state_store_conformance.tables import Account, block, count_up, hash_of, put, remove
from state_store_conformance.variants import case, case_keeping_all


class Supply(Entity):
    token: Key[str]
    total: UInt256
    cap: int | None = None


@case(Account)
def a_view_stays_at_its_height_while_the_tip_moves_on(store: Store) -> None:
    store.apply_block(block(1), [put("a", 1), put("b", 2)])
    view = store.at()
    assert (view.height, view.count(Account)) == (1, 2)
    store.apply_block(block(2), [put("a", 10), remove("b"), put("c", 30), put("d", 40)])
    if not retains(store, 1):
        with pytest.raises(BlockNotRetainedError):
            view.get(Account, "a")
        return
    assert view.get(Account, "a") == put("a", 1)
    assert view.get_many(Account, ["c", "b"]) == [None, put("b", 2)]
    assert amounts(view.list(Account, reverse=True).rows) == [("b", 2), ("a", 1)]
    assert amounts(view.scan(Account)) == [("a", 1), ("b", 2)]
    assert (view.count(Account), view.sum(Account, "amount")) == (2, 3)
    assert store.at(hash_of(1)).height == 1


@case(Account)
def a_view_never_switches_branch(store: Store, stores: Stores) -> None:
    count_up(store, [9, 10])
    views = [store.at(), store.at(10), store.at(hash_of(10))]
    other = stores.open(Account)
    other.revert_to(9)
    other.apply_block(block(10, branch=1), [put("k", -10)])
    for view in views:
        with pytest.raises(NoSuchBlockError) as caught:
            view.get(Account, "k")
        assert caught.value.reason == "reverted"
        with pytest.raises(NoSuchBlockError):
            view.list(Account)
        with pytest.raises(NoSuchBlockError):
            list(view.scan(Account))
        with pytest.raises(NoSuchBlockError):
            view.count(Account)
    assert store.at().get(Account, "k") == put("k", -10)


@case(Account)
def a_view_outlives_a_revert_to_its_own_height(store: Store) -> None:
    count_up(store, [5])
    view = store.at()
    count_up(store, [6, 7])
    store.revert_to(5)
    assert view.get(Account, "k") == put("k", 5)


@case_keeping_all(Account)
def a_view_ends_with_a_rewrite_at_or_below_its_height(store: Store, stores: Stores) -> None:
    count_up(store, [4, 5, 6])
    below, at, above = store.at(4), store.at(5), store.at(6)
    stores.open(Account).write_block(block(5), [put("k", 50)])
    assert below.get(Account, "k") == put("k", 4)
    for view in at, above:
        with pytest.raises(NoSuchBlockError) as caught:
            view.get(Account, "k")
        assert caught.value.reason == "rewritten"


@case_keeping_all(Account)
def a_view_is_refused_once_its_height_is_pruned(store: Store, stores: Stores) -> None:
    count_up(store, range(1, 11))
    view = store.at(2)
    stores.open(Account, retention=3, finality_depth=3).prune()
    with pytest.raises(BlockNotRetainedError):
        view.get(Account, "k")


@case_keeping_all(Supply)
def a_sum_is_exact_past_the_width_of_its_column(store: Store) -> None:
    caps = {"a": 2**63 - 1, "b": 2**63 - 1, "c": None}
    store.apply_block(block(1), [Supply(token=t, total=2**256 - 1, cap=caps[t]) for t in caps])
    assert store.at().sum(Supply, "total") == 3 * (2**256 - 1)
    assert store.at().sum(Supply, "cap") == 2**64 - 2
    assert (store.at(0).sum(Supply, "total"), store.at(0).count(Supply)) == (0, 0)
    for field in "token", "no_such_field":
        with pytest.raises(InvalidValueError):
            store.at().sum(Supply, field)


@case_keeping_all()
def arrow_tables_hold_wide_integers_as_decimal_text(stores: Stores) -> None:
    pytest.importorskip("pyarrow")
    store = stores.open(Supply)
    store.apply_block(block(1), [Supply(token="a", total=2**256 - 1, cap=7)])
    store.apply_block(block(2), [Supply(token="a", total=0)])
    expected = [{"token": "a", "total": str(2**256 - 1), "cap": 7}]
    assert store.at(1).to_arrow(Supply).to_pylist() == expected
    assert store.at(0).to_arrow(Supply).column_names == ["token", "total", "cap"]
