"""How soon a subscriber in another process hears of a commit, and what it costs while idle."""

import argparse
import multiprocessing
import random
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median, quantiles

from benchmarks.compare.contenders.ours import Balance, Schema
from benchmarks.workloads import BALANCE, zipf_blocks
from state_store import connect

IDLE_SECONDS = 5
TARGET_MS = 50


def subscriber(pipe: Connection, path: Path) -> None:
    """Sends the share of a core that it uses while idle, and then the time of each item."""
    with connect(path, [Balance], read_only=True) as store:
        before = time.process_time()
        list(store.subscribe(timeout=IDLE_SECONDS))
        pipe.send((time.process_time() - before) / IDLE_SECONDS)
        for _ in store.subscribe(after=0):
            pipe.send(time.monotonic())  # one clock for every process of a machine


def measure(path: Path, commits: int) -> tuple[float, list[float]]:
    """Returns the idle share, and the ms from just before each `apply_block` to its being heard."""
    schema, dice, delays = Schema([BALANCE]), random.Random(1), []
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    with connect(path, [Balance]) as store:
        store.migrate()
        process = context.Process(target=subscriber, args=(theirs, path))
        process.start()
        theirs.close()
        try:
            idle = pipe.recv()
            for _, block in zip(range(commits), zipf_blocks(200_000), strict=False):
                update = schema.update(block)
                time.sleep(dice.uniform(0, 0.05))  # out of step with the subscriber's polling
                start = time.monotonic()
                store.apply_block(*update)
                delays.append((pipe.recv() - start) * 1e3)
        finally:
            process.kill()
            process.join()
    return idle, delays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, choices=range(2, 4001), default=200, metavar="N")
    with tempfile.TemporaryDirectory() as folder:
        idle, delays = measure(Path(folder, "state.db"), parser.parse_args().commits)
    late = sum(delay > TARGET_MS for delay in delays)
    print(f"Idle: {idle:.2%} of a core.")
    print(
        f"From the call of apply_block to the subscriber: {median(delays):.1f} ms at the median, "
        f"{quantiles(delays, n=100, method='inclusive')[-1]:.1f} at the 99th percentile, "
        f"{max(delays):.1f} at most. {late} of {len(delays)} took over {TARGET_MS} ms."
    )


if __name__ == "__main__":
    main()
