"""The write queue."""

import pytest

from state_store import BlockOrderError, Cursor, InvalidValueError, Store
from state_store_conformance.checks import current, versions
from state_store_conformance.stores import Stores
from state_store_conformance.tables import Account, Label, Price, block, put, time_of
from state_store_conformance.variants import case_keeping_all


@case_keeping_all(Account, Label, Price)
def every_kind_of_queued_write_lands_in_order_before_the_queue_closes(store: Store) -> None:
    with store.writer() as writer:
        results = [writer.apply_block(block(height), [put("k", height)]) for height in (1, 2, 3)]
        results += [
            writer.revert_to(2, cursor=Cursor("sync", "back")),
            writer.write_block(block(1), [put("k", 10), put("other", 10)]),
            writer.upsert_rows([Label(name="k", text="queued")]),
            writer.upsert_time_rows(Price, {"eth": 1.5}, time_of(0)),
        ]
    assert all(result.done() for result in results)
    assert [result.affected_rows for result in results] == [1, 1, 1, 0, 2, 1, 1]
    assert len({result.job_id for result in results}) == len(results)
    assert (versions(store), store.read_cursor("sync")) == ([(10, 1, 2), (2, 2, None)], "back")
    assert store.get_current(Label, "k") == Label(name="k", text="queued")
    assert [row.value for row in store.series(Price, "eth", time_of(0), time_of(1))] == [1.5]


@case_keeping_all()
def a_block_that_the_queue_refuses_bars_later_ones_until_it_is_given_again(stores: Stores) -> None:
    store = stores.open(Account)
    with store.writer() as writer:
        with pytest.raises(InvalidValueError):
            writer.apply_block(block(1), [put("k", "not a number")])
        with pytest.raises(BlockOrderError):
            writer.apply_block(block(2), [put("k", 2)])
        writer.apply_block(block(1), [put("k", 1)])
        writer.apply_block(block(2), [put("k", 2)]).wait()
        assert current(stores.connect([Account])) == 2
