"""`find` on a real token's history, and the work of a handler's searches above the storage."""

import cProfile
import pstats
import random
from collections import Counter
from functools import partial

from examples.erc20 import NOBODY
from state_store import Address, Block, Delete, Entity, Key, UInt256, connect
from state_store_conformance.tables import Holding


class Balance(Entity, indexes=[("amount",)]):
    holder: Key[Address]
    amount: UInt256


def test_the_top_holders_at_fifty_past_blocks_equal_a_plain_replay(hum, path):
    heights = [block.number for block, _ in hum.blocks]
    # The first blocks have fewer holders than a page.
    chosen = {*heights[:5], *random.Random(0).sample(heights[5:-1], 45)}
    totals, updates, expected = Counter(), [], {}
    for block, transfers in hum.blocks:
        for sender, receiver, value in transfers:
            totals[sender] -= value
            totals[receiver] += value
        touched = {holder for transfer in transfers for holder in transfer[:2]} - {NOBODY}
        rows = [
            Balance(holder=it, amount=totals[it]) if totals[it] else Delete(Balance, it)
            for it in touched
        ]
        updates.append((block, rows))
        if block.number in chosen:
            held = [(amount, holder) for holder, amount in totals.items() if amount > 0]
            expected[block.number] = sorted(held, reverse=True)[:100]
    assert len(expected) == 50
    with connect(path, [Balance]) as store:
        store.migrate()
        store.apply_blocks(updates)
        for height, top in expected.items():
            assert store.explain(Balance, order_by="-amount", at=height).startswith("index")
            page = store.find(Balance, order_by="-amount", at=height)
            assert [(row.amount, row.holder) for row in page.rows] == top, height


def calls_in(action):
    with cProfile.Profile() as profile:
        action()
    return pstats.Stats(profile).total_calls


def test_a_handlers_find_and_list_make_no_more_calls_after_ten_times_the_writes():
    def write_and_search(state, number):
        state.set(Holding(name=f"{number:05}", token="t", amount=number))
        assert (
            state.find(Holding, {"token": "t"}, order_by="-amount", limit=5).rows[0].amount
            == number
        )
        assert state.list(Holding, limit=5, reverse=True).rows[0].amount == number

    calls = []
    with connect("memory://", [Holding]) as store:
        store.migrate()
        with store.block(Block(1)) as state:
            for first, last in (0, 500), (500, 5000):
                for number in range(first, last):
                    state.set(Holding(name=f"{number:05}", token="t", amount=number))
                write_and_search(state, last)
                calls.append(calls_in(partial(write_and_search, state, last + 1)))
    assert calls[1] <= 1.1 * calls[0]
