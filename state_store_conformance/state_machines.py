"""Hypothesis state machines that drive a store and the model side by side."""

from collections.abc import Sequence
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

from state_store import Block, BlockNotCoveredError, BlockNotRetainedError, BlockState, Delete
from state_store_conformance.checks import amount_of, amounts, covered
from state_store_conformance.model import START, Model, Table, Write
from state_store_conformance.stores import Stores
from state_store_conformance.tables import Account, Counter, block, hash_of

TABLES: dict[str, Any] = {"account": Account, "counter": Counter}
KEYS = ["a", "b", "c"]
ERRORS = {"not covered": BlockNotCoveredError, "not retained": BlockNotRetainedError}

_writes = st.lists(
    st.tuples(st.sampled_from(list(TABLES)), st.sampled_from(KEYS), st.none() | st.integers(0, 9)),
    max_size=5,
)
_steps = st.lists(st.tuples(st.integers(1, 3), _writes), min_size=1, max_size=3)
_contents = st.lists(_writes | st.none(), min_size=1, max_size=4)
"""What each height of a range holds; `None` is a height without a block."""
_depths = st.integers(0, 10)


def _mutation(name: str, key: str, amount: int | None) -> Any:
    return Delete(TABLES[name], key) if amount is None else TABLES[name](name=key, amount=amount)


def _handle(state: BlockState, writes: list[Write]) -> None:
    for name, key, amount in writes:
        if amount is None:
            state.delete(TABLES[name], key)
        else:
            state.set(_mutation(name, key, amount))


class InOrder(RuleBasedStateMachine):
    """Applies, reverts, prunes, reopens and reads."""

    def __init__(self, stores: Stores) -> None:
        super().__init__()
        self.stores = stores.neighbour()
        self.store = self.stores.open(*TABLES.values(), start_block=START)
        window = stores.mode.retention
        self.model = Model(
            {name: Table() for name in TABLES},
            readable=0 if isinstance(window, str) else window,
            kept=stores.mode.finality_depth if isinstance(window, str) else window,
        )

    def teardown(self) -> None:
        with self.stores:
            self.compare_every_height()

    def block_at(self, height: int) -> Block:
        return block(height, self.model.branch_at(height))

    def updates(self, blocks: dict[int, list[Write]]) -> list[Any]:
        return [(self.block_at(h), [_mutation(*w) for w in blocks[h]]) for h in blocks]

    def below_tip(self, depth: int) -> int:
        return max(START, self.model.tip - depth)

    @rule(steps=_steps, verb=st.sampled_from(["apply_block", "apply_blocks", "process"]))
    def apply(self, steps: list[tuple[int, list[Write]]], verb: str) -> None:
        height, blocks = self.model.tip, {}
        for distance, writes in steps:
            height += distance
            blocks[height] = writes
        if verb == "process":
            self.store.process([(self.block_at(h), blocks[h]) for h in blocks], _handle)
        elif verb == "apply_blocks":
            self.store.apply_blocks(self.updates(blocks))
        else:
            for update in self.updates(blocks):
                self.store.apply_block(*update)
        self.model.write(self.model.tip + 1, height, blocks, list(TABLES))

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
        self.store = self.stores.reopen(self.store, *TABLES.values(), start_block=START)

    @precondition(lambda self: self.model.tip >= START)
    @rule(name=st.sampled_from(list(TABLES)), depth=_depths, span=_depths)
    def read(self, name: str, depth: int, span: int) -> None:
        last, first = self.below_tip(depth), self.below_tip(depth + span)
        if not self.compare_height(name, last):
            return
        table, model = TABLES[name], self.model.tables[name]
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
            found = self.store.history(table, key, first, last)
            expected = model.history(key, first, last)
            assert [(v.row.amount, v.lower, v.upper) for v in found] == expected

    @invariant()
    def the_tip_coverage_and_current_rows_agree(self) -> None:
        model = self.model
        assert self.store.tip() == (model.tip if model.tip >= START else None)
        for name, table in TABLES.items():
            rows = self.store.list_current(table).rows
            assert amounts(rows) == list(model.tables[name].state(model.tip).items())
            assert covered(self.store, table) == (
                model.spans(name, covered=True),
                model.spans(name, covered=False),
                model.tables[name].consensus_height,
            )

    def compare_every_height(self) -> None:
        for name in TABLES:
            for height in range(START, self.model.tip + 2):
                self.compare_height(name, height)
        recorded = [self.block_at(height) for height in sorted(self.model.branches, reverse=True)]
        assert list(self.store.recent_blocks(1000)) == recorded

    def compare_height(self, name: str, height: int) -> bool:
        """Check every key at a height, or the refusal. Return whether it was answered."""
        if reasons := self.model.refusals(name, height):
            with pytest.raises(tuple(ERRORS[reason] for reason in reasons)):
                self.store.get_many(TABLES[name], KEYS, height)
            return False
        state = self.model.tables[name].state(height)
        rows = self.store.get_many(TABLES[name], KEYS, height)
        assert [amount_of(row) for row in rows] == [state.get(key) for key in KEYS], height
        return True


class InAnyOrder(InOrder):
    """Also writes ranges: ahead of the tip, into gaps, over old heights and shuffled."""

    def write(self, first: int, contents: Sequence[list[Write] | None], names: list[str]) -> None:
        last = first + len(contents) - 1
        blocks = {
            height: [write for write in writes if write[0] in names]
            for height, writes in enumerate(contents, first)
            if writes is not None
        }
        tables = [TABLES[name] for name in names]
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
            self.write(firsts[index], pieces[index], list(TABLES))
        self.compare_every_height()

    @rule(
        depth=st.integers(-3, 12),
        contents=_contents,
        names=st.sampled_from([list(TABLES), *([name] for name in TABLES)]),
    )
    def write_anywhere(
        self, depth: int, contents: list[list[Write] | None], names: list[str]
    ) -> None:
        self.write(self.below_tip(depth), contents, names)
        self.compare_every_height()

    @rule(name=st.sampled_from(list(TABLES)), writes=_writes)
    def close_gaps(self, name: str, writes: list[Write]) -> None:
        for first, last in reversed(self.model.spans(name, covered=False)):
            self.write(first, [writes, *[None] * (last - first)], [name])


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
