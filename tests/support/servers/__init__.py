"""Real servers for tests: on loopback, in a temporary folder, and ended by their id.

Each kind of server has a module beside this one, which knows its command line.
"""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import pytest

HOST = "127.0.0.1"

_CACHE = Path(__file__).parents[3] / ".cache"
# npm's own `.bin` is left out: its entries are Node scripts that start the binary as a child.
_PLACES = [
    (_CACHE, "conda/bin"),
    (_CACHE, "npm/node_modules/@*/*/bin"),
    (_CACHE, "npm/node_modules/@*/*"),
    (Path("/usr/lib/postgresql"), "*/bin"),
    (Path("/usr"), "sbin"),
]
_MEMORY = "/dev/shm"
_START_SECONDS = 60
_STOP_SECONDS = 10
_ports_given: set[int] = set()


def program(name: str) -> str:
    """The path of a program. Without it the test is skipped, or fails when CI=true."""
    folders = [str(found) for top, glob in _PLACES for found in sorted(top.glob(glob))[::-1]]
    path = shutil.which(name) or shutil.which(name, path=os.pathsep.join(folders))
    if path is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"{name} is neither on PATH nor under .cache/")
    return path


def memory_folder() -> str | None:
    """A folder in memory with room for the tests' files, or None if the system has none."""
    roomy = os.access(_MEMORY, os.W_OK) and shutil.disk_usage(_MEMORY).free > 4 * 2**30
    return _MEMORY if roomy else None


def unprivileged() -> dict[str, Any]:
    """The keywords for `Popen` that start a program which refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def free_port() -> int:
    """A loopback port that nothing listens on, and that this process was not given before."""
    while True:
        with socket.create_server((HOST, 0)) as probe:
            port = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


class Server:
    """A process that runs in `folder` for the length of a `with`, which then removes the folder.

    `command` must make it listen on `HOST` at `port`. It is ready once that port accepts a
    connection and `ready()`, if given, is true. Other keywords go to `subprocess.Popen`.
    """

    def __init__(
        self,
        command: Sequence[object],
        port: int,
        *,
        ready: Callable[[], object] = lambda: True,
        stop_signal: int = signal.SIGTERM,
        in_memory: bool = False,
        **popen: Any,
    ) -> None:
        self.command = [str(word) for word in command]
        self.port = port
        # Not pytest's folder: that is private to its owner, and some servers refuse to be root.
        parent = memory_folder() if in_memory else None
        self.folder = Path(tempfile.mkdtemp(prefix=f"{Path(self.command[0]).name}-", dir=parent))
        self.log = self.folder / "server.log"
        self._ready = ready
        self._stop_signal = stop_signal
        self._popen = popen
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def start(self) -> None:
        """Start it and wait until it is ready. After `kill` or `stop` it finds its old files."""
        assert self._process is None, "the server is running already"
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self.command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._popen,
            )
        deadline = time.monotonic() + _START_SECONDS
        while not (self._listens() and self._ready()):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                said = self.log.read_text(errors="replace")[-2000:]
                pytest.fail(f"{self.command[0]} did not start:\n{said}")
            time.sleep(0.02)

    def kill(self) -> None:
        """End it and its process group without warning, as a crash would."""
        if process := self._process:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            self._process = None

    def stop(self) -> None:
        """Ask it to end, and kill it if it does not."""
        if process := self._process:
            process.send_signal(self._stop_signal)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)
            self.kill()

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0
