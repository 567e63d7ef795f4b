"""What a store should answer, in the plainest form. It imports nothing from the store.

The model keeps every write by height and replays them for each question. It has no versions to
close or reopen, so it cannot share a mistake with the store.
"""

from dataclasses import dataclass, field

START = 1

Write = tuple[str, str, int | None]
"""A table, a key, and its amount, or `None` for a delete."""


@dataclass
class Table:
    writes: dict[int, dict[str, int | None]] = field(default_factory=dict)
    covered: set[int] = field(default_factory=set)
    floor: int = 0
    events: bool = False
    """Whether its rows are events, which replace nothing and are never pruned."""

    @property
    def consensus_height(self) -> int | None:
        height = START
        while height in self.covered:
            height += 1
        return height - 1 if height > START else None

    def state(self, height: int) -> dict[str, int]:
        """Return the amounts at a height, in key order."""
        latest: dict[str, int | None] = {}
        for written in sorted(self.writes):
            if written <= height:
                latest |= self.writes[written]
        return {key: amount for key, amount in sorted(latest.items()) if amount is not None}

    def rows(self, height: int) -> list[tuple[int, str, int]]:
        """Return (height written, key, amount) for each row at a height."""
        rows = {
            (written if self.events else 0, key): (written, key, amount)
            for written in sorted(self.writes)
            if written <= height
            for key, amount in self.writes[written].items()
        }
        return [(written, key, n) for written, key, n in rows.values() if n is not None]

    def history(self, key: str, first: int, last: int) -> list[tuple[int, int, int | None]]:
        """Return (amount, lower, upper) for each write that holds between two heights."""
        heights = [height for height in sorted(self.writes) if key in self.writes[height]]
        found = []
        for lower, upper in zip(heights, [*heights[1:], None], strict=False):
            amount = self.writes[lower][key]
            if amount is not None and lower <= last and (upper is None or upper > first):
                found.append((amount, lower, upper))
        return found

    def forget(self, heights: range) -> None:
        self.writes = {h: writes for h, writes in self.writes.items() if h not in heights}
        self.covered -= set(heights)


@dataclass
class Model:
    """A store whose reads reach `readable` blocks below the tip and whose prunes keep `kept`."""

    tables: dict[str, Table]
    readable: int | None
    kept: int | None
    tip: int = START - 1
    branches: dict[int, int] = field(default_factory=dict)
    """For each recorded height, the number of reverts that came before its block."""
    reverts: int = 0

    def branch_at(self, height: int) -> int:
        return self.branches.get(height, self.reverts)

    def write(
        self, first: int, last: int, blocks: dict[int, list[Write]], names: list[str]
    ) -> None:
        for name in names:
            self.tables[name].forget(range(first, last + 1))
            self.tables[name].covered |= set(range(first, last + 1))
        for height, writes in blocks.items():
            self.branches.setdefault(height, self.reverts)
            for name, key, amount in writes:
                self.tables[name].writes.setdefault(height, {})[key] = amount
        self.tip = max(self.tip, last)

    def can_rewrite(self, first: int, names: list[str]) -> bool:
        return all(first > self.tables[name].floor for name in names)

    def can_revert(self, height: int) -> bool:
        return all(height >= table.floor for table in self.tables.values())

    def revert(self, height: int) -> None:
        for table in self.tables.values():
            table.forget(range(height + 1, self.tip + 1))
        self.branches = {h: branch for h, branch in self.branches.items() if h <= height}
        self.tip = min(self.tip, height)
        self.reverts += 1

    def prune(self) -> None:
        if self.kept is not None:
            for table in self.tables.values():
                reach = min(self.tip - self.kept, table.consensus_height or 0)
                table.floor = 0 if table.events else max(table.floor, reach)

    def refusals(self, name: str, height: int) -> set[str]:
        """Return every reason to refuse a read. The store may give any one of them."""
        table = self.tables[name]
        reasons = set()
        if not START <= height <= (table.consensus_height or 0):
            reasons.add("not covered")
        if height < table.floor or (
            self.readable is not None and not table.events and height < self.tip - self.readable
        ):
            reasons.add("not retained")
        return reasons

    def spans(self, name: str, *, covered: bool) -> list[tuple[int, int]]:
        """Return the runs of heights up to the tip that are covered, or that are not."""
        runs: list[tuple[int, int]] = []
        for height in range(START, self.tip + 1):
            if (height in self.tables[name].covered) == covered:
                first = runs.pop()[0] if runs and runs[-1][1] == height - 1 else height
                runs.append((first, height))
        return runs
