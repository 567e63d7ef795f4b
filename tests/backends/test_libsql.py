"""What only libSQL over HTTP can show: its requests, plans, limits and tokens."""

import json
import logging
import math
import random
import re
import struct
import subprocess
import sys
import traceback
from datetime import UTC, datetime

import pytest

from examples.erc20 import Balance
from state_store import (
    BackendError,
    BatchBounds,
    Block,
    CommitTooLargeError,
    CommitUnknownError,
    ConfigurationError,
    Cursor,
    Delete,
    Entity,
    Event,
    ForkError,
    Indexed,
    Key,
    NotMigratedError,
    connect,
)
from state_store.sql.statements import Statement
from tests.support import find_work
from tests.support.hum import balances
from tests.support.servers import HOST, free_port
from tests.support.servers.turso import Front, Turso

TOKEN = "synthetic.t0ken+of_a-test"


class Cell(Entity):
    x: Key[int]
    y: Key[int]
    text: str = ""
    real: float = 0.0


class Count(Entity):
    rowid: Key[int]
    value: int


class Ping(Event):
    index: Key[int]
    sender: Indexed[int]


class Note(Entity):
    id: Key[int]
    title: str = ""
    body: str = ""


TABLES = [Cell, Count, Ping]


@pytest.fixture
def front():
    with Turso() as turso, Front(turso) as front:
        yield front


@pytest.fixture
def store(front):
    with connect(front.url, TABLES) as store:
        store.migrate()
        yield store


def block(n):
    return Block(n, hash=f"0x{n:04x}", timestamp=1000 + n)


def moment(n):
    return datetime.fromtimestamp(1000 + n, UTC)


def record(front):
    """The requests from now on."""
    heard, answer = [], front.answer
    front.answer = lambda body: heard.append(json.loads(body)) or answer(body)
    return heard


def statements(request):
    return [step["stmt"] for step in request["requests"][0]["batch"]["steps"]]


def failure(code, message):
    error = {"type": "error", "error": {"code": code, "message": message}}
    return 200, json.dumps({"baton": None, "results": [error]}).encode()


def test_a_block_is_one_request(front, store):
    for n in 1, 2:
        before = front.requests
        rows = [Cell(x=x, y=n) for x in range(600)]
        writes = [*rows, Delete(Cell, (0, 1)), Count(rowid=1, value=n), Ping(index=0, sender=1)]
        store.apply_block(block(n), writes, cursor=Cursor("sync", str(n)))
        assert front.requests == before + 1


def test_a_point_read_is_one_request_by_height_hash_and_time(front, store):
    store.apply_blocks((block(n), [Count(rowid=1, value=n)]) for n in range(1, 6))
    with connect(front.url, TABLES) as reader:
        store.apply_block(block(6))
        for at in 3, "0x0003", moment(3):
            before = front.requests
            assert reader.get_as_of(Count, 1, at).value == 3
            assert front.requests == before + 1
        assert reader.get_current(Count, 1).value == 5
        assert front.requests == before + 2


@pytest.mark.parametrize(
    "bounds",
    [None, BatchBounds(statements=20, rows_per_statement=30), BatchBounds(bytes=20_000)],
    ids=["default", "statements", "bytes"],
)
def test_a_backfill_stays_within_its_batch_bounds(front, bounds):
    with connect(front.url, TABLES, batch=bounds) as store:
        store.migrate()
        heard = record(front)
        rows = [Cell(x=x, y=0, text="t" * 200) for x in range(20)]
        store.apply_blocks((block(n), rows) for n in range(1, 301))
        assert len(list(store.history(Cell, (7, 0)))) == 300
    bounds = bounds or BatchBounds(statements=100, bytes=512 * 1024)
    commits = [it for it in heard if statements(it)[0]["sql"] == "BEGIN IMMEDIATE"]
    assert 1 < len(commits) <= 150
    for commit in commits:
        assert len(statements(commit)) <= bounds.statements
        assert len(json.dumps(commit)) <= 1.5 * bounds.bytes
        rows_in = [it["sql"].count("),(") + 1 for it in statements(commit)]
        assert max(rows_in) <= bounds.rows_per_statement


def test_turso_seeks_for_every_statement(front):
    with connect(front.url, TABLES, retention=20, finality_depth=5) as store:
        store.migrate()
        heard = record(front)
        for n in range(1, 31):
            rows = [Cell(x=x, y=x % 3) for x in range(40)] + [Count(rowid=1, value=n)]
            store.apply_block(block(n), [*rows, Delete(Cell, (n, n % 3)), Ping(index=0, sender=1)])
        for at in 20, "0x0014", moment(20):
            store.get_as_of(Cell, (1, 1), at)
        store.get_many_as_of(Cell, [((1, 1), 20), ((2, 2), 21)])
        for reverse in False, True:
            store.list_current(Cell, after=(9, 0), reverse=reverse)
            store.list_as_of(Cell, 20, after=(9, 0), reverse=reverse)
            store.list_as_of(Count, 20, after=9, reverse=reverse)
        list(store.history(Cell, (1, 1), 15, 25))
        list(store.diff(Cell, 15, 25))
        list(store.events(Ping, 5, 9, where={"sender": 1}))
        store.write_block(block(25), [Cell(x=1, y=1), Count(rowid=1, value=0)])
        store.revert_to(27)
        with pytest.raises(ForkError, match="which block 20 has too"):
            store.apply_block(Block(28, hash=block(20).hash, timestamp=1028))
        store.prune()
    distinct = {it["sql"]: it["args"] for request in heard for it in statements(request)}
    plans = [
        (row[3], sql)
        for sql, args in distinct.items()
        if "WHERE" in sql
        for row in front.execute(f"EXPLAIN QUERY PLAN {sql}", args)
    ]
    assert sum(step.startswith("SEARCH") for step, _ in plans) > 30
    assert [it for it in plans if re.match(r"SCAN (state__(?!_head)|near)", it[0])] == []
    by_hash = [
        step for step, sql in plans if '"hash"' in sql and "VALUES" in sql and "WHERE" in sql
    ]
    assert any(re.match(r"SEARCH state___blocks .*\(hash=\?\)", step) for step in by_hash)
    # Such a search would still walk every row that shares the first column.
    assert [it for it in plans if re.search(r"state__cell.*\(x=\?\)", it[0])] == []


@pytest.fixture(scope="module")
def history():
    with Turso() as turso, Front(turso) as front, connect(front.url, find_work.TABLES) as store:
        find_work.fill(store, 1)
        assert front.execute("PRAGMA integrity_check") == [["ok"]]
        yield front, store, record(front)


@pytest.mark.parametrize("name", find_work.SEARCHES)
def test_turso_seeks_to_every_bound_of_an_indexed_find_and_sorts_only_pages(history, name):
    """Turso does not count the rows that it reads, so its plans must speak for it."""
    front, store, heard = history
    calls = find_work.pages(store, name)
    heard.clear()
    for call in calls.values():
        call()
    sent = {it["sql"]: it["args"] for request in heard for it in statements(request)}
    scans = {sql: args for sql, args in sent.items() if "INDEXED BY" in sql}
    assert scans
    for sql, args in scans.items():
        plan = [row[3] for row in front.execute(f"EXPLAIN QUERY PLAN {sql}", args)]
        assert sum("SORTER" in step for step in plan) == ("UNION ALL" in sql), (plan, sql)
        walks = [step for step in plan if "state__" in step]
        tests = re.findall(r"INDEXED BY (.*?)ORDER BY", sql, re.S)
        for step, test in zip(walks, tests, strict=True):
            assert ("END)=?" in step) == (".closed" in test), (step, test)
            # It seeks to no null, and so to nothing after one.
            if not re.search(r'"due" IS NULL', test):
                bounds = re.findall(r'"([a-z]+)" ([<>=]+) \?', test)
                assert all(f"{column}{sign}?" in step for column, sign in bounds), (step, test)
            assert '"due" IS NOT NULL' not in test or "due=?" in step, (step, test)


def floats():
    dice = random.Random(1)
    values = [struct.unpack("d", dice.randbytes(8))[0] for _ in range(3000)]
    values += [dice.random() for _ in range(1000)] + [5e-324, 2.2250738585072014e-308, 1e308]
    return [value for value in values if math.isfinite(value)]


def test_floats_come_back_to_the_last_bit(store):
    rows = [Cell(x=x, y=0, real=real) for x, real in enumerate([*floats(), math.inf, -math.inf])]
    store.apply_block(block(1), rows)
    assert list(store.scan(Cell)) == rows


def test_a_plain_select_takes_floats_among_its_arguments(store):
    read = store._session.reader.storage.driver.read
    args = [0.1, "a\0\u2028", -1 / 3, b"", None, -math.inf, 2**63 - 1]
    sql = "SELECT 'why?' AS \"how?\", /* ? */ ?, ?, ?, ?, ?, ?, ? -- ?"
    assert read([Statement(sql, args), Statement("SELECT 1-?", [-0.5])]) == [
        [("why?", *args)],
        [(1.5,)],
    ]


def limit_replies(front, size):
    answer = front.answer

    def limited(body):
        status, reply = answer(body)
        if len(reply) > size:
            return failure("RESPONSE_TOO_LARGE", "Response is too large")
        return status, reply

    front.answer = limited


def test_a_read_over_the_servers_reply_limit_comes_in_pieces(front, store):
    rows = [Cell(x=x // 7, y=x % 7, text="t" * 2000) for x in range(100)]
    store.apply_block(block(1), rows)
    limit_replies(front, 30_000)
    assert list(store.scan(Cell, 1)) == rows
    assert store.list_current(Cell, limit=61).rows == rows[:61]
    assert store.get_many(Cell, [(row.x, row.y) for row in rows]) == rows
    store.apply_block(block(2), [Cell(x=99, y=0, text="t" * 50_000)])
    with pytest.raises(BackendError, match=r"one row of cell .* reply size") as caught:
        store.get_current(Cell, (99, 0))
    assert not caught.value.retryable
    with pytest.raises(BackendError, match="fewer rows"):
        store.query_current(Cell)


@pytest.mark.filterwarnings("ignore::state_store.OversizedBlockWarning")
def test_rows_of_nearly_5_mb_are_read_within_sqlds_10_mb_reply(front):
    rows = [Note(id=n, title="t" * 2_400_000, body="b" * 2_400_000) for n in range(3)]
    with connect(front.url, [Note]) as store:
        store.migrate()
        for row in rows:
            store.apply_block(block(row.id), [row])
        limit_replies(front, 10**7)
        assert store.get_many(Note, range(3)) == rows
        assert store.list_as_of(Note, 2, limit=4).rows == rows


@pytest.mark.filterwarnings("ignore::state_store.OversizedBlockWarning")
@pytest.mark.parametrize("text", ["t" * 3 * 2**20, "\N{BANK}" * 650_000], ids=["ascii", "emoji"])
def test_a_row_over_5_mb_is_refused_before_it_is_sent(front, text):
    with connect(front.url, [Note]) as store:
        store.migrate()
        heard = record(front)
        with pytest.raises(CommitTooLargeError, match=r"note.* 7 .*5,000,000"):
            store.apply_block(block(1), [Note(id=1), Note(id=7, title=text, body=text)])
        assert "IMMEDIATE" not in str(heard)
        store.apply_block(block(1), [Note(id=1, title=text), Note(id=7, body=text)])
        assert store.get_current(Note, 7).body == text


def test_the_pieces_of_a_read_never_mix_two_blocks(front, store):
    def rows(letter):
        return [Cell(x=x, y=0, text=letter * 2000) for x in range(40)]

    store.apply_block(block(1), rows("a"))
    limit_replies(front, 30_000)
    answer, pieces = front.answer, []

    def interrupted(body):
        reply = answer(body)
        pieces.append(b"aaaa" in reply[1])
        if pieces[-1] and sum(pieces) == 1:
            store.apply_block(block(2), rows("b"))
        return reply

    with connect(front.url, TABLES) as reader:
        front.answer = interrupted
        assert reader.get_many(Cell, [(x, 0) for x in range(40)]) == rows("b")


@pytest.mark.parametrize(
    "refusal", [(413, b"too large"), failure("SQLITE_TOOBIG", "string or blob too big")]
)
def test_a_commit_over_the_servers_limit_is_refused_at_once(front, store, refusal):
    answer, before = front.answer, front.requests
    front.answer = lambda body: refusal if len(body) > 100_000 else answer(body)
    with pytest.raises(CommitTooLargeError, match="batch bounds"):
        store.apply_block(block(1), [Cell(x=0, y=0, text="t" * 200_000)])
    assert front.requests == before + 1
    assert store.tip() is None


@pytest.mark.parametrize(
    "reply", [(502, b"Bad Gateway"), (200, b"<html>"), (200, b'{"results":[]}')]
)
def test_a_commit_with_a_senseless_reply_is_looked_up_and_not_sent_again(front, store, reply):
    answer, commits = front.answer, []

    def garbled(body):
        true = answer(body)
        if b"IMMEDIATE" not in body:
            return true
        commits.append(body)
        return reply

    front.answer = garbled
    store.apply_block(block(1), [Count(rowid=1, value=1)])
    assert (len(commits), store.tip()) == (1, 1)


@pytest.mark.parametrize("reply", [(429, b""), failure("SQLITE_BUSY", "database is locked")])
def test_a_commit_that_was_turned_away_is_sent_again(front, store, reply):
    answer, replies = front.answer, [reply, reply]
    front.answer = lambda body: replies.pop() if replies else answer(body)
    store.apply_block(block(1))
    assert (replies, store.tip()) == ([], 1)


def time_out(front, times, step, error):
    """Roll the next commits back at one step, and fail it and all later ones, as `sqld` does."""
    answer, left = front.answer, iter(range(times))

    def expiring(body):
        if b"IMMEDIATE" not in body or next(left, None) is None:
            return answer(body)
        request = json.loads(body)
        steps = statements(request)
        steps[step].update(sql="SELECT * FROM nowhere", args=[])
        reply = json.loads(answer(json.dumps(request).encode())[1])
        result, failed = reply["results"][0]["response"]["result"], len(steps[step:])
        result["step_results"][step:] = [None] * failed
        result["step_errors"][step:] = [error] * failed
        return 200, json.dumps(reply).encode()

    front.answer = expiring


@pytest.mark.parametrize("step", [2, -2], ids=["in a statement", "at the commit"])
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("TRANSACTION_TIMEOUT", "Transaction timed out"),
        ("PROXY_ERROR", "error executing a request on the primary: Transaction timed-out"),
    ],
    ids=["primary", "replica"],
)
def test_a_transaction_that_sqld_timed_out_is_tried_again(front, store, step, code, message):
    time_out(front, 6, step, {"code": code, "message": message})
    with pytest.raises(BackendError, match="rolled back") as caught:
        store.apply_block(block(1), [Count(rowid=1, value=1)])
    assert caught.value.retryable
    assert store.tip() is None
    store.apply_block(block(1), [Count(rowid=1, value=2)])
    assert [version.row.value for version in store.history(Count, 1)] == [2]


def test_retries_are_bounded(front, store):
    front.answer, before = lambda body: (503, b"down"), front.requests
    with pytest.raises(BackendError, match="503") as caught:
        store.tip()
    assert caught.value.retryable
    assert front.requests == before + 4
    with pytest.raises(CommitUnknownError):
        store.apply_block(block(1))


def test_a_missing_store_is_reported_with_the_namespaces_that_have_one(front, store):
    with pytest.raises(NotMigratedError, match="the default one"):
        connect(front.url, namespace="other")


def test_a_server_that_has_streams_is_asked_to_close_each_one(front):
    answer, closed = front.answer, []

    def with_streams(body):
        request = json.loads(body)
        closed.append(request["requests"].pop() == {"type": "close"})
        reply = json.loads(answer(json.dumps(request).encode())[1])
        reply["results"].append({"type": "ok", "response": {"type": "close"}})
        return 200, json.dumps(reply).encode()

    front.answer = with_streams
    with connect(front.url, TABLES) as store:
        store.migrate()
        store.apply_block(block(1))
        assert store.tip() == 1
    assert all(closed)


@pytest.mark.parametrize("in_url", [True, False])
def test_the_token_goes_in_a_header_and_into_no_error_log_or_repr(front, caplog, in_url):
    caplog.set_level(logging.DEBUG)
    url = f"{front.url}?authToken={TOKEN}" if in_url else front.url
    with connect(url, TABLES, auth_token=None if in_url else TOKEN) as store:
        assert front.last[0]["Authorization"] == f"Bearer {TOKEN}"
        front.answer, before = lambda body: (401, f"{TOKEN} has expired".encode()), front.requests
        with pytest.raises(BackendError, match="check the auth token") as caught:
            store.tip()
        assert front.requests == before + 1
        assert not caught.value.retryable
        shown = [*traceback.format_exception(caught.value), repr(store), repr(store.capabilities)]
    assert TOKEN not in "".join([*shown, caplog.text])


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("libsql://", TOKEN),
        (f"libsql://me:{TOKEN}@{HOST}", None),
        (f"libsql://{HOST}:{TOKEN}", None),
        (f"libsql://{HOST}?token={TOKEN}", None),
        (f"libsql://{HOST}/&authToken={TOKEN}", None),
        (f"libsql://{HOST}?authToken=other", TOKEN),
        (f"libsql://{HOST}", f"{TOKEN}\n"),
    ],
)
def test_a_bad_url_or_token_is_refused_without_being_quoted(url, token):
    with pytest.raises(ConfigurationError) as caught:
        connect(url, TABLES, auth_token=token)
    assert TOKEN not in "".join(traceback.format_exception(caught.value))


def test_the_plain_scheme_means_https_and_a_dead_server_is_a_retryable_error():
    with pytest.raises(BackendError, match=f"https://{HOST}") as caught:
        connect(f"libsql://{HOST}:{free_port()}", TABLES)
    assert caught.value.retryable


@pytest.mark.parametrize(
    ("scheme", "module", "extra"),
    [("libsql", "httpx", "libsql"), ("libsql+ws", "libsql_client", "libsql-ws")],
)
def test_a_missing_extra_gives_the_install_command(scheme, module, extra):
    program = (
        f"import sys, state_store; sys.modules[{module!r}] = None;"
        f"state_store.connect('{scheme}://{HOST}:{free_port()}')"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert f"pip install 'state-store[{extra}]'" in done.stderr


def test_the_indexed_history_equals_the_issuers_sheet_and_reverts(hum, front):
    hum.index(front.url)
    with connect(front.url, [Balance]) as store:
        hum.assert_matches_sheet(store)
        store.revert_to(12_000_000)
        assert balances(store) == hum.added_up(12_000_000)
