"""Hypothesis state machines that drive a store and the model side by side."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from random import Random
from typing import Any
from zlib import crc32

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from state_store import (
    BigInt,
    Block,
    BlockNotCoveredError,
    BlockNotRetainedError,
    BlockState,
    Delete,
    Entity,
    Event,
    declare,
)
from state_store_conformance.checks import amount_of, amounts, covered
from state_store_conformance.model import START, Model, Table, Write
from state_store_conformance.search_model import Fields
from state_store_conformance.searches import Find, RandomSearches, check_search
from state_store_conformance.stores import Stores
from state_store_conformance.tables import block, hash_of, time_of

ENTITIES, EVENTS = ["account", "counter"], "note"
TABLES = [*ENTITIES, EVENTS]
KEYS = ["a", "ab", "b", "c", "é"]
#: A row's other fields follow from its amount, so that the model need keep only that.
COLOURS, SIZES = [None, "red", "Rosé", "r%"], [None, -(2**200), 7]
FIELDS = {"name": str, "amount": int, "colour": str | None, "size": BigInt | None}
ERRORS = {"not covered": BlockNotCoveredError, "not retained": BlockNotRetainedError}


def _fields(key: str, amount: int) -> Fields:
    colour, size = COLOURS[amount % len(COLOURS)], SIZES[amount % len(SIZES)]
    return {"name": key, "amount": amount, "colour": colour, "size": size}


def _valid(writes: list[Write], names: Sequence[str] = TABLES) -> list[Write]:
    """Return the writes to some tables. A block has an event once, and cannot delete it."""
    events = {it[1]: it for it in writes if it[0] == EVENTS and it[2] is not None}
    kept = [*(it for it in writes if it[0] != EVENTS), *events.values()]
    return [it for it in kept if it[0] in names]


_writes = st.lists(
    st.tuples(st.sampled_from(TABLES), st.sampled_from(KEYS), st.none() | st.integers(0, 9)),
    max_size=8,
).map(_valid)
_steps = st.lists(st.tuples(st.integers(1, 3), _writes), min_size=1, max_size=3)
_contents = st.lists(_writes | st.none(), min_size=1, max_size=4)
"""What each height of a range holds; `None` is a height without a block."""
_depths = st.integers(0, 10)


class InOrder(RuleBasedStateMachine):
    """Applies, reverts, prunes, reopens, adds indexes, reads and searches."""

    def __init__(self, stores: Stores) -> None:
        super().__init__()
        self.stores = stores.neighbour()
        self.indexes: dict[str, list[tuple[str, ...]]] = {name: [] for name in TABLES}
        self.tables = self.declared()
        self.store = self.stores.open(*self.tables.values(), start_block=START)
        self.random = Random(0)
        window = stores.mode.retention
        self.model = Model(
            {name: Table(events=name == EVENTS) for name in TABLES},
            readable=0 if isinstance(window, str) else window,
            kept=stores.mode.finality_depth if isinstance(window, str) else window,
        )

    def teardown(self) -> None:
        with self.stores:
            self.compare_every_height()

    def declared(self) -> dict[str, Any]:
        kinds = {name: Event if name == EVENTS else Entity for name in TABLES}
        return {
            name: declare(name, id=["name"], fields=FIELDS, kind=kind, indexes=self.indexes[name])
            for name, kind in kinds.items()
        }

    def mutation(self, name: str, key: str, amount: int | None) -> Any:
        table = self.tables[name]
        return Delete(table, key) if amount is None else table(**_fields(key, amount))

    def block_at(self, height: int) -> Block:
        return block(height, self.model.branch_at(height))

    def updates(self, blocks: dict[int, list[Write]]) -> list[Any]:
        return [(self.block_at(h), [self.mutation(*w) for w in blocks[h]]) for h in blocks]

    def below_tip(self, depth: int) -> int:
        return max(START, self.model.tip - depth)

    def process(self, blocks: dict[int, list[Write]], backfill: str | None = None) -> None:
        """Write blocks through a handler, which searches among its writes."""
        seen = deepcopy(self.model.tables)

        def search(state: BlockState, name: str) -> None:
            height = state.block.number
            if backfill:
                readable = name == backfill or not self.model.refusals(name, height)
            else:
                readable = not self.model.spans(name, covered=False)
            if readable:
                self.search(state.find, name, seen[name], height, served=True)

        def handler(state: BlockState, writes: list[Write]) -> None:
            search(state, self.random.choice(TABLES))
            for name, key, amount in writes:
                if amount is None:
                    state.delete(self.tables[name], key)
                else:
                    state.set(self.mutation(name, key, amount))
                seen[name].writes.setdefault(state.block.number, {})[key] = amount
                if self.random.random() < 0.5:
                    search(state, name)

        stream = [(self.block_at(height), blocks[height]) for height in blocks]
        self.store.process(stream, handler, entities=[self.tables[backfill]] if backfill else None)

    def search(
        self, find: Find, name: str, model: Table, height: int, *, served: bool = False
    ) -> None:
        """Check a random search of a table. If `served`, an index or the key must serve it."""
        heights = range(START - 1, height + 2)
        values: dict[str, Sequence[Any]] = {
            "name": KEYS,
            "amount": range(10),
            "colour": [*COLOURS, "R", ""],
            "size": SIZES,
            "_block": heights,
        }
        rows = [
            _fields(key, amount) | {"_block": written}
            for written, key, amount in model.rows(height)
        ]
        if name == EVENTS:
            values["_time"] = [time_of(it, plus) for it in heights for plus in (0, 0.5)]
            rows = [row | {"_time": time_of(row["_block"])} for row in rows]
        searches = RandomSearches(self.random, values)
        if served or self.random.random() < 0.5:
            key = ("_block", "name") if name == EVENTS else ("name",)
            search = searches.served_by(self.random.choice([key, *self.indexes[name] * 3]))
        else:
            search = searches.unaided()
        check_search(find, self.tables[name], rows, search)

    @initialize(seed=st.integers(0, 2**32), indexed=st.lists(st.sampled_from(TABLES), max_size=5))
    def begin(self, seed: int, indexed: list[str]) -> None:
        self.random.seed(seed)
        self.add_indexes(indexed)

    @rule(names=st.lists(st.sampled_from(TABLES), min_size=1, max_size=2))
    def add_indexes(self, names: list[str]) -> None:
        for name in names:
            index = tuple(self.random.sample([*FIELDS, "_block"], self.random.choice([1, 1, 2, 3])))
            if index not in self.indexes[name]:
                self.indexes[name].append(index)
        self.tables = self.declared()
        self.reopen()

    @rule(steps=_steps, verb=st.sampled_from(["apply_block", "apply_blocks", "process"]))
    def apply(self, steps: list[tuple[int, list[Write]]], verb: str) -> None:
        height, blocks = self.model.tip, {}
        for distance, writes in steps:
            height += distance
            blocks[height] = writes
        if verb == "process":
            self.process(blocks)
        elif verb == "apply_blocks":
            self.store.apply_blocks(self.updates(blocks))
        else:
            for update in self.updates(blocks):
                self.store.apply_block(*update)
        self.model.write(self.model.tip + 1, height, blocks, TABLES)

    @precondition(lambda self: self.model.tip >= START)
    @rule(depth=_depths, by_hash=st.booleans())
    def revert(self, depth: int, by_hash: bool) -> None:
        height = self.below_tip(depth)
        hashed = by_hash and height in self.model.branches
        at = hash_of(height, self.model.branch_at(height)) if hashed else height
        if self.model.can_revert(height):
            self.store.revert_to(at)
            self.model.revert(height)
        else:
            with pytest.raises(BlockNotRetainedError):
                self.store.revert_to(at)
            self.store.revert_to(self.model.tip)  # A failed revert bars blocks until the next.

    @rule(budget=st.none() | st.integers(1, 3))
    def prune(self, budget: int | None) -> None:
        report = self.store.prune(budget)
        assert report.complete if budget is None else report.versions_deleted <= budget
        self.model.prune()

    @rule()
    def reopen(self) -> None:
        self.store = self.stores.reopen(self.store, *self.tables.values(), start_block=START)

    @precondition(lambda self: self.model.tip >= START)
    @rule(name=st.sampled_from(ENTITIES), depth=_depths, span=_depths)
    def read(self, name: str, depth: int, span: int) -> None:
        last, first = self.below_tip(depth), self.below_tip(depth + span)
        if not self.compare_height(name, last):
            return
        table, model = self.tables[name], self.model.tables[name]
        after = model.state(last)
        for key in KEYS:
            assert amount_of(self.store.get_as_of(table, key, last)) == after.get(key)
        assert amounts(self.store.list_as_of(table, last).rows) == list(after.items())
        while self.model.refusals(name, first):
            first += 1
        before = model.state(first)
        changes = self.store.diff(table, first, last)
        assert [(c.key, amount_of(c.before), amount_of(c.after)) for c in changes] == [
            (key, before.get(key), after.get(key))
            for key in KEYS
            if before.get(key) != after.get(key)
        ]
        for key in KEYS:
            reverse = self.random.random() < 0.5
            found = self.store.history(table, key, first, last, reverse=reverse)
            expected = model.history(key, first, last)[:: -1 if reverse else 1]
            assert [(v.row.amount, v.lower, v.upper) for v in found] == expected
        pairs = [(key, self.random.randint(first, last)) for key in KEYS * 2]
        assert [amount_of(row) for row in self.store.get_many_as_of(table, pairs)] == [
            model.state(height).get(key) for key, height in pairs
        ]

    @invariant()
    def searches_agree_now_and_in_the_past(self) -> None:
        name, tip = self.random.choice(TABLES), self.model.tip
        model = self.model.tables[name]
        self.search(self.store.find, name, model, tip)
        heights = range(START, tip + 1)
        if readable := [height for height in heights if not self.model.refusals(name, height)]:
            height = self.random.choice(readable)
            self.search(partial(self.store.find, at=height), name, model, height)
        # A view needs a height that an entity retains, even to read events.
        if viewable := [it for it in readable if not self.model.refusals(ENTITIES[0], it)]:
            height = self.random.choice(viewable)
            self.search(self.store.at(height).find, name, model, height)

    @invariant()
    def the_tip_coverage_and_current_rows_agree(self) -> None:
        model = self.model
        assert self.store.tip() == (model.tip if model.tip >= START else None)
        for name, table in self.tables.items():
            if name in ENTITIES:
                rows = self.store.list_current(table).rows
                assert amounts(rows) == list(model.tables[name].state(model.tip).items())
            assert covered(self.store, table) == (
                model.spans(name, covered=True),
                model.spans(name, covered=False),
                model.tables[name].consensus_height,
            )

    def compare_every_height(self) -> None:
        for name in ENTITIES:
            for height in range(START, self.model.tip + 2):
                self.compare_height(name, height)
        recorded = [self.block_at(height) for height in sorted(self.model.branches, reverse=True)]
        assert list(self.store.recent_blocks(1000)) == recorded

    def compare_height(self, name: str, height: int) -> bool:
        """Check every key at a height, or the refusal. Return whether it was answered."""
        if reasons := self.model.refusals(name, height):
            with pytest.raises(tuple(ERRORS[reason] for reason in reasons)):
                self.store.get_many(self.tables[name], KEYS, height)
            with pytest.raises(tuple(ERRORS[reason] for reason in reasons)):
                self.store.find(self.tables[name], order_by="amount", at=height)
            return False
        state = self.model.tables[name].state(height)
        rows = self.store.get_many(self.tables[name], KEYS, height)
        assert [amount_of(row) for row in rows] == [state.get(key) for key in KEYS], height
        return True


class InAnyOrder(InOrder):
    """Also backfills, and writes ranges: ahead of the tip, into gaps, over old ones, shuffled."""

    def write(self, first: int, contents: Sequence[list[Write] | None], names: list[str]) -> None:
        last = first + len(contents) - 1
        blocks = {
            height: _valid(writes, names)
            for height, writes in enumerate(contents, first)
            if writes is not None
        }
        tables = [self.tables[name] for name in names]
        if self.model.can_rewrite(first, names):
            self.store.write_range(first, last, self.updates(blocks), entities=tables)
            self.model.write(first, last, blocks, names)
        else:
            with pytest.raises(BlockNotRetainedError):
                self.store.write_range(first, last, self.updates(blocks), entities=tables)
            # A failed range bars the blocks above it until the next revert.
            self.store.revert_to(self.model.tip)

    @initialize(pieces=st.lists(_contents, min_size=2, max_size=4), data=st.data())
    def write_shuffled(self, pieces: list[list[list[Write] | None]], data: st.DataObject) -> None:
        firsts = [START + sum(map(len, pieces[:index])) for index in range(len(pieces))]
        for index in data.draw(st.permutations(range(len(pieces)))):
            self.write(firsts[index], pieces[index], TABLES)
        self.compare_every_height()

    @rule(
        depth=st.integers(-3, 12),
        contents=_contents,
        names=st.sampled_from([TABLES, *([name] for name in TABLES)]),
    )
    def write_anywhere(
        self, depth: int, contents: list[list[Write] | None], names: list[str]
    ) -> None:
        self.write(self.below_tip(depth), contents, names)
        self.compare_every_height()

    @rule(name=st.sampled_from(TABLES), writes=_writes)
    def close_gaps(self, name: str, writes: list[Write]) -> None:
        for first, last in reversed(self.model.spans(name, covered=False)):
            self.write(first, [writes, *[None] * (last - first)], [name])

    @rule(name=st.sampled_from(TABLES), contents=_contents)
    def backfill(self, name: str, contents: list[list[Write] | None]) -> None:
        others = [it for it in TABLES if it != name]
        self.write(self.model.tip + 1, contents, others)
        first, last = self.model.spans(name, covered=False)[0]
        heights = sorted({last, *(it for it in self.model.branches if first <= it <= last)})
        choices = [_valid(writes or [], [name]) for writes in contents]
        blocks = {height: self.random.choice(choices) for height in heights}
        self.process(blocks, backfill=name)
        self.model.write(first, last, blocks, [name])


def explore(machine: type[InOrder], stores: Stores) -> None:
    """Run a state machine. Its seed is fixed, and differs for each API and retention mode."""
    variant = f"{machine.__name__} {stores.mode.name} {stores.asynchronous}"
    run: Any = run_state_machine_as_test
    run(
        seed(crc32(variant.encode()))(lambda: machine(stores)),
        settings=settings(
            max_examples=stores.backend.examples,
            stateful_step_count=20,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
