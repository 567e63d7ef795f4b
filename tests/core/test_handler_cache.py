"""A handler's cache saves requests, is bounded, and never changes an answer."""

import pytest

from state_store import BatchBounds, Block, Delete, Entity, Key, connect
from state_store.handlers import cache
from state_store_conformance.probe import StorageProbe


class Counter(Entity):
    id: Key[int]
    value: int


def count(state, ids):
    for id in ids:
        row = state.get(Counter, id)
        state.set(Counter(id=id, value=row.value + 1 if row else 1))


@pytest.mark.parametrize("stored", [0, 3000])
def test_a_small_table_does_not_cost_a_request_for_each_key(stored):
    probe, requests = StorageProbe(), []
    with connect("memory://", [Counter], wrap=probe.attach) as store:
        store.migrate()
        if stored:
            store.apply_block(Block(1), [Counter(id=id, value=1) for id in range(stored)])
            store.apply_block(Block(2), [Delete(Counter, 2999)])
        probe.before_read = lambda: requests.append(1)
        store.process([(Block(3), range(2000)), (Block(4), range(4000))], count)
        assert len(requests) < 100
        assert store.at().sum(Counter, "value") == 6000 + max(stored - 1, 0)


def test_a_cache_that_keeps_starting_afresh_gives_the_same_state(path, monkeypatch):
    monkeypatch.setattr(cache, "_CACHE_BYTES", 20_000)
    with connect(path, [Counter], batch=BatchBounds(statements=20, rows_per_statement=30)) as store:
        store.migrate()
        store.process(((Block(n), [n % 100, n % 7 + 100]) for n in range(700)), count)
        assert [row.value for row in store.scan(Counter)] == [7] * 100 + [100] * 7
