"""Bulk jobs through a real server, staged in a folder and in S3."""

import json
import os
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

import httpx
import pytest

from state_store import connect
from state_store.jobs import Jobs
from state_store.jobs.staging import LocalStaging, UploadTooLargeError
from state_store_server import limits
from state_store_server.proto import blockdb_pb2 as pb
from state_store_server.s3 import Bucket
from tests.support.server_requests import (
    EVERY_KIND,
    eventually,
    finished,
    migrated,
    outcome,
    points,
)
from tests.support.servers.grpc import Served, environment
from tests.support.servers.imitation import imitating
from tests.support.servers.s3 import BUCKET, S3, SECRET, bucket_in, pointing_at

SCORES = b"block_number,player,points\n1,ann,5\n2,ann,%d\n" % 2**255
TOO_BIG = ("RESOURCE_EXHAUSTED", "UploadTooLargeError")
REFUSED = ("FAILED_PRECONDITION", "JobError")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(migrated(tmp_path_factory.mktemp("jobs") / "state.db"), "--max-upload", 1) as it:
        yield it


@pytest.fixture(scope="module")
def s3():
    with S3() as server:
        yield server


def init(server, **request):
    """The request that names a new job, and its upload URL."""
    job = server.jobs.InitWriteJob(pb.InitWriteJobRequest(**{"table_id": "score"} | request))
    return pb.WriteJobRequest(job_id=job.job_id), job.upload_url


def upload(server, id, data, size=None):
    first = pb.UploadWriteJobRequest(job_id=id, size=size or len(data), data=data[:9])
    return server.jobs.UploadWriteJob(iter([first, pb.UploadWriteJobRequest(data=data[9:])]))


def file_at(url):
    return Path(urlsplit(url).path)


# First, so that SeaweedFS warms up during the tests that use a folder.
def test_wrong_s3_keys_stop_the_start_and_are_not_printed(s3, path):
    env = s3.env | {"AWS_SECRET_ACCESS_KEY": "another-secret"}
    with (
        pytest.raises(pytest.fail.Exception) as caught,
        Served(migrated(path), "--staging", f"s3://{BUCKET}", env=env),
    ):
        pass
    said = str(caught.value).splitlines()[1:]
    assert said == [f"error: s3://{BUCKET}/ answered SignatureDoesNotMatch"]


def test_grpcurl_takes_a_job_from_init_to_done(server):
    def call(name, data):
        done = server.grpcurl(f"blockdb.v1.BatchWriteService/{name}", data=data)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    job = call("InitWriteJob", '{"tableId":"token_time_demo","timeUpsert":{}}')
    file, named = file_at(job["uploadUrl"]), json.dumps({"jobId": job["jobId"]})
    file.write_text("id,time_at,value\neth,2024-01-05T12:00:00Z,2250.5\n")
    assert call("CommitWriteJob", named)["state"] == "COMMITTED"
    finished(server, job["jobId"])
    assert call("GetWriteJob", named).items() >= {"state": "DONE", "loaded": "1"}.items()
    row = server.reads.GetRow(pb.GetRowRequest(table_id="token_time_demo", key=[{"text": "eth"}]))
    assert row.row.fields["value"].real == 2250.5
    eventually(lambda: not file.exists())


def test_a_remote_client_uploads_through_the_server(server):
    job, _ = init(server, block_overwrite={"first": 0}, mapping={"points": "goals"})
    assert outcome(server.jobs.CommitWriteJob, job) == REFUSED
    upload(server, job.job_id, SCORES.replace(b"points", b"goals"))
    server.jobs.CommitWriteJob(job)
    assert finished(server, job.job_id).state == pb.WriteJob.DONE
    assert [points(server, "ann", 1), points(server, "ann", 2)] == [5, 2**255]
    assert outcome(upload, server, job.job_id, SCORES) == REFUSED


def test_a_bad_file_fails_its_job_and_says_why(server):
    job, _ = init(server)
    upload(server, job.job_id, SCORES.replace(b",5", b",five"))
    server.jobs.CommitWriteJob(job)
    assert "five" in finished(server, job.job_id).error


def test_a_strategy_must_suit_the_table(server):
    assert outcome(init, server, time_upsert={}) == ("INVALID_ARGUMENT", "InvalidValueError")


def test_an_upload_that_is_too_big_or_cut_short_leaves_nothing(server):
    job, url = init(server)
    assert outcome(upload, server, job.job_id, SCORES, 2**21) == TOO_BIG
    assert outcome(upload, server, job.job_id, bytes(2**21), 100) == TOO_BIG
    assert outcome(upload, server, job.job_id, SCORES, 999)[0] == "INVALID_ARGUMENT"
    assert list(file_at(url).parent.glob(f"{job.job_id}*")) == []
    file_at(url).write_bytes(bytes(2**21))
    assert outcome(server.jobs.CommitWriteJob, job) == TOO_BIG
    server.jobs.CancelWriteJob(job)
    assert not file_at(url).exists()
    assert outcome(server.jobs.GetWriteJob, job) == ("NOT_FOUND", "UnknownJobError")


def test_no_id_or_table_name_is_taken_for_a_path(server, tmp_path):
    (other := tmp_path / "other.csv").write_bytes(SCORES)
    for name in str(other), f"../../../..{other}", other.as_uri(), "a\0b", "":
        for call in server.jobs.CommitWriteJob, server.jobs.CancelWriteJob:
            assert outcome(call, pb.WriteJobRequest(job_id=name))[0] == "NOT_FOUND"
        assert outcome(upload, server, name, b"changed")[0] == "NOT_FOUND"
        assert outcome(init, server, table_id=name)[0] == "NOT_FOUND"
    assert other.read_bytes() == SCORES


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_in_the_staging_folder_is_neither_read_nor_written_through(server, link):
    (other := server.folder / "other.csv").write_bytes(SCORES)
    job, url = init(server)
    link(other, file_at(url))
    assert outcome(server.jobs.CommitWriteJob, job) == REFUSED
    upload(server, job.job_id, b"changed")
    assert other.read_bytes() == SCORES
    server.jobs.CancelWriteJob(job)


@pytest.mark.parametrize("replace", [os.symlink, os.link, lambda _, path: os.mkfifo(path)])
def test_any_worker_fails_an_upload_that_was_replaced_after_its_commit(path, tmp_path, replace):
    (other := tmp_path / "other.csv").write_bytes(SCORES)
    with connect(migrated(path)) as store:
        jobs = Jobs(store, LocalStaging(tmp_path / "uploads"))
        job = jobs.init("score")
        (file := file_at(job.upload_url)).write_bytes(SCORES)
        jobs.commit(job.id)
        file.unlink()
        replace(other, file)
        Jobs(store, LocalStaging(tmp_path / "elsewhere")).work(once=True)
        assert "not a link" in jobs.get(job.id).error
        assert store.tip() is None


def test_a_worker_reads_a_private_copy_of_limited_size(tmp_path):
    (folder := LocalStaging(tmp_path / "uploads", len(SCORES))).create()
    folder.put("id", len(SCORES), [SCORES])
    copy = folder.fetch("id", tmp_path)
    (folder.folder / "id").write_bytes(SCORES * 2)
    assert copy.read_bytes() == SCORES
    with pytest.raises(UploadTooLargeError):
        folder.fetch("id", tmp_path)


def test_an_upload_to_a_job_that_is_cancelled_meanwhile_is_not_found(server):
    job, url = init(server)

    def files():
        return list(file_at(url).parent.glob(f"{job.job_id}*"))

    def messages():
        yield pb.UploadWriteJobRequest(job_id=job.job_id, size=1)
        eventually(files)
        server.jobs.CancelWriteJob(job)
        yield pb.UploadWriteJobRequest(data=b"x")

    assert outcome(server.jobs.UploadWriteJob, messages()) == ("NOT_FOUND", "UnknownJobError")
    assert files() == []


def test_open_jobs_are_limited_and_can_be_listed_to_cancel_them(server):
    jobs = [init(server)[0] for _ in range(limits.MAX_OPEN_JOBS)]
    assert outcome(init, server) == ("RESOURCE_EXHAUSTED", "LimitError")
    listed = server.jobs.ListWriteJobs(pb.ListWriteJobsRequest())
    assert [it.job_id for it in listed] == [it.job_id for it in jobs]
    server.jobs.CancelWriteJob(jobs.pop())
    for job in *jobs, init(server)[0]:
        server.jobs.CancelWriteJob(job)


def test_s3_jobs_take_presigned_puts_outlive_a_crash_and_remove_their_objects(s3, path):
    def put(url, data):
        return httpx.put(url, content=data, trust_env=False, timeout=60).status_code

    options = "--staging", f"s3://{BUCKET}/some/prefix"
    with Served(migrated(path), *options, env=s3.env) as server:
        job, url = init(server, block_overwrite={"first": 0})
        assert "X-Amz-Algorithm=AWS4-HMAC-SHA256" in url and SECRET not in url
        assert outcome(server.jobs.CommitWriteJob, job) == REFUSED
        assert outcome(upload, server, job.job_id, SCORES) == REFUSED
        assert put(url.replace(job.job_id, "another"), SCORES) == 403
        assert put(url, SCORES) == 200
        assert s3.keys() == [f"some/prefix/{job.job_id}"]
        server.kill()
        server.start()
        server.jobs.CommitWriteJob(job)
        assert finished(server, job.job_id).state == pb.WriteJob.DONE
        assert points(server, "ann", 2) == 2**255
        eventually(lambda: s3.keys() == [])

        job, url = init(server)
        assert put(url, SCORES) == 200
        server.jobs.CancelWriteJob(job)
        assert s3.keys() == []


def test_an_object_over_the_limit_is_neither_committed_nor_fetched(s3, tmp_path):
    with patch.dict(os.environ, environment() | s3.env, clear=True):
        bucket = Bucket(f"s3://{BUCKET}", len(SCORES) - 1)
    s3.client.put_object(Bucket=BUCKET, Key="id", Body=SCORES)
    with pytest.raises(UploadTooLargeError):
        bucket.exists("id")
    with pytest.raises(UploadTooLargeError):
        bucket.fetch("id", tmp_path)
    bucket.remove("id")


@pytest.mark.parametrize("setting", [{}, {"AWS_DEFAULT_REGION": "us-west-2"}])
def test_upload_urls_are_signed_for_the_region_of_the_bucket(setting):
    with imitating(bucket_in("eu-central-1")) as endpoint:
        with patch.dict(os.environ, environment() | pointing_at(endpoint) | setting, clear=True):
            url = Bucket(f"s3://{BUCKET}", 100).upload_url("id")
        assert url.startswith(endpoint) and "%2Feu-central-1%2Fs3%2F" in url
        assert httpx.put(url, content=SCORES, trust_env=False).status_code == 200


def test_values_fill_the_columns_that_a_file_lacks(server):
    job, _ = init(server, table_id="token_time_demo", values={"id": {"text": "btc"}})
    upload(server, job.job_id, b"time_at,value\n2024-01-05T12:00:00Z,7.5\n")
    server.jobs.CommitWriteJob(job)
    assert finished(server, job.job_id).state == pb.WriteJob.DONE
    row = server.reads.GetRow(pb.GetRowRequest(table_id="token_time_demo", key=[{"text": "btc"}]))
    assert row.row.fields["value"].real == 7.5
    for bad in {"points": {"big": "-1"}}, {"nothing": {"text": ""}}:
        assert outcome(init, server, values=bad) == ("INVALID_ARGUMENT", "InvalidValueError")


@pytest.mark.parametrize("document", [EVERY_KIND["document"], {"json": '"12"'}, {"json": "null"}])
def test_a_value_of_every_type_reaches_a_job_exactly(server, document):
    values = EVERY_KIND | {"document": document}
    job, _ = init(server, table_id="everything", values={k: values[k] for k in values if k != "id"})
    upload(server, job.job_id, b"id\n%d\n" % values["id"]["integer"])
    server.jobs.CommitWriteJob(job)
    assert not finished(server, job.job_id).error
    wanted = pb.GetRowRequest(table_id="everything", key=[values["id"], values["part"]])
    assert server.reads.GetRow(wanted).row == pb.Row(fields=values)
