"""The questions put to a stored history. Each call draws new ones, so no cache can learn them."""

import random
from bisect import bisect_left
from collections import Counter
from typing import NamedTuple

from benchmarks.workloads import BlockData, Table, Values, block_at, random_value

PAGE_SIZE = 100
KEYS_PER_BATCH = 100


class Point(NamedTuple):
    table: str
    key: Values
    at: int | None = None


class Batch(NamedTuple):
    table: str
    keys: list[Values]


class Listing(NamedTuple):
    """A page under a prefix or, where the id has one column, after a key."""

    table: str
    prefix: Values
    after: Values | None
    at: int | None = None


class Probes:
    """Draws reads, and further blocks, that suit one history."""

    def __init__(self, tables: list[Table], blocks: list[BlockData]) -> None:
        self._rng = random.Random(1)
        self._tables = {table.name: table for table in tables}
        self._heights = [block.number for block in blocks]
        self._writes = [write for block in blocks for write in block.writes]
        counts = Counter(write[:2] for write in self._writes)
        self._rows = list(counts)
        self._keys: dict[str, list[Values]] = {name: [] for name in self._tables}
        for table, key in sorted(self._rows):
            self._keys[table].append(key)
        paged = (row for row, _ in counts.most_common(200) if self._fills_a_page(*row))
        self._hot = list(paged)[:20]

    def current(self, count: int) -> list[Point]:
        return [Point(*row) for row in self._rng.choices(self._rows, k=count)]

    def batches(self, count: int) -> list[Batch]:
        tables = [table for table, _ in self._rng.choices(self._rows, k=count)]
        return [Batch(t, self._rng.choices(self._keys[t], k=KEYS_PER_BATCH)) for t in tables]

    def as_of_uniform(self, count: int, at: int | None = None) -> list[Point]:
        rows = self._rng.choices(self._rows, k=count)
        return [Point(*row, at or self._rng.choice(self._heights)) for row in rows]

    def as_of_zipf(self, count: int) -> list[Point]:
        """Asks for each key as often as it was written."""
        writes = self._rng.choices(self._writes, k=count)
        return [Point(table, key, self._rng.choice(self._heights)) for table, key, _ in writes]

    def pages_current(self, count: int) -> list[Listing]:
        """Returns pages around the twenty most written keys, taken in turn."""
        return [self._page(*self._hot[i % len(self._hot)]) for i in range(count)]

    def pages_as_of(self, count: int) -> list[Listing]:
        later = self._heights[len(self._heights) // 2 :]  # early pages would be half empty
        return [page._replace(at=self._rng.choice(later)) for page in self.pages_current(count)]

    def next_blocks(self, count: int, size: int) -> list[BlockData]:
        """Returns blocks above the tip, each with new values for `size` keys."""
        first = self._heights[-1] + 1
        return [self._block(number, size) for number in range(first, first + count)]

    def _block(self, number: int, size: int) -> BlockData:
        rows: dict[tuple[str, Values], Values] = {}
        while len(rows) < size:
            table, key, _ = self._rng.choice(self._writes)
            types = self._tables[table].fields.values()
            rows[table, key] = tuple(random_value(self._rng, kind) for kind in types)
        return block_at(number, [(*row, values) for row, values in rows.items()])

    def _fills_a_page(self, table: str, key: Values) -> bool:
        keys = self._keys[table]
        start = bisect_left(keys, key[:1])
        if len(key) == 1:
            return start + PAGE_SIZE < len(keys)
        page = keys[start : start + PAGE_SIZE]
        return len(page) == PAGE_SIZE and page[-1][0] == key[0] and key in page

    def _page(self, table: str, key: Values) -> Listing:
        if len(key) > 1:
            return Listing(table, key[:1], None)
        keys = self._keys[table]
        start = bisect_left(keys, key) - self._rng.randint(1, PAGE_SIZE - 1)
        return Listing(table, (), keys[max(start, 0)])
