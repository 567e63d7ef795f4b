"""Stores that release 0.1.0 writes, on every engine, before, during and after their upgrade."""

import itertools
import json
import logging
import os
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
import sqlalchemy as sa

from state_store import BatchBounds, Block, Entity, ForkError, InvalidValueError, Key, connect
from state_store_conformance.probe import StorageProbe
from tests.support.processes import apart
from tests.support.released import Release
from tests.support.sample_store import (
    NOON,
    TABLES,
    Fill,
    Position,
    Side,
    Tally,
    address,
    contents,
    exact_json,
    update,
)
from tests.support.servers.turso import Front, Turso

#: Four block records to a commit, so that an upgrade takes several.
SMALL = BatchBounds(statements=3, rows_per_statement=2)
TIP = 9


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    with Release(tmp_path_factory.mktemp("release")).python() as run:
        yield run


class Stored:
    """A store of format 1, which the handle `store` of release 0.1.0 still has open."""

    def __init__(self, old, url):
        self.url, self.namespace = url, f"n{uuid.uuid4().hex[:12]}"
        self.opening = f"connect({url!r}, TABLES, namespace={self.namespace!r})"
        found = old(f"store = {self.opening}; fill(store, {TIP}); it = contents(store)")
        self.contents = exact_json(json.dumps(found))

    def connect(self, tables=TABLES, **settings):
        return connect(self.url, tables, namespace=self.namespace, **settings)

    def check_whole(self, **settings):
        with self.connect(**settings) as store:
            assert contents(store) == self.contents
            assert store.verify() == []
            for height in 1, 7:
                block = update(height)[0]
                for at in block.hash, hex(height), f"0x{height:064x}", block.time:
                    assert store.get_block(at).hash == block.hash
            return store.summary().format


@pytest.fixture
def stored(old, database_url):
    yield Stored(old, database_url)
    old("store.close()")


def test_opening_and_reading_leave_a_store_to_its_old_release(stored, old, tmp_path):
    assert stored.check_whole(read_only=True) == stored.check_whole() == 1
    with stored.connect(read_only=True) as store:
        store.migrate()
        store.copy_to(tmp_path / "copy.db")
    with connect(tmp_path / "copy.db") as copy:
        assert (contents(copy), copy.verify()) == (stored.contents, [])
        assert (copy.summary().format, copy.resolve_block_number("0x7")) == (2, 7)
    assert old(f"store.apply_block(Block({TIP + 1})); it = store.tip()") == TIP + 1


def test_migrate_upgrades_and_the_old_release_then_refuses_the_store(stored, old):
    assert old("it = store.get_current(Tally, 0).count") == 1
    steps = []
    with stored.connect(read_only=True) as reader, stored.connect(batch=SMALL) as store:
        view = reader.at(TIP)
        store.migrate(lambda what, rows: steps.append((what, rows)))
        assert view.get(Tally, 0).count == 1
        assert reader.recent_blocks(1) == [update(TIP, 1)[0]]
    assert [rows for what, rows in steps if what == "blocks"] == [4, 8, 9]
    assert stored.check_whole(read_only=True) == 2
    for use in (
        "store.get_current(Tally, 0)",
        f"store.apply_block(Block({TIP + 1}))",
        "store.upsert_rows([Token(address=address(9), symbol='x')])",
        "store.revert_to(3)",
        "store.migrate()",
        "store.drop()",
        stored.opening,
    ):
        assert old(use) == "FormatVersionError", use
    assert stored.check_whole() == 2


def test_the_first_write_upgrades_and_keeps_its_fraction(stored):
    time = NOON + timedelta(hours=1, milliseconds=250)
    with stored.connect() as store, stored.connect(read_only=True) as reader:
        with pytest.raises(ForkError, match="which block 3 has too"):
            store.apply_block(Block(TIP + 2, "0x3"))
        with pytest.raises(ForkError, match="which is block 3"):
            store.apply_block(Block(TIP + 2, parent_hash="0x03"))
        store.apply_block(Block(TIP + 1, timestamp=time, parent_hash=update(TIP, 1)[0].hash))
        assert reader.get_block(TIP + 1).time == time
        assert (reader.summary().format, reader.verify()) == (2, [])


def upgrade_until_killed(pipe, url, namespace, commits):
    probe, count = StorageProbe(), itertools.count()

    def on_commit(commit, change):
        if next(count) == commits:
            os.kill(os.getpid(), signal.SIGKILL)
        return commit(change)

    probe.on_commit = on_commit
    connect(url, namespace=namespace, batch=SMALL, wrap=probe.attach).migrate()


@pytest.mark.parametrize(("commits", "format"), [(0, 1), (1, 2)])
def test_a_killed_upgrade_leaves_one_format_whole(stored, old, commits, format):
    killed = apart(upgrade_until_killed, stored.url, stored.namespace, commits)
    with killed as pipe, pytest.raises(EOFError):
        pipe.recv()
    assert stored.check_whole(read_only=True) == format
    assert old("it = store.tip()") == (TIP if format == 1 else "FormatVersionError")
    with stored.connect() as store, pytest.raises(ForkError, match="which block 7 has too"):
        store.apply_block(Block(TIP + 1, "0x7"))
    assert stored.check_whole() == 2


def test_blocks_that_the_old_release_writes_meanwhile_are_upgraded_too(stored, old):
    def write_once(what, rows, heights=iter([TIP + 1])):  # noqa: B008
        for height in heights:
            assert old(f"store.apply_block(Block({height}, '0xabc'))") is None

    with stored.connect() as store:
        store.migrate(write_once)
        assert store.resolve_block_number("0x0abc") == TIP + 1
        assert store.verify() == []


def test_two_spellings_of_one_hash_at_two_heights_are_both_kept(old, path):
    blocks = "[(Block(1, '0x1'), []), (Block(2, '0x01'), [])]"
    old(f"with connect({str(path)!r}, []) as s: s.migrate(); s.apply_blocks({blocks})")
    with connect(path) as store:
        for step in "before", "after":
            store.copy_to(path.with_name(step))
            with connect(path.with_name(step)) as copy:
                for each in store, copy:
                    assert [block.hash for block in each.recent_blocks()] == ["0x01", "0x1"]
                    assert list(map(each.resolve_block_number, ["0x1", "0x01"])) == [1, 2]
                    with pytest.raises(InvalidValueError, match="blocks 1 and 2"):
                        each.get_block("0x001")
            store.migrate()


def test_a_stream_with_fractions_resumes_over_blocks_that_lost_theirs(old, path):
    old(f"with connect({str(path)!r}, TABLES) as s: fill(s, {TIP})")
    blocks = [replace(update(height, 1)[0], microsecond=5) for height in (TIP, TIP + 1)]
    with connect(path, TABLES) as store:
        assert store.process([(block, None) for block in blocks], lambda *_: None) == 1
        assert [block.microsecond for block in store.recent_blocks(2)] == [5, 0]


def test_the_upgrade_finds_the_large_rows(old, path):
    class Blob(Entity):
        id: Key[int]
        data: bytes

    old(f"""
Blob = declare("blob", id=["id"], fields={{"id": int, "data": bytes}})
with connect({str(path)!r}, [Blob]) as s:
    s.migrate()
    s.apply_blocks((Block(n), [Blob(id=n, data=bytes(2**20))]) for n in range(80))
""")
    probe = StorageProbe()
    with connect(path, [Blob], wrap=probe.attach) as store:
        store.migrate()
        assert probe.work(lambda: next(store.scan(Blob)))[0] == 32


@pytest.mark.parametrize(("seconds", "logged"), [(0, False), (3, True)])
def test_only_a_long_upgrade_is_logged(old, path, caplog, monkeypatch, seconds, logged):
    old(f"with connect({str(path)!r}, TABLES) as s: fill(s, {TIP})")
    monkeypatch.setattr(time, "monotonic", itertools.count(1, seconds).__next__)
    with connect(path) as store, caplog.at_level(logging.WARNING):
        store.migrate()
    assert ("upgrading to format 2: read 9 rows of blocks" in caplog.messages) == logged


def searches(find):
    return [
        find(Position, {"side": Side.BUY}).rows,
        find(Position, order_by="-side", limit=3).rows,
        find(Fill, {"owner": address(0)}, order_by="-_block").rows,
    ]


def index_names(store):
    sqlite = store.engine.dialect.name == "sqlite"
    sql = "SELECT name FROM sqlite_master" if sqlite else "SELECT relname FROM pg_class"
    with store.engine.connect() as connection:
        names = connection.scalars(sa.text(sql)).all()
    return {name.partition("$")[2] for name in names if "position$side" in name}


def test_find_gives_the_same_rows_before_during_and_after_the_upgrade(stored):
    with stored.connect(read_only=True) as reader, stored.connect() as store:

        def answers():
            found = [searches(reader.at(height).find) for height in range(1, TIP + 1)]
            for height, (buying, _, _) in enumerate(found, 1):
                rows = [row for row in reader.scan(Position, height) if row.side is Side.BUY]
                assert buying == rows
                if reader.capabilities.sql:
                    side = reader.columns(Position).side
                    assert reader.query_as_of(Position, height, side == Side.BUY) == rows
            return found

        before, handled = answers(), []
        assert all(before[-1])
        assert not reader.capabilities.sql or index_names(reader) == {"side"}
        blocks = [(Block(TIP + n), None) for n in (1, 2)]
        store.process(blocks, lambda state, _: handled.append(searches(state.find)))
        assert handled == [before[-1]] * 2
        assert answers() == before
        assert searches(reader.find) == before[-1]
        assert "index (side)" in reader.explain(Position, {"side": Side.BUY})
        assert not reader.capabilities.sql or index_names(reader) == {"side.live", "side.closed"}
        assert reader.verify() == []


def test_postgresql_serves_readers_through_a_build_that_outlasts_the_timeout(old, postgres, caplog):
    name = f"d{uuid.uuid4().hex[:12]}"
    postgres.run(f"CREATE DATABASE {name}")
    url = postgres.url.replace("/postgres?", f"/{name}?")
    stored = Stored(old, url)
    old("store.close()")
    # Each build waits for the test, and in a way that is no wait for a lock.
    slow = """
        CREATE SEQUENCE gate MINVALUE 0 START 0;
        CREATE FUNCTION slow() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
            WHILE (SELECT last_value FROM gate) = 0 LOOP PERFORM pg_sleep(0.02); END LOOP;
        END $$;
        CREATE EVENT TRIGGER slow ON ddl_command_end WHEN TAG IN ('CREATE INDEX')
            EXECUTE FUNCTION slow()
    """
    with (
        pytest.importorskip("psycopg").connect(url, autocommit=True) as admin,
        stored.connect(timeout=1) as store,
        ThreadPoolExecutor() as pool,
    ):
        admin.execute(slow)
        upgrading = pool.submit(store.migrate)
        try:
            while not (upgrading.done() or "building the indexes of position" in caplog.text):
                time.sleep(0.02)
            assert stored.check_whole(read_only=True) == 1
        finally:
            admin.execute("SELECT setval('gate', 1)")
        upgrading.result()
        assert store.summary().format == 2


def test_libsql_waits_for_a_build_that_outlasts_the_timeout(old):
    with Turso() as turso, Front(turso) as front:
        stored, answer, builds = Stored(old, front.url), front.answer, []
        old("store.close()")

        def slowly(body):
            if b"CREATE INDEX" in body:
                builds.append(body)
                time.sleep(1.5)
            return answer(body)

        front.answer = slowly
        with stored.connect(timeout=1) as store:
            store.migrate()
            assert (store.summary().format, len(builds)) == (2, 1)
