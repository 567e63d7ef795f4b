"""A bulk job on each server. All data here is synthetic."""

import threading
import uuid

import pytest

from state_store import BatchBounds, Entity, Key, UInt256, connect
from state_store.jobs import Jobs, LocalStaging
from tests.support.servers import HOST
from tests.support.servers.turso import Turso


class Balance(Entity, start_block=1):
    holder: Key[int]
    amount: UInt256


@pytest.fixture(params=["postgres", "turso", "mongodb"])
def url(request):
    if request.param == "postgres":
        yield request.getfixturevalue("postgres").url
    elif request.param == "turso":
        with Turso() as server:
            yield server.url
    else:
        pytest.importorskip("pymongo")
        from tests.support.servers.mongodb import replica_set

        with replica_set("jobs") as server:
            yield f"mongodb://{HOST}:{server.port}/test"


def test_a_job_is_stopped_resumed_and_overwritten(url, tmp_path):
    def rows(base):
        lines = (f"{height},{height % 3},{base + height}" for height in range(40, 0, -1))
        return "\n".join(["block_number,holder,amount", *lines])

    def history():
        return [(it.lower, it.row.amount) for it in store.history(Balance, 1)]

    batch, stop = BatchBounds(statements=20, rows_per_statement=4), threading.Event()
    with connect(url, [Balance], namespace=f"n{uuid.uuid4().hex[:8]}", batch=batch) as store:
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
