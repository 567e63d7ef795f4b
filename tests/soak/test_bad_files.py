"""Full disks, and files that are not what the handle takes them for."""

import json
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from state_store import (
    BackendError,
    Block,
    BlockOrderError,
    FormatVersionError,
    NotMigratedError,
    StateStoreError,
    connect,
)
from tests.soak.forks import PATIENCE, in_child
from tests.soak.steps import KEYS, SETTINGS, Step, advance, answers, check, grown, tables

KINDS = ["apply_block", "apply_blocks", "process", "queue", "revert_to", "prune", "write_range"]
NOBODY = 65534


def files_of(path):
    return sorted(path.parent.glob(f"{path.name}*"))


class SizeLimit:
    """No file of this process can grow, or be written, past a size."""

    def __init__(self, path):
        self._log = path.with_name(f"{path.name}-wal")
        self._before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(self, room):
        limit = self._log.stat().st_size + room
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, self._before[1]))

    def free(self):
        resource.setrlimit(resource.RLIMIT_FSIZE, self._before)


class Ballast:
    """A file that takes the rest of a small disk."""

    def __init__(self, path):
        self._file = path.with_name("ballast")

    def fill(self, room):
        self._file.write_bytes(bytes(shutil.disk_usage(self._file.parent).free - room))

    def free(self):
        self._file.unlink()


def run_out_of_space(path, rng, squeeze, rounds):
    disk = squeeze(path)
    for kind in KINDS * rounds:
        expected = grown(path, rng)
        with connect(path, tables(), **SETTINGS) as store:
            disk.fill(rng.randrange(200_000))
            with pytest.raises(BackendError, match="space") as refusal:
                for _ in range(1000):
                    step = Step.random(rng, kind, expected)
                    outcomes = step.outcomes(expected)
                    step.call(store)()
                    expected = outcomes[-1]
            assert refusal.value.retryable
            found = answers(store)
            disk.free()
            expected = check(path, outcomes)
            assert found == expected.answers()
            if step.kind in KINDS[:4]:
                with pytest.raises(BlockOrderError, match="failed to apply"):
                    store.apply_block(Block(step.heights[-1] + 1))
            elif step.kind == "revert_to":
                with pytest.raises(BlockOrderError, match="revert that did not happen"):
                    store.apply_block(Block(step.heights[-1] + 1))
                store.revert_to(store.tip())
            check(path, [advance(store, rng, expected, "apply_blocks")])
        path.unlink()
    return len(KINDS) * rounds


def test_a_file_that_cannot_grow_loses_nothing_and_the_handle_goes_on(path, rng, times):
    assert in_child(run_out_of_space, path, rng, SizeLimit, times(1, 30), patience=None)


def test_a_full_disk_loses_nothing_and_the_handle_goes_on(path, rng, times):
    """The disk is a tmpfs that only the child sees, and that goes when the child does."""
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=8m tmpfs "$0" && exec "$@"']
    mounted.append(str(path.parent))
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("this user cannot mount a tmpfs")
    program = (
        "import pathlib, random, sys, tests.soak.test_bad_files as it; it.run_out_of_space("
        f"pathlib.Path(sys.argv[1]), random.Random({rng.random()}), it.Ballast, {times(1, 30)})"
    )
    root = Path(__file__).parents[2]
    assert subprocess.run([*mounted, sys.executable, "-c", program, path], cwd=root).returncode == 0


def use_without_permission(rng, folder_mode, read_only):
    with tempfile.TemporaryDirectory() as folder:  # others cannot reach into pytest's folders
        path = Path(folder, "state.db")
        expected = grown(path, rng)
        check(path, [expected])  # imports all that is needed while it still may
        before, user = path.read_bytes(), os.geteuid()
        path.chmod(0o444)
        path.parent.chmod(folder_mode)
        os.seteuid(user or NOBODY)  # root ignores permissions
        try:
            with connect(path, tables(), read_only=read_only, **SETTINGS) as store:
                with pytest.raises(StateStoreError, match=r"permissions|read_only"):
                    advance(store, rng, expected)
                outcome = "read" if answers(store) == expected.answers() else "misread"
        except BackendError as error:
            outcome = str(error)
        finally:
            os.seteuid(user)
        assert path.read_bytes() == before
        return outcome


@pytest.mark.parametrize("read_only", [False, True])
def test_a_read_only_file_is_read_and_refuses_writes(rng, read_only):
    assert in_child(use_without_permission, rng, 0o777, read_only) == "read"


@pytest.mark.parametrize("read_only", [False, True])
def test_a_read_only_folder_is_named_as_the_cause(rng, read_only):
    assert "its folder" in in_child(use_without_permission, rng, 0o555, read_only)


@pytest.mark.parametrize("content", [b"\n", b"height,amount\n" * 1000, bytes(8192)], ids=len)
def test_a_file_that_is_no_database_is_refused_and_left_alone(path, content):
    path.write_bytes(content)
    with (
        pytest.raises(BackendError, match=r"not a database.*check the path"),
        connect(path, tables()) as store,
    ):
        store.migrate()
    assert (files_of(path), path.read_bytes()) == ([path], content)


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(BackendError, match="is a folder"):
        connect(tmp_path, tables())


def test_an_empty_file_holds_no_store_until_it_is_migrated(path, rng):
    path.touch()
    with pytest.raises(NotMigratedError):
        connect(path)
    assert (files_of(path), path.read_bytes()) == ([path], b"")
    check(path, [grown(path, rng)])


def test_another_programs_database_is_unchanged_by_connect_and_keeps_its_rows(path, rng):
    with closing(sqlite3.connect(path)) as theirs:
        theirs.executescript("CREATE TABLE account (id); INSERT INTO account VALUES (7)")
    before = path.read_bytes()
    with pytest.raises(NotMigratedError):
        connect(path)
    with connect(path, tables()) as store:
        with pytest.raises(NotMigratedError):
            store.apply_block(Block(1))
        store.drop()
    assert (files_of(path), path.read_bytes()) == ([path], before)
    check(path, [grown(path, rng)])
    with closing(sqlite3.connect(path)) as theirs:
        assert theirs.execute("SELECT id FROM account").fetchall() == [(7,)]


def test_a_truncated_file_is_refused_and_left_alone(path, rng, times):
    grown(path, rng, 60)
    whole = path.read_bytes()
    size = len(whole)
    lengths = [1, 15, 16, 99, 100, 4095, 4096, size // 2, size - 4096, size - 2000, size - 1]
    for length in lengths + rng.sample(range(1, size), times(10, 1000)):
        path.write_bytes(whole[:length])
        with (
            pytest.raises(BackendError, match=r"cut short|not a database"),
            connect(path, tables()) as store,
        ):
            store.migrate()
        assert path.read_bytes() == whole[:length]


def test_a_log_cut_short_leaves_the_store_as_it_was_at_some_commit(path, rng, times):
    history = [grown(path, rng)]
    with connect(path, tables(), **SETTINGS) as store:
        for _ in range(10):
            history.append(advance(store, rng, history[-1]))
        log = path.with_name(f"{path.name}-wal").read_bytes()
        main = in_child(Path.read_bytes, path)  # closing it here would drop SQLite's locks
    for length in rng.sample(range(len(log)), times(5, 200)):
        path.write_bytes(main)
        path.with_name(f"{path.name}-wal").write_bytes(log[:length])
        check(path, history)


def test_a_newer_format_stops_a_handle_that_is_already_open(path, rng):
    expected = grown(path, rng)
    with connect(path, tables(), **SETTINGS) as store, closing(sqlite3.connect(path)) as newer:
        account = store.entities["account"]
        store.get_current(account, KEYS[0])
        head = json.loads(newer.execute("SELECT head FROM state___head").fetchone()[0])
        head |= {"format": head["format"] + 1, "revision": head["revision"] + 1}
        with newer:
            change = "UPDATE state___head SET head = ?, revision = ?"
            newer.execute(change, (json.dumps(head), head["revision"]))
        before = list(newer.iterdump())
        for call in (
            lambda: advance(store, rng, expected),
            lambda: store.get_current(account, KEYS[0]),
            lambda: connect(path),
            store.migrate,
            store.prune,
            store.drop,
        ):
            with pytest.raises(FormatVersionError, match="upgrade"):
                call()
        assert list(newer.iterdump()) == before


@pytest.mark.parametrize("gone", ["state.db", "state.db-wal", "state.db-shm", "*"])
def test_no_write_is_acknowledged_once_a_file_is_deleted(path, rng, gone):
    expected = grown(path, rng)
    with connect(path, tables(), **SETTINGS) as store:
        expected = advance(store, rng, expected)
        for file in path.parent.glob(gone):
            file.unlink()
        with pytest.raises(BackendError, match="deleted or replaced"):
            advance(store, rng, expected)
    if gone.endswith(("wal", "shm")):
        check(path, [expected])


def test_a_store_put_in_the_place_of_an_open_one_is_left_alone(path, rng):
    other = path.with_name("other.db")
    expected, replacement = grown(path, rng), grown(other, rng, 50)
    with connect(path, tables(), **SETTINGS) as store:
        expected = advance(store, rng, expected)
        for file in files_of(path):
            file.unlink()
        other.rename(path)
        for call in (lambda: advance(store, rng, expected), store.tip):
            with pytest.raises(BackendError, match="deleted or replaced"):
                call()
    check(path, [replacement])


FORGETFUL = {
    "handle": "store = connect(path); store.apply_block(Block(99)); store.engine.connect()",
    "queue": "writer = connect(path).writer(); writer.apply_block(Block(99))",
    "iterator": (
        "store = connect(path); feed = store.subscribe(); store.apply_block(Block(99)); next(feed)"
    ),
    "async": """
async def main():
    global store
    store = await connect_async(path)
    await store.apply_block(Block(99))
    await asyncio.gather(*(store.tip() for _ in range(9)))
asyncio.run(main())
""",
    "async stream": """
async def stream():
    yield Block(99), None
    await asyncio.Event().wait()
async def main():
    global task
    store = await connect_async(path)
    task = asyncio.create_task(store.process(stream(), lambda state, payload: None))
    while await store.tip() != 99:
        await asyncio.sleep(0.01)
asyncio.run(main())
""",
}


@pytest.mark.parametrize("left_open", FORGETFUL)
def test_a_forgotten_close_neither_hangs_the_exit_nor_loses_a_block(path, rng, left_open):
    grown(path, rng)
    program = "import asyncio, sys\nfrom state_store import *\npath = sys.argv[1]\n"
    done = subprocess.run(
        [sys.executable, "-c", program + FORGETFUL[left_open], path],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (done.returncode, done.stderr) == (0, "")
    with connect(path) as store:
        assert (store.tip(), store.verify()) == (99, [])
