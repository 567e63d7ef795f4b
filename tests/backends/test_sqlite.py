"""What only SQLite can show: its indexes, plans, transactions and files."""

import asyncio
import json
import re
import sqlite3
import subprocess
import sys
from contextlib import ExitStack

import pytest

from state_store import (
    Address,
    Block,
    Cursor,
    Delete,
    Entity,
    FormatVersionError,
    Key,
    NotMigratedError,
    UInt256,
    connect,
    connect_async,
)
from tests.support.sqlite_trace import Wire, raw


class Single(Entity):
    id: Key[int]
    amount: UInt256


class Composite(Entity):
    owner: Key[Address]
    id: Key[int]
    amount: UInt256


OWNER = "0x" + "ab" * 20


def row(entity, id, amount):
    return entity(id=id, amount=amount, **({"owner": OWNER} if entity is Composite else {}))


def key(entity, id):
    return (OWNER, id) if entity is Composite else id


@pytest.fixture
def wire(monkeypatch):
    return Wire(monkeypatch)


@pytest.fixture(params=[Single, Composite])
def entity(request):
    return request.param


@pytest.fixture
def store(wire, path, entity):
    """Blocks 1 to 20. Each writes the keys 0 to 29, and then deletes one of them."""
    with connect(path, [entity], retention=10, finality_depth=10) as store:
        store.migrate()
        for n in range(1, 21):
            rows = [row(entity, id, n) for id in range(30)]
            block = Block(n, hash=bytes([n]), timestamp=n)
            store.apply_block(block, [*rows, Delete(entity, key(entity, n))])
        yield store


def name_of(entity):
    return f"state__{entity.__name__.lower()}"


def test_the_partial_unique_index_refuses_a_second_live_version(store, path, entity):
    with raw(path) as db, pytest.raises(sqlite3.IntegrityError, match="UNIQUE"):
        db.execute(f"UPDATE {name_of(entity)} SET _upper = NULL WHERE id = 0 AND _lower = 1")


def test_a_revert_that_reopens_before_it_deletes_fails(store, wire, path, entity, tmp_path):
    with raw(path) as db, raw(tmp_path / "before.db") as copy:
        db.backup(copy)
        with wire.listen() as heard:
            store.revert_to(15)
        ours = [s for s in heard if re.search(rf'(DELETE FROM|INTO) "?{name_of(entity)}\b', s[0])]
        deletes = [s for s in ours if s[0].startswith("DELETE")]
        reopens = [s for s in ours if "DO UPDATE" in s[0]]
        assert deletes and reopens and ours == deletes + reopens

        with pytest.raises(sqlite3.IntegrityError, match="UNIQUE"):
            copy.execute(*reopens[0])
        for statement in ours:
            copy.execute(*statement)
        everything = f"SELECT * FROM {name_of(entity)}"
        assert copy.execute(everything).fetchall() == db.execute(everything).fetchall()


def test_a_block_and_its_cursor_are_one_transaction(store, wire, entity):
    with wire.listen() as heard:
        store.apply_block(Block(21), [row(entity, 0, 21)], cursor=Cursor("sync", "21"))
    sql = [sql for sql, _ in heard]
    assert (sql.count("BEGIN IMMEDIATE"), sql.count("COMMIT")) == (1, 1)
    inside = sql[sql.index("BEGIN IMMEDIATE") : sql.index("COMMIT")]
    writes = [text for text in sql if re.search("INSERT|UPDATE|DELETE", text)]
    assert set(writes) <= set(inside)
    for table in (name_of(entity), "state___blocks", "state___cursors"):
        assert any(re.match(rf'INSERT INTO "?{table}\b', text) for text in writes)


#: A statement may walk the values that it was handed, and the head, which is one row.
HARMLESS_SCAN = re.compile(
    r"SCAN (given|state___head|(\d+ )?CONSTANT ROWS?|\d+-ROW VALUES CLAUSE|\(subquery-\d+\))$"
)
PRIMARY, LIVE = "PRIMARY KEY", "_live"
VERBS = {
    "get_current": (lambda s, e: s.get_current(e, key(e, 3)), PRIMARY),
    "get_as_of a height": (lambda s, e: s.get_as_of(e, key(e, 3), 15), PRIMARY),
    "get_as_of a hash": (lambda s, e: s.get_as_of(e, key(e, 3), bytes([15])), PRIMARY),
    "get_many": (lambda s, e: s.get_many(e, [key(e, 3), key(e, 4)], 15), PRIMARY),
    "list_current": (lambda s, e: s.list_current(e, limit=5), LIVE),
    "list_current after": (lambda s, e: s.list_current(e, after=key(e, 3)), LIVE),
    "list_current reversed": (lambda s, e: s.list_current(e, after=key(e, 9), reverse=True), LIVE),
    "list_current by prefix": (
        lambda s, e: s.list_current(e, (OWNER,) if e is Composite else (3,)),
        LIVE,
    ),
    "list_as_of": (lambda s, e: s.list_as_of(e, 15, limit=5, after=key(e, 3)), PRIMARY),
    "history": (lambda s, e: list(s.history(e, key(e, 3))), PRIMARY),
    "apply_block": (lambda s, e: s.apply_block(Block(21), [row(e, 3, 0), row(e, 4, 0)]), LIVE),
    "revert_to": (lambda s, e: s.revert_to(15), PRIMARY),
    "prune": (lambda s, e: s.prune(), PRIMARY),
    "prune on a budget": (lambda s, e: s.prune(13), PRIMARY),
}


@pytest.mark.parametrize("verb", VERBS)
def test_a_verb_uses_its_index_with_no_scan_or_sort(store, wire, entity, verb):
    run, index = VERBS[verb]
    with wire.listen():
        run(store, entity)
    plan = wire.plan
    for step, sql in plan:
        assert not re.search("TEMP B-TREE|AUTOMATIC", step), sql
        # A first page has no bound to seek to: it reads an index from one end, up to its limit.
        paged = "_live" if verb == "list_current" else "_cursors|_log"
        first_page = re.search(paged, step) and sql.rstrip().endswith("LIMIT ?")
        assert not step.startswith("SCAN") or HARMLESS_SCAN.match(step) or first_page, sql
    ours = [step for step, _ in plan if re.match(rf"\w+ ({name_of(entity)}|near|held) ", step)]
    assert any(index in step for step in ours), plan
    if not verb.startswith("list"):
        whole_key = "(owner=? AND id=?" if entity is Composite else "(id=?"
        assert all(whole_key in step for step in ours), ours


def test_a_point_read_seeks_by_the_whole_key_and_the_height(store, wire, entity):
    with wire.listen():
        store.get_as_of(entity, key(entity, 3), 15)
    bounds = "owner=? AND id=? AND _lower<?" if entity is Composite else "id=? AND _lower<?"
    assert any(f"USING PRIMARY KEY ({bounds})" in step for step, _ in wire.plan)


def test_reverting_five_rows_is_the_same_work_with_ten_thousand_versions_or_a_million(
    wire, tmp_path
):
    def instructions(versions):
        with connect(tmp_path / f"{versions}.db", [Single]) as store:
            store.migrate()
            rows, tip = [Single(id=id, amount=1) for id in range(1000)], versions // 1000
            store.apply_blocks((Block(n), rows) for n in range(1, tip + 1))
            store.apply_block(Block(tip + 1), rows[:5])
        with connect(tmp_path / f"{versions}.db", [Single]) as store:
            store.write_cursor(Cursor("sync", "1"))  # opens the connection that writes
            with wire.count() as steps:
                assert store.revert_to(tip).writes == {"single": 5}
            return len(steps)

    few, many = instructions(10_000), instructions(1_000_000)
    assert few > 0
    assert many == pytest.approx(few, rel=0.1)


def test_commits_go_to_a_write_ahead_log_and_are_synced(store, wire, path):
    with raw(path) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
    with connect(path) as reopened:
        reopened.apply_block(Block(21))
        full = [(2,)] * len(wire.connections)
        assert [db.execute("PRAGMA synchronous").fetchone() for db in wire.connections] == full


READER = """
import sqlite3, sys
from state_store import connect

held = sqlite3.connect(sys.argv[1], isolation_level=None)
held.execute("BEGIN")
held.execute("SELECT * FROM state__single").fetchone()
print("reading", flush=True)
totals, height = set(), 0
while height < 200:
    with connect(sys.argv[1], read_only=sys.argv[2] == "read-only") as store:
        view = store.at()
        totals.add(view.sum(store.entities["single"], "amount"))
        height = view.height
print(*totals)
"""


def test_readers_in_other_processes_never_make_the_writer_fail(path):
    def moved(n):
        return Block(n), [Single(id=0, amount=1000 - n), Single(id=1, amount=n)]

    with connect(path, [Single]) as store, ExitStack() as stack:
        store.migrate()
        store.apply_block(*moved(0))
        readers = []
        for mode in ("read-only", "read-write"):
            command = [sys.executable, "-c", READER, path, mode]
            reader = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            readers.append(stack.enter_context(reader))
            stack.callback(reader.kill)
        assert [reader.stdout.readline() for reader in readers] == ["reading\n"] * 2
        for n in range(1, 201):
            store.apply_block(*moved(n))
        assert [reader.communicate()[0] for reader in readers] == ["1000\n"] * 2


CALLS = {
    "tip": lambda store: store.tip(),
    "get_current": lambda store: store.get_current(Single, 1),
    "list_current": lambda store: store.list_current(Single),
    "apply_block": lambda store: store.apply_block(Block(1)),
    "apply_blocks": lambda store: store.apply_blocks([(Block(1), [])]),
    "revert_to": lambda store: store.revert_to(1),
    "write_cursor": lambda store: store.write_cursor(Cursor("sync", "1")),
    "prune": lambda store: store.prune(),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_call_before_migrate_is_refused_and_creates_no_file(path, call):
    async def awaited():
        async with connect_async(path, [Single]) as store:
            await CALLS[call](store)

    with connect(path, [Single]) as store, pytest.raises(NotMigratedError, match="migrate"):
        CALLS[call](store)
    with pytest.raises(NotMigratedError, match="migrate"):
        asyncio.run(awaited())
    assert not list(path.parent.iterdir())


def test_only_migrate_creates_the_file(path):
    with pytest.raises(NotMigratedError):
        connect(path)
    with connect(path, [Single]) as store:
        store.drop()
        assert not path.exists()
        store.migrate()
        assert path.exists()


def test_a_store_in_a_newer_format_is_refused_and_left_alone(path):
    with connect(path, [Single]) as store:
        store.migrate()
    with raw(path) as db:
        head = json.loads(db.execute("SELECT head FROM state___head").fetchone()[0])
        head["format"] += 1
        db.execute("UPDATE state___head SET head = ?", [json.dumps(head)])
    before = path.read_bytes()
    for call in (lambda store: store.migrate(), *CALLS.values()):
        with pytest.raises(FormatVersionError), connect(path, [Single]) as store:
            call(store)
    assert path.read_bytes() == before
