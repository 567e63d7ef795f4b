"""How many requests a search makes, and how many rows they return."""

from collections.abc import Callable
from functools import partial
from typing import Any

from state_store import Block, BlockState, Store
from state_store.storage import PAGE
from state_store_conformance.probe import StorageProbe
from state_store_conformance.stores import Stores
from state_store_conformance.tables import Account, Holding, Transfer, put, transfer
from state_store_conformance.variants import heavy_case


def _holding(number: int, amount: int) -> Holding:
    return Holding(name=f"{number:05}", token="t", amount=amount)


def _busy(height: int) -> list[Any]:
    """Return a block's rows: five growing amounts, and a transfer from `a` or to it."""
    event = transfer(0, "a", "b") if height % 2 else transfer(0, "b", "a")
    return [*(_holding(n, 1000 + height) for n in range(5)), event]


def _top(find: Callable[..., Any], **options: Any) -> Any:
    return find(Holding, {"token": "t"}, order_by="-amount", limit=10, **options)


@heavy_case()
def an_indexed_search_reads_no_more_after_ten_times_the_history(stores: Stores) -> None:
    """Five busy keys hold the largest values, which only grow, so their past could bury a page."""
    work = []
    for blocks in 64, 640:
        probe = StorageProbe()
        store = stores.neighbour().open(Holding, Transfer, wrap=probe.attach)
        store.apply_block(Block(0), [_holding(n, n) for n in range(5, 200)])
        store.apply_blocks((Block(height), _busy(height)) for height in range(1, blocks))
        either = {"or": [{"sender": "a"}, {"receiver": "a"}]}
        newest = partial(store.find, Transfer, either, order_by="-_block", limit=10)
        reads = []
        for at in None, 11, blocks // 3, blocks - 2:
            height = blocks - 1 if at is None else at
            amounts = [row.amount for row in _top(store.find, at=at).rows]
            assert amounts == [1000 + height] * 5 + [199, 198, 197, 196, 195]
            assert [it.number for it, _ in newest(at=at).rows] == [height - n for n in range(10)]
            reads += [probe.reads(partial(it, at=at)) for it in (partial(_top, store.find), newest)]
        work.append(reads)
    for (requests, rows), (later_requests, later_rows) in zip(*work, strict=True):
        # The anchors to walk grow with the logarithm of the height, which may take one request.
        assert later_requests <= requests + 1 <= 6
        assert later_rows <= 1.5 * rows <= 100


@heavy_case(Holding)
def a_late_page_reads_no_more_than_the_first(store: Store, probe: StorageProbe) -> None:
    for height in 1, 2:
        store.apply_block(Block(height), [_holding(n, height * (n // 100)) for n in range(600)])
    for at in None, 1:
        requests, rows = probe.reads(partial(_top, store.find, at=at))
        assert rows <= 60
        for skipped in 10, 550:
            page = store.find(Holding, {"token": "t"}, order_by="-amount", limit=skipped, at=at)
            late = partial(_top, store.find, at=at, after=page.next)
            assert late().rows[0].name == f"{599 - skipped:05}"
            late_requests, late_rows = probe.reads(late)
            assert late_requests <= requests
            assert late_rows <= 2 * rows


@heavy_case(Account)
def a_search_without_an_index_reads_a_page_at_a_time(store: Store, probe: StorageProbe) -> None:
    count = 3 * PAGE
    store.apply_blocks(
        (Block(h), [put(f"{n:05}", n) for n in range(h, count, 10)]) for h in range(10)
    )
    store.apply_block(Block(10), [put("00007", 7)])
    for at in None, 9:
        # Each row is better than all before it, which is the worst case for a running sort.
        probe.largest_reply = 0
        page = store.find(Account, order_by="-amount", limit=3, at=at)
        assert [row.amount for row in page.rows] == [count - 1, count - 2, count - 3]
        assert probe.largest_reply <= PAGE
        # The engine applies the filter, so the rows that fail it are never sent.
        assert probe.reads(partial(store.find, Account, {"amount": count - 1}, at=at))[1] <= 10


@heavy_case(Holding)
def a_handlers_search_reads_no_more_for_its_uncommitted_writes(
    store: Store, probe: StorageProbe
) -> None:
    store.apply_block(Block(1), [_holding(n, n) for n in range(600)])
    work = []
    with store.block(Block(2)) as state:
        for writes in 20, 500:
            for n in range(writes):
                state.set(_holding(n, 1000 + n))
            assert _top(state.find).rows[0] == _holding(writes - 1, 999 + writes)
            assert state.list(Holding, limit=10).rows[0] == _holding(0, 1000)
            listing = partial(state.list, Holding, limit=10)
            work.append([probe.reads(partial(_top, state.find)), probe.reads(listing)])
    for (requests, rows), (later_requests, later_rows) in zip(*work, strict=True):
        assert later_requests <= requests <= 2
        assert later_rows <= rows <= 30


@heavy_case(Holding)
def a_handler_that_drains_a_queue_does_not_reread_all_that_it_deleted(
    store: Store, probe: StorageProbe
) -> None:
    store.apply_blocks((Block(h), [_holding(n, n) for n in range(h, 2000, 4)]) for h in range(4))
    rows_read = []

    def handler(state: BlockState, top: int) -> None:
        before = probe.rows_read
        assert _top(state.find).rows[0] == _holding(top, top)
        rows_read.append(probe.rows_read - before)
        for n in range(100):
            state.delete(Holding, f"{top - n:05}")

    store.process([(Block(4 + n), 1999 - 100 * n) for n in range(20)], handler)
    assert max(rows_read) < 1200
