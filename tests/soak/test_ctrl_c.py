"""SIGINT and cancellation at random moments, after which the same handle goes on."""

import asyncio
import faulthandler
import signal
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from state_store import connect, connect_async
from state_store_conformance.probe import StorageProbe
from tests.soak.forks import PATIENCE, in_child
from tests.soak.steps import SETTINGS, Step, advance, check, grown, tables

KINDS = ["apply_block", "apply_blocks", "process", "queue", "revert_to", "prune", "write_range"]
FAULTS_TO_A_FILE = 10


def after_seconds(call, seconds):
    """Reaches into waits and into SQLite."""
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds + 1e-6)
        call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def after_places(call, places):
    """Reaches the gaps of a microsecond that a clock would hardly ever hit.

    Python runs a signal's handler as a function starts, and as a built-in one returns. Only the
    first visit to such a place counts, so that loops do not crowd out the rest.
    """
    seen = set()

    def watch(frame, event, argument):
        if event in ("call", "c_return"):
            seen.add((frame.f_code, frame.f_lasti, frame.f_back.f_code, frame.f_back.f_lasti))
            if len(seen) > places:
                signal.raise_signal(signal.SIGINT)

    try:
        sys.setprofile(watch)
        call()
    finally:
        sys.setprofile(None)


def interrupted(after, call, moment):
    """The error, if any. The caller keeps it with its frames, as a shell or a notebook does."""
    try:
        after(call, moment)
    except KeyboardInterrupt as error:
        return error
    except RuntimeError as error:
        # What `Thread.start` makes of a Ctrl-C in its own wait.
        assert "unlocked lock" in str(error) and type(error.__context__) is KeyboardInterrupt
        return error
    return None


def assert_unlocked(path):
    with closing(sqlite3.connect(path, timeout=10)) as rival:
        rival.execute("BEGIN IMMEDIATE")


def interrupt_often(folder, rng, kind, quota):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.unraisablehook = lambda _: None  # Python drops a Ctrl-C that lands in a finalizer
    reach, landed = {after_seconds: 0.003, after_places: 400}, 0
    path = folder / "state.db"
    while landed < quota:
        expected = grown(path, rng)
        with connect(path, tables(), **SETTINGS) as store, ThreadPoolExecutor(1) as other_thread:
            for _ in range(FAULTS_TO_A_FILE):
                if landed == quota:
                    break
                faulthandler.dump_traceback_later(PATIENCE / 2, exit=True)
                while (step := Step.random(rng, kind, expected)).kind != kind:
                    expected = advance(store, rng, expected, step.kind)
                outcomes, after, queues = step.outcomes(expected), rng.choice([*reach]), []
                call = step.call(store, queues.append)
                caught = interrupted(after, call, rng.uniform(0, reach[after]))
                reach[after] *= 1.15 if caught else 0.6
                landed += bool(caught)
                for writer in queues:
                    writer.close()  # Ctrl-C ends the wait for a queue, and not its work
                assert_unlocked(path)
                expected = check(path, outcomes if caught else outcomes[-1:])
                if caught and kind == "revert_to":
                    store.revert_to(store.tip())  # or later blocks may be refused
                expected = advance(store, rng, expected)
                expected = other_thread.submit(advance, store, rng, expected).result()
        check(path, [expected])
        path.unlink()
    return landed


@pytest.mark.parametrize("kind", KINDS)
def test_after_ctrl_c_whole_blocks_are_kept_and_the_handle_goes_on(tmp_path, rng, times, kind):
    quota = times(6, 150)
    assert in_child(interrupt_often, tmp_path, rng, kind, quota, patience=None) == quota


async def cancel_in_commit(twin, probe, call):
    """Start a call, and cancel its task from inside its first commit."""
    loop, cancelled, committed = asyncio.get_running_loop(), threading.Event(), threading.Event()

    def commit_when_cancelled(commit, change):
        probe.on_commit = None
        loop.call_soon_threadsafe(lambda: (task.cancel(), cancelled.set()))
        assert cancelled.wait(PATIENCE)
        outcome = commit(change)
        committed.set()
        return outcome

    probe.on_commit = commit_when_cancelled
    task = asyncio.ensure_future(call())
    with pytest.raises(asyncio.CancelledError):
        await task
    await twin.clear_cursor("none")  # waits for its turn behind that commit
    assert committed.is_set()


@pytest.mark.parametrize(
    "kind", ["apply_block", "apply_blocks", "revert_to", "prune", "write_range"]
)
def test_a_commit_outlives_its_cancelled_task_and_the_handle_goes_on(tmp_path, rng, times, kind):
    async def cancel_once(path, expected):
        probe = StorageProbe()
        async with connect_async(path, tables(), wrap=probe.attach, **SETTINGS) as twin:
            step = Step.random(rng, kind, expected)
            await cancel_in_commit(twin, probe, step.call(twin))
            expected = check(path, step.outcomes(expected)[1:])
            step = Step.random(rng, "apply_blocks", expected)
            await step.call(twin)()
        check(path, step.outcomes(expected)[-1:])

    for number in range(times(1, 40)):
        path = tmp_path / f"{number}.db"
        asyncio.run(cancel_once(path, grown(path, rng)))
