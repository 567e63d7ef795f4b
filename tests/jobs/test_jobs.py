"""Bulk jobs from init to done. All data here is synthetic."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from state_store import (
    BackendError,
    BatchBounds,
    Block,
    Entity,
    InvalidValueError,
    JobError,
    Key,
    Record,
    connect,
)
from state_store.jobs import MAX_ROWS, Jobs, LocalStaging
from state_store.jobs.importing.sorting import BatchFile
from state_store_conformance.probe import ForwardingStorage
from tests.support.processes import apart


class Counter(Entity, start_block=1):
    id: Key[int]
    value: int


class Setting(Record):
    id: Key[int]
    value: int


TABLES = [Counter, Setting]
SMALL = BatchBounds(statements=20, rows_per_statement=4)
ROWS = [(height, (height + n) % 5, height * 10 + n) for height in range(1, 21) for n in range(2)]
CSV = "block_number,id,value\n" + "".join(f"{h},{id},{value}\n" for h, id, value in ROWS[::-1])


@pytest.fixture
def store(path):
    with connect(path, TABLES, batch=SMALL) as store:
        store.migrate()
        yield store


@pytest.fixture
def jobs(store, tmp_path):
    return Jobs(store, LocalStaging(tmp_path / "uploads"))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "rows.csv").write_text(CSV)
    return tmp_path / "rows.csv"


def upload_of(job):
    return Path(url2pathname(urlsplit(job.upload_url).path))


def submit(jobs, table=Counter, content=CSV, **options):
    job = jobs.init(table, **options)
    upload_of(job).write_text(content)
    jobs.commit(job.id)
    return job


def history(store):
    return [list(store.history(Counter, id)) for id in range(5)]


@pytest.fixture(scope="module")
def expected():
    with connect("memory://", TABLES) as store:
        store.migrate()
        for height in range(1, 21):
            rows = [Counter(id=id, value=value) for h, id, value in ROWS if h == height]
            store.apply_block(Block(height), rows)
        return history(store)


def test_importing_jobs_loads_neither_arrow_nor_duckdb():
    program = "import sys, state_store.jobs; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"pyarrow", "duckdb"} & set(modules)


def test_a_job_goes_from_init_to_done_under_a_worker_with_default_staging(jobs, path, expected):
    job = jobs.init("counter", "block_overwrite")
    with pytest.raises(JobError, match="no file yet"):
        jobs.commit(job.id)
    upload_of(job).write_text(CSV)
    assert (jobs.work(once=True), jobs.get(job.id).state) == (0, "initialized")
    assert jobs.commit(job.id).state == jobs.commit(job.id).state == "committed"
    with connect(path) as other:
        assert Jobs(other).work(once=True) == 1
    (done,) = jobs.list()
    assert (done.state, done.rows, done.progress, done.error) == ("done", 40, 1, None)
    assert not upload_of(job).exists()
    with connect(path, TABLES) as reader:
        assert history(reader) == expected


def test_coverage_shows_each_step_of_whole_blocks(store, jobs, file):
    seen = set()
    jobs.load(Counter, file, progress=lambda job: seen.add((job.loaded, store.tip() or 0)))
    assert len(seen) > 3
    assert all(loaded == 2 * tip for loaded, tip in seen)
    assert store.coverage(Counter).ranges == [(1, 20)]
    assert file.read_text() == CSV


def test_wrong_arguments_make_no_job(jobs, file):
    for call, cause in [
        (lambda: jobs.init("countr"), "there are counter, setting"),
        (lambda: jobs.init(Counter, "time_upsert"), "its strategy is block_overwrite"),
        (lambda: jobs.init(Counter, first=2, last=1), "down to"),
        (lambda: jobs.init(Setting, first=2), "no range"),
        (lambda: jobs.load(Counter, file.with_name("*.csv")), "not a file"),
    ]:
        with pytest.raises(InvalidValueError, match=cause):
            call()
    assert jobs.list() == []


def test_a_link_is_no_upload(jobs, file):
    job = jobs.init(Counter)
    upload_of(job).symlink_to(file)
    with pytest.raises(JobError, match="no file yet"):
        jobs.commit(job.id)


def test_a_failed_job_keeps_its_cause_and_the_worker_goes_on(store, jobs):
    bad = submit(jobs, content=CSV + "21,1,x\n")
    submit(jobs, Setting)
    assert jobs.work(once=True) == 2
    assert [job.state for job in jobs.list()] == ["failed", "done"]
    assert jobs.get(bad.id).error.startswith("the upload, row 42, column 'value'")
    assert (store.tip(), store.get_current(Setting, 1).value) == (None, 10)


def test_an_error_in_the_callers_progress_is_raised_and_leaves_the_job_to_resume(jobs):
    submit(jobs)
    with pytest.raises(ZeroDivisionError):
        jobs.work(once=True, progress=lambda job: 1 / 0)
    assert (jobs.work(once=True), jobs.list()[0].state) == (1, "done")


def test_cancelling_removes_the_job_and_its_file_and_stops_its_worker(store, jobs):
    job = submit(jobs)
    assert jobs.work(once=True, progress=lambda it: it.loaded and jobs.cancel(it.id)) == 0
    assert 0 < store.tip() < 20
    assert not upload_of(job).exists()
    with pytest.raises(JobError, match="there is no job"):
        jobs.get(job.id)


def test_replacing_rows_needs_overwrite_and_clears_the_whole_range(store, jobs, file, expected):
    store.apply_blocks((Block(h), [Counter(id=9, value=h)]) for h in range(19, 200))
    with pytest.raises(JobError, match=r"from block 19.*--overwrite"):
        jobs.load(Counter, file)
    assert store.coverage(Counter).ranges == [(1, 199)] and history(store) == [[]] * 5
    jobs.load(Counter, file, last=199, overwrite=True)
    assert (history(store), store.get_current(Counter, 9)) == (expected, None)


@pytest.mark.parametrize(
    ("line", "options", "cause"),
    [
        ("0,1,1,,", {}, "row 42: block 0 is below counter's start, 1"),
        ("25,1,1,,", {"last": 24}, "row 42: block 25 is above the job's last block, 24"),
        ("30,1,1,0xbb,", {}, "recorded with the hash 0xaa"),
        ("25,1,1,0xaa,", {}, "which block 30 has too"),
        ("25,1,1,,900", {}, "a block below it has 900"),
    ],
)
def test_a_fault_in_the_last_step_is_found_before_the_first(
    store, jobs, file, line, options, cause
):
    store.write_block(Block(30, "0xaa", 500))
    file.write_text(CSV.replace("\n", ",,\n").replace(",,", ",block_hash,timestamp", 1) + line)
    with pytest.raises(JobError, match=cause):
        jobs.load(Counter, file, **options)
    assert store.coverage(Counter).ranges == [(30, 30)]


def test_a_job_cannot_start_at_the_floor(path, store, file):
    with connect(path, TABLES, retention=5, finality_depth=5) as pruning:
        pruning.apply_block(Block(10))
        pruning.prune()
    with pytest.raises(JobError, match="pruned up to block 5"):
        Jobs(store).load(Counter, file)
    assert store.tip() == 10


def test_a_revert_fails_the_jobs_from_before_it_and_no_later_one(jobs, path):
    with connect(path, TABLES) as follower:
        follower.apply_block(Block(15))
        submit(jobs)
        follower.revert_to(12)
    assert jobs.work(once=True) == 1
    submit(jobs)
    assert jobs.work(once=True) == 1
    before, after = jobs.list()
    assert ("dead branch" in before.error, before.loaded, after.state) == (True, 0, "done")


class Failing(ForwardingStorage):
    """Lets `left` commits through, and then no more: to the store, its process has died."""

    left = 0

    def commit(self, commit):
        self.left -= 1
        if self.left < 0:
            raise BackendError("down", retryable=True)
        return self.inner.commit(commit)


@pytest.mark.parametrize("commits", range(1, 7))
def test_a_worker_lost_after_any_commit_resumes_to_the_same_result(
    store, jobs, path, expected, commits, monkeypatch
):
    job = submit(jobs, overwrite=False)
    with monkeypatch.context() as patch:
        patch.setattr(Failing, "left", commits)
        patch.setattr("state_store.jobs.lease.LEASE_SECONDS", 1e6)
        with connect(path, batch=SMALL, wrap=Failing) as dying, pytest.raises(BackendError):
            Jobs(dying).work(once=True)
    assert jobs.work(once=True) == 0  # its lease still holds
    monkeypatch.setattr("time.time", lambda: 1e12)
    assert jobs.work(once=True) == 1
    assert (jobs.get(job.id).loaded, history(store)) == (40, expected)


def load_and_hang(pipe, path, file):
    def hang(job):
        if job.loaded:
            pipe.send(job.loaded)
            pipe.recv()

    Jobs(connect(path, batch=SMALL)).load("counter", file, progress=hang)


def test_the_same_load_resumes_at_once_after_a_kill(store, jobs, path, file, expected):
    with apart(load_and_hang, path, file) as pipe:
        assert 0 < pipe.recv() < 40
        assert jobs.work(once=True) == 0
    jobs.load(Counter, file)
    assert ([job.state for job in jobs.list()], history(store)) == (["done"], expected)


def stop_halfway(jobs):
    stop = threading.Event()
    assert jobs.work(stop=stop, progress=lambda job: job.loaded and stop.set()) == 0


def test_a_stopped_job_of_records_goes_on_where_it_was(store, jobs):
    job = submit(jobs, Setting, "id,value\n" + "".join(f"{n},{n}\n" for n in range(100)))
    stop_halfway(jobs)
    assert 0 < jobs.get(job.id).loaded == len(list(store.scan(Setting))) < 100
    assert jobs.work(once=True) == 1
    assert [row.value for row in store.scan(Setting)] == list(range(100))


def test_a_file_that_changed_halfway_is_refused(jobs):
    job = submit(jobs)
    stop_halfway(jobs)
    upload_of(job).write_text(CSV + "1,9,9\n")
    jobs.work(once=True)
    assert "changed since it began" in jobs.get(job.id).error


def test_a_worker_that_lost_its_lease_writes_nothing_more(store, jobs, path, expected, monkeypatch):
    submit(jobs)

    def stall(job):
        if job.loaded:
            monkeypatch.setattr("time.time", lambda: 1e12)
            with connect(path) as other:
                assert Jobs(other).work(once=True) == 1

    assert jobs.work(once=True, progress=stall) == 0
    written = [(item.first, item.last) for item in store.subscribe(after=0, timeout=0)]
    assert (len(written), written[-1][1], history(store)) == (2, 20, expected)


def test_rival_workers_take_each_job_once(jobs, path):
    ids = [submit(jobs, Setting).id for _ in range(8)]
    started = []

    def work(_):
        with connect(path) as store:
            return Jobs(store).work(once=True, progress=lambda j: j.read or started.append(j.id))

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(work, range(3))) == 8
    assert sorted(started) == sorted(ids)


def test_one_row_too_many_is_refused_before_any_is_read(jobs, tmp_path):
    column = pa.repeat(pa.scalar(1, pa.int8()), MAX_ROWS + 1)
    pq.write_table(pa.table({"id": column, "value": column}), tmp_path / "big")
    with pytest.raises(JobError, match="at most 10,000,000 rows"):
        jobs.load(Setting, tmp_path / "big")
    assert jobs.list()[0].read == 0


@pytest.mark.parametrize(
    ("head", "line"), [("id,value\n", "1,1\n\n"), ("", '{"id":1,"value":1}\n\n')]
)
def test_the_limit_counts_rows_and_not_lines(jobs, file, head, line, monkeypatch):
    monkeypatch.setattr("state_store.jobs.importing.sorted_rows.MAX_ROWS", 5)
    file.write_text(head + line * 5)
    assert jobs.load(Setting, file).read == 5
    with pytest.raises(JobError, match="at most 5 rows"):
        jobs.load(Setting, [file, file])
    assert jobs.list()[1].read == 0


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_during_a_sort_is_raised_and_leaves_the_job_to_resume(jobs, file, monkeypatch):
    query = BatchFile.query

    def slow(spool, sql):
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        return query(spool, "SELECT sum(hash(range)) FROM range(10000000000)")

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(BatchFile, "query", slow)
        jobs.load(Counter, file)
    signal.signal(signal.SIGINT, before)
    jobs.load(Counter, file)
    assert [job.state for job in jobs.list()] == ["done"]


def test_an_interrupted_job_resumes_with_its_set_values(store, jobs, file):
    def interrupt(job):
        if job.loaded:
            raise KeyboardInterrupt

    file.write_text("id\n" + "\n".join(map(str, range(100))))
    with pytest.raises(KeyboardInterrupt):
        jobs.load(Setting, file, values={"value": 255}, progress=interrupt)
    (left,) = jobs.list()
    assert 0 < left.loaded < 100
    assert jobs.load(Setting, file, values={"value": 255}).id == left.id
    assert [row.value for row in store.scan(Setting)] == [255] * 100


def test_the_command_sets_values_and_counts_removed_logs(store, path, file):
    file.write_text("block_number,log_index,id,removed\n1,0,1,false\n1,1,2,true\n")
    command = [sys.executable, "-m", "state_store.cli", "import", path, "counter", file]
    said = subprocess.check_output([*command, "--set", "value=0xff"], text=True)
    assert "Left out 1 row of removed logs." in said
    assert list(store.scan(Counter)) == [Counter(id=1, value=255)]
