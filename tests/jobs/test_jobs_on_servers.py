"""A bulk job on each engine. All data here is synthetic."""

import threading

from state_store import BatchBounds, Entity, Key, UInt256, connect
from state_store.jobs import Jobs, LocalStaging


class Balance(Entity, start_block=1):
    holder: Key[int]
    amount: UInt256


def test_a_job_is_stopped_resumed_and_overwritten(database_url, tmp_path):
    def rows(base):
        lines = (f"{height},{height % 3},{base + height}" for height in range(40, 0, -1))
        return "\n".join(["block_number,holder,amount", *lines])

    def history():
        return [(it.lower, it.row.amount) for it in store.history(Balance, 1)]

    batch, stop = BatchBounds(statements=20, rows_per_statement=4), threading.Event()
    with connect(database_url, [Balance], namespace="jobs", batch=batch) as store:
        store.migrate()
        jobs = Jobs(store, LocalStaging(tmp_path))
        job = jobs.init(Balance, overwrite=False)
        (tmp_path / job.id).write_text(rows(2**255))
        jobs.commit(job.id)
        assert jobs.work(stop=stop, progress=lambda it: it.loaded and stop.set()) == 0
        assert 0 < jobs.get(job.id).loaded == store.tip() < 40
        assert jobs.work(once=True) == 1
        assert history() == [(height, 2**255 + height) for height in range(1, 41, 3)]

        (tmp_path / "again.csv").write_text(rows(0))
        jobs.load(Balance, tmp_path / "again.csv", overwrite=True)
        assert history() == [(height, height) for height in range(1, 41, 3)]
        assert [it.state for it in jobs.list()] == ["done", "done"]
        assert (store.coverage(Balance).ranges, store.verify()) == ([(1, 40)], [])
