"""A bad network between a test and its own server. It knows no protocol."""

import random
import socket
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, Self, TypeAlias, get_args

from tests.support.servers import HOST

#: drop_request: the connection is cut, and the server never sees the request.
#: drop_reply: the server gets the request, and the connection is cut when it answers.
#: stall_request: the request is held until the client gives up, and then arrives late.
#: stall_reply: the server gets the request, and the client hears nothing more.
Fault: TypeAlias = Literal["drop_request", "drop_reply", "stall_request", "stall_reply"]
FAULTS: tuple[Fault, ...] = get_args(Fault)

_CHUNK = 2**18
#: How much of a request is kept, to find bytes that two reads cut in half.
_OVERLAP = 256


class Proxy:
    """Listens at `port` for the length of a `with`, and forwards to `target`, both on loopback.

    A request is whatever a client sends between two replies. Each waits `latency` seconds.
    """

    def __init__(self, target: int, *, latency: float = 0.0) -> None:
        self.target = target
        self.latency = latency
        #: How many requests came, and how often each fault struck.
        self.requests = 0
        self.struck: Counter[Fault] = Counter()
        self._planned: list[tuple[Fault, bytes]] = []
        self._chance: tuple[random.Random, float, Sequence[Fault]] | None = None
        self._lock = threading.Lock()
        self._lines: set[_Line] = set()
        self._listener = socket.create_server((HOST, 0))
        self.port: int = self._listener.getsockname()[1]
        self._acceptor = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self) -> Self:
        self._acceptor.start()
        return self

    def __exit__(self, *error: object) -> None:
        _shut(self._listener)
        self._acceptor.join(5)
        self._listener.close()
        self.cut()

    def inject(self, fault: Fault, containing: bytes = b"", *, times: int = 1) -> None:
        """Strike the next `times` requests that contain these bytes."""
        with self._lock:
            self._planned += [(fault, containing)] * times

    def at_random(self, rate: float, *, seed: int, faults: Sequence[Fault] = FAULTS) -> None:
        """Strike this share of all requests from now on."""
        self._chance = random.Random(seed), rate, faults

    def heal(self) -> None:
        """Strike no more requests. Stalled connections stay stalled."""
        with self._lock:
            self._planned, self._chance = [], None

    def cut(self) -> None:
        """Close every open connection."""
        for line in list(self._lines):
            line.cut()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection((HOST, self.target)) as server:
            line = _Line(self, client, server)
            self._lines.add(line)
            try:
                line.run()
            finally:
                self._lines.discard(line)

    def _fault(self, data: bytes, first: bool) -> Fault | None:
        with self._lock:
            self.requests += first
            fault = None
            if plan := next((plan for plan in self._planned if plan[1] in data), None):
                self._planned.remove(plan)
                fault = plan[0]
            elif first and self._chance:
                dice, rate, faults = self._chance
                fault = dice.choice(faults) if dice.random() < rate else None
            if fault:
                self.struck[fault] += 1
            return fault


class _Line:
    """One client's connection. It suffers at most one fault."""

    def __init__(self, proxy: Proxy, client: socket.socket, server: socket.socket) -> None:
        self.proxy, self.client, self.server = proxy, client, server
        self.fault: Fault | None = None
        self.answered = True
        for end in client, server:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def run(self) -> None:
        replies = threading.Thread(target=self._replies, daemon=True)
        replies.start()
        with suppress(OSError):
            self._requests()
        # The server may finish what it was sent before it learns that the client has gone.
        _shut(self.server, socket.SHUT_WR)
        replies.join(5)
        self.cut()

    def cut(self) -> None:
        _shut(self.client)
        _shut(self.server)

    def _requests(self) -> None:
        seen, held = b"", bytearray()
        with suppress(ConnectionError):
            while data := self.client.recv(_CHUNK):
                first, self.answered = self.answered, False
                seen = data if first else seen[-_OVERLAP:] + data
                self.fault = self.fault or self.proxy._fault(seen, first)
                if self.fault == "drop_request":
                    return self.cut()
                if first and self.proxy.latency:
                    time.sleep(self.proxy.latency)
                if self.fault == "stall_request":
                    held += data
                else:
                    self.server.sendall(data)
        return self.server.sendall(held)

    def _replies(self) -> None:
        with suppress(OSError):
            while data := self.server.recv(_CHUNK):
                if self.fault == "drop_reply":
                    break
                if self.fault is None:
                    self.answered = True
                    self.client.sendall(data)
        if self.fault not in ("stall_request", "stall_reply"):
            self.cut()


def _shut(end: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    with suppress(OSError):
        end.shutdown(how)
