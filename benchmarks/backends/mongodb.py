"""Times MongoDB with one shard and with two, and as-of reads against a key's history."""

import argparse
import random
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import median

from benchmarks.compare.contenders.ours import Balance, Schema
from benchmarks.compare.report import figure, table
from benchmarks.timing import in_turn, timed
from benchmarks.workloads import BALANCE, BlockData, address, block_at, count_writes, zipf_blocks
from state_store import Store, connect
from tests.support.servers import mongodb

CALLS = 30
BLOCK_SIZE = 7
HISTORIES = (10, 1_000, 20_000)
#: The keys of each history's store. Every block writes them all.
HOLDERS = [address(rank) for rank in range(2)]

Samples = dict[str, dict[object, list[float]]]
_update = Schema([BALANCE]).update


def _each(call: Callable[[], object]) -> float:
    return median(timed(call)[0] for _ in range(CALLS)) * 1e3


def _reads(store: Store, holders: list[str], rng: random.Random) -> dict[str, float]:
    tip = store.tip() or 1
    height, some = partial(rng.randrange, 1, tip), partial(rng.sample, holders)
    return {
        "get_as_of, ms": _each(lambda: store.get_as_of(Balance, rng.choice(holders), height())),
        "get_many as of a block, ms": _each(
            lambda: store.get_many(Balance, some(min(100, len(holders))), height())
        ),
        "list_as_of, ms": _each(lambda: store.list_as_of(Balance, height())),
    }


def _round(url: str, blocks: list[BlockData], number: int) -> dict[str, float]:
    rng, updates = random.Random(number), list(map(_update, blocks))
    holders = sorted({key[0] for block in blocks for _, key, _ in block.writes})
    heights = iter(range(len(blocks) + 1, len(blocks) + 1 + CALLS))

    def apply() -> None:
        writes = [("balance", (holder,), (1,)) for holder in rng.sample(holders, BLOCK_SIZE)]
        store.apply_block(*_update(block_at(next(heights), writes)))

    with connect(url, [Balance], namespace=f"round{number}") as store:
        store.migrate()
        seconds, _ = timed(lambda: store.apply_blocks(updates))
        return {
            "backfill, µs a version": seconds * 1e6 / count_writes(blocks),
            f"a block of {BLOCK_SIZE}, ms": _each(apply),
            "get_current, ms": _each(lambda: store.get_current(Balance, rng.choice(holders))),
            **_reads(store, holders, rng),
            f"revert {CALLS} blocks, ms": timed(lambda: store.revert_to(len(blocks)))[0] * 1e3,
        }


def _with_history(stack: ExitStack, url: str, versions: int) -> Store:
    store = stack.enter_context(connect(url, [Balance], namespace=f"history{versions}"))
    store.migrate()
    store.apply_blocks(
        _update(block_at(height, [("balance", (holder,), (height,)) for holder in HOLDERS]))
        for height in range(1, versions + 1)
    )
    return store


def _compare(title: str, sides: dict[str, Callable[[int], dict[str, float]]], rounds: int) -> str:
    samples: Samples = defaultdict(lambda: defaultdict(list))
    for number in range(rounds):
        for side in in_turn(list(sides), number):
            for name, value in sides[side](number).items():
                samples[name][side].append(value)
    rows = [[name, *(figure(median(by[side])) for side in sides)] for name, by in samples.items()]
    return table([[title, *sides], *rows])


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.backends.mongodb", description=__doc__
    )
    parser.add_argument("--versions", type=int, default=20_000, help="default: %(default)s")
    parser.add_argument("-r", "--rounds", type=int, default=3, help="default: %(default)s")
    arguments = parser.parse_args()
    if arguments.versions < 100 or arguments.rounds < 1:
        parser.error("it takes at least 100 versions and one round")

    blocks = list(zipf_blocks(arguments.versions))
    with ExitStack() as stack:
        urls = {
            str(n): stack.enter_context(mongodb.cluster(n, in_memory=False)).url() for n in (1, 2)
        }
        shards = {n: partial(_round, url, blocks) for n, url in urls.items()}
        print(_compare("Shards", shards, arguments.rounds), end="\n\n", flush=True)
        stores = {f"{n:,}": _with_history(stack, urls["2"], n) for n in HISTORIES}
        histories = {
            n: lambda number, store=store: _reads(store, HOLDERS, random.Random(number))
            for n, store in stores.items()
        }
        print(_compare("Versions of each key", histories, arguments.rounds))


if __name__ == "__main__":
    main()
