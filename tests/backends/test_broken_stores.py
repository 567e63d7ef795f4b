"""The conformance suite must fail stores that are broken in the ways real ones have been."""

from collections.abc import Callable, Sequence
from uuid import uuid4

import pytest
from msgspec.structs import replace

from state_store.storage import (
    Commit,
    End,
    Query,
    Scan,
    Seek,
    Snapshot,
    Storage,
    Trim,
    Write,
)
from state_store.storage.layout import BLOCKS
from state_store_conformance import Backend, variants
from state_store_conformance.probe import ForwardingStorage

EVERYTHING = 2**62


class CommitsInPieces(ForwardingStorage):
    def pieces(self, writes: list[Write]) -> list[list[Write]]:
        raise NotImplementedError

    def commit(self, commit: Commit) -> bool:
        if commit.expected is None:
            return self.inner.commit(commit)
        first, *rest = self.pieces(commit.writes) or [[]]
        return self.inner.commit(replace(commit, writes=first)) and all(
            self.inner.commit(replace(commit, expected=commit.revision, writes=piece))
            for piece in rest
        )


class HasNoTransactions(CommitsInPieces):
    def pieces(self, writes: list[Write]) -> list[list[Write]]:
        return [[write] for write in writes]


class CommitsItsCursorAfterTheBlock(CommitsInPieces):
    def pieces(self, writes: list[Write]) -> list[list[Write]]:
        cursors = [write for write in writes if write.table.name == "_cursors"]
        return [[write for write in writes if write not in cursors], cursors]


class CommitsItsCursorBeforeTheBlock(CommitsItsCursorAfterTheBlock):
    def pieces(self, writes: list[Write]) -> list[list[Write]]:
        return super().pieces(writes)[::-1]


class PrunesNothing(ForwardingStorage):
    def commit(self, commit: Commit) -> bool:
        writes = [write for write in commit.writes if not isinstance(write, Trim)]
        return self.inner.commit(replace(commit, writes=writes))


class PrunesPastItsBudget(ForwardingStorage):
    def commit(self, commit: Commit) -> bool:
        return self.inner.commit(replace(commit, writes=list(map(self.widen, commit.writes))))

    def widen(self, write: Write) -> Write:
        if not isinstance(write, Trim):
            return write
        (rows,) = self.inner.read(None, [Scan(write.table, EVERYTHING)]).results
        return replace(write, keys=sorted(set(map(write.table.key_of, rows))))


class ListsPastItsLimit(ForwardingStorage):
    def read(self, known: int | None, queries: Sequence[Query]) -> Snapshot:
        unlimited = [
            replace(query, limit=EVERYTHING)
            if isinstance(query, Scan) and query.table.name == "account"
            else query
            for query in queries
        ]
        return self.inner.read(known, unlimited)


class ServesOldReadsFromTheTip(ForwardingStorage):
    def read(self, known: int | None, queries: Sequence[Query]) -> Snapshot:
        newest = [replace(q, height=EVERYTHING) if isinstance(q, Seek) else q for q in queries]
        return self.inner.read(known, newest)


class RevertsWithoutReopening(ForwardingStorage):
    def commit(self, commit: Commit) -> bool:
        writes = [w for w in commit.writes if not (isinstance(w, End) and None in w.uppers)]
        return self.inner.commit(replace(commit, writes=writes))


class BackfillsOverNewerState(ForwardingStorage):
    def read(self, known: int | None, queries: Sequence[Query]) -> Snapshot:
        blind = [
            replace(query, height=EVERYTHING)
            if isinstance(query, Seek) and query.forward
            else query
            for query in queries
        ]
        return self.inner.read(known, blind)


class RefusesEveryReadByHash(ForwardingStorage):
    def read(self, known: int | None, queries: Sequence[Query]) -> Snapshot:
        snapshot = self.inner.read(known, queries)
        results = [
            [] if query.table is BLOCKS else rows
            for query, rows in zip(queries, snapshot.results, strict=True)
        ]
        return Snapshot(snapshot.revision, snapshot.head, results)


CAUGHT_BY = [
    (RefusesEveryReadByHash, "a_read_is_right_or_refused_wherever_a_reorg_interrupts_it"),
    (HasNoTransactions, "a_block_that_dies_at_any_statement_leaves_nothing"),
    (CommitsItsCursorAfterTheBlock, "a_block_that_dies_at_any_statement_leaves_nothing"),
    (CommitsItsCursorBeforeTheBlock, "a_block_that_dies_at_any_statement_leaves_nothing"),
    (PrunesNothing, "a_prune_removes_from_storage_what_it_reports_and_no_more"),
    (PrunesPastItsBudget, "a_prune_removes_from_storage_what_it_reports_and_no_more"),
    (ListsPastItsLimit, "a_page_reads_about_as_many_rows_as_its_limit"),
    (ServesOldReadsFromTheTip, "nothing_happens_between_sparse_blocks"),
    (RevertsWithoutReopening, "a_revert_restores_updated_and_deleted_rows_and_drops_new_ones"),
    (BackfillsOverNewerState, "a_backfilled_row_ends_at_a_later_delete_that_found_nothing"),
]


@pytest.mark.parametrize("asynchronous", [False, True], ids=["blocking", "async"])
@pytest.mark.parametrize(("broken", "sentence"), CAUGHT_BY, ids=[b.__name__ for b, _ in CAUGHT_BY])
def test_a_case_that_a_sound_store_passes_fails_a_broken_one(
    broken: Callable[[Storage], Storage], sentence: str, asynchronous: bool
) -> None:
    variant = next(
        t for t in variants() if (t.sentence, t.asynchronous) == (sentence, asynchronous)
    )
    variant.run(Backend(f"memory://{uuid4().hex}", {"wrap": ForwardingStorage}))
    with pytest.raises(AssertionError):
        variant.run(Backend(f"memory://{uuid4().hex}", {"wrap": broken}))
