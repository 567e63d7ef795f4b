"""Checking that the store can take a job's rows, and then committing them batch by batch."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from heapq import merge
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
from msgspec.structs import replace

from state_store.bookkeeping import chain, hash_index
from state_store.bookkeeping.draft import Draft
from state_store.bookkeeping.head import ChainEnd
from state_store.errors import ForkError, JobError
from state_store.hashes import hash_key
from state_store.jobs.importing.sorted_rows import SortedRows
from state_store.jobs.lease import LeasedJob
from state_store.schema.codec import Codec
from state_store.storage import PAGE, Rows, Scan, chunks
from state_store.storage.layout import JOURNAL
from state_store.writes import batching, operations
from state_store.writes.committer import Committer
from state_store.writes.encoding import EncodedBlock
from state_store.writes.operations import Fetched, Replace, UpsertRows


def load(
    committer: Committer, leased: LeasedJob, files: Sequence[tuple[str, Path]], scratch: Path
) -> None:
    """Validate a job whole, and load what is left of it. Raises why it cannot be loaded."""
    reader = committer.reader
    reader.fresh()
    codec = reader.catalog.whole(leased.job.table)
    if codec.name in reader.catalog.declared:
        codec = reader.codec(codec.cls, write=True)
    given = SortedRows(codec, leased.job.request, files, scratch)
    given.read(reader.catalog.starts.get(codec.name, 0), lambda read: leased.note(read=read))
    leased.note(removed=given.removed)
    digest = _digest(path for _, path in files)
    if leased.job.digest not in (None, digest) and (leased.job.loaded or leased.job.resume):
        raise JobError("its files have changed since it began; load them again, with overwrite")
    if codec.declaration.in_blocks:
        _Ranges(committer, leased, codec, given).load(digest)
    else:
        leased.save(rows=given.rows, digest=digest)
        _upsert(committer, leased, codec, given)


def _digest(paths: Iterable[Path]) -> str:
    digests = hashlib.sha256()
    for path in paths:
        try:
            with path.open("rb") as file:
                digests.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise JobError(f"a file went away while it was read: {error.strerror}") from None
    return digests.hexdigest()


def _upsert(committer: Committer, leased: LeasedJob, codec: Codec, given: SortedRows) -> None:
    def advance(draft: Draft, batch: Sequence[UpsertRows]) -> None:
        leased.plan(draft, loaded=leased.job.loaded + sum(it.weight.rows for it in batch))

    def left() -> Iterator[Rows]:
        loaded = leased.job.loaded
        for _, rows in given.batches():
            yield rows[loaded:]
            loaded = max(loaded - len(rows), 0)

    leased.note()
    key_of = codec.table.by_primary.key_of
    upserts = (
        UpsertRows(weight, {codec: dict(zip(map(key_of, rows), rows, strict=True))})
        for weight, rows in batching.pieces(committer.bounds, codec.table, left())
    )
    committer.commit_in_batches(upserts, advance, lambda *_: leased.note_committed())


class _Ranges:
    """Loads an entity or an event table as consecutive ranges of whole blocks."""

    def __init__(
        self, committer: Committer, leased: LeasedJob, codec: Codec, given: SortedRows
    ) -> None:
        self._committer, self._reader = committer, committer.reader
        self._leased, self._codec, self._input = leased, codec, given

    def load(self, digest: str) -> None:
        leased, (low, high) = self._leased, self._input.span or (None, None)
        request = leased.job.request
        self._check_none_dead()
        first = low if request.first is None else request.first
        last = high if request.last is None else request.last
        if first is None or last is None:
            leased.save(rows=0)
            return
        resume = leased.job.resume or first
        if resume <= last:
            self._validate(resume, last)
        leased.save(rows=self._input.rows, first=first, last=last, digest=digest)
        leased.note()

        def advance(draft: Draft, batch: Sequence[Replace]) -> None:
            rows = sum(len(block.tables[self._codec]) for it in batch for block in it.blocks)
            reached = {"resume": batch[-1].last + 1, "position": draft.before.position}
            leased.plan(draft, loaded=leased.job.loaded + rows, **reached)
            self._admit(draft, batch[0].first, batch[-1].last, last)

        ranges = self._ranges(resume, last)
        self._committer.commit_in_batches(ranges, advance, lambda *_: leased.note_committed())

    def _check_none_dead(self) -> None:
        """The store may have taken a block in before the node took it back."""
        for blocks in chunks(self._input.dead_blocks(), PAGE):
            keys = [hash_key(block.hash) for block in blocks if block.hash]
            for hash, height in hash_index.heights_of(self._reader, keys).items():
                raise ForkError(
                    f"the files mark the logs of block {height} ({hash}) as removed, but the store "
                    "has that block; revert to a block below it first"
                )

    def _validate(self, first: int, last: int) -> None:
        """Plan what a commit could refuse, on drafts that are never committed."""
        draft = self._committer.transactions.draft
        self._admit(draft(), first, last, last)
        self._committer.plan([self._range(first, first, None)], None, draft())
        end = ChainEnd()
        for blocks in chunks(self._input.blocks(), PAGE):
            for block in blocks:
                end = chain.follow(end, block)
            if any(it.hash or it.parent_hash or it.timestamp is not None for it in blocks):
                chain.record(draft(), blocks)
            hash_index.check_unique(self._reader, blocks)
            self._leased.note()

    def _admit(self, draft: Draft, first: int, last: int, end: int) -> None:
        """Refuse heights that hold rows, and a job up to `end` that a revert has overtaken."""
        name = self._codec.name
        self._committer.guard.check_branch(self._fetched(), draft.before, end)
        if not self._leased.job.request.overwrite and first > draft.before.floors.get(name, -1):
            scan = Scan(JOURNAL, 1, equal=(name,), first=first, last=last, columns=("height",))
            if held := self._reader.rows(scan):
                raise JobError(
                    f"{name} already has rows in blocks {first} to {last}, from block "
                    f"{held[0][0]}; --overwrite erases them all first, so import files that "
                    "share a block together"
                )

    def _fetched(self) -> Fetched:
        """The job's age counts, not the handle's, since a worker outlives many reverts."""
        return Fetched(self._leased.job.position, self._leased.job.position)

    def _range(self, first: int, last: int, block: EncodedBlock | None) -> Replace:
        return operations.replace(first, last, block, [self._codec.name], self._fetched())

    def _ranges(self, first: int, last: int) -> Iterator[Replace]:
        """A range up to each height that has rows, new or old.

        Erasing old rows is work too, so they count towards the size of a commit.
        """
        columns = ("height", "part", "writes")
        old = self._reader.walk(
            Scan(JOURNAL, PAGE, None, (self._codec.name,), first, last, columns=columns)
        )
        new: Iterator[Any] = ((it.block.number, it, 0) for it in self._blocks(first))
        both = merge(new, ((height, None, writes) for height, _, writes in old), key=itemgetter(0))
        for height, alike in groupby(both, itemgetter(0)):
            _, blocks, replaced = zip(*alike, strict=True)
            operation = self._range(first, height, blocks[0])
            batching.warn_if_oversized(self._committer.bounds, height, operation.weight)
            weight = replace(operation.weight, rows=max(operation.weight.rows, sum(replaced)))
            yield replace(operation, weight=weight)
            first = height + 1
        if first <= last:
            yield self._range(first, last, None)

    def _blocks(self, first: int) -> Iterator[EncodedBlock]:
        codec, blocks = self._codec, self._input.blocks()
        key_of, encoded = codec.table.key_of, None
        for heights, rows in self._input.batches():
            runs, start = pc.run_end_encode(heights), 0
            for height, end in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
                if encoded is None or encoded.block.number != height:
                    if encoded and encoded.block.number >= first:
                        yield encoded
                    encoded = EncodedBlock(next(blocks), {codec: {}})
                some, start = rows[start:end], end
                encoded.tables[codec].update(zip(map(key_of, some), some, strict=True))
        if encoded and encoded.block.number >= first:
            yield encoded
