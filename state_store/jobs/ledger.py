"""Jobs as rows of the `_write` table."""

from __future__ import annotations

from collections.abc import Callable

import msgspec

from state_store.bookkeeping.head import Draft
from state_store.errors import BackendError, JobError, show
from state_store.jobs.job import Job
from state_store.session import PAGE, Session
from state_store.storage import Lookup, Scan, StoredRow, Upsert
from state_store.storage.layout import JOBS


def find(session: Session, id: str) -> Job | None:
    plausible = isinstance(id, str) and id.isascii() and len(id) < 100
    rows = session.rows(Lookup(JOBS, [id])) if plausible else []
    return _load(rows[0]) if rows else None


def get(session: Session, id: str) -> Job:
    if (job := find(session, id)) is None:
        raise JobError(f"there is no job {show(id)}; it was cancelled, or the id is mistyped")
    return job


def every(session: Session) -> list[Job]:
    jobs = map(_load, session.walk(Scan(JOBS, PAGE)))
    return sorted(jobs, key=lambda job: job.created)


def put(draft: Draft, job: Job) -> Job:
    fields = msgspec.to_builtins(job)
    id, state = fields.pop("id"), fields.pop("state")
    draft.writes.append(Upsert(JOBS, [id, state, msgspec.json.encode(fields).decode()]))
    return job


def change(session: Session, id: str, edit: Callable[[Job], Job]) -> Job:
    """Replace a job with what `edit` makes of it, unless another commit gets in between."""

    def plan(draft: Draft) -> Job:
        job = get(session, id)
        return job if (edited := edit(job)) is job else put(draft, edited)

    return session.transact(plan)


def _load(row: StoredRow) -> Job:
    id, state, text = row
    try:
        return msgspec.convert({**msgspec.json.decode(text), "id": id, "state": state}, Job)
    except (msgspec.DecodeError, TypeError) as error:
        raise BackendError(f"the record of job {id} is damaged ({error})") from None
