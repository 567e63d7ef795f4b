"""The feed of commits and reverts."""

import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from state_store import Committed, Cursor, FeedNotRetainedError, Reverted, Store
from state_store_conformance.checks import amount_of, feed
from state_store_conformance.stores import Stores
from state_store_conformance.tables import (
    Account,
    Counter,
    Label,
    Transfer,
    block,
    count_up,
    put,
    transfer,
)
from state_store_conformance.variants import case, case_keeping_all


def _told(items: Iterable[Committed | Reverted]) -> list[object]:
    return [
        (item.first, item.last, item.entities) if isinstance(item, Committed) else item.to
        for item in items
    ]


@case(Transfer, Account)
def the_feed_tells_of_commits_and_reverts_in_order(store: Store, stores: Stores) -> None:
    store.apply_block(block(5), [transfer(0), put("k", 5)])
    count_up(store, [7, 9])
    store.revert_to(7)
    store.apply_block(block(8, branch=1))
    store.write_range(1, 3, [(block(2), [put("k", 2)])])
    items = feed(stores.open(Account))
    assert _told(items) == [
        (5, 5, ("account", "transfer")),
        (7, 9, ("account",)),
        7,
        (8, 8, ()),
        (1, 3, ("account",)),
    ]
    positions = [item.position for item in items]
    assert positions == sorted(set(positions))
    assert positions[0] > 0


@case_keeping_all(Account, Label)
def the_feed_is_silent_about_writes_outside_the_chain(store: Store) -> None:
    count_up(store, [1])
    store.write_cursor(Cursor("sync", "1"))
    store.upsert_rows([Label(name="a", text="a")])
    store.revert_to(9)
    store.migrate()
    assert _told(feed(store)) == [(1, 1, ("account",))]


@case_keeping_all(Account, Counter)
def a_filter_hides_other_tables_commits_but_no_revert(store: Store) -> None:
    store.apply_block(block(1), [Counter(name="k", amount=1)])
    count_up(store, [2])
    store.revert_to(1)
    assert _told(store.subscribe([Counter], after=0, timeout=0)) == [(1, 1, ("counter",)), 1]


@case_keeping_all(Account, Counter)
def a_rewrite_that_only_removes_rows_names_their_table(store: Store) -> None:
    count_up(store, [1, 2])
    store.write_range(2, 2, [])
    assert _told(feed(store))[-1] == (2, 2, ("account",))


@case()
def a_subscriber_resumes_after_any_position_with_nothing_missed(stores: Stores) -> None:
    store = stores.open(Account)
    count_up(store, [1])
    count_up(store, [2])
    store.revert_to(1)
    items = feed(store)
    store = stores.reopen(store, Account)
    assert len(items) == 3
    for index, item in enumerate(items):
        assert feed(store, after=item.position) == items[index + 1 :]


@case_keeping_all(Account)
def a_subscription_starts_now_and_ends_when_idle(store: Store, stores: Stores) -> None:
    count_up(store, [1])
    assert list(store.subscribe(timeout=0.01)) == []
    listener = stores.open(Account)
    with ThreadPoolExecutor(1) as pool:
        heard = pool.submit(lambda: next(iter(listener.subscribe(timeout=20))))
        height = 1
        while not heard.done():
            height += 1
            count_up(store, [height])
            time.sleep(0.01)
    assert heard.result() in feed(store)[1:]


@case_keeping_all()
def a_block_can_be_read_as_soon_as_the_feed_tells_of_it(stores: Stores) -> None:
    store, listener = stores.open(Account), stores.open(Account)

    def listen() -> list[int | None]:
        return [
            amount_of(listener.get_as_of(Account, "k", item.last))
            for item in islice(listener.subscribe(after=0, timeout=20), 15)
            if isinstance(item, Committed)
        ]

    with ThreadPoolExecutor(1) as pool:
        heard = pool.submit(listen)
        for height in range(15):
            count_up(store, [height])
    assert heard.result() == list(range(15))


@case_keeping_all(Account, retention=5, finality_depth=5)
def a_prune_drops_the_items_below_the_floor_and_resuming_there_is_refused(store: Store) -> None:
    for batch in [1], [2], [3, 17], [20]:
        count_up(store, batch)
    items = feed(store)
    assert store.prune().floor == 15
    for position in 0, items[0].position:
        with pytest.raises(FeedNotRetainedError):
            feed(store, after=position)
    assert feed(store, after=items[1].position) == items[2:]


@case_keeping_all()
def a_prune_keeps_the_items_above_the_lowest_floor(stores: Stores) -> None:
    stores.open(Counter).write_range(0, 1, [])
    store = stores.open(Account, Counter, retention=5, finality_depth=5)
    store.write_range(0, 1, [], entities=[Account])
    start = feed(store)[-1].position
    follower = stores.open(Account)
    for height in 2, 3, 20:
        count_up(follower, [height])
    store.prune()
    assert len(feed(store, after=start)) == 3
