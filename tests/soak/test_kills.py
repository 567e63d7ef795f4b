"""SIGKILL at random moments of every kind of write."""

import time
from collections import Counter
from itertools import count

from state_store import connect
from state_store_conformance.probe import StorageProbe
from tests.soak.forks import answer, forked
from tests.soak.steps import SETTINGS, Expected, Step, check, tables

KINDS = ["apply_block", "apply_blocks", "revert_to", "prune", "migrate", "write_range"]
KILLS_TO_A_FILE = 12


def take_steps(pipe, path, level, steps):
    """Says where it is as it goes. "done" acknowledges a step."""

    def announced(commit, change):
        pipe.send("in a commit")
        outcome = commit(change)
        pipe.send("after a commit")
        return outcome

    probe = StorageProbe()
    store = connect(path, tables(level), wrap=probe.attach, **SETTINGS)
    probe.on_commit = announced
    for call in [step.call(store) for step in steps]:
        pipe.send("ready")
        pipe.recv()
        pipe.send("before a commit")
        call()
        pipe.send("done")
    pipe.recv()


def wait_for(pipe, *wanted):
    while (said := answer(pipe)) not in wanted:
        pass
    return said


def last_words(pipe, said):
    try:
        while True:
            said = pipe.recv()
    except (EOFError, ConnectionResetError):
        return said


def kill_in(path, rng, kind, expected, reach):
    """Kill a child that has acknowledged some steps and is on one of this kind.

    Returns where the kill landed, and the stores that it may have left.
    """
    steps = [Step.random(rng, kind if kind == "migrate" else "apply_block", expected)]
    level = steps[0].level(expected)
    while steps[-1].kind != kind or (len(steps) == 1 and kind != "migrate"):
        expected = steps[-1].outcomes(expected)[-1]
        steps.append(Step.random(rng, kind, expected))
    with forked(take_steps, path, level, steps) as (process, pipe):
        for _ in steps:
            wait_for(pipe, "ready")
            pipe.send("go")
        # A commit is a small part of most calls, so half of the kills count from its start.
        start = rng.choice(["before a commit", "in a commit"])
        said = wait_for(pipe, start, "done")
        time.sleep(rng.uniform(0, reach[kind, start]))
        process.kill()
        process.join()
        landed = last_words(pipe, said)
    # The delays spread until some overshoot, so they span the call on a machine of any speed.
    reach[kind, start] *= 0.6 if landed == "done" else 1.15
    outcomes = steps[-1].outcomes(expected)
    return landed, outcomes[-1:] if landed == "done" else outcomes


def test_a_kill_leaves_a_sound_store_with_every_acknowledged_write(tmp_path, rng, times):
    quota = times(4, 167)
    reach = {(kind, at): 0.004 for kind in KINDS for at in ("before a commit", "in a commit")}
    inside, places = Counter(), {kind: Counter() for kind in KINDS}
    for kills in count():
        if not (wanted := [kind for kind in KINDS if inside[kind] < quota]):
            break
        assert kills < 100 * quota * len(KINDS), f"the kills keep missing {wanted}"
        kind = rng.choice(wanted)
        if kills % KILLS_TO_A_FILE == 0:
            for file in tmp_path.iterdir():
                file.unlink()
            path, expected = tmp_path / f"{kills}.db", Expected()
            kind = "migrate" if "migrate" in wanted else kind
        landed, outcomes = kill_in(path, rng, kind, expected, reach)
        # A read-only handle leaves the log as it is, for the next writer to recover.
        expected = check(path, outcomes, read_only=rng.random() < 0.5)
        inside[kind] += landed != "done"
        places[kind][landed] += 1
    print(f"\n{kills} kills, {inside.total()} of them inside a call")
    for kind in KINDS:
        print(f"  {kind}: {dict(sorted(places[kind].items()))}")
