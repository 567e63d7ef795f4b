"""The example that follows a node, against anvil and a synthetic token."""

import os
import random
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import cycle, repeat
from pathlib import Path

import pytest

from examples.erc20 import ALICE, BOB, CAROL, NOBODY, Balance, Transfer
from state_store import NotMigratedError, connect
from tests.support.hum import balances
from tests.support.server_requests import eventually
from tests.support.servers import HOST
from tests.support.servers.anvil import Anvil, Provider
from tests.support.servers.imitation import imitating

EXAMPLE = Path(__file__).parents[2] / "examples" / "follow.py"
TOKEN = "0x" + "70" * 20
START = 2
# A contract that logs the three words it is called with as a Transfer's sender, receiver and value.
CODE = (
    "0x6040355f52"  # mstore(0, calldataload(64))
    "6020355f35"  # calldataload(32), calldataload(0)
    "7fddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"  # the event's topic
    "60205fa3"  # log3(0, 32, ...)
)


class Chain:
    """The node's chain, and beside it the transfers that each of its blocks was given."""

    def __init__(self, node):
        self.node = node
        self._account = node.call("eth_accounts")[0]
        self._dice = random.Random(1)
        node.call("anvil_setCode", TOKEN, CODE)
        self.blocks = [[]]
        for transfers in [], [], [Transfer(NOBODY, ALICE, 2**200)]:
            self._mine(transfers)

    def grow(self, count):
        for _ in range(count):
            self._mine(self._payments())

    def idle(self, count):
        self.node.call("anvil_mine", count)
        self.blocks += [[]] * count

    def reorganise(self, depth):
        """Put as many other blocks in the place of the last ones."""
        self.blocks[-depth:] = branch = [self._payments() for _ in range(depth)]
        calls = [[self._call(it), n] for n, transfers in enumerate(branch) for it in transfers]
        self.node.call("anvil_reorg", depth, calls)

    def roll_back(self, depth):
        del self.blocks[-depth:]
        self.node.call("anvil_rollback", depth)

    def balances(self, height):
        totals = Counter()
        for transfers in self.blocks[: height + 1]:
            for sender, receiver, value in transfers:
                totals[sender] -= value
                totals[receiver] += value
        return +totals

    def _payments(self):
        # Some go to a holder that no other branch has, and some blocks have none.
        dice = self._dice
        receivers = [BOB, CAROL, "0x" + dice.randbytes(20).hex()]
        chosen = dice.sample(receivers, dice.randint(0, 3))
        return [Transfer(ALICE, receiver, dice.getrandbits(100)) for receiver in chosen]

    def _call(self, transfer):
        words = int(transfer.sender, 16), int(transfer.receiver, 16), transfer.value
        data = "0x" + "".join(f"{word:064x}" for word in words)
        return {"from": self._account, "to": TOKEN, "data": data, "gas": hex(100_000)}

    def _mine(self, transfers):
        for transfer in transfers:
            self.node.call("eth_sendTransaction", self._call(transfer))
        self.node.call("evm_mine")
        self.blocks.append(transfers)


@pytest.fixture
def chain():
    with Anvil() as node:
        yield Chain(node)


@pytest.fixture
def provider(chain):
    provider = Provider(chain.node)
    with imitating(provider.answer) as provider.url:
        yield provider


@contextmanager
def following(chain, path, url=None):
    """Run the example, and yield a function that waits until it is at the chain's head."""

    def newest():
        with suppress(NotMigratedError), connect(path, [Balance], read_only=True) as store:
            return [(block.hash, store.tip()) for block in store.recent_blocks(1)]
        return None

    def catch_up():
        head = chain.node.call("eth_getBlockByNumber", "latest", False)
        wanted = [(head["hash"], int(head["number"], 16))]
        eventually(lambda: newest() == wanted or follower.poll() is not None)
        assert follower.poll() is None, "the example ended by itself"

    command = [sys.executable, EXAMPLE, url or chain.node.url, TOKEN, "--store", path]
    command += ["--start", str(START), "--poll", "0.01"]
    with subprocess.Popen(command, env=os.environ | {"no_proxy": HOST}) as follower:
        try:
            yield catch_up
        finally:
            follower.kill()


def test_after_reorgs_while_running_and_stopped_it_equals_a_fresh_index(chain, path, capfd):
    chain.grow(10)
    with following(chain, path) as catch_up:
        catch_up()
        for depth in 1, 4, 9:
            chain.grow(3)
            catch_up()
            chain.reorganise(depth)
            catch_up()
        chain.roll_back(2)
        chain.grow(3)
        catch_up()
        for depth in 2, 1, 3, 2, 1, 3:  # with no waiting, so these land in the middle of a step
            chain.grow(3)
            chain.reorganise(depth)
        catch_up()
    assert capfd.readouterr().out.count("Reverted to block") >= 4

    chain.reorganise(6)
    chain.grow(5)
    with following(chain, path) as catch_up:
        catch_up()
    assert "Reverted to block" in capfd.readouterr().out

    with following(chain, path.with_name("fresh.db")) as catch_up:
        catch_up()
    with connect(path, [Balance]) as store, connect(path.with_name("fresh.db"), [Balance]) as fresh:
        assert store.tip() == fresh.tip() == len(chain.blocks) - 1
        for height in range(START, len(chain.blocks)):
            assert balances(store, height) == balances(fresh, height) == chain.balances(height)
        for holder in balances(fresh):
            assert list(store.history(Balance, holder)) == list(fresh.history(Balance, holder))


def assert_right(chain, path):
    with connect(path, [Balance], read_only=True) as store:
        for height in range(START, len(chain.blocks)):
            assert balances(store, height) == chain.balances(height), height


def grow_past_the_near_blocks(chain):
    """Transfers that the example fetches by range, and others that it fetches by hash."""
    chain.grow(20)
    chain.idle(125)
    chain.grow(8)


@pytest.mark.parametrize("lag", [5, 140])
def test_a_lagging_node_that_leaves_logs_out_loses_no_transfer(chain, provider, path, lag):
    grow_past_the_near_blocks(chain)
    provider.log_lags = cycle([lag, lag, *[0] * 3] if lag < 100 else [lag, lag, *[0] * 40])
    with following(chain, path, provider.url) as catch_up:
        catch_up()
    assert provider.seen["logs left out"]
    assert_right(chain, path)


def test_a_node_that_is_only_behind_causes_no_revert(chain, provider, path, capfd):
    chain.grow(10)
    with following(chain, path, provider.url) as catch_up:
        catch_up()
        provider.lags, before = repeat(4), provider.seen["requests"]
        eventually(lambda: provider.seen["requests"] > before + 20)
        provider.lags = cycle([0, 0, 0, 0, 0, 0, 2])
        chain.grow(5)
        catch_up()
    assert "Reverted" not in capfd.readouterr().out
    assert_right(chain, path)


@pytest.mark.parametrize("status", [200, 413])
def test_a_range_that_the_provider_refuses_is_fetched_in_parts(chain, provider, path, status):
    grow_past_the_near_blocks(chain)
    provider.range_limit, provider.refusal_status = 5, status
    with following(chain, path, provider.url) as catch_up:
        catch_up()
    assert provider.seen["refusals"]
    assert_right(chain, path)


def test_proof_of_authority_headers_are_read(chain, provider, path):
    chain.grow(5)
    provider.proof_of_authority = True
    with following(chain, path, provider.url) as catch_up:
        catch_up()
    assert_right(chain, path)


def test_an_outage_is_waited_out_and_the_key_in_the_url_is_not_printed(
    chain, provider, path, capfd
):
    outage = iter(range(6))  # one more than web3.py tries by itself

    def answer(request, body):
        return provider.answer(request, body) if next(outage, None) is None else (503, {}, b"")

    with imitating(answer) as url, following(chain, path, f"{url}/synthetic-key") as catch_up:
        catch_up()
    said = "".join(capfd.readouterr())
    assert "(503)" in said and "synthetic-key" not in said
