"""Blocks of 7 through the write queue, against the peer committing them one at a time."""

import asyncio
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.compare.contenders import BETTER_SQLITE3, peer
from benchmarks.compare.contenders.ours import Ours
from benchmarks.compare.questions import Probes
from benchmarks.timing import in_turn, timed
from benchmarks.workloads import game, zipf
from state_store import connect, connect_async

ROUNDS = 5
QUEUED_BLOCKS = 5000
SINGLE_BLOCKS = 300


def through_the_queue(path, tables, updates):
    with connect(path, tables) as store:

        def give():
            with store.writer() as writer:
                for update in updates:
                    writer.apply_block(*update)

        return timed(give)[0]


def through_the_async_queue(path, tables, updates):
    async def give():
        async with connect_async(path, tables) as store, store.writer() as writer:
            for update in updates:
                await writer.apply_block(*update)

    return timed(lambda: asyncio.run(give()))[0]


def measure(workload, folder):
    """Returns the median microseconds a block for each way."""
    ours, rival = Ours(workload), peer.Peer(BETTER_SQLITE3, workload)
    probes, path = Probes(workload.tables, workload.blocks), folder / "ours.db"
    tables, tip = list(ours.schema.entities.values()), workload.blocks[-1].number

    def queued(way):
        blocks = probes.next_blocks(QUEUED_BLOCKS, 7)
        seconds = way(path, tables, [ours.schema.update(block) for block in blocks])
        with connect(path) as store:
            assert store.revert_to(tip).blocks == QUEUED_BLOCKS
        return seconds / QUEUED_BLOCKS

    def singly(contender):
        seconds = contender.apply_each(probes.next_blocks(SINGLE_BLOCKS, 7))
        contender.revert(tip)
        return seconds / SINGLE_BLOCKS

    ways = {
        "queue": lambda: queued(through_the_queue),
        "async queue": lambda: queued(through_the_async_queue),
        "peer, one at a time": lambda: singly(rival),
    }
    samples = {name: [] for name in ways}
    with ExitStack() as stack:
        stack.callback(rival.stop)
        rival.warm_up(folder / "warm-up.db")
        for contender, file in (ours, path), (rival, folder / "peer.db"):
            contender.open(file)
            stack.callback(contender.close)
            contender.backfill()
        for number in range(ROUNDS):
            for name in in_turn(list(ways), number):
                samples[name].append(ways[name]() * 1e6)
    return {name: median(figures) for name, figures in samples.items()}


def main():
    peer.install()
    print("| Workload | Way | µs a block | Peer's time / this |\n|---|---|--:|--:|")
    for workload in zipf("zipf-200k", 200_000), game():
        with tempfile.TemporaryDirectory() as folder:
            figures = measure(workload, Path(folder))
        for name, figure in figures.items():
            ratio = figures["peer, one at a time"] / figure
            print(f"| {workload.name} | {name} | {figure:.0f} | {ratio:.1f} |")


if __name__ == "__main__":
    main()
