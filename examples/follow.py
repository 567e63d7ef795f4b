"""Follow an ERC-20 token's balances on an Ethereum node, through reorgs and restarts.

    pip install web3
    python examples/follow.py NODE_URL TOKEN --start BLOCK

Start at a final block that is no later than the token's first transfer. Stop it with Ctrl-C.
The URL may be a load balancer's, with nodes that lag. It must take JSON-RPC batches of three.
"""

import argparse
import time
from contextlib import suppress
from typing import Any

from erc20 import Balance, Chain, Transfer, on_block
from requests import RequestException
from web3 import HTTPProvider, Web3
from web3.exceptions import Web3RPCError
from web3.middleware import ExtraDataToPOAMiddleware
from web3.types import BlockIdentifier

from state_store import Block, ForkError, Store, connect, to_address

TRANSFER = Web3.to_hex(Web3.keccak(text="Transfer(address,address,uint256)"))
STEP = 1000  # the most blocks to a request for logs
NEAR = 128  # blocks this near the head may yet be replaced, or be missing from some nodes
NODE_ERRORS = (Web3RPCError, RequestException)


class Token:
    """A token's transfers, as a node tells them."""

    def __init__(self, node: Web3, address: str) -> None:
        self.node = node
        self.filter: Any = {"address": Web3.to_checksum_address(address), "topics": [TRANSFER]}

    def hash_at(self, height: int) -> bytes:
        """Raises if the node lacks the block: that shows that it is behind, not a reorg."""
        return self.node.eth.get_block(height)["hash"]

    def by_hash(self, first: int, last: int) -> Chain:
        """Block by block. Asked for by hash, a block's logs cannot come from another branch."""
        for height in range(first, last + 1):
            hash = Web3.to_hex(self.hash_at(height))
            yield from self.fetch([hash], {"blockHash": hash})

    def by_range(self, first: int, last: int) -> Chain:
        """All at once. Providers limit a range's length or logs, so a refused one is halved."""
        try:
            yield from self.fetch([first, last], {"fromBlock": first, "toBlock": last})
        except NODE_ERRORS:
            if first == last:
                raise
            middle = (first + last) // 2
            yield from self.by_range(first, middle)
            yield from self.by_range(middle + 1, last)

    def fetch(self, ends: list[BlockIdentifier], where: dict[str, int | str]) -> Chain:
        """The blocks with transfers, and the `ends` in any case, whose hashes link the chain."""
        # A node that lags answers with only the logs that it has. A batch goes to one node, so
        # the headers fail unless that node has every block.
        with self.node.batch_requests() as batch:
            for end in ends:
                batch.add(self.node.eth.get_block(end))
            batch.add(self.node.eth.get_logs(self.filter | where))
            replies: list[Any] = batch.execute()
        *headers, logs = replies
        blocks: dict[int, tuple[Block, list[Transfer]]] = {
            it["number"]: (Block(it["number"], it["hash"], parent_hash=it["parentHash"]), [])
            for it in headers
        }
        for log in logs:
            height = log["blockNumber"]
            _, transfers = blocks.setdefault(height, (Block(height, log["blockHash"]), []))
            sender, receiver = (to_address(topic[-20:]) for topic in log["topics"][1:])
            transfers.append(Transfer(sender, receiver, int.from_bytes(log["data"])))
        return (blocks[height] for height in sorted(blocks))


def advance(store: Store, token: Token, start: int) -> bool:
    """Undo what has left the chain, and apply what comes next. False if there is nothing yet."""
    undone = store.rewind(token.hash_at)
    if undone.blocks:
        print(f"Reverted to block {undone.tip}.", flush=True)
    first = start if undone.tip is None else undone.tip + 1
    head = token.node.eth.block_number
    if first > head:
        return False
    if first > head - NEAR:
        blocks = token.by_hash(first, head)
    else:
        blocks = token.by_range(first, min(first + STEP - 1, head - NEAR))
    try:
        store.process(blocks, on_block)
    except ForkError as error:  # the next rewind finds where it forked
        print(f"The chain has changed: {error}", flush=True)
        return False
    print(f"Applied blocks {first} to {store.tip()}.", flush=True)
    return True


def follow(store: Store, token: Token, start: int, poll: float) -> None:
    while True:
        try:
            if advance(store, token, start):
                continue
        except Web3RPCError as error:
            print(f"Waiting for the node: {error}", flush=True)
        except RequestException as error:  # its text has the URL, which may hold an API key
            cause = getattr(error.response, "status_code", type(error).__name__)
            print(f"Waiting for the node: the request failed ({cause}).", flush=True)
        time.sleep(poll)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Follow the balances of an ERC-20 token.")
    parser.add_argument("node", help="the node's JSON-RPC URL")
    parser.add_argument("token", type=to_address, help="the token's address")
    parser.add_argument("--start", type=int, default=0, help="the first block to index")
    parser.add_argument("--store", default="follow.db", help="a path or URL to index into")
    parser.add_argument("--poll", type=float, default=2, help="seconds between looks at the node")
    args = parser.parse_args()
    node = Web3(HTTPProvider(args.node))
    # Without this, web3.py refuses the longer headers of proof-of-authority chains.
    node.middleware_onion.inject(ExtraDataToPOAMiddleware, layer=0)
    with connect(args.store, [Balance], start_block=args.start) as store:
        store.migrate()
        with suppress(KeyboardInterrupt):
            follow(store, Token(node, args.token), args.start, args.poll)
