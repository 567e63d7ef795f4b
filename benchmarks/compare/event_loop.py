"""What our async handle costs: its point reads against blocking ones, and stalls of the loop."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.compare.contenders import FINALITY_DEPTH
from benchmarks.compare.contenders.ours import Ours, bare
from benchmarks.compare.questions import Probes
from benchmarks.compare.rounds import REVERT_DEPTH, MismatchError
from benchmarks.timing import inputs_frozen
from state_store import connect_async

TICK_SECONDS = 0.001
READS_PER_ROUND = 2_000
STALL_BLOCKS = 4_000


async def point_reads(
    ours: Ours, path: Path, probes: Probes, rounds: int
) -> dict[str, tuple[float, float]]:
    """Returns the median µs of each point read, blocking and async. `ours` has `path` open."""
    entities, figures = ours.schema.entities, {}
    draws = {"get_current": probes.current, "get_as_of": probes.as_of_uniform}
    async with connect_async(f"sqlite:///{path}", list(entities.values())) as store:
        for verb, draw in draws.items():
            read, blocking, awaited = getattr(store, verb), [], []
            for _ in range(2 * rounds):
                points = draw(READS_PER_ROUND)
                seconds, expected = ours.read(verb, points)
                blocking.append(seconds)
                calls = [(entities[t], bare(key), *([at] if at else [])) for t, key, at in points]
                with inputs_frozen():
                    start = time.perf_counter()
                    rows = [await read(*call) for call in calls]
                    awaited.append(time.perf_counter() - start)
                pairs = zip(points, rows, strict=True)
                if [ours.schema.text(point.table, row) for point, row in pairs] != expected:
                    raise MismatchError(f"async {verb} and blocking {verb} gave different rows")
            scale = 1e6 / READS_PER_ROUND  # the first half of the rounds is the warm-up
            figures[verb] = (median(blocking[rounds:]) * scale, median(awaited[rounds:]) * scale)
    return figures


async def longest_stall(work: Callable[[], Awaitable[object]]) -> float:
    """Returns the most milliseconds by which a 1 ms timer was late while `work` ran."""
    longest, running = 0.0, True

    async def tick() -> None:
        nonlocal longest
        while running:
            start = time.perf_counter()
            await asyncio.sleep(TICK_SECONDS)
            longest = max(longest, time.perf_counter() - start - TICK_SECONDS)

    with inputs_frozen():
        ticker = asyncio.create_task(tick())
        await asyncio.sleep(0)
        try:
            await work()
        finally:
            running = False
            await ticker
    return longest * 1e3


async def stalls(ours: Ours, path: Path) -> dict[str, float]:
    """Returns the longest stall during each kind of work on a new store at `path`."""
    entities = list(ours.schema.entities.values())
    updates = ours.updates[:STALL_BLOCKS]
    heights = [block.number for block, _ in updates]
    middle = heights[len(heights) // 2]
    window = {"retention": heights[-1] - middle, "finality_depth": FINALITY_DEPTH}
    handle: Any = connect_async(f"sqlite:///{path}", entities, **window)
    async with handle as store:

        async def apply_each() -> None:
            for update in updates[-REVERT_DEPTH:]:
                await store.apply_block(*update)

        async def scan(at: int | None) -> None:
            for entity in entities:
                async for _ in store.scan(entity, at):
                    pass

        await store.migrate()
        steps: dict[str, Callable[[], Awaitable[object]]] = {
            "nothing (the machine's noise)": lambda: asyncio.sleep(0.3),
            "apply_blocks": lambda: store.apply_blocks(updates),
            "revert_to": lambda: store.revert_to(heights[-REVERT_DEPTH - 1]),
            "apply_block": apply_each,
            "scan, current": lambda: scan(None),
            "scan, as-of": lambda: scan(middle),
            "prune": store.prune,
        }
        return {name: await longest_stall(work) for name, work in steps.items()}
