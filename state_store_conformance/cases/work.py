"""How many rows a call reads and writes. They are counted, because timings vary by machine."""

import warnings
from functools import partial

from state_store import Block, OversizedBlockWarning, Store
from state_store_conformance.checks import amounts, current
from state_store_conformance.probe import StorageProbe
from state_store_conformance.stores import Stores
from state_store_conformance.tables import Account, block, count_up, credit, put
from state_store_conformance.variants import case_keeping_all, heavy_case


def _fill(store: Store, height: int, rows: int) -> None:
    with warnings.catch_warnings(action="ignore", category=OversizedBlockWarning):
        store.apply_block(block(height), [put(f"{index:05}", height) for index in range(rows)])


@case_keeping_all()
def a_prune_removes_from_storage_what_it_reports_and_no_more(stores: Stores) -> None:
    probe = StorageProbe()
    store = stores.open(Account, retention=1, finality_depth=1, wrap=probe.attach)
    for height in range(1, 5):
        _fill(store, height, 10)
    assert probe.stored_rows("account") == 40
    assert store.prune(max_versions=3).versions_deleted == 3
    assert probe.stored_rows("account") == 37
    assert store.prune().versions_deleted == 17
    assert probe.stored_rows("account") == 20


@case_keeping_all(Account)
def a_page_reads_about_as_many_rows_as_its_limit(store: Store, probe: StorageProbe) -> None:
    _fill(store, 1, 500)
    store.apply_block(block(2))
    assert probe.work(lambda: store.list_current(Account, limit=5))[0] <= 50
    assert probe.work(lambda: store.list_as_of(Account, 1, limit=5))[0] <= 100


@case_keeping_all(Account)
def coverage_and_bundles_read_no_rows_of_their_table(store: Store, probe: StorageProbe) -> None:
    count_up(store, range(1, 200))
    assert probe.work(lambda: (store.coverage(Account), list(store.bundles(Account))))[0] <= 5


@case_keeping_all(Account)
def a_handler_does_not_fetch_a_hot_row_for_every_block(store: Store, probe: StorageProbe) -> None:
    count_up(store, [0])
    stream = [(block(height), 1) for height in range(1, 101)]
    assert probe.work(lambda: store.process(stream, credit))[0] < 50
    assert current(store) == 100


@heavy_case(Account)
def a_scan_yields_rows_before_it_has_read_them_all(store: Store, probe: StorageProbe) -> None:
    _fill(store, 1, 20_000)
    assert probe.work(lambda: next(iter(store.scan(Account))))[0] < 20_000


@heavy_case()
def reverting_five_rows_is_the_same_work_in_a_small_store_and_a_large_one(stores: Stores) -> None:
    work = []
    for rows in 10, 2000:
        probe = StorageProbe()
        store = stores.neighbour().open(Account, wrap=probe.attach)
        for height in range(1, 6):
            _fill(store, height, rows)
        _fill(store, 6, 5)
        work.append(probe.work(partial(store.revert_to, 5)))
        assert store.at().sum(Account, "amount") == 5 * rows
    assert work[0] == work[1]


@heavy_case()
def a_key_with_a_long_history_is_no_more_work_to_read_than_a_short_one(stores: Stores) -> None:
    probe = StorageProbe()
    store = stores.open(Account, wrap=probe.attach)
    store.apply_blocks([(Block(h), [put("cold", h), put("hot", h)]) for h in range(10)])
    store.apply_blocks((Block(h), [put("hot", h)]) for h in range(10, 20_000))
    for height in 9, 10_000, 19_998:
        cold, hot = (partial(store.get_as_of, Account, key, height) for key in ("cold", "hot"))
        page = partial(store.list_as_of, Account, height)
        assert amounts(page().rows) == [("cold", 9), ("hot", height)]
        assert hot() == put("hot", height)
        assert probe.work(hot) == probe.work(cold)
        assert probe.work(page)[0] <= 10
