"""Bulk jobs: files that are validated whole and then loaded in steps that survive a crash.

`Jobs` is the way in. Arrow and DuckDB, from the extra `files`, load only once a job is worked.
"""

from state_store.jobs.importing.request import MAX_ROWS, Format
from state_store.jobs.job import Job, JobState, Strategy
from state_store.jobs.lifecycle import Jobs
from state_store.jobs.staging import LocalStaging, Staging

__all__ = ["MAX_ROWS", "Format", "Job", "JobState", "Jobs", "LocalStaging", "Staging", "Strategy"]
