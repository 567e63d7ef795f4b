"""Time every operation on synthetic stores of two sizes, and flag what outgrows its job."""

import argparse
import inspect
import re
import tempfile
import time
import warnings
from contextlib import ExitStack
from pathlib import Path

from benchmarks.growth.operations import CONSTANT, METHODS
from benchmarks.growth.remote import COMMANDS, RPCS
from benchmarks.growth.stores import SHAPES
from benchmarks.growth.subject import Subject
from benchmarks.timing import in_turn, inputs_frozen
from state_store import OversizedBlockWarning
from tests.support.servers import mongodb, postgres, turso

#: The usual size on each backend.
SIZES = {"memory": 1000, "sqlite": 2000, "postgres": 1000, "turso": 200, "mongodb": 200}
#: 15 and 150 tables, on every backend.
TABLES_SIZE = 1500
FACES = {"blocking": METHODS, "async": METHODS, "cli": COMMANDS, "rpc": RPCS}
#: Deeper trees, colder caches and noise may explain this much.
SLACK = 2.5
ROUNDS = 7
SECONDS = 0.2
_NEEDS_SQL = ("query_", "table,")


def start(backend, stack, folder):
    """The URL of an empty database, or on SQLite of one for each namespace."""
    if backend == "postgres":
        return stack.enter_context(postgres.Postgres()).url
    if backend == "turso":
        return stack.enter_context(turso.Front(stack.enter_context(turso.Turso()))).url
    if backend == "mongodb":
        return stack.enter_context(mongodb.cluster()).url()
    return "memory://growth" if backend == "memory" else str(folder / "{namespace}.db")


def once(work, subject, clock):
    began = clock()
    if inspect.isgenerator(steps := work(subject)):
        next(steps)
        began = clock()
        next(steps, None)
    return clock() - began


def fastest(name, work, subjects, clock):
    """The best time on each subject. They take turns, so that noise hits both."""
    seconds, end = {subject: [] for subject in subjects}, time.monotonic() + SECONDS
    with inputs_frozen():
        for number in range(1 if name.startswith("!") else ROUNDS):
            for subject in in_turn(subjects, number):
                seconds[subject].append(once(work, subject, clock))
            if number and time.monotonic() > end:
                break
    return map(min, seconds.values())


def measure(backend, url, folder, face, shape, args):
    """Print a line for each operation, and yield those that outgrew their job."""
    operations = [
        (growth, name, work)
        for growth, name, work in FACES[face].get(shape, ())
        if re.search(args.only, name)
        and not (backend in ("memory", "mongodb") and name.startswith(_NEEDS_SQL))
    ]
    in_process = backend in ("memory", "sqlite") and face != "rpc"
    clock = time.process_time if in_process else time.perf_counter
    usual = args.size or (TABLES_SIZE if shape == "tables" else SIZES[backend])
    with ExitStack() as stack:
        subjects = [
            stack.enter_context(Subject(url, folder, shape, n, face == "async"))
            for n in ((usual, 10 * usual) if operations else ())
        ]
        for growth, name, work in operations:
            small, large = fastest(name, work, subjects, clock)
            job = "constant" if growth == CONSTANT else "linear"
            line = (
                f"{backend:9}{face:9}{shape:8}{name.lstrip('!'):30}{job:9}"
                f"{small * 1e3:10.2f}{large * 1e3:10.2f}{large / small:7.1f}"
            )
            grows = large / small > growth * SLACK
            print(line + "  GROWS" * grows, flush=True)
            if grows:
                yield line


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for option, choices in ("backend", SIZES), ("face", FACES), ("shape", SHAPES):
        names = list(choices)
        parser.add_argument(f"-{option[0]}", f"--{option}", nargs="+", choices=names, default=names)
    parser.add_argument("-o", "--only", default="", help="a pattern for the operations' names")
    parser.add_argument("-n", "--size", type=int, help="the usual size, from 200 up")
    args = parser.parse_args()
    warnings.simplefilter("ignore", OversizedBlockWarning)
    print(f"{'':56}{'job':9}{'usual, ms':>10}{'10x, ms':>10}{'ratio':>7}")
    flagged = []
    for backend in args.backend:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            url = start(backend, stack, folder)
            for face in args.face:
                # The server's process cannot reach this one's memory.
                if (face == "async" and backend != "sqlite") or (face, backend) == (
                    "rpc",
                    "memory",
                ):
                    continue
                for shape in args.shape:
                    flagged += measure(backend, url, folder, face, shape, args)
    print(f"\n{len(flagged)} grew more than {SLACK} times as fast as their job", *flagged, sep="\n")


if __name__ == "__main__":
    main()
