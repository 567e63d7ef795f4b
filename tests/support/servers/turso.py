"""Turso's own server, a front for it that records its requests, and a replica that lags."""

import json
import re
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from tests.support.servers import HOST, Server, free_port, program


class Turso(Server):
    """`tursodb` on a new database. It takes one request at a time and checks no token."""

    def __init__(self) -> None:
        port = free_port()
        super().__init__([program("tursodb"), "state.db", "--sync-server", f"{HOST}:{port}"], port)
        self.url = f"libsql+http://{HOST}:{port}"


class Front(ThreadingHTTPServer):
    """Passes each request's body to `tursodb` unchanged, for the length of a `with`.

    An idle `tursodb` looks for connections every 10 ms, which would be most of a test's time. The
    front always has the next one open, so nothing else can reach that server meanwhile.
    """

    def __init__(self, turso: Turso, latency: float = 0.0) -> None:
        super().__init__((HOST, 0), _Handler)
        self.port = self.server_address[1]
        self.url = f"libsql+http://{HOST}:{self.port}"
        self.latency = latency
        self.requests = 0
        #: The newest request's headers and body.
        self.last: tuple[Any, bytes] = ({}, b"")
        self._turso = turso
        self._lock = threading.Lock()
        self._next = self._dial()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.server_close()
        self._next[0].close()

    def answer(self, body: bytes) -> tuple[int, bytes]:
        """The status and the body of the reply. A test may replace it, to play another server."""
        with self._lock:
            if time.monotonic() - self._next[1] > 20:  # tursodb hangs up after 30 s
                self._next[0].close()
                self._next = self._dial()
            (line, _), self._next = self._next, self._dial()
            with line, line.makefile("rb") as reply:
                line.sendall(
                    b"POST /v2/pipeline HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body) + body
                )
                head, _, content = reply.read().partition(b"\r\n\r\n")
        return int(head.split()[1]), content

    def execute(self, sql: str, args: Any = ()) -> list[list[Any]]:
        """The rows of one statement, with arguments and values as the protocol spells them."""
        request = {"type": "execute", "stmt": {"sql": sql, "args": args}}
        (result,) = json.loads(self.answer(json.dumps({"requests": [request]}).encode())[1])[
            "results"
        ]
        assert result["type"] == "ok", result
        return [[cell.get("value") for cell in row] for row in result["response"]["result"]["rows"]]

    def handle_error(self, request: Any, client_address: Any) -> None:
        with suppress(ConnectionError):  # tests kill their writers
            raise

    def _dial(self) -> tuple[socket.socket, float]:
        return socket.create_connection((HOST, self._turso.port)), time.monotonic()


def writes(body: bytes) -> bool:
    """Whether a request changes the database."""
    return bool(re.search(rb'"sql": ?"(\\n)?(UPDATE|CREATE|DROP) ', body))


class Replica(Front):
    """Imitates a `sqld` replica with a second `tursodb`: writes go to the primary, and come late.

    A write shows after `lag` seconds, and not before one read has missed it, however slow the test.
    """

    def __init__(self, turso: Turso, primary: Front, lag: float = 0.02) -> None:
        super().__init__(turso)
        self.primary = primary
        self.lag = lag
        self._coming: deque[tuple[float, bytes]] = deque()
        self._missed = 0
        self._order = threading.Lock()

    def answer(self, body: bytes) -> tuple[int, bytes]:
        with self._order:
            if writes(body):
                self._coming.append((time.monotonic(), body))
                return self.primary.answer(body)
            while self._missed and self._coming[0][0] + self.lag <= time.monotonic():
                super().answer(self._coming.popleft()[1])
                self._missed -= 1
            self._missed = len(self._coming)
            return super().answer(body)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Front

    def do_POST(self) -> None:
        front, length = self.server, int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length:
            return
        front.requests += 1
        front.last = self.headers, body
        time.sleep(front.latency)
        status, reply = front.answer(body) if self.path == "/v2/pipeline" else (404, b"")
        self.wfile.write(
            b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n" % (status, len(reply)) + reply
        )
