"""Jobs as rows of the `_write` table."""

from __future__ import annotations

import msgspec

from state_store.bookkeeping.draft import Draft
from state_store.bookkeeping.reader import Reader
from state_store.errors import BackendError, JobError, show
from state_store.jobs.job import Job
from state_store.storage import PAGE, Lookup, Scan, StoredRow, Upsert
from state_store.storage.layout import JOBS


def find(reader: Reader, id: str) -> Job | None:
    plausible = isinstance(id, str) and id.isascii() and len(id) < 100
    rows = reader.rows(Lookup(JOBS, [id])) if plausible else []
    return _load(rows[0]) if rows else None


def get(reader: Reader, id: str) -> Job:
    if (job := find(reader, id)) is None:
        raise JobError(f"there is no job {show(id)}; it was cancelled, or the id is mistyped")
    return job


def every(reader: Reader) -> list[Job]:
    jobs = map(_load, reader.walk(Scan(JOBS, PAGE)))
    return sorted(jobs, key=lambda job: job.created)


def put(draft: Draft, job: Job) -> Job:
    fields = msgspec.to_builtins(job)
    id, state = fields.pop("id"), fields.pop("state")
    draft.writes.append(Upsert(JOBS, [id, state, msgspec.json.encode(fields).decode()]))
    return job


def _load(row: StoredRow) -> Job:
    id, state, text = row
    try:
        return msgspec.convert({**msgspec.json.decode(text), "id": id, "state": state}, Job)
    except (msgspec.DecodeError, TypeError) as error:
        raise BackendError(f"the record of job {id} is damaged ({error})") from None
