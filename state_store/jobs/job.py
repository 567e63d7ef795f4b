"""What the store keeps about a bulk job."""

from __future__ import annotations

from typing import Literal, TypeAlias

from msgspec import Struct

from state_store.jobs.importing.request import Request

Strategy: TypeAlias = Literal["normal_upsert", "block_overwrite", "time_upsert"]
JobState: TypeAlias = Literal["initialized", "committed", "processing", "done", "failed"]


class Lease(Struct, frozen=True):
    """One worker's hold on a job, until a Unix time."""

    token: str
    host: str
    pid: int
    until: float


class Job(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A job as it was when it was read."""

    id: str
    state: JobState
    table: str
    strategy: Strategy
    #: Unix seconds.
    created: float
    request: Request
    #: Where to put the file. Only `init` gives it: a presigned URL is a secret, so it is not kept.
    upload_url: str | None = None
    #: The `Staging.location` of the upload.
    staging: str | None = None
    #: The rows read from the files so far, duplicates included.
    read: int = 0
    #: How many of those were left out: logs marked `removed`, and the rows that they take back.
    removed: int = 0
    #: The distinct rows to load, once the job is validated.
    rows: int | None = None
    #: How many of those are in the store.
    loaded: int = 0
    #: The heights that it replaces, once it is validated.
    first: int | None = None
    last: int | None = None
    #: Why it failed, in one line.
    error: str | None = None

    # The rest is for workers.
    lease: Lease | None = None
    #: The lowest height that is still to be replaced.
    resume: int | None = None
    #: Tells whether a resumed job has the rows that it started with.
    digest: str | None = None
    #: The log position up to which the job has allowed for reverts.
    position: int = 0

    @property
    def progress(self) -> float:
        """The share of its rows that is loaded, from 0 to 1."""
        return 1.0 if self.state == "done" else self.loaded / (self.rows or 1)

    @property
    def finished(self) -> bool:
        return self.state in ("done", "failed")
