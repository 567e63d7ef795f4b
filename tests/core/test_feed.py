"""A subscriber in another process, told of a real token's blocks."""

from examples.erc20 import Balance, on_block
from state_store import Committed, Reverted, connect
from tests.support.hum import balances
from tests.support.processes import apart


def subscriber(pipe, path, after):
    with connect(path, [Balance], read_only=True) as store:
        feed = store.subscribe([Balance], after=after)
        pipe.send("subscribed")
        for item in feed:
            height = item.last if isinstance(item, Committed) else item.to
            pipe.send((item, store.get_block(height), balances(store, height)))


def test_a_subscriber_hears_of_everything_once_and_in_order_across_its_restart(hum, path):
    happened, heard = [], []

    def apply(first, stop):
        for block, transfers in hum.blocks[first:stop]:
            store.process([(block, transfers)], on_block)
            happened.append((Committed, block))

    def revert(index):
        block, _ = hum.blocks[index]
        store.revert_to(block.number)
        happened.append((Reverted, block))

    def listen(pipe):
        """Wait for it to catch up, so that the next revert takes nothing it has yet to read."""
        heard.extend(pipe.recv() for _ in happened[len(heard) :])

    with connect(path, [Balance]) as store:
        store.migrate()
        apply(0, 3)
        with apart(subscriber, path, 0) as pipe:
            assert pipe.recv() == "subscribed"
            apply(3, 12)
            listen(pipe)
            revert(8)
            apply(9, 16)
            listen(pipe)

        revert(14)
        apply(15, 20)
        with apart(subscriber, path, heard[-1][0].position) as pipe:
            assert pipe.recv() == "subscribed"
            apply(20, 30)
            listen(pipe)
            revert(24)
            apply(25, 26)
            listen(pipe)

    assert [(type(item), block) for item, block, _ in heard] == happened
    assert [item.position for item, _, _ in heard] == list(range(1, len(happened) + 1))
    for _, block, found in heard:
        assert found == hum.added_up(block.number)
