"""How long `state-store get` takes to start and answer, beside importing SQLAlchemy."""

import argparse
import os
import subprocess
import sys
import sysconfig
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.timing import in_turn, timed
from state_store import Address, Block, Entity, Key, UInt256, connect

HOLDER = "0x" + "a1" * 20
BASELINE = "import sqlalchemy"
TARGET = 2


class Balance(Entity):
    holder: Key[Address]
    amount: UInt256


def measure(folder: Path, rounds: int) -> dict[str, list[float]]:
    """Returns the seconds of each run of each command."""
    path = folder / "state.db"
    with connect(path, [Balance]) as store:
        store.migrate()
        store.apply_block(Block(1), [Balance(holder=HOLDER, amount=5)])
    script = Path(sysconfig.get_path("scripts"), "state-store")
    commands: dict[str, list[str | Path]] = {
        BASELINE: [sys.executable, "-c", BASELINE],
        "import the library": [sys.executable, "-c", "import state_store, state_store_sqlite"],
        "state-store get": [script, "get", path, "balance", HOLDER],
    }
    # An installed package has its bytecode, so every command gets a cache and a run to fill it.
    env = os.environ | {"PYTHONPYCACHEPREFIX": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for number in range(rounds + 1):
        for name in in_turn(list(commands), number):
            run = partial(subprocess.check_output, commands[name], env=env)
            seconds[name].append(timed(run)[0])
    return {name: runs[1:] for name, runs in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, choices=range(1, 1001), default=20, metavar="N")
    with tempfile.TemporaryDirectory() as folder:
        seconds = measure(Path(folder), parser.parse_args().rounds)
    for name, runs in seconds.items():
        ratio = median(ours / theirs for ours, theirs in zip(runs, seconds[BASELINE], strict=True))
        print(f"{name:20}{median(runs) * 1e3:6.0f} ms  {ratio:.2f}x")
    print(f"The target for get is under {TARGET}x.")


if __name__ == "__main__":
    main()
