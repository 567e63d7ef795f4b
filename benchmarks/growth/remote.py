"""The commands and the RPCs, as `operations` lists the methods."""

import io
import time
from contextlib import redirect_stderr, redirect_stdout

from benchmarks.growth.operations import CONSTANT, LINEAR, growing
from benchmarks.growth.stores import key, minute, name
from state_store.cli.app import run
from state_store.jobs import Jobs, LocalStaging
from state_store_server.proto import blockdb_pb2 as pb


def command(line):
    """Runs in this process, so Python's start is left out: `benchmarks.features.cli` times that."""

    def work(s):
        values = {"s": s, "url": s.url, "new": s.fresh_name(), "key": name(0)}
        words = [word.format(**values) for word in line.split()]
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
            assert run([*words, "--namespace", s.namespace]) == 0, errors.getvalue()

    return work


def labels(n):
    return "id,text\n" + "".join(f"{name(i)},loaded\n" for i in range(n))


def import_file(s):
    (s.folder / "labels.csv").write_text(labels(s.n))
    yield
    command("import {url} label {s.folder}/labels.csv")(s)


def job_command(verb):
    def work(s):
        jobs = Jobs(s.store, LocalStaging(s.folder))
        line = f"jobs {verb} {{url}} {jobs.init('label').id}"
        yield
        command(line)(s)

    return work


COMMANDS = {
    "rows": growing(
        CONSTANT,
        ("info", command("info {url}")),
        ("get", command("get {url} order {key} --at 5")),
        ("list", command("list {url} position --at {s.middle} --limit 50")),
        ("list, events", command("list {url} trade")),
        ("migrate", command("migrate {url} benchmarks.growth.stores:TABLES")),
        ("watch", command("watch {url} --timeout 0")),
        ("jobs show", job_command("show")),
        ("jobs cancel", job_command("cancel")),
        ("jobs list", command("jobs list {url}")),
        ("worker", command("worker {url} --once")),
    )
    + growing(
        LINEAR,
        ("history", command("history {url} order {key}")),
        ("diff", command("diff {url} position {s.middle} --json")),
        ("verify", command("verify {url}")),
        ("export, csv", command("export {url} position {s.folder}/{new}.csv")),
        ("export, bundles", command("export {url} --bundles {s.folder}/{new}")),
        ("import", import_file),
        ("!copy", command("copy {url} {url} --to-namespace {new}")),
        ("!compact", command("compact {url}")),
        ("!revert", command("revert {url} {s.middle} --yes")),
        ("!prune", command("prune {url} --retention 2")),
        ("!drop", command("drop {url} --yes")),
    ),
    "tables": growing(CONSTANT, ("get", command("get {url} order {key}")))
    + growing(LINEAR, ("info", command("info {url}"))),
    "gaps": growing(LINEAR, ("info", command("info {url} --json"))),
    "log": growing(LINEAR, ("watch", command("watch {url} --after 0 --timeout 0"))),
}


def rpc(service, method, fields=lambda s: {}, request=None):
    def work(s):
        call = getattr(getattr(s.server, service), method)
        message = getattr(pb, request or f"{method}Request")(**fields(s))
        yield
        if hasattr(reply := call(message), "__next__"):
            list(reply)

    return method, work


def orders(s, height=None):
    rows = [{"fields": {"id": {"text": name(i)}, "amount": {"big": "1"}}} for i in range(10)]
    number = s.next().number if height is None else height
    return {"block": {"number": number}, "tables": [{"table_id": "order", "rows": rows}]}


def apply_blocks(s):
    request = pb.ApplyBlocksRequest(blocks=[orders(s) for _ in range(50)])
    yield
    (reply,) = s.server.writes.ApplyBlocks(iter([request]))
    s.server.writes.WaitWrite(pb.WaitWriteRequest(job_id=reply.results[-1].job_id))


def new_job(s):
    return {"job_id": s.server.jobs.InitWriteJob(pb.InitWriteJobRequest(table_id="label")).job_id}


def whole_job(s):
    jobs, id, data = s.server.jobs, new_job(s), labels(s.n).encode()
    jobs.UploadWriteJob(iter([pb.UploadWriteJobRequest(**id, size=len(data), data=data)]))
    job = jobs.CommitWriteJob(pb.WriteJobRequest(**id))
    while job.state != job.DONE:
        assert job.state != job.FAILED, job.error
        time.sleep(0.005)
        job = jobs.GetWriteJob(pb.WriteJobRequest(**id))


def subscribe(s):
    feed = s.server.feed.Subscribe(pb.SubscribeRequest(after=0))
    next(item for item in feed if item.position > s.top)
    feed.cancel()


_WAIT = {"wait": True}
_KEY = [{"text": key(1)[0]}, {"integer": key(1)[1]}]
_LABEL = {"table_id": "label", "rows": [{"fields": {"id": {"text": "a"}, "text": {"text": "b"}}}]}
_LONG = {"table_id": "price", "key": [{"text": "long"}], "start": minute(0)}
_SAMPLE = {"time_at": minute(5), "samples": [{"key": [{"text": "a"}], "value": {"real": 1}}]}
_FROM_START = {"table_id": "position", "before": {"height": 0}}
RPCS = {
    "rows": growing(
        CONSTANT,
        rpc("reads", "GetStore"),
        rpc("reads", "GetRow", lambda s: {"table_id": "position", "key": _KEY}),
        rpc("reads", "ListRows", lambda s: {"table_id": "position", "at": {"height": s.middle}}),
        rpc("reads", "GetCoverage", lambda s: {"table_id": "position"}),
        rpc("reads", "GetBlock", lambda s: {"at": {"time": minute(s.middle)}}),
        rpc("reads", "ListBlocks", lambda s: {"limit": 10}),
        rpc("reads", "GetCursor", lambda s: {"key": "sync"}),
    )
    + growing(
        LINEAR,
        rpc("reads", "ListEvents", lambda s: {"table_id": "trade"}),
        rpc("reads", "ListChanges", lambda s: _FROM_START | {"after": {"height": s.middle}}),
        rpc("reads", "ListSamples", lambda s: _LONG | {"end": minute(s.n)}),
        ("Upload-, Commit-, GetWriteJob", whole_job),
    )
    + growing(
        CONSTANT,
        rpc("writes", "ApplyBlock", lambda s: orders(s) | _WAIT),
        ("ApplyBlocks, WaitWrite", apply_blocks),
        rpc("writes", "WriteBlock", lambda s: orders(s, s.middle) | _WAIT),
        rpc("writes", "RevertTo", lambda s: {"at": {"height": s.back(1)}} | _WAIT),
        rpc("writes", "UpsertRows", lambda s: {"tables": [_LABEL]} | _WAIT),
        rpc("writes", "UpsertTimeRows", lambda s: {"table_id": "price"} | _SAMPLE | _WAIT),
        rpc("jobs", "ListWriteJobs"),
        rpc("jobs", "InitWriteJob", lambda s: {"table_id": "label"}),
        rpc("jobs", "CancelWriteJob", new_job, "WriteJobRequest"),
    ),
    "log": growing(LINEAR, ("Subscribe", subscribe)),
}
