"""A PostgreSQL server whose locale does not sort text by its bytes."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psycopg

from tests.support.servers import HOST, Server, free_port, program, unprivileged

PASSWORD = "synthetic-secret"


class Postgres(Server):
    """A new cluster. Without `fsync` its files are in memory, and still outlive a kill."""

    def __init__(self, *, fsync: bool = False) -> None:
        port, self._initdb = free_port(), program("initdb")
        settings = {
            "listen_addresses": HOST,
            "unix_socket_directories": "",
            "fsync": "on" if fsync else "off",
            "max_connections": 200,
        }
        command = [program("postgres"), "-D", "data", "-p", port]
        command += [f"--{name}={value}" for name, value in settings.items()]
        self._owner = unprivileged()
        super().__init__(
            command,
            port,
            ready=self._answers,
            stop_signal=signal.SIGQUIT,
            in_memory=not fsync,
            **self._owner,
        )
        self.url = self.url_at(port)

    def url_at(self, port: int) -> str:
        """The URL through a proxy's port."""
        return f"postgresql://postgres:{PASSWORD}@{HOST}:{port}/postgres?sslmode=disable"

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        """The rows of a statement, on a connection of its own."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def start(self) -> None:
        if not (self.folder / "data").exists():
            self._create()
        super().start()

    def kill(self) -> None:
        """Its children lead process groups of their own, so they are killed one by one."""
        children = []
        if self._process and self._process.poll() is None:
            self._process.send_signal(signal.SIGSTOP)
            children = [
                int(entry.name)
                for entry in Path("/proc").glob("[0-9]*")
                if _status(int(entry.name))[1] == self._process.pid
            ]
        for child in children:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
        super().kill()
        # A new server refuses to start while one of them holds the shared memory.
        while any(_status(child)[0] != "Z" for child in children):
            time.sleep(0.01)

    def _create(self) -> None:
        if self._owner:
            os.chown(self.folder, self._owner["user"], self._owner["group"])
        locale = ["--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US"]
        command = [self._initdb, "data", "-U", "postgres", "-A", "trust", "--no-sync", *locale]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **self._owner)
        # Checking a password costs each connection milliseconds, so only one role has to give one.
        rules = f"host all guarded {HOST}/32 scram-sha-256\nhost all all {HOST}/32 trust\n"
        (self.folder / "data" / "pg_hba.conf").write_text(rules)

    def _answers(self) -> bool:
        return psycopg.pq.PGconn.ping(self.url.encode()) == psycopg.pq.Ping.OK


def _status(process: int) -> tuple[str, int]:
    """A process's state and its parent's id. One that has gone counts as a zombie."""
    try:
        state, parent = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return "Z", 0
    return state, int(parent)
