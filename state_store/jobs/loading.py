"""Holding a job's rows against the store, and then committing them step by step."""

from __future__ import annotations

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow.compute as pc

from state_store.bookkeeping import chain, hash_index
from state_store.bookkeeping.head import Draft, Tail
from state_store.errors import ForkError, JobError
from state_store.hashes import hash_key
from state_store.jobs.importing.intake import Intake
from state_store.schema.codec import Codec
from state_store.session import PAGE, Session
from state_store.storage import Scan
from state_store.storage.layout import JOURNAL
from state_store.writes import ranges, records
from state_store.writes.encoding import Scale, Staged

if TYPE_CHECKING:
    from state_store.jobs.worker import Hold

T = TypeVar("T")


def load(session: Session, hold: Hold, files: Sequence[tuple[str, Path]], scratch: Path) -> None:
    """Validate a job whole, and load what is left of it. Raises why it cannot be loaded."""
    session.fresh()
    codec = session.schema.whole(hold.job.table)
    if codec.name in session.schema.declared:
        codec = session.codec(codec.cls, write=True)
    intake = Intake(codec, hold.job.request, files, scratch)
    intake.read(session.schema.starts.get(codec.name, 0), lambda read: hold.note(read=read))
    hold.note(removed=intake.removed)
    digest = _digest(path for _, path in files)
    if hold.job.digest not in (None, digest) and (hold.job.loaded or hold.job.resume):
        raise JobError("its files have changed since it began; load them again, with overwrite")
    if codec.declaration.in_blocks:
        _Ranges(session, hold, codec, intake).load(digest)
    else:
        hold.save(rows=intake.rows, digest=digest)
        _upsert(session, hold, codec, intake)


def _digest(paths: Iterable[Path]) -> str:
    digests = hashlib.sha256()
    for path in paths:
        try:
            with path.open("rb") as file:
                digests.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise JobError(f"a file went away while it was read: {error.strerror}") from None
    return digests.hexdigest()


def _step_rows(session: Session) -> int:
    return max(1, session.batch.statements * session.batch.rows_per_statement // 2)


def _chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    items = iter(items)
    while chunk := list(islice(items, size)):
        yield chunk


def _upsert(session: Session, hold: Hold, codec: Codec, intake: Intake) -> None:
    key_of = codec.table.by_primary.key_of

    def step(rows: list[Any]) -> None:
        if len(rows) > 1 and codec.size(rows, len(rows)) > session.batch.bytes // 2:
            step(rows[: len(rows) // 2])
            step(rows[len(rows) // 2 :])
            return
        upserts = {codec: dict(zip(map(key_of, rows), rows, strict=True))}

        def plan(draft: Draft) -> Any:
            job = hold.fence(draft, loaded=hold.job.loaded + len(rows))
            records.upsert(session, draft, upserts)
            return job

        hold.job = session.transact(plan)
        hold.note()

    hold.note()
    skip, limit = hold.job.loaded, _step_rows(session)
    waiting: list[Any] = []
    size = 0
    for _, rows in intake.batches():
        rows, skip = rows[skip:], max(skip - len(rows), 0)
        waiting += rows
        size += codec.size(rows, len(rows))
        while len(waiting) >= limit or size > session.batch.bytes // 2:
            step(waiting[:limit])
            size -= codec.size(waiting[:limit], min(limit, len(waiting)))
            del waiting[:limit]
    if waiting:
        step(waiting)


class _Ranges:
    """Loads an entity or an event table as consecutive ranges of whole blocks."""

    def __init__(self, session: Session, hold: Hold, codec: Codec, intake: Intake) -> None:
        self._session, self._hold, self._codec, self._intake = session, hold, codec, intake

    def load(self, digest: str) -> None:
        hold, (low, high) = self._hold, self._intake.span or (None, None)
        request = hold.job.request
        self._check_none_dead()
        first = low if request.first is None else request.first
        last = high if request.last is None else request.last
        if first is None or last is None:
            hold.save(rows=0)
            return
        resume = hold.job.resume or first
        if resume <= last:
            self._validate(resume, last)
        hold.save(rows=self._intake.rows, first=first, last=last, digest=digest)
        hold.note()
        scale, load = Scale(self._session), 0.0
        step = list[Staged]()
        for staged in self._staged(resume):
            scale.weigh(staged)
            if step and load + staged.load > 1:
                self._replace(resume, staged.block.number - 1, step)
                resume, step, load = staged.block.number, [], 0.0
            step.append(staged)
            load += staged.load
        self._replace(resume, last, step)

    def _check_none_dead(self) -> None:
        """The store may have taken a block in before the node took it back."""
        for blocks in _chunks(self._intake.dead_blocks(), PAGE):
            keys = [hash_key(block.hash) for block in blocks if block.hash]
            for hash, height in hash_index.heights_of(self._session.rows, keys).items():
                raise ForkError(
                    f"the files mark the logs of block {height} ({hash}) as removed, but the store "
                    "has that block; revert to a block below it first"
                )

    def _validate(self, first: int, last: int) -> None:
        """Plan what a step could refuse, on drafts that are never committed."""
        session = self._session

        def rehearse(plan: Callable[[Draft], object]) -> None:
            with session.lock:
                plan(Draft(session.fresh(), session.token))

        rehearse(lambda draft: self._admit(draft, first, last, last))
        rehearse(lambda draft: ranges.replace(session, draft, [self._codec.name], first, first, []))
        tail = Tail()
        for blocks in _chunks(self._intake.blocks(), PAGE):
            for block in blocks:
                tail = chain.follow(tail, block)
            if any(b.hash or b.parent_hash or b.timestamp is not None for b in blocks):
                chain.record(session, Draft(session.fresh(), session.token), blocks)
            hash_index.check_unique(session.rows, blocks)
            self._hold.note()

    def _admit(self, draft: Draft, first: int, last: int, end: int) -> None:
        """Refuse heights that hold rows, and a job up to `end` that a revert has overtaken."""
        session, job, name = self._session, self._hold.job, self._codec.name
        ranges.check_not_reverted(session, job.position, draft.before, end, None)
        # The job's age counts, not the handle's: a worker outlives many reverts.
        session.met_position = max(session.met_position, draft.before.position)
        if not job.request.overwrite and first > draft.before.floors.get(name, -1):
            scan = Scan(JOURNAL, 1, equal=(name,), first=first, last=last, columns=("height",))
            if held := session.rows(scan):
                raise JobError(
                    f"{name} already has rows in blocks {first} to {last}, from block "
                    f"{held[0][0]}; --overwrite erases them all first, so import files that "
                    "share a block together"
                )

    def _staged(self, first: int) -> Iterator[Staged]:
        codec, blocks = self._codec, self._intake.blocks()
        key_of, staged = codec.table.key_of, None
        for heights, rows in self._intake.batches():
            runs, start = pc.run_end_encode(heights), 0
            for height, end in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
                if staged is None or staged.block.number != height:
                    if staged and staged.block.number >= first:
                        yield staged
                    staged = Staged(next(blocks), {codec: {}})
                some, start = rows[start:end], end
                staged.writes[codec].update(zip(map(key_of, some), some, strict=True))
        if staged and staged.block.number >= first:
            yield staged

    def _replace(self, first: int, last: int, blocks: list[Staged]) -> None:
        while first <= last:
            end = self._reach(first, last)
            count = bisect_right(blocks, end, key=lambda staged: staged.block.number)
            self._commit(first, end, blocks[:count])
            first, blocks = end + 1, blocks[count:]

    def _reach(self, first: int, last: int) -> int:
        """How far one step may go, given that the rows which it replaces weigh on it too."""
        columns, room = ("height", "part", "writes"), _step_rows(self._session)
        scan = Scan(JOURNAL, PAGE, None, (self._codec.name,), first, last, columns=columns)
        for height, _, writes in self._session.walk(scan):
            room -= writes
            if room < 0:
                return int(height)
        return last

    def _commit(self, first: int, last: int, blocks: list[Staged]) -> None:
        session, hold = self._session, self._hold
        loaded = hold.job.loaded + sum(len(staged.writes[self._codec]) for staged in blocks)
        job = hold.job

        def plan(draft: Draft) -> None:
            nonlocal job
            job = hold.fence(draft, loaded=loaded, resume=last + 1, position=draft.before.position)
            self._admit(draft, first, last, job.last or last)
            ranges.replace(session, draft, [self._codec.name], first, last, blocks)

        ranges.attempt(session, plan)
        hold.job = job
        hold.note()
