"""The peer, `@etherfold/state-store-sqlite`, driven in a Node process by `peer.mjs`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.compare.contenders import FINALITY_DEPTH, PRAGMAS
from benchmarks.compare.questions import PAGE_SIZE
from benchmarks.workloads import BlockData, Workload

FOLDER = Path(__file__).parents[3] / ".cache" / "peer"
PACKAGES = {
    "@etherfold/state-store": "0.1.0",
    "@etherfold/state-store-sqlite": "0.1.0",
    "@libsql/client": "0.18.0",
    "better-sqlite3": "12.11.1",
    "remote-sql-libsql": "0.0.6",
}
WRITES_PER_COMMIT = 100_000
# A large young generation spares the peer most collections during a big batch. Its size is fixed,
# because reads take twice as long while it grows into new pages.
_NODE = ["node", "--min-semi-space-size=64", "--max-semi-space-size=64"]
_LOADS = "new (require('better-sqlite3'))(':memory:'); require('@libsql/client')"


class PeerUnavailableError(Exception):
    """Node is missing, or the peer could not be installed."""


def install() -> None:
    """Puts the peer and its scripts in the cache folder. Raises `PeerUnavailableError`."""
    if not shutil.which("node"):
        raise PeerUnavailableError("Node is not installed")
    FOLDER.mkdir(parents=True, exist_ok=True)
    for script in Path(__file__).parent.glob("*.mjs"):
        shutil.copy(script, FOLDER)
    if _installed():
        return
    npm = shutil.which("npm")
    if not npm:
        raise PeerUnavailableError("npm is not installed")
    manifest = {
        "private": True,
        "dependencies": PACKAGES,
        "overrides": {"remote-sql": "0.0.6"},
        "allowScripts": {"better-sqlite3": True},
    }
    (FOLDER / "package.json").write_text(json.dumps(manifest, indent=2))
    print(f"Installing the peer in {FOLDER}; better-sqlite3 may compile.", file=sys.stderr)
    command = [npm, "install", "--no-package-lock", "--no-audit", "--no-fund"]
    result = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True, check=False)
    if result.returncode or not _installed():
        raise PeerUnavailableError(f"npm could not install it: {result.stderr.strip()[-500:]}")


def _installed() -> bool:
    for name, version in PACKAGES.items():
        manifest = FOLDER / "node_modules" / name / "package.json"
        if not manifest.exists() or json.loads(manifest.read_bytes())["version"] != version:
            return False
    loads = subprocess.run(["node", "-e", _LOADS], cwd=FOLDER, capture_output=True, check=False)
    return loads.returncode == 0


def _plain(blocks: list[BlockData]) -> list[Any]:
    """Spells as decimal text the integers that a JavaScript number would round."""

    def exact(values: Any) -> Any:
        return values and [str(v) if isinstance(v, int) and abs(v) >= 2**53 else v for v in values]

    return [(*b[:3], [(table, key, exact(values)) for table, key, values in b[3]]) for b in blocks]


class Peer:
    """`name` is the driver. `ways` says how it answered each read, and `engine` what it ran on."""

    def __init__(self, name: str, workload: Workload) -> None:
        self.name = name
        self.engine = ""
        self.ways: dict[str, str] = {}
        self._workload = workload
        self._node = subprocess.Popen(
            [*_NODE, "peer.mjs"],
            cwd=FOLDER,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        tables = [vars(table) for table in workload.tables]
        self._call("configure", name, tables, PRAGMAS, PAGE_SIZE)

    def stop(self) -> None:
        self._node.communicate()

    def _call(self, *request: Any) -> Any:
        assert self._node.stdin
        assert self._node.stdout
        print(json.dumps(request), file=self._node.stdin, flush=True)
        reply = self._node.stdout.readline()
        if not reply:
            raise RuntimeError(f"the peer on {self.name} exited during {request[0]}")
        return json.loads(reply)

    def open(self, path: Path, retention: int | None = None) -> None:
        options = {"retention": {"blocks": retention}, "finalityDepth": FINALITY_DEPTH}
        self.engine = self._call("open", str(path), options if retention else {})

    def close(self) -> None:
        if self._node.poll() is None:
            self._call("close")

    def backfill(self, start: int = 0) -> float:
        # One commit's inputs at a time, or V8 would be charged for marking all the others.
        seconds, batch, size = 0.0, [], 0
        for block in self._workload.blocks[start:]:
            batch.append(block)
            size += len(block.writes)
            if size >= WRITES_PER_COMMIT:
                seconds += self._call("backfill", _plain(batch))
                batch, size = [], 0
        return seconds + (self._call("backfill", _plain(batch)) if batch else 0)

    def apply_each(self, blocks: list[BlockData]) -> float:
        return self._call("applyEach", _plain(blocks))

    def replay(self, *, tuned: bool) -> float:
        return self._call("replayTuned" if tuned else "replay", _plain(self._workload.replay))

    def warm_up(self, path: Path) -> None:
        """Runs the write paths on a scratch file, so that they are compiled before any timing."""
        self.open(path)
        blocks, size = [], 0
        for block in self._workload.replay:
            if size < 5_000:
                blocks.append(block)
                size += len(block.writes)
        for command, count in [("backfill", None), ("replayTuned", None), ("replay", 300)]:
            self._call(command, _plain(blocks[:count]))
            self.revert(0)
        self.close()

    def read(self, operation: str, probes: list[Any]) -> tuple[float, list[Any]]:
        seconds, answers, self.ways[operation] = self._call("read", operation, probes)
        return seconds, answers

    def revert(self, height: int) -> float:
        return self._call("revert", height)

    def prune(self) -> tuple[float, int]:
        seconds, deleted = self._call("prune")
        return seconds, deleted
